"""Running plugin files, each with the helper modules in its own folder.

Python keeps one module for each name, but two plugins may both have a `model.py` beside them.
So only the folders of the plugins in use are searched, and the helpers of the others are forgotten.
"""

import sys
from collections.abc import Sequence
from dataclasses import dataclass, field
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from types import CodeType, ModuleType

from kshotbench.methods.contract.libraries import is_library

PREFIX = "kshotbench_plugin_"


@dataclass
class Plugin:
    name: str
    """The name of its module."""
    path: Path
    modules: dict[str, ModuleType] = field(default_factory=dict)
    """Its own module, and the helpers that it imported while its file ran."""
    sources: list[bytes] = field(default_factory=list)
    """The text of those modules at that time."""

    def defines(self, value: object) -> bool:
        """Whether a class or a function comes from one of its modules."""
        module = self.modules.get(getattr(value, "__module__", ""))
        if module is None:
            return False
        # Another plugin's helper may have the same name.
        return module.__name__ == self.name or any(value is x for x in vars(module).values())


PLUGINS: dict[str, Plugin] = {}
_folders_in_use: list[Path] = []


def module_name(path: Path) -> str:
    name = PREFIX + path.stem.replace(".", "_")
    while name in sys.modules and sys.modules[name].__file__ != str(path):
        name += "_"
    return name


def execute(name: str, path: Path) -> Plugin:
    """Run a plugin file as the module `name`. It and its helpers are read anew."""
    plugin = PLUGINS[name] = Plugin(name, path)
    use([])
    use([plugin])
    module = sys.modules[name] = plugin.modules[name] = ModuleType(name)
    module.__file__ = str(path)
    try:
        exec(_FreshLoader(name, str(path)).get_code(name), vars(module))
    finally:
        plugin.modules |= _helpers_named_in(path.parent)
    files = filter(None, (getattr(loaded, "__file__", None) for loaded in plugin.modules.values()))
    plugin.sources = [Path(file).read_bytes() for file in files if file.endswith(".py")]
    return plugin


def plugins_of(*values: object) -> list[Plugin]:
    """The plugins that define any of these classes and functions."""
    return [plugin for plugin in PLUGINS.values() if any(map(plugin.defines, values))]


def use(plugins: Sequence[Plugin]) -> None:
    """From now on, imports find the helpers of these plugins, and of no others."""
    if _HelperFinder not in sys.meta_path:
        sys.meta_path.insert(sys.meta_path.index(PathFinder), _HelperFinder)
    folders = list(dict.fromkeys(plugin.path.parent for plugin in plugins))
    for folder in set(folders) ^ set(_folders_in_use):
        for name in _helpers_named_in(folder):
            del sys.modules[name]
    _folders_in_use[:] = folders


def _helpers_named_in(folder: Path) -> dict[str, ModuleType]:
    """The user's imported modules that have the name of a file or a package in the folder."""
    names = {path.name.partition(".")[0] for path in folder.glob("*")} - {"kshotbench", "__main__"}
    imported = (getattr(sys.modules.get(name), "__spec__", None) for name in names)
    helpers = {spec.name for spec in imported if spec and _is_users(spec)}
    return {
        name: module
        for name, module in list(sys.modules.items())
        if name.partition(".")[0] in helpers
    }


def _is_users(spec: ModuleSpec) -> bool:
    places = [spec.origin] if spec.has_location else list(spec.submodule_search_locations or ())
    return bool(places) and not any(is_library(str(place)) for place in places)


class _FreshLoader(SourceFileLoader):
    """It ignores Python's bytecode cache, which can miss an edit that is made within a second."""

    def get_code(self, fullname: str) -> CodeType:
        return compile(self.get_data(self.path), self.path, "exec", dont_inherit=True)


class _HelperFinder:
    """A file beside a plugin comes before the user's other modules, but never hides a library."""

    @staticmethod
    def find_spec(
        name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path)
        if name.partition(".")[0] == "kshotbench" or (spec and not _is_users(spec)):
            return None
        if path is None:
            spec = _beside_a_plugin(name) or spec
        if spec and type(spec.loader) is SourceFileLoader:
            spec.loader = _FreshLoader(name, spec.loader.path)
        return spec


def _beside_a_plugin(name: str) -> ModuleSpec | None:
    found: list[ModuleSpec] = []
    for folder in map(str, _folders_in_use):
        sys.path_importer_cache.pop(folder, None)  # The listing may be older than the file.
        found += filter(None, [PathFinder.find_spec(name, [folder])])
    if len(found) > 1:
        where = " and ".join(map(str, _folders_in_use))
        raise ImportError(f"{where} both have a {name}. Import it at the top of each plugin.")
    if found and not found[0].has_location:
        # A folder without __init__.py would look for its modules on sys.path, where it is not.
        found[0].submodule_search_locations = list(found[0].submodule_search_locations or ())
    return found[0] if found else None
