"""The figures. They are drawn without pyplot, so they need no screen and leave no global state."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import matplotlib
import numpy as np
import pandas as pd
import seaborn as sns
from matplotlib.figure import Figure

from kshotbench.bench.report.frame import PASSED
from kshotbench.bench.report.tables import caption
from kshotbench.files import replacing

MARKS = [" (failed the audit)", " (transductive)"]


@contextmanager
def drawing(path: Path, width: float, height: float) -> Iterator[Figure]:
    """A figure that is saved as `path` at the end of the block."""
    with sns.axes_style("whitegrid"), matplotlib.rc_context({"text.parse_math": False}):
        figure = Figure((width, height), dpi=120, layout="constrained")
        yield figure
        with replacing(path) as file:
            figure.savefig(file, format="png")


def colours(names: Sequence[str]) -> dict[str, tuple[float, float, float]]:
    palette = sns.color_palette("colorblind" if len(names) <= 10 else "husl", len(names))
    return dict(zip(sorted(names), palette, strict=True))


def leaderboard(frame: pd.DataFrame, path: Path) -> None:
    """Accuracy with its interval, a panel for each task. The records are those of one run."""
    first = frame.iloc[0]
    marks = np.select([frame["audit"] != PASSED, frame["transductive"]], MARKS, "")
    frame = frame.assign(method=frame["method"] + marks)
    if "instance" in frame:
        shown = frame["instance"] == min(2, frame["instance"].max())
        frame = frame[shown].assign(
            task=lambda own: own["task"] + ", instance " + own["instance"].astype(str)
        )
    methods = list(frame.groupby("method")["accuracy"].mean().sort_values(ascending=False).index)
    tasks, palette = list(frame["task"].unique()), colours(methods)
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
                panel.text(2, place, f"{accuracy:.1f}", va="center")
            panel.set(title=task, xlim=(0, 100), xlabel="test accuracy, %", ylabel="")
        figure.suptitle(caption(first["dataset"], first["protocol"], bool(first["synthetic"])))
