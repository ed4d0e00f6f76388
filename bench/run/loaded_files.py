"""Watching which of the user's files a cell really loads: modules, however imported, and data.

A file gets a name that finds it again after the project has moved:

    plugin:MODULE/parts/sign.py    beside the plugin that runs as MODULE
    path:tools/io.py               on Python's search path
    data/words.txt                 as the method opened it
"""

import os
import sys
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache, wraps
from pathlib import Path
from types import FrameType
from typing import Any

import safetensors
import safetensors.numpy
import safetensors.torch

from kshotbench.bench.run import source_digest
from kshotbench.files import cache_folder, source_folders
from kshotbench.methods.contract.context import holding
from kshotbench.methods.contract.libraries import is_library
from kshotbench.methods.contract.plugins import PLUGINS, Plugin

Files = dict[str, str | None]
"""The digest of each file, by its name. It is None for a file that the cell writes."""

WRITING = os.O_WRONLY | os.O_RDWR
SYSTEM_FOLDERS = ("/dev", "/etc", "/proc", "/sys")
NOT_THE_METHODS = (
    *("torch._dynamo", "torch._inductor", "triton", "linecache"),
    *("kshotbench.methods.layers.hub", "kshotbench.methods.pretrained"),
)
"""What these modules open belongs to the compiler or a traceback, or has a digest of its own."""


def locate(name: str) -> Path | None:
    """The file that a name stands for now. None if it is beside a plugin that is not loaded."""
    kind, _, rest = name.partition(":")
    if kind == "plugin":
        module, _, relative = rest.partition("/")
        return PLUGINS[module].path.parent / relative if module in PLUGINS else None
    if kind == "path":
        found = (Path(entry, rest) for entry in sys.path)
        return next(filter(Path.exists, found), Path(rest)).absolute()
    return Path(name)


class Watch:
    """Collects files while it is `watching`, and hands each new one to `tell` at once."""

    def __init__(
        self,
        plugins: Sequence[str],
        package: str,
        out: Path,
        covered: Collection[str],
        tell: Callable[[Files], object],
    ) -> None:
        """`package` holds the user's code, and may be installed like a library. `covered` are the
        digests of the sources that are in the fingerprint already."""
        self.plugins, self.package, self.covered, self.tell = plugins, package, covered, tell
        self.files: Files = {}
        stored = (
            out.absolute() / name for name in ("weights", "checkpoints", "features", "loaded")
        )
        self.ignored = [cache_folder(), *stored, *map(Path, SYSTEM_FOLDERS), *_harness_folders()]
        self.ignored += [Path(sys.pycache_prefix)] if sys.pycache_prefix else []
        self.names: dict[Path, str | None] = {}
        """Of each file that has been seen. None for one that is not the user's."""

    @contextmanager
    def watching(self) -> Iterator[None]:
        _install_hooks()
        _watches.append(self)
        try:
            yield
        finally:
            _watches.remove(self)

    def add(self, files: Files) -> None:
        new = {k: v for k, v in files.items() if self.files.get(k, "") not in (v, None)}
        if new := {k: v for k, v in new.items() if v not in self.covered}:
            self.files |= new
            self.tell(new)

    def add_imported_modules(self) -> None:
        """For a process that may have imported the user's modules before the watch began."""
        for module in list(sys.modules.values()):
            file = getattr(module, "__dict__", {}).get("__file__")
            if isinstance(file, str) and module.__name__ != "__main__":
                self.opened(file, writing=False)

    def opened(self, file: str, writing: bool, by_the_method: bool = False) -> None:
        if _busy.get():  # The watch opens files too.
            return
        if (cached := Path(file)).parent.name == "__pycache__":
            file, writing = (
                str(cached.parent.with_name(cached.name.partition(".")[0] + ".py")),
                False,
            )
        path = Path(file).absolute()
        if path in self.names and not (writing and self.names[path]):
            return
        with holding(_busy, True):
            if is_library(path) or any(map(path.is_relative_to, self.ignored)) or path.is_dir():
                self.names[path] = None
            elif path.suffix == ".py" or by_the_method or self._called_by_the_method():
                name = self.names[path] = self.names.get(path) or self._name(file)
                self.add({name: None if writing else source_digest.of_file(path)})

    def _called_by_the_method(self) -> bool:
        frame: FrameType | None = sys._getframe()
        while frame := frame and frame.f_back:
            module, file = str(frame.f_globals.get("__name__")), frame.f_code.co_filename
            if module.startswith(NOT_THE_METHODS) or module == "kshotbench.bench.run.worker_setup":
                return False
            if module.startswith("kshotbench."):
                if module.rpartition(".")[0] == "kshotbench.methods":
                    return True
            elif module.partition(".")[0] in (self.package, "__main__") or not (
                file.startswith("<") or is_library(file)
            ):
                return True
        return False

    def _name(self, file: str) -> str:
        path = Path(file)
        plugins: list[Plugin] = [PLUGINS[name] for name in self.plugins if name in PLUGINS]
        roots = [(f"plugin:{plugin.name}/", plugin.path.parent) for plugin in plugins]
        roots += [("path:", Path(entry).absolute()) for entry in sys.path]
        names = (
            prefix + path.relative_to(root).as_posix()
            for prefix, root in roots
            if root in path.parents
        )
        return next((name for name in names if locate(name) == path), file)


_watches: list[Watch] = []
_busy = ContextVar("busy", default=False)


def declare(file: str) -> None:
    """Count a file as read, although Python may never see it opened."""
    for watch in _watches:
        watch.opened(file, writing=False, by_the_method=True)


def _harness_folders() -> list[Path]:
    root, *parts = source_folders()
    return [root, *map(Path.resolve, parts)]


def _on_event(event: str, arguments: tuple[Any, ...]) -> None:
    if not _watches or event not in ("open", "os.rename", "sqlite3.connect"):
        return
    file = arguments[1] if event == "os.rename" else arguments[0]
    if isinstance(file, str | bytes | os.PathLike):
        writing = event == "os.rename" or (event == "open" and arguments[2] & WRITING)
        _watches[-1].opened(os.fsdecode(file), bool(writing))


@cache
def _install_hooks() -> None:
    """Python reports each file that it opens. safetensors opens its own, so it is made to say."""
    sys.addaudithook(_on_event)
    safe_open: Any = safetensors.safe_open

    @wraps(safe_open, updated=())
    def reporting(filename: str, *arguments: object, **options: object) -> object:
        _on_event("open", (filename, "r", os.O_RDONLY))
        return safe_open(filename, *arguments, **options)

    for module in (safetensors, safetensors.numpy, safetensors.torch):
        vars(module)["safe_open"] = reporting
