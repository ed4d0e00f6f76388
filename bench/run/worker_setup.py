"""What a new worker must load before it can run a grid's methods."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from importlib import import_module
from operator import attrgetter
from pathlib import Path
from typing import Self

from kshotbench.bench.run.fingerprint import fingerprint, source_files
from kshotbench.bench.run.grid import Planned
from kshotbench.methods.contract.discovery import execute, plugin_files


@dataclass(frozen=True)
class Setup:
    plugins: Mapping[str, Path]
    """The file of each plugin module."""
    expected: Mapping[str, str]
    """The fingerprint of each class that is imported, by "module:name"."""

    @classmethod
    def of(cls, cells: Sequence[Planned]) -> Self:
        """Classes from a notebook or a function are not imported, but sent whole with each cell."""
        codes = {planned.experiment.cls: planned.source_code for planned in cells}
        places = {f"{own.__module__}:{own.__qualname__}": code for own, code in codes.items()}
        imported = {k: v for k, v in places.items() if not re.search("^__main__:|<locals>", k)}
        return cls(plugin_files(codes), imported)

    def __call__(self) -> None:
        """A worker reads the code anew, and must not store new code's scores under the old."""
        for name, path in self.plugins.items():
            execute(name, path)
        for place, code in self.expected.items():
            module, _, name = place.partition(":")
            if fingerprint(attrgetter(name)(import_module(module))) != code:
                raise RuntimeError(f"The code of {name} changed during the run. Run it again.")

    def files(self, cells: Sequence[Planned]) -> dict[str, bytes]:
        """Each plugin and the files under its folder that it imports, by "module/path"."""
        used = {path for cls in {own.experiment.cls for own in cells} for path in source_files(cls)}
        return {
            f"{module}/{path.relative_to(plugin.parent).as_posix()}": path.read_bytes()
            for module, plugin in self.plugins.items()
            for path in used
            if path.is_relative_to(plugin.parent)
        }
