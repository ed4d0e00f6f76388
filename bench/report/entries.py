"""Which records belong together. Only those that differ in nothing but the seed are pooled."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import PurePath
from typing import TypeVar

from kshotbench.bench.records import Cell, Record

Item = TypeVar("Item")
Key = TypeVar("Key", bound=Hashable)

IN_COLUMNS = {"encoder", "filters", "model", "steps"}
"""Settings that tables show anyway, so that a label needs them only to tell two rows apart."""


@dataclass(frozen=True)
class Entry:
    """One method's result on one task, over its seeds."""

    dataset: str
    label: str
    records: list[Record]

    @property
    def first(self) -> Record:
        return self.records[0]

    @property
    def cell(self) -> Cell:
        return self.first.cell

    @property
    def encoder(self) -> str:
        settings = self.cell.settings
        model = PurePath(str(settings.get("model", "pixels"))).name
        name, filters = str(settings.get("encoder", model)), settings.get("filters")
        return f"{name}-{filters}" if filters and name != "pixels" else name


def group(items: Iterable[Item], key: Callable[[Item], Key]) -> dict[Key, list[Item]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return groups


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
    facts = [_facts(record.cell) for record in namesakes]
    varying = _varying(facts)
    shown = [set(record.changed) - (IN_COLUMNS - varying) for record in namesakes]
    if len(varying) == 1:
        shown = [keys | varying for keys in shown]

    def label(index: int) -> str:
        named = [f"{key}={facts[index][key]}" for key in sorted(shown[index] & facts[index].keys())]
        return " ".join([namesakes[index].cell.method, *named])

    for twins in group(range(len(namesakes)), label).values():
        differing = _varying([facts[index] for index in twins])
        for index in twins:
            shown[index] |= differing
    return [label(index) for index in range(len(namesakes))]


def _facts(cell: Cell) -> dict[str, object]:
    parts = cell.model_dump(include={"test", "validation", "compute"})
    rest = {f"{part}.{key}": value for part, own in parts.items() for key, value in own.items()}
    return {**cell.settings, **rest, "code": cell.code[:6]}


def _varying(facts: Sequence[dict[str, object]]) -> set[str]:
    keys = set[str]().union(*facts)
    return {key for key in keys if any(other.get(key) != facts[0].get(key) for other in facts)}
