"""The leaderboard's tables, as text in cells. One table holds one dataset and protocol."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import pandas as pd

DASH = "-"
TASKS_ACROSS = 4
"""As many columns of accuracy as fit a terminal 80 wide."""


@dataclass(frozen=True)
class Table:
    title: str
    header: list[str]
    rows: list[list[str]]
    names: int
    """How many of the first columns are names. The rest are numbers."""
    notes: list[str] = field(default_factory=list)


def caption(dataset: str, protocol: str, synthetic: bool) -> str:
    return f"{dataset}{' (SYNTHETIC data)' * synthetic}, {protocol}"


def tables(frame: pd.DataFrame) -> Iterator[Table]:
    for _, part in frame.groupby(["dataset", "protocol"], sort=False):
        first = part.iloc[0]
        where = caption(first["dataset"], first["protocol"], bool(first["synthetic"]))
        for transductive, ranked in part.groupby("transductive"):
            yield from _accuracy(ranked, where + ", transductive" * bool(transductive))
        for hardware, timed in part.drop_duplicates(["method", "task"]).groupby("hardware"):
            yield _cost(timed, where, str(hardware))


def _accuracy(part: pd.DataFrame, where: str) -> Iterator[Table]:
    """Methods down and tasks across, best first; those that lack a task come after the rest."""
    by_method = part.groupby(["method", "encoder"])["accuracy"].agg(["count", "mean"])
    order = by_method.sort_values(["count", "mean"], ascending=False, kind="stable").index
    cells = {
        (row.method, row.encoder, row.task): f"{row.accuracy:.1f} ± {row.ci95:.1f}"
        for row in part.itertuples()
    }
    tasks = list(part["task"].unique())
    for start in range(0, len(tasks), TASKS_ACROSS):
        across = tasks[start : start + TASKS_ACROSS]
        rows = [
            [*name, *(cells.get((*name, task), DASH) for task in across)]
            for name in order
            if any((*name, task) in cells for task in across)
        ]
        header = ["method", "encoder", *across]
        yield Table(f"Test accuracy, %: {where}", header, rows, 2, [_interval_note(part)])


def _span(values: "pd.Series[int]") -> str:
    low, high = values.min(), values.max()
    return f"{low:,}" if low == high else f"{low:,} to {high:,}"


def _interval_note(part: pd.DataFrame) -> str:
    note = f"± is a 95% interval over {_span(part['test_episodes'])} test episodes"
    if part["seeds"].max() == 1:
        return f"{note}. With one seed, it leaves out how training varies."
    return f"{note} and {_span(part['seeds'])} training seeds."


def _cost(part: pd.DataFrame, where: str, hardware: str) -> Table:
    rows = [
        [
            row["method"] + "*" * row["pretrained"],
            row["task"],
            *(_number(row[key]) for key in ("train_episodes_per_s", "eval_episodes_per_s")),
            *(_number(row[key] or None) for key in ("train_seconds", "steps")),
            _number(row["parameters"]),
        ]
        for row in part.sort_values("method", kind="stable").to_dict("records")
    ]
    notes = [f"Episodes a second were timed one cell at a time on {hardware}."]
    if part["pretrained"].any():
        notes.append("* One pretraining serves all tasks. Its images are counted in episodes.")
    header = ["method", "task", "train ep/s", "eval ep/s", "train s", "steps", "params"]
    return Table(f"Speed and size: {where}", header, rows, 2, notes)


def _number(value: float | None) -> str:
    if value is None or pd.isna(value):
        return DASH
    return f"{value:,.0f}" if value >= 10 or value == int(value) else f"{value:.2g}"
