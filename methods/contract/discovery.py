"""Finding methods: in this folder, through entry points, and in plugin files."""

import logging
import sys
import sysconfig
import traceback
from collections.abc import Callable, Iterable
from functools import cache, partial
from importlib import import_module
from importlib.metadata import entry_points
from pathlib import Path
from pkgutil import iter_modules
from types import ModuleType

from kshotbench.errors import InputError, unknown
from kshotbench.methods.contract.registry import ENTRIES, DuplicateName, Registration

log = logging.getLogger("kshotbench")

GROUP = "kshotbench.methods"
PLUGINS = "kshotbench_plugin_"


def entries() -> dict[str, Registration]:
    _discover()
    return dict(sorted(ENTRIES.items()))


def lookup(name: str) -> Registration:
    known = entries()
    if name not in known:
        raise unknown("method", name, known)
    if missing := known[name].cls.unavailable():
        raise InputError(f"{name} cannot run here. {missing}")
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
    """Run a Python file as it is now, and return the names that it registers."""
    path = Path(file).expanduser().resolve()
    if not path.is_file():
        raise InputError(f"There is no plugin file {file}. Check the path.")
    _discover()
    if not (names := _defined_in(path)) or _is_plugin(ENTRIES[names[0]]):
        for name in names:
            del ENTRIES[name]
        if not _contained(str(path), partial(execute, _module_name(path), path)):
            return []
        if not (names := _defined_in(path)):
            log.warning("%s registers no method. Put @register(NAME) on its class.", path)
    return names


def _defined_in(path: Path) -> list[str]:
    def home(entry: Registration) -> Path:
        return Path(getattr(sys.modules.get(entry.cls.__module__), "__file__", "") or "").resolve()

    return [name for name, entry in ENTRIES.items() if home(entry) == path]


def _module_name(path: Path) -> str:
    name = PLUGINS + path.stem.replace(".", "_")
    while name in sys.modules and sys.modules[name].__file__ != str(path):
        name += "_"
    return name


def execute(name: str, path: Path) -> None:
    """Run a plugin file as the module `name`."""
    module = sys.modules[name] = ModuleType(name)
    module.__file__ = str(path)
    if str(path.parent) not in sys.path:
        sys.path.append(str(path.parent))  # So that it can import the files beside it.
    # Not through the import system, whose bytecode cache can miss an edit made within a second.
    exec(compile(path.read_bytes(), path, "exec"), module.__dict__)


def plugin_files(classes: Iterable[type]) -> dict[str, Path]:
    """The plugin modules that another process must `execute` before it can find these classes."""
    names = {base.__module__ for cls in classes for base in cls.__mro__}
    return {n: Path(sys.modules[n].__file__ or "") for n in sorted(names) if n.startswith(PLUGINS)}


def _contained(what: str, load: Callable[[], object]) -> bool:
    """Whether `load` worked. If not, it is reported, and leaves nothing registered."""
    before = dict(ENTRIES)
    try:
        load()
    except (Exception, SystemExit) as error:
        for name in ENTRIES.keys() - before.keys():
            if ENTRIES[name].cls.__module__ not in sys.modules or _is_plugin(ENTRIES[name]):
                del ENTRIES[name]
        if isinstance(error, DuplicateName):
            raise
        log.warning("%s failed to import, and is left out. %s", what, explain(error))
        return False
    return True


def _is_plugin(entry: Registration) -> bool:
    return entry.cls.__module__.startswith(PLUGINS)


def explain(error: BaseException) -> str:
    """One line: the error, and the last line of the user's own code that led to it."""
    if isinstance(error, SyntaxError):
        return f"{error.filename}, line {error.lineno}: SyntaxError: {error.msg}"
    frames = traceback.extract_tb(error.__traceback__)
    libraries = ("<", sysconfig.get_path("stdlib"), sysconfig.get_path("purelib"))
    own = [frame for frame in frames if not frame.filename.startswith(libraries)]
    ours = ("registry.py", "discovery.py")
    own = [frame for frame in own if Path(frame.filename).name not in ours]
    frame = (own or [frame for frame in frames if frame.name == "<module>"] or frames)[-1]
    message = str(error).partition("\n")[0]
    return f"{frame.filename}, line {frame.lineno}: {type(error).__name__}: {message}"
