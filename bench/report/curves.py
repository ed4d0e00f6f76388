"""Figures of training, and of what goes on inside a method."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pandas as pd
import seaborn as sns
from matplotlib.axes import Axes
from matplotlib.ticker import EngFormatter

from kshotbench.bench.records import Record
from kshotbench.bench.report.entries import Entry, group
from kshotbench.bench.report.figures import MOST_BARS, MOST_PANELS, colours, drawing
from kshotbench.bench.report.tables import INSTANCES, caption

ACROSS = 3
DRAWN = (1, 2, 5, 10)


@contextmanager
def _panels(path: Path, count: int, first: Record) -> Iterator[list[Axes]]:
    count = min(count, MOST_PANELS)
    across = 2 if count == 4 else min(count, ACROSS)
    down = math.ceil(count / across)
    with drawing(path, 1 + 4.4 * across, 0.4 + 3.3 * down) as figure:
        cell = first.cell
        figure.suptitle(caption(cell.dataset.name, cell.protocol, cell.dataset.synthetic))
        yield [figure.add_subplot(down, across, index + 1) for index in range(count)]


def _lines(
    panel: Axes, rows: list[tuple[str, int, float | None]], known: Sequence[str], **labels: str
) -> None:
    """A line for each name through its (x, y), with a band over the range of the seeds."""
    data = pd.DataFrame(rows, columns=["name", "x", "y"])
    palette = colours(known if data["name"].isin(known).all() else data["name"])
    sns.lineplot(
        data, x="x", y="y", hue="name", palette=palette, errorbar=("pi", 100), marker=".", ax=panel
    )
    panel.set(xlim=(0, None), **labels)
    panel.xaxis.set_major_formatter(EngFormatter(sep=""))
    panel.legend(fontsize="small")


Lines = dict[str, list[tuple[str, Entry]]]
"""The named entries of each panel, by its title."""


def _arrange(entries: Sequence[Entry]) -> Lines:
    """A panel for each task, then for pretrainings, then for each setting that is swept."""
    tasks: Lines = {}
    sweeps: Lines = {}
    pretrainings = set()
    for (task, method), own in group(entries, lambda e: (e.cell.task, e.cell.method)).items():
        first = own[0].cell.settings
        swept = {key for entry in own for key in first if entry.cell.settings[key] != first[key]}
        changes = {e.label: tuple(sorted(swept.intersection(e.first.changed))) for e in own}
        usual = [entry for entry in own if not changes[entry.label]]
        for entry in usual:
            if not entry.first.history.pretrained:
                tasks.setdefault(str(task), []).append((entry.label, entry))
            elif entry.first.weights not in pretrainings:
                pretrainings.add(entry.first.weights)
                sweeps.setdefault("pretraining, scored at one shot", []).append(
                    (entry.label, entry)
                )
        for keys in filter(None, dict.fromkeys(changes.values())):
            sweeps[f"{method}, {task}: {', '.join(keys)}"] = [
                (" ".join(f"{key}={entry.cell.settings[key]}" for key in keys), entry)
                for entry in own
                if changes[entry.label] in ((), keys)
            ]
    return tasks | sweeps


def learning(entries: Sequence[Entry], path: Path) -> None:
    """Held-out accuracy over training steps."""
    labels = [entry.label for entry in entries]
    entries = [entry for entry in entries if entry.first.history.curve]
    panels = _arrange(entries)
    split = (
        "test" if all(e.first.history.curve[0].test is not None for e in entries) else "validation"
    )
    with _panels(path, len(panels), entries[0].first) as axes:
        for panel, (title, lines) in zip(axes, panels.items(), strict=False):
            rows = [
                (name, point.step, getattr(point, split))
                for name, entry in lines[:MOST_BARS]
                for record in entry.records
                for point in record.history.curve
            ]
            _lines(
                panel, rows, labels, title=title, xlabel="iterations", ylabel=f"{split} accuracy, %"
            )


def instances(entries: Sequence[Entry], path: Path) -> None:
    """Online accuracy over training, by the how-manyth time that a class has appeared."""
    entries = [entry for entry in entries if entry.first.history.curve]
    with _panels(path, len(entries), entries[0].first) as axes:
        for panel, entry in zip(axes, entries, strict=False):
            batch = int(str(entry.cell.settings["batch"]))
            rows = [
                (INSTANCES[instance], point.step * batch, point.instances[instance - 1])
                for instance in DRAWN
                for record in entry.records
                for point in record.history.curve
            ]
            title = f"{entry.label}, {entry.cell.task}"
            _lines(panel, rows, (), title=title, xlabel="episodes", ylabel="validation accuracy, %")
            panel.set(ylim=(-2, 102))


def traces(record: Record, path: Path) -> None:
    with _panels(path, len(record.traces), record) as axes:
        for panel, trace in zip(axes, record.traces, strict=True):
            values = pd.DataFrame(np.array(trace.columns).T, index=trace.row_names or None)
            values.columns = pd.RangeIndex(1, len(trace.columns) + 1)
            sns.heatmap(values, cmap="viridis", annot=values.size <= 30, fmt=".3f", ax=panel)
            title = f"{record.cell.method}, {record.cell.task}\n{trace.title}"
            panel.set(title=title, xlabel=trace.x, ylabel=trace.y)
            panel.tick_params(axis="y", rotation=0)
