"""Finding methods: in this folder, through entry points, and in plugin files."""

import logging
import sys
import traceback
from collections.abc import Callable, Mapping
from functools import cache, partial
from importlib import import_module
from importlib.metadata import entry_points
from pathlib import Path
from pkgutil import iter_modules
from typing import Any

from kshotbench.errors import InputError, unknown
from kshotbench.methods.contract import plugins
from kshotbench.methods.contract.libraries import is_library
from kshotbench.methods.contract.registry import AUGMENTATIONS, ENTRIES, DuplicateName, Registration
from kshotbench.methods.layers.encoders import ENCODERS

log = logging.getLogger("kshotbench")

GROUP = "kshotbench.methods"
REGISTRIES: list[dict[str, Any]] = [ENTRIES, ENCODERS, AUGMENTATIONS]
"""What a plugin can add to. Its names are taken out again when it is loaded anew."""


def entries() -> dict[str, Registration]:
    _discover()
    return dict(sorted(ENTRIES.items()))


def lookup(name: str) -> Registration:
    known = entries()
    if name not in known:
        raise unknown("method", name, known)
    if missing := known[name].cls.unavailable():
        raise InputError(f"{name} cannot run here. {missing}")
    if plugin := plugins.plugins_of(known[name].cls):
        plugins.use(plugin)
    return known[name]


@cache
def _discover() -> None:
    folder = Path(__file__).parents[1]
    for module in iter_modules([str(folder)]):
        _contained(
            str(folder / f"{module.name}.py"),
            partial(import_module, f"{GROUP}.{module.name}"),
        )
    for point in entry_points(group=GROUP):
        _contained(f"The entry point {point.value}", point.load)


def load_plugin(file: str | Path) -> list[str]:
    """Run a Python file as it is now, and return the names of the methods that it registers."""
    path = Path(file).expanduser().resolve()
    if not path.is_file():
        raise InputError(f"There is no plugin file {file}. Check the path.")
    _discover()
    if discovered := _imported_from(path):
        return discovered
    name = plugins.module_name(path)
    _unregister(name)
    if not _contained(str(path), partial(plugins.execute, name, path)):
        _unregister(name)
        return []
    plugin = plugins.PLUGINS[name]
    parts = (part for registry in REGISTRIES for part in _parts(registry).values())
    has_a_dataset = any(b"register_dataset" in source for source in plugin.sources)
    if not (has_a_dataset or any(map(plugin.defines, parts))):
        log.warning("%s registers nothing. Put @register(NAME) on a method's class.", path)
    return [name for name, cls in _parts(ENTRIES).items() if plugin.defines(cls)]


def _imported_from(path: Path) -> list[str]:
    """The methods of a file that Python imported itself, such as one in `methods/`."""

    def file_of(cls: type) -> Path:
        return Path(getattr(sys.modules.get(cls.__module__), "__file__", None) or "").resolve()

    return [
        name
        for name, entry in ENTRIES.items()
        if file_of(entry.cls) == path and not plugins.plugins_of(entry.cls)
    ]


def _parts(registry: Mapping[str, object]) -> dict[str, object]:
    """The class or the function behind each name."""
    return {
        name: getattr(entry, "cls", getattr(entry, "builder", entry))
        for name, entry in registry.items()
    }


def _unregister(module: str) -> None:
    if plugin := plugins.PLUGINS.pop(module, None):
        for registry in REGISTRIES:
            for name, part in _parts(registry).items():
                if plugin.defines(part):
                    del registry[name]


def _contained(what: str, load: Callable[[], object]) -> bool:
    """Whether `load` worked. If not, it is reported, and the methods of its module are left out."""
    before = set(ENTRIES)
    try:
        load()
    except (Exception, SystemExit) as error:
        for name in ENTRIES.keys() - before:
            if ENTRIES[name].cls.__module__ not in sys.modules:
                del ENTRIES[name]
        if isinstance(error, DuplicateName):
            raise
        log.warning("%s failed to import, and is left out. %s", what, explain(error))
        return False
    return True


def explain(error: BaseException) -> str:
    """One line: the error, and the last line of the user's own code that led to it."""
    if isinstance(error, SyntaxError):
        return f"{error.filename}, line {error.lineno}: SyntaxError: {error.msg}"
    frames = traceback.extract_tb(error.__traceback__)
    harness = Path(__file__).parent
    users = [
        frame
        for frame in frames
        if not (frame.filename.startswith("<") or is_library(frame.filename))
        and Path(frame.filename).parent != harness
    ]
    frame = (users or [frame for frame in frames if frame.name == "<module>"] or frames)[-1]
    message = str(error).partition("\n")[0]
    return f"{frame.filename}, line {frame.lineno}: {type(error).__name__}: {message}"
