"""The table that sets several datasets side by side."""

from collections.abc import Iterator, Sequence
from statistics import fmean

from kshotbench.bench.report.board import Board
from kshotbench.bench.report.entries import Entry, group
from kshotbench.bench.report.ranking import CLASSES
from kshotbench.bench.report.tables.accuracy import notes_on, score
from kshotbench.bench.report.tables.layout import DASH, Row, Table


def side_by_side(board: Board) -> Iterator[Table]:
    """A table for each protocol that was run on more than one dataset or test dataset."""
    for protocol, entries in group(board.entries, lambda entry: entry.cell.protocol).items():
        datasets = list(dict.fromkeys(entry.data for entry in entries))
        if len(datasets) < 2:
            continue
        rows: list[Row] = []
        lines = group(entries, lambda e: (e.task, e.name, e.encoder, board.standings.classes[e]))
        for (task, name, encoder, kind), line in sorted(lines.items(), key=_standing):
            scores = {entry.data: score(entry, board) for entry in line}
            method = f"{name} ({CLASSES[kind]})" if kind else name
            rows.append([method, encoder, task, *(scores.get(data, DASH) for data in datasets)])
        notes = [
            *notes_on(entries, board),
            "Ranks are within one dataset, task and kind of method. Each dataset's own table has "
            "the budgets and the seeds.",
        ]
        header = ["method", "encoder", "task", *datasets]
        yield Table(f"Test accuracy by dataset, %: {protocol}", header, rows, 3, notes)


def _standing(line: tuple[tuple[str, str, str, int], Sequence[Entry]]) -> tuple[float, ...]:
    """By task and kind of method, then best first. Those that lack a dataset come last."""
    (*_, kind), entries = line
    task, mean = entries[0].cell.task, fmean(entry.sample.accuracy for entry in entries)
    return task.strings, task.ways, task.shots, task.length, kind, -len(entries), -mean
