"""The table of docs/records.md, which gives each benchmark's score with what it cost."""

from kshotbench.bench.report.board import Board
from kshotbench.bench.report.entries import Entry
from kshotbench.bench.report.tables.layout import Row, Table, budget, number


def table(board: Board) -> Table:
    header = ["dataset", "task", "method", "encoder", "budget", "minutes", "seeds", "accuracy"]
    machines = "; ".join(sorted({entry.cost.hardware for entry in board.entries}))
    note = (
        "± is a 95% interval over test episodes, and over seeds where there are several. "
        f"Minutes are of one seed's training, on {machines}. A dataset's tasks share one training."
    )
    return Table("Test accuracy, %", header, list(map(_row, board.entries)), 4, [note])


def _row(entry: Entry) -> Row:
    minutes = number((entry.cost.train_seconds or 0) / 60)
    accuracy = entry.measure.interval(entry.sample.mean, entry.sample.half_width)
    names = [entry.dataset, entry.task, entry.name, entry.encoder]
    return [*names, budget([entry]), minutes, str(len(entry.records)), accuracy]
