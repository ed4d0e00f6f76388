"""Figures of training, and of what goes on inside a method."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import cycle

import numpy as np
import pandas as pd
import seaborn as sns
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from kshotbench.bench.report.entries import Entry, group
from kshotbench.bench.report.figures.drawing import (
    MOST_METHODS,
    MOST_PANELS,
    PALETTE,
    Save,
    Style,
    drawing,
    lines,
    short,
    styles,
)
from kshotbench.bench.report.privacy import public
from kshotbench.bench.report.tables.accuracy import INSTANCES
from kshotbench.bench.store.records import Record, Trace

ACROSS = 3
DRAWN = (1, 2, 5, 10)
LEGEND_INSIDE = 9
"""A legend of more lines than this would hide the curves, so it stands beside its panel."""


@contextmanager
def _panels(save: Save, count: int, first: Entry, names: int = 0) -> Iterator[list[Axes]]:
    count = min(count, MOST_PANELS)
    across = 2 if count == 4 else min(count, ACROSS)
    down = math.ceil(count / across)
    width, height = (6, max(3.3, 1 + 0.21 * names)) if names > LEGEND_INSIDE else (4.4, 3.3)
    with drawing(save, 1 + width * across, 0.4 + height * down) as figure:
        figure.suptitle(first.table)
        yield [figure.add_subplot(down, across, index + 1) for index in range(count)]


def _lines(
    panel: Axes, rows: list[tuple[str, int, float | None]], known: Sequence[str], **labels: str
) -> None:
    data = pd.DataFrame(rows, columns=["name", "x", "y"])
    looks = styles(known)
    if not data["name"].isin(known).all():  # The values of a setting, or instances.
        pairs = zip(data["name"].unique(), cycle(PALETTE))
        looks = {name: Style(colour, "o", "") for name, colour in pairs}
    lines(panel, data, looks, legend=True)
    panel.set(**labels)
    if data["name"].nunique() > LEGEND_INSIDE:
        legend = panel.legend(fontsize="small", loc="upper left", bbox_to_anchor=(1, 1))
    else:
        legend = panel.legend(fontsize="small")
    for name in legend.get_texts():
        name.set_text(short(name.get_text()))


Lines = dict[str, list[tuple[str, Entry]]]
"""The named entries of each panel, by its title."""


def _arrange(entries: Sequence[Entry]) -> Lines:
    """A panel for each task, then for pretrainings, then for each setting that is swept."""
    tasks: Lines = {}
    sweeps: Lines = {}
    pretrainings = set()
    # A training that served several tasks is drawn once, under the task that it was validated on.
    trainings = {(e.training_task, e.label): e for e in entries if not e.first.history.pretrained}
    entries = [e for e in entries if trainings.get((e.training_task, e.label), e) is e]

    def place(entry: Entry) -> tuple[str, str]:
        pretrained = entry.first.history.pretrained
        return entry.task if pretrained else entry.training_task, entry.cell.method

    for (task, method), own in group(entries, place).items():
        first = own[0].cell.settings
        swept = {key for entry in own for key in first if entry.cell.settings[key] != first[key]}
        changes = {e.label: tuple(sorted(swept.intersection(e.first.changed))) for e in own}
        usual = [entry for entry in own if not changes[entry.label]]
        for entry in usual:
            if not entry.first.history.pretrained:
                tasks.setdefault(task, []).append((entry.label, entry))
            elif entry.first.weights not in pretrainings:
                pretrainings.add(entry.first.weights)
                sweeps.setdefault("pretraining, scored at one shot", []).append(
                    (entry.label, entry)
                )
        for keys in filter(None, dict.fromkeys(changes.values())):
            sweeps[f"{method}, {task}: {', '.join(keys)}"] = [
                (" ".join(f"{key}={public(entry.cell.settings[key])}" for key in keys), entry)
                for entry in own
                if changes[entry.label] in ((), keys)
            ]
    return tasks | sweeps


def has_curves(entries: Sequence[Entry]) -> bool:
    return any(entry.first.history.curve for entry in entries)


def training(entries: Sequence[Entry], save: Save) -> None:
    """The curves of one dataset and protocol."""
    (instances if entries[0].instances else learning)(entries, save)


def learning(entries: Sequence[Entry], save: Save) -> None:
    """Held-out accuracy over training steps."""
    labels = [entry.label for entry in entries]
    entries = [entry for entry in entries if entry.first.history.curve]
    panels = _arrange(entries)
    split = (
        "test" if all(e.first.history.curve[0].test is not None for e in entries) else "validation"
    )
    names = min(MOST_METHODS, max(map(len, panels.values())))
    with _panels(save, len(panels), entries[0], names) as axes:
        for panel, (title, named) in zip(axes, panels.items(), strict=False):
            rows = [
                (name, point.step, getattr(point, split))
                for name, entry in named[:MOST_METHODS]
                for record in entry.records
                for point in record.history.curve
            ]
            label = f"{split} {entries[0].measure.heading}"
            _lines(panel, rows, labels, title=title, xlabel="iterations", ylabel=label)


def instances(entries: Sequence[Entry], save: Save) -> None:
    """Online accuracy over training, by the how-manyth time that a class has appeared."""
    entries = [entry for entry in entries if entry.first.history.curve]
    with _panels(save, len(entries), entries[0]) as axes:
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


def traces(entry: Entry, record: Record, save: Save) -> None:
    with _panels(save, len(record.traces), entry) as axes:
        for panel, trace in zip(axes, record.traces, strict=True):
            trace_panel(panel, trace)
            panel.set_title(f"{record.cell.method}, {record.cell.task}\n{trace.title}")


def trace_panel(panel: Axes, trace: Trace, colour_bar: Axes | None = None) -> None:
    """A heat map, or a line if the trace has one number for each step."""
    values = pd.DataFrame(np.array(trace.columns).T, index=trace.row_names or None)
    values.columns = pd.RangeIndex(1, len(trace.columns) + 1)
    if len(values) == 1 and not trace.row_names:
        panel.plot(values.columns, values.iloc[0], marker="o", markersize=4, color=PALETTE[0])
        panel.xaxis.set_major_locator(MaxNLocator(integer=True))
        if colour_bar:
            colour_bar.remove()
    else:
        annotated = values.size <= 30
        sns.heatmap(
            values, cmap="viridis", annot=annotated, fmt=".3f", ax=panel, cbar_ax=colour_bar
        )
        panel.tick_params(axis="y", rotation=0)
    panel.set(title=trace.title, xlabel=trace.x, ylabel=trace.y)
