"""The figures that compare methods. Each is of one dataset and protocol."""

import math
from collections.abc import Callable, Sequence
from statistics import fmean

import numpy as np
import pandas as pd
import seaborn as sns
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from kshotbench.bench.report.board import Board
from kshotbench.bench.report.entries import (
    NOT_AUDITED,
    Entry,
    group,
    note_on_pretraining_threads,
    pretraining_seconds,
)
from kshotbench.bench.report.figures.axes import logarithmic, score_axis
from kshotbench.bench.report.figures.drawing import (
    MOST_METHODS,
    MOST_PANELS,
    Save,
    drawing,
    lines,
    short,
    styles,
)
from kshotbench.bench.report.ranking import CLASSES
from kshotbench.bench.report.tables.accuracy import TASKS_ACROSS

SECONDS_KEY = (
    "Points: the test score, with its 95% interval. Lines: the validation score during training.\n"
    "A level dotted line is a method with no training time."
)
Part = Sequence[Entry]


class Figures:
    def __init__(self, part: Part, board: Board) -> None:
        self.board, self.title = board, part[0].table
        self.styles = styles(entry.label for entry in part)
        methods = group(part, lambda entry: entry.label)
        means = {label: fmean(e.merit for e in own) for label, own in methods.items()}
        self.labels = sorted(means, key=lambda label: -means[label])[:MOST_METHODS]
        tasks = group((entry for entry in part if entry.label in self.labels), lambda e: e.task)
        self.tasks = dict(list(tasks.items())[:MOST_PANELS])
        self.entries = [entry for own in self.tasks.values() for entry in own]
        kinds = {entry.label: CLASSES[board.standings.classes[entry]] for entry in part}
        kinds |= {
            entry.label: ", ".join(
                filter(None, [CLASSES[board.standings.classes[entry]], NOT_AUDITED])
            )
            for entry in part
            if entry.first.submitted
        }
        self.names = {
            own: short(own) + f" ({kinds[own]})" * bool(kinds[own]) for own in self.labels
        }

    def leaderboard(self, save: Save) -> None:
        """The one figure that sums up a run."""
        if against_seconds(self.entries):
            self.seconds(self.entries, save)
        else:
            self.accuracy(save)

    def accuracy(self, save: Save) -> None:
        """Each mean with its interval, a panel for each task. Online, it is that of instance 2."""
        across = min(len(self.tasks), TASKS_ACROSS)
        down = math.ceil(len(self.tasks) / across)
        size = 3.5 + 2.6 * across, 0.5 + down * (1.1 + 0.27 * len(self.labels))
        with drawing(save, *size) as figure:
            for index, (task, own) in enumerate(self.tasks.items()):
                panel = figure.add_subplot(down, across, index + 1)
                samples = [entry.instances.get(2, entry.sample) for entry in own]
                for entry, sample in zip(own, samples, strict=True):
                    style = self.styles[entry.label]
                    point = sample.mean, self.labels.index(entry.label)
                    panel.errorbar(*point, xerr=sample.half_width, fmt="o", color=style.color, ms=4)
                    words, side = entry.measure.text(sample.mean), panel.get_yaxis_transform()
                    panel.text(1.02, point[1], words, transform=side, va="center", size="small")
                title = task + ", instance 2" * (2 in own[0].instances)
                panel.set(title=title, ylim=(len(self.labels) - 0.4, -0.6))
                score_axis(panel, "x", samples, own[0].measure)
                names = self.names.values() if index % across == 0 else []
                panel.set_yticks(range(len(self.labels)), names)
            figure.suptitle(self.title)

    def seconds(self, shown: Part, save: Save) -> None:
        """Accuracy against seconds of training, with a panel for each task on each hardware."""
        groups = list(against_seconds(shown).items())[:MOST_PANELS]
        across = 2 if len(groups) == 4 else min(len(groups), 3)
        down = math.ceil(len(groups) / across)
        hardware = {name for (_, name), _ in groups}
        width = 2.5 + (4.2 * across if across > 1 else 6.5)
        with drawing(save, width, max(_height(shown), 1.4 + 3.2 * down)) as figure:
            for index, ((task, machine), own) in enumerate(groups, 1):
                panel = figure.add_subplot(down, across, index)
                self._seconds_panel(panel, own)
                panel.set_title(task if len(hardware) == 1 else f"{task}, {machine}")
            figure.supxlabel(SECONDS_KEY + note_on_pretraining_threads(shown), fontsize="small")
            drawn = [entry for _, own in groups for entry in own]
            self._finish(figure, drawn, hardware.pop() if len(hardware) == 1 else "")

    def _seconds_panel(self, panel: Axes, own: Part) -> None:
        times, reached = [], []
        for entry in own:
            style = self.styles[entry.label]
            if not (total := entry.cost.train_seconds):
                panel.axhline(entry.sample.mean, color=style.color, ls=":")
                continue
            curve = [point for point in mean_curve(entry) if point[0] > 0]
            if curve:
                dashes = _dashes(style.dashes)
                panel.plot(*zip(*curve, strict=True), color=style.color, ls=dashes, alpha=0.7)
            self._points(panel, [total], [entry], ms=7, zorder=3)
            times += [total, *(seconds for seconds, _ in curve)]
            reached += [accuracy for _, accuracy in curve]
        score_axis(panel, "y", [e.sample for e in own], own[0].measure, reached, split="")
        logarithmic(panel, min(times), max(times))
        panel.set_xlabel("seconds of training, with any pretraining")

    def learning(self, own: Part, save: Save) -> None:
        """Of one task on one hardware, against episodes and seconds."""
        rows = [
            (
                entry.label,
                p.validation,
                _episodes(entry, p.step),
                before + fmean(q.seconds for q in points),
            )
            for entry in own
            for before in [fmean(map(pretraining_seconds, entry.timed_curves))]
            for every in [[p for record in entry.timed_curves for p in record.history.curve]]
            for points in group(every, lambda point: point.step).values()
            for p in points
        ]
        data = pd.DataFrame(rows, columns=["name", "y", "episodes", "seconds"])
        with drawing(save, 10.5, _height(own)) as figure:
            for panel, x in zip(figure.subplots(1, 2, sharey=True), data.columns[2:], strict=True):
                lines(panel, data.assign(x=data[x]), self.styles, legend=False)
                panel.set(xlabel=f"{x} of training", ylabel=f"validation {own[0].measure.heading}")
                ends = data.groupby("name")[x].max()
                if ends.max() > 8 * ends.min() and data[x].min() > 0:  # Or short runs would vanish.
                    logarithmic(panel, data[x].min(), ends.max())
            self._finish(figure, own, f"{own[0].task}, {own[0].cost.hardware}")

    def pareto(self, own: Part, save: Save) -> None:
        """Of one task on one hardware. What is ranked apart is hollow, and not on the front."""
        speeds: dict[str, Callable[[Entry], float | None]] = {
            "training inputs": lambda entry: entry.cost.rates.train_inputs_per_s,
            "evaluation episodes": lambda entry: entry.cost.rates.eval_episodes_per_s,
        }
        speeds = {phase: speed for phase, speed in speeds.items() if any(map(speed, own))}
        usual = min(self.board.standings.classes[entry] for entry in own)
        with drawing(save, 2.5 + 4 * len(speeds), _height(own)) as figure:
            panels = figure.subplots(1, len(speeds), squeeze=False)[0]
            for panel, (phase, speed) in zip(panels, speeds.items(), strict=True):
                points = []
                for entry, x in ((entry, x) for entry in own if (x := speed(entry))):
                    rival = self.board.standings.classes[entry] == usual
                    self._points(panel, [x], [entry], mfc=None if rival else "white", ms=8)
                    points += [(x, entry.merit)] * rival
                if best := [(x, own[0].measure.sign * y) for x, y in front(points)]:
                    panel.step(*zip(*best, strict=True), where="post", color="0.4", lw=1, zorder=1)
                panel.set_xlabel(f"{phase} a second")
                score_axis(panel, "y", [e.sample for e in own if speed(e)], own[0].measure)
                rates = list(filter(None, map(speed, own)))
                logarithmic(panel, min(rates), max(rates))
            self._finish(figure, own, f"{own[0].task}, {own[0].cost.hardware}")

    def series(self, axis: str) -> dict[str, list[Entry]]:
        """For "shots" or "ways": the entries that differ in it, by what they have in common."""
        fixed, unit = ("ways", "way") if axis == "shots" else ("shots", "shot")
        found = group(
            (
                entry
                for entry in self.entries
                if entry.cell.task.shots and not entry.cell.task.varied
            ),
            lambda entry: f"{getattr(entry.cell.task, fixed)}-{unit}",
        )
        return {name: own for name, own in found.items() if len({e.task for e in own}) > 1}

    def scaling(self, axis: str, save: Save) -> None:
        series = self.series(axis)
        shown = [entry for own in series.values() for entry in own]
        with drawing(save, 2.5 + 4 * len(series), _height(shown)) as figure:
            panels = figure.subplots(1, len(series), sharey=True, squeeze=False)[0]
            for panel, (name, entries) in zip(panels, series.items(), strict=True):
                for own in group(entries, lambda entry: entry.label).values():
                    self._points(panel, [getattr(entry.cell.task, axis) for entry in own], own)
                ticks = sorted({getattr(entry.cell.task, axis) for entry in entries})
                panel.set(title=name, xlabel=axis, xticks=ticks)
            score_axis(panels[0], "y", [entry.sample for entry in shown], shown[0].measure)
            self._finish(figure, shown, "")

    def win_counts(self) -> tuple[pd.DataFrame, pd.DataFrame]:
        """On how many tasks each method beats each other, and on how many the two are ranked."""
        wins, met = np.zeros((2, len(self.labels), len(self.labels)), int)
        for contest in self.board.standings.contests:
            if contest.entries[0].table == self.title:
                kept = [i for i, entry in enumerate(contest.entries) if entry.label in self.labels]
                places = [self.labels.index(contest.entries[index].label) for index in kept]
                wins[np.ix_(places, places)] += contest.beats[np.ix_(kept, kept)]
                met[np.ix_(places, places)] += 1
        np.fill_diagonal(met, 0)
        names = pd.Index(self.names.values())
        return pd.DataFrame(wins, names, names), pd.DataFrame(met, names, names)

    def wins(self, save: Save) -> None:
        wins, met = self.win_counts()
        side, margin = 0.6 * len(wins), 0.085 * max(map(len, wins.index))
        with drawing(save, max(6, side + margin + 2), side + 0.7 * margin + 1.3) as figure:
            panel = figure.subplots()
            sns.heatmap(
                wins / met, vmin=0, vmax=1, cmap="Blues", linewidths=1, square=True, fmt="",
                annot=wins.astype(str) + "/" + met.astype(str), xticklabels=True, yticklabels=True,
                cbar_kws={"label": "share of the tasks"}, ax=panel,
            )  # fmt: skip
            panel.grid(False)
            panel.tick_params(axis="y", rotation=0)
            panel.set_xticks(panel.get_xticks(), wins.columns, rotation=40, ha="right")
            figure.suptitle(f"{self.title}\nTasks on which the row beats the column")

    def _points(self, panel: Axes, places: Sequence[float], own: Part, **looks: object) -> None:
        style, samples = self.styles[own[0].label], [entry.sample for entry in own]
        accuracy, half = [s.mean for s in samples], [s.half_width for s in samples]
        line = {"color": style.color, "marker": style.marker, "ls": _dashes(style.dashes), **looks}
        panel.errorbar(places, accuracy, half, **line)  # type: ignore[arg-type]

    def _finish(self, figure: Figure, shown: Part, about: str) -> None:
        labels = [label for label in self.labels if any(entry.label == label for entry in shown)]
        looks = (self.styles[label] for label in labels)
        keys = [Line2D([], [], color=s.color, marker=s.marker, ls=_dashes(s.dashes)) for s in looks]
        legend = figure.legend(keys, [""] * len(keys), loc="outside right center", frameon=False)
        for words, label in zip(legend.get_texts(), labels, strict=True):
            words.set_text(self.names[label])  # Given at once, a name like _x would be left out.
        figure.suptitle(", ".join(filter(None, [self.title, about])))


def against_seconds(shown: Part) -> dict[tuple[str, str], list[Entry]]:
    """By task and hardware, where any has a training time. The rest join each of their task."""
    timed = group((e for e in shown if e.cost.train_seconds), lambda e: (e.task, e.cost.hardware))
    return {
        (task, hardware): own + [e for e in shown if e.task == task and not e.cost.train_seconds]
        for (task, hardware), own in timed.items()
    }


def mean_curve(entry: Entry) -> list[tuple[float, float]]:
    """(seconds with any pretraining, validation accuracy) at each step, as means over the seeds."""
    before = fmean([pretraining_seconds(record) for record in entry.timed_curves] or [0])
    points = (point for record in entry.timed_curves for point in record.history.curve)
    return [
        (before + fmean(p.seconds for p in own), fmean(p.validation for p in own))
        for _, own in sorted(group(points, lambda point: point.step).items())
    ]


def front(points: Sequence[tuple[float, float]]) -> list[tuple[float, float]]:
    """The (speed, accuracy) that no other point beats in both, fastest first."""
    best: list[tuple[float, float]] = []
    for point in sorted(points, reverse=True):
        if not best or point[1] > best[-1][1]:
            best.append(point)
    return best


def _dashes(pattern: object) -> object:
    return (0, pattern) if pattern else "-"


def _height(shown: Part) -> float:
    return max(3.8, 1 + 0.22 * len({entry.label for entry in shown}))


def _episodes(entry: Entry, step: int) -> float:
    """By this step. A pretraining's images are counted in episodes, as in its speed."""
    settings, task = entry.cell.settings, entry.cell.task
    episodes = step * int(str(settings["batch"]))
    images = task.ways * (task.shots + int(str(settings["train_queries"])))
    return episodes / images if entry.first.history.pretrained else episodes
