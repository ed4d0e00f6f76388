"""What a worker does around each piece of work: load the user's code anew, and watch its files."""

import pickle
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cache, partial
from importlib import import_module
from operator import attrgetter
from pathlib import Path
from typing import NamedTuple, Self

from kshotbench.bench.run import ledger, source_digest
from kshotbench.bench.run.fingerprint import fingerprint
from kshotbench.bench.run.loaded_files import Files, Watch
from kshotbench.bench.run.workers import Report
from kshotbench.methods.contract import plugins


class PluginFile(NamedTuple):
    name: str
    path: Path
    digests: list[str]
    """Of its source, and of each helper's that it imports at once."""

    @classmethod
    def of(cls, plugin: plugins.Plugin) -> Self:
        return cls(plugin.name, plugin.path, sorted(map(source_digest.of_source, plugin.sources)))


_still_loaded: Files = {}
"""Modules that are beside no plugin stay imported, so a later cell uses them without loading."""


@dataclass(frozen=True)
class Setup:
    plugins: list[PluginFile] = field(default_factory=list)
    imported: Mapping[str, str] = field(default_factory=dict)
    """The fingerprint of each other class or function that the worker imports, by "module:name"."""
    ledgers: list[str] = field(default_factory=list)
    """The fingerprints under which the files that the work loads are noted."""
    package: str = ""
    """The top-level package of the user's code. Empty if all the code is built in."""

    def moved_to(self, folder: Path) -> Self:
        moved = [file._replace(path=folder / file.name / file.path.name) for file in self.plugins]
        return replace(self, plugins=moved)

    def load(self) -> None:
        """New code's scores must not be stored under the old code's fingerprint."""
        for file in self.plugins:
            if PluginFile.of(plugins.execute(file.name, file.path)).digests != file.digests:
                raise _changed(file.path.name)
        plugins.use([plugins.PLUGINS[file.name] for file in self.plugins])
        for place, code in self.imported.items():
            if _fingerprint_at(place) != code:
                raise _changed(place)

    @contextmanager
    def watching(self, out: Path) -> Iterator[Watch]:
        covered = {content for file in self.plugins for content in file.digests}
        names, note = [file.name for file in self.plugins], partial(ledger.note, self.ledgers, out)
        watch = Watch(names, self.package, out, covered, note)
        if self.package:
            watch.add(_still_loaded)
        try:
            with watch.watching():
                yield watch
        finally:
            if any(name.endswith(".py") and not name.startswith("plugin:") for name in watch.files):
                _still_loaded.update(watch.files)


@dataclass(frozen=True)
class Parcel:
    """Work on its way to a worker. Its function can be unpickled only after the setup."""

    setup: Setup
    function: bytes

    def __call__(self, out: Path, report: Report) -> object:
        with self.setup.watching(out):
            self.setup.load()
            return pickle.loads(self.function)(out, report)


def perform_here(
    setup: Setup, function: Callable[[Path, Report], object], out: Path, report: Report
) -> object:
    """In the calling process, whose code is loaded already."""
    plugins.use([plugins.PLUGINS[file.name] for file in setup.plugins])
    with setup.watching(out) as watch:
        if setup.package:
            watch.add_imported_modules()
        try:
            return function(out, report)
        finally:
            watch.files.clear()  # The next run finds this process's modules for itself.


@cache
def _fingerprint_at(place: str) -> str:
    module, _, name = place.partition(":")
    return fingerprint(attrgetter(name)(import_module(module)))


def _changed(name: str) -> RuntimeError:
    return RuntimeError(f"The code of {name} changed during the run. Run it again.")
