"""The leaderboard's tables, as text in cells. One table holds one dataset and protocol."""

from collections.abc import Iterator

import pandas as pd

from kshotbench.bench.report.frame import PASSED
from kshotbench.bench.report.layout import DASH, Table, number
from kshotbench.bench.report.published import Published, matching

RANKS = ["", "transductive", "outside data", "transductive, outside data", "FAILED THE AUDIT"]
"""What is ranked apart, as the end of its table's title."""
INSTANCES = {1: "1st", 2: "2nd", 3: "3rd", 4: "4th", 5: "5th", 10: "10th"}
TASKS_ACROSS = 4
"""As many columns of accuracy as fit a terminal 80 wide."""


def caption(dataset: str, protocol: str, synthetic: bool) -> str:
    return f"{dataset}{' (SYNTHETIC data)' * synthetic}, {protocol}"


def tables(frame: pd.DataFrame) -> Iterator[Table]:
    for _, part in frame.groupby(["dataset", "protocol"], sort=False):
        first = part.iloc[0]
        where = caption(first["dataset"], first["protocol"], bool(first["synthetic"]))
        for rank, ranked in part.groupby(ranks(part)):
            accuracy = _online if first["protocol"] == "online" else _accuracy
            yield from accuracy(ranked, ", ".join(filter(None, [where, RANKS[int(str(rank))]])))
        if first["protocol"] != "online":
            yield from _beside_published(part, where)
        for hardware, timed in part.drop_duplicates(["method", "task"]).groupby("hardware"):
            yield _cost(timed, where, str(hardware))


def ranks(part: pd.DataFrame) -> "pd.Series[int]":
    """Where in RANKS each row belongs. A method that failed the audit on one task moves whole."""
    failed = (part["audit"] != PASSED).groupby(part["method"]).transform("any")
    return (part["transductive"].astype(int) + 2 * part["outside_data"]).mask(failed, 4)


def _accuracy(part: pd.DataFrame, where: str) -> Iterator[Table]:
    """Methods down and tasks across, best first; those that lack a task come after the rest."""
    by_method = part.groupby(["method", "encoder"])["accuracy"].agg(["count", "mean"])
    order = by_method.sort_values(["count", "mean"], ascending=False, kind="stable").index
    cells = {
        (row.method, row.encoder, row.task): f"{row.accuracy:.1f} ± {row.ci95:.1f}"
        + "!" * bool(row.failed_seeds)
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
        yield Table(f"Test accuracy, %: {where}", header, rows, 2, _notes(part))


def _online(part: pd.DataFrame, where: str) -> Iterator[Table]:
    """A table for each task, with the instances across and published rows at the foot."""
    for task, own in part[part["instance"].isin(INSTANCES)].groupby("task", sort=False):
        accuracy = own.pivot(index=["method", "encoder"], columns="instance", values="accuracy")
        accuracy = accuracy.reindex(columns=list(INSTANCES))
        rows = []
        figures: dict[Published, None] = {}
        for name in accuracy.iloc[:, 1:].mean(axis=1).sort_values(ascending=False).index:
            entry = own[(own["method"] == name[0]) & (own["encoder"] == name[1])]
            first = entry.iloc[0]
            values = [*accuracy.loc[name], entry["ci95"].max()]
            shown = [DASH if pd.isna(value) else f"{value:.1f}" for value in values]
            shown[-1] += "!" * bool(first["failed_seeds"])
            rows.append([*name, _thousands(first["train_episodes"]), *shown])
            figures |= dict.fromkeys(matching(first["dataset"], "online", str(task), name[0]))
        rows += [
            [f"[{f.name}]", f.encoder, _thousands(int(f.episodes)), *f.accuracy.split(), DASH]
            for f in figures
        ]
        notes = [*_notes(own), "The ± column has the row's widest; the CSV has them all."]
        if figures:
            sources = "; ".join(sorted({figure.source for figure in figures}))
            notes.append(f"Rows in brackets are published figures, from {sources}.")
        header = ["method", "encoder", "ep.", *INSTANCES.values(), "±"]
        yield Table(f"Test accuracy by instance, %: {task}, {where}", header, rows, 2, notes)


def _beside_published(part: pd.DataFrame, where: str) -> Iterator[Table]:
    rows = []
    notes: dict[str, int] = {}
    for row in part.sort_values("method", kind="stable").to_dict("records"):
        for figure in matching(row["dataset"], row["protocol"], row["task"], row["method"]):
            mark = notes.setdefault(figure.source, len(notes) + 1)
            encoders = dict.fromkeys([row["encoder"], figure.encoder])
            budget = f"{_thousands(row['train_episodes'])} / {figure.episodes or '?'}"
            names = [row["method"], row["task"], " / ".join(encoders), budget]
            rows.append([*names, f"{row['accuracy']:.1f}", f"{figure.accuracy} [{mark}]"])
    if rows:
        header = ["method", "task", "encoder", "episodes", "ours", "published"]
        sources = " ".join(f"[{number}] {source}." for source, number in notes.items())
        key = "Where two values stand, ours is first. Episodes are those of training."
        yield Table(f"Beside published figures: {where}", header, rows, 4, [sources, key])


def _thousands(episodes: int | None) -> str:
    if episodes is None or pd.isna(episodes):
        return DASH
    return f"{episodes / 1000:,g}k" if episodes >= 1000 else str(episodes)


def _span(values: "pd.Series[int]") -> str:
    low, high = values.min(), values.max()
    return f"{low:,}" if low == high else f"{low:,} to {high:,}"


def _notes(part: pd.DataFrame) -> list[str]:
    note = f"± is a 95% interval over {_span(part['test_episodes'])} test episodes"
    if part["seeds"].max() == 1:
        note += ". With one seed, it leaves out how training varies."
    else:
        note += f" and {_span(part['seeds'])} training seeds."
    if part["failed_seeds"].any():
        note += " ! Some seeds failed, and the mean is of the others."
    failed = part[part["audit"] != PASSED].drop_duplicates("method")
    return [note, *(f"{row.method}: {row.audit}" for row in failed.itertuples())]


def _cost(part: pd.DataFrame, where: str, hardware: str) -> Table:
    rows = [
        [
            row["method"] + "*" * row["pretrained"],
            row["task"],
            *(number(row[key]) for key in ("train_episodes_per_s", "eval_episodes_per_s")),
            *(number(row[key] or None) for key in ("train_seconds", "steps")),
            number(row["parameters"]),
        ]
        for row in part.sort_values("method", kind="stable").to_dict("records")
    ]
    notes = [f"Episodes a second were timed one cell at a time on {hardware}."]
    if part["pretrained"].any():
        notes.append("* One pretraining serves all tasks. Its images are counted in episodes.")
    header = ["method", "task", "train ep/s", "eval ep/s", "train s", "steps", "params"]
    return Table(f"Speed and size: {where}", header, rows, 2, notes)
