"""The figures. They are drawn without pyplot, so they need no screen and leave no global state."""

import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import matplotlib
import pandas as pd
import seaborn as sns
from matplotlib.figure import Figure

from kshotbench.bench.report.tables import RANKS, caption, ranks
from kshotbench.files import replacing

MOST_PANELS, MOST_BARS = 24, 40
"""A figure shows the first tasks and the best methods. The tables have them all."""
LABEL = {"facecolor": "white", "edgecolor": "none", "alpha": 0.85, "pad": 1.5}


@contextmanager
def drawing(path: Path, width: float, height: float) -> Iterator[Figure]:
    """A figure that is saved as `path` at the end of the block."""
    with (
        sns.axes_style("whitegrid"),
        matplotlib.rc_context({"text.parse_math": False}),
        warnings.catch_warnings(),
    ):
        warnings.filterwarnings("ignore", "Glyph .* missing from")  # A box stands in for it.
        figure = Figure((width, height), dpi=120, layout="constrained")
        yield figure
        with replacing(path) as file:
            figure.savefig(file, format="png")


def colours(names: Iterable[str]) -> dict[str, tuple[float, float, float]]:
    unique = sorted(set(names))
    palette = sns.color_palette("colorblind" if len(unique) <= 10 else "husl", len(unique))
    return dict(zip(unique, palette, strict=True))


def leaderboard(frame: pd.DataFrame, path: Path) -> None:
    """Accuracy with its interval, a panel for each task. The records are those of one run."""
    first = frame.iloc[0]
    palette = colours(frame["method"])
    marks = ranks(frame).map(lambda rank: f" ({RANKS[rank]})" if rank else "")
    palette = {
        name + mark: palette[name] for name, mark in zip(frame["method"], marks, strict=True)
    }
    frame = frame.assign(method=frame["method"] + marks)
    if "instance" in frame:
        shown = frame["instance"] == min(2, frame["instance"].max())
        frame = frame[shown].assign(
            task=lambda own: own["task"] + ", instance " + own["instance"].astype(str)
        )
    methods = list(frame.groupby("method")["accuracy"].mean().sort_values(ascending=False).index)
    tasks, methods = list(frame["task"].unique())[:MOST_PANELS], methods[:MOST_BARS]
    frame = frame[frame["method"].isin(methods)]
    with drawing(path, 3.5 + 2.2 * len(tasks), 1.5 + 0.36 * len(methods)) as figure:
        panels = figure.subplots(1, len(tasks), sharex=True, sharey=True, squeeze=False)[0]
        for panel, task in zip(panels, tasks, strict=True):
            part = frame[frame["task"] == task]
            sns.barplot(
                part, x="accuracy", y="method", hue="method", order=methods, palette=palette,
                legend=False, errorbar=None, ax=panel,
            )  # fmt: skip
            places = [methods.index(method) for method in part["method"]]
            panel.errorbar(part["accuracy"], places, xerr=part["ci95"], fmt="none", color="black")
            for place, accuracy in zip(places, part["accuracy"], strict=True):
                panel.text(2, place, f"{accuracy:.1f}", va="center", bbox=LABEL)
            panel.set(title=task, xlim=(0, 100), xlabel="test accuracy, %", ylabel="")
        figure.suptitle(caption(first["dataset"], first["protocol"], bool(first["synthetic"])))
