"""Which records belong together, and their names. Only seeds are pooled."""

import re
from collections import Counter
from collections.abc import Sequence, Set

from kshotbench.bench.report.entries import Entry, group
from kshotbench.bench.report.privacy import public
from kshotbench.bench.store.records import Cell, Record
from kshotbench.files import digest

IN_COLUMNS = {
    "encoder",
    "filters",
    "model",
    "steps",
    *("average_mirror", "average_zoom", "join_symmetries", "subtract_mean"),
}
"""Settings that tables show anyway, so that a label needs them only to tell two rows apart."""
OF_A_PRETRAINING = re.compile(r"pretrain_\w+|augment|crop|warp|jitter")


def gather(records: Sequence[Record]) -> list[Entry]:
    """The entries, in an order that does not depend on that of the records."""
    versions = Counter(dataset.name for dataset in {record.cell.dataset for record in records})
    run_here = {record.cell.method for record in records if not record.submitted}

    def place(record: Record) -> tuple[str, str, object, str]:
        cell, task = record.cell, record.cell.task
        name = cell.dataset.name
        dataset = name if versions[name] == 1 else f"{name} ({cell.dataset.digest[:6]})"
        method = cell.method + " (submitted)" * (record.submitted and cell.method in run_here)
        method += f" (trained at {cell.train_task})" if cell.train_task else ""
        return dataset, cell.protocol, task.order, method

    entries = []
    ordered = sorted(records, key=lambda record: record.cell.seed)
    pretrained = group((own for own in ordered if own.pretraining), lambda own: place(own)[:2])
    shared = {table: _shared_settings(own) for table, own in pretrained.items()}
    for (dataset, protocol, _, method), namesakes in sorted(group(ordered, place).items()):
        common = shared.get((dataset, protocol), {})
        pools = group(namesakes, lambda record: record.cell.pool)
        labels = _labels(method, [pool[0] for pool in pools.values()], common.keys())
        labelled = sorted(zip(labels, pools.values(), strict=True), key=lambda pair: pair[0])
        for label, pool in labelled:
            named = (f"{key}={public(value)}" for key, value in common.items())
            entries.append(Entry(dataset, label, pool, " ".join(named) * bool(pool[0].pretraining)))
    return entries


def _shared_settings(pretrained: Sequence[Record]) -> dict[str, object]:
    """The changed settings that every pretraining of a table has. They are said once, in a note."""
    changed = {key for record in pretrained for key in record.changed}
    first = pretrained[0].cell.settings
    return {
        key: first[key]
        for key in sorted(filter(OF_A_PRETRAINING.fullmatch, changed & first.keys()))
        if all(record.cell.settings.get(key) == first[key] for record in pretrained)
    }


def _labels(method: str, namesakes: Sequence[Record], shared: Set[str]) -> list[str]:
    """The method's name, its changed settings, and whatever else tells the records apart."""
    alone, indices = len(namesakes) == 1, range(len(namesakes))
    known: list[dict[str, object]] = [
        dict(r.cell.settings) if alone else facts(r.cell) for r in namesakes
    ]
    kinds = group(indices, lambda index: bool(namesakes[index].cell.trials))
    varying = set[str]().union(*(_varying([known[i] for i in own]) for own in kinds.values()))
    shown = [
        set(record.changed).difference(
            IN_COLUMNS - varying, record.tuned, shared if record.pretraining else ()
        )
        for record in namesakes
    ]
    if len(varying) == 1:
        shown = [keys | varying for keys in shown]

    def label(index: int) -> str:
        values = known[index]
        named = [f"{key}={public(values[key])}" for key in sorted(shown[index] & values.keys())]
        return " ".join([method, *["(tuned)"] * bool(namesakes[index].cell.trials), *named])

    for twins in group(indices, label).values():
        differing = _varying([known[index] for index in twins])
        for index in twins:
            shown[index] |= differing
    # Labels that are still equal differ only in the folders of a path, which are not shown.
    labels = list(map(label, indices))
    counts = Counter(labels)
    return [
        f"{text} ({digest(values)[:6]})" if counts[text] > 1 else text
        for text, values in zip(labels, known, strict=True)
    ]


def facts(cell: Cell) -> dict[str, object]:
    """All that can tell two cells of one method and task apart, but the seed and the data."""
    parts = cell.model_dump(include={"test", "validation", "compute"})
    rest = {f"{part}.{key}": value for part, own in parts.items() for key, value in own.items()}
    origin = {
        "train.task": str(cell.train_task or "-"),
        "model.digest": (cell.model or "-")[:6],
        "data.images": (cell.images or "-")[:6],
    }
    return {**cell.settings, **rest, "code": cell.code[:6], "trials": cell.trials, **origin}


def _varying(known: Sequence[dict[str, object]]) -> set[str]:
    keys = set[str]().union(*known)
    return {key for key in keys if any(other.get(key) != known[0].get(key) for other in known)}
