"""Which records belong together, and their names. Only seeds are pooled."""

from collections import Counter
from collections.abc import Sequence

from kshotbench.bench.report.entries import Entry, group
from kshotbench.bench.store.records import Cell, Record

IN_COLUMNS = {"encoder", "filters", "model", "steps"}
"""Settings that tables show anyway, so that a label needs them only to tell two rows apart."""


def gather(records: Sequence[Record]) -> list[Entry]:
    """The entries, in an order that does not depend on that of the records."""
    versions = Counter(dataset.name for dataset in {record.cell.dataset for record in records})

    def place(record: Record) -> tuple[str, str, bool, int, int, int, str]:
        cell, task = record.cell, record.cell.task
        name = cell.dataset.name
        dataset = name if versions[name] == 1 else f"{name} ({cell.dataset.digest[:6]})"
        return dataset, cell.protocol, task.strings, task.ways, task.shots, task.length, cell.method

    entries = []
    ordered = sorted(records, key=lambda record: record.cell.seed)
    for (dataset, *_), namesakes in sorted(group(ordered, place).items()):
        pools = group(namesakes, lambda record: record.cell.pool)
        labels = _labels([pool[0] for pool in pools.values()])
        labelled = sorted(zip(labels, pools.values(), strict=True), key=lambda pair: pair[0])
        entries += [Entry(dataset, label, pool) for label, pool in labelled]
    return entries


def _labels(namesakes: Sequence[Record]) -> list[str]:
    """The method's name, its changed settings, and whatever else tells the records apart."""
    alone = len(namesakes) == 1
    known: list[dict[str, object]] = [
        dict(r.cell.settings) if alone else facts(r.cell) for r in namesakes
    ]
    kinds = group(range(len(namesakes)), lambda index: bool(namesakes[index].cell.trials))
    varying = set[str]().union(*(_varying([known[i] for i in own]) for own in kinds.values()))
    shown = [
        set(record.changed) - (IN_COLUMNS - varying) - set(record.tuned) for record in namesakes
    ]
    if len(varying) == 1:
        shown = [keys | varying for keys in shown]

    def label(index: int) -> str:
        named = [f"{key}={known[index][key]}" for key in sorted(shown[index] & known[index].keys())]
        cell = namesakes[index].cell
        return " ".join([cell.method, *["(tuned)"] * bool(cell.trials), *named])

    for twins in group(range(len(namesakes)), label).values():
        differing = _varying([known[index] for index in twins])
        for index in twins:
            shown[index] |= differing
    return [label(index) for index in range(len(namesakes))]


def facts(cell: Cell) -> dict[str, object]:
    """All that can tell two cells of one method and task apart, but the seed and the data."""
    parts = cell.model_dump(include={"test", "validation", "compute"})
    rest = {f"{part}.{key}": value for part, own in parts.items() for key, value in own.items()}
    return {**cell.settings, **rest, "code": cell.code[:6], "trials": cell.trials}


def _varying(known: Sequence[dict[str, object]]) -> set[str]:
    keys = set[str]().union(*known)
    return {key for key in keys if any(other.get(key) != known[0].get(key) for other in known)}
