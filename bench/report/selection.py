"""Reading the records under some folders, and keeping those that were asked for."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import compress
from pathlib import Path

from kshotbench.bench.report.entries import Entry
from kshotbench.bench.report.labels import gather
from kshotbench.bench.spec.tasks import Shape
from kshotbench.bench.store import failures, records
from kshotbench.bench.store.failures import Failure
from kshotbench.bench.store.records import Cell
from kshotbench.errors import InputError, unknown

RESULTS = Path("results/local")
Names = str | Sequence[str] | None


@dataclass(frozen=True)
class Filters:
    """Each is any of some names, or None for all. A name may be that of a row or table."""

    datasets: Names = None
    methods: Names = None
    tasks: Names = None
    protocols: Names = None


def read(folders: Sequence[str | Path], filters: Filters) -> tuple[list[Entry], list[Failure]]:
    places = [Path(folder).expanduser() for folder in folders] or [RESULTS]
    found = records.load_all(places)
    entries, failed = gather(found), failures.load_all(places, found)
    if not entries and not failed:
        where = ", ".join(map(str, places))
        raise InputError(f"There are no records in {where}. Run `kshotbench run` to make some.")
    items = [(e.cell, e.dataset, e.label) for e in entries] + [(f.cell, "", "") for f in failed]
    kinds: dict[str, tuple[list[str], Callable[[Cell, str, str], set[str]]]] = {
        "dataset": (_listed(filters.datasets), lambda cell, name, _: {cell.dataset.name, name}),
        "method": (_listed(filters.methods), lambda cell, _, label: {cell.method, label}),
        "task": (
            [str(Shape.parse(t)) for t in _listed(filters.tasks)],
            lambda c, *_: {str(c.task)},
        ),
        "protocol": (_listed(filters.protocols), lambda cell, *_: {cell.protocol}),
    }
    kept = [True] * len(items)
    for kind, (wanted, names_of) in kinds.items():
        if wanted:
            names = [names_of(*item) - {""} for item in items]
            for name in sorted(set(wanted).difference(*names)):
                raise unknown(kind, name, set[str]().union(*names))
            kept = [
                so_far and not own.isdisjoint(wanted)
                for so_far, own in zip(kept, names, strict=True)
            ]
    if not any(kept):
        raise InputError("No record fits all the filters at once. Leave one out.")
    return list(compress(entries, kept)), list(compress(failed, kept[len(entries) :]))


def _listed(names: Names) -> list[str]:
    return [names] if isinstance(names, str) else list(names or ())
