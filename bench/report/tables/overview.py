"""The leaderboard's tables in their order, and those that stand below the accuracy."""

from collections.abc import Iterator, Sequence

from kshotbench.bench.report.board import Board
from kshotbench.bench.report.entries import PROBE, Entry, group
from kshotbench.bench.report.tables import accuracy
from kshotbench.bench.report.tables.layout import DASH, Row, Table, Value, budget, number


def tables(board: Board, brief: bool = False) -> Iterator[Table]:
    for part in board.parts:
        yield from accuracy.ranked(part, board)
        yield from accuracy.beside_published(part)
        by_name = sorted(part, key=lambda entry: entry.label)
        machines = [own for _, own in sorted(group(by_name, lambda e: e.cost.hardware).items())]
        yield from map(_cost, machines)
        if not brief:
            yield _reliability(by_name)
            trained = ([entry for entry in own if entry.timed_curves] for own in machines)
            yield from (_reach(own, board.levels) for own in trained if own)
    if board.failures:
        rows = [
            [f.cell.method, str(f.cell.task), str(f.cell.seed), f.cause] for f in board.failures
        ]
        notes = [f"Traceback: {failure.traceback}" for failure in board.failures]
        yield Table("Failed cells", ["method", "task", "seed", "cause"], rows, 4, notes)


def _reliability(part: Sequence[Entry]) -> Table:
    rows: list[Row] = []
    for entry in part:
        by_seed = [record.scores.accuracy for record in entry.records]
        stuck = ", ".join(map(str, entry.at_chance)) or DASH
        percents = (Value(f"{own:.1f}", own) for own in (min(by_seed), entry.percentile5))
        counts = (number(own) for own in (entry.cell.trials, len(by_seed)))
        rows.append([entry.label, entry.task, budget([entry]), *counts, stuck, *percents])
    header = ["method", "task", "budget", "trials", "seeds", "at chance", "worst seed", "5th pct"]
    note = (
        "The budget is in training episodes. At chance names the seeds that never left it. "
        "The 5th percentile is of the accuracy of single episodes."
    )
    return Table(f"Budget, seeds and worst cases: {part[0].table}", header, rows, 2, [note])


def _cost(part: Sequence[Entry]) -> Table:
    rows: list[Row] = [
        [
            entry.label + "*" * entry.first.history.pretrained,
            entry.task,
            *map(number, (entry.cost.train_episodes_per_s, entry.cost.eval_episodes_per_s)),
            number(entry.cost.train_seconds or None),
            number(int(str(entry.cell.settings.get("steps", 0))) or None),
            number(entry.first.parameters),
        ]
        for entry in part
    ]
    notes = [f"Episodes a second were timed one cell at a time on {part[0].cost.hardware}."]
    if any(entry.first.history.pretrained for entry in part):
        notes.append("* One pretraining serves all tasks. Its images are counted in episodes.")
    header = ["method", "task", "train ep/s", "eval ep/s", "train s", "steps", "params"]
    return Table(f"Speed and size: {part[0].table}", header, rows, 2, notes)


def _reach(part: Sequence[Entry], levels: Sequence[float]) -> Table:
    rows: list[Row] = [
        [e.label, e.task, *(number(e.seconds_to(level)) for level in levels)] for e in part
    ]
    note = (
        f"Seconds of training on {part[0].cost.hardware}, until most seeds had had a validation "
        "this good. A dash is never. The level was passed at or before that validation."
    )
    if any(entry.first.history.pretrained for entry in part):
        note += f" A pretraining is validated at {PROBE} only."
    header = ["method", "task", *(f"{level:g}%" for level in levels)]
    return Table(f"Seconds to reach an accuracy: {part[0].table}", header, rows, 2, [note])
