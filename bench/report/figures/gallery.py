"""Which figures a run gets, and which a whole report does."""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from kshotbench.bench.report.board import Board
from kshotbench.bench.report.entries import Entry, group
from kshotbench.bench.report.figures import curves, fits
from kshotbench.bench.report.figures.comparisons import Figures, against_seconds
from kshotbench.bench.report.figures.drawing import Save, content, to_png
from kshotbench.bench.report.writers.page_contents import Picture
from kshotbench.files import mark_results


def of_a_run(board: Board, out: Path) -> None:
    """With several datasets, each has its own two figures, in `figures/`."""
    several, names, drawn = len(board.parts) > 1, _Names(), set()
    if several:
        mark_results(out / "figures")
    for part in board.parts:
        leaderboard, learning = (
            out / "figures" / f"{names.new(part, kind)}.png" if several else out / f"{kind}.png"
            for kind in ("leaderboard", "curves")
        )
        Figures(part, board).leaderboard(to_png(leaderboard))
        drawn |= {leaderboard, learning} if of_training(part, learning, out) else {leaderboard}
    for stale in {out / "leaderboard.png", out / "curves.png"} - drawn:
        stale.unlink(missing_ok=True)


def of_training(part: Sequence[Entry], path: Path, out: Path) -> bool:
    """Draw one dataset's curves at `path` and its traces under `out`. False without curves."""
    for task, own in group(part, lambda entry: entry.task).items():
        if curved := fits.with_curves(own):
            fits.fits(curved, to_png(out / "traces" / f"{_Names().new(part, f'fits {task}')}.png"))
    for entry in part:
        if record := entry.traced:
            file = out / "traces" / f"{record.cell.stem}.png"
            if not file.exists():
                curves.traces(entry, record, to_png(file))
    if not curves.has_curves(part):
        return False
    curves.training(part, to_png(path))
    return True


def of_a_report(
    board: Board, forms: Sequence[str], kinds: Sequence[str] = (), fewest_methods: int = 1
) -> Iterator[Picture]:
    """Every kind of figure, unless some are named, for each dataset that has enough methods."""
    names = _Names()
    for part in board.parts:
        if len({entry.label for entry in part}) < fewest_methods:
            continue
        for kind, title, task, draw in planned(Figures(part, board)):
            if kinds and kind not in kinds:
                continue
            name = names.new(part, f"{kind} {task}")
            picture = Picture(name, f"{title}: {part[0].table}", part[0].data, task, {})
            draw(partial(_keep, picture, forms))
            yield picture


class _Names(Counter[str]):
    """File names for figures, each given out once."""

    def new(self, part: Sequence[Entry], subject: str) -> str:
        words = f"{part[0].dataset[:60]} {part[0].cell.protocol} {subject}"
        name = "-".join(re.findall(r"\w+", words)).lower()
        self[name] += 1
        return name if self[name] == 1 else f"{name}-{self[name]}"


def _keep(picture: Picture, forms: Sequence[str], figure: Figure) -> None:
    for form in forms:
        picture.files[form] = content(figure, form)
        figure.set_layout_engine("none")  # It is laid out by now.


def planned(figures: Figures) -> Iterator[tuple[str, str, str, Callable[[Save], None]]]:
    for task, own in figures.tasks.items():
        if against_seconds(own):
            title = f"Score against seconds of training at {task}"
            yield "seconds", title, task, partial(figures.seconds, own)
        if curved := fits.with_curves(own):
            yield "fits", f"Fitted curves at {task}", task, partial(fits.fits, curved)
    yield "accuracy", "Test scores with their 95% intervals", "", figures.accuracy
    if np.count_nonzero(figures.win_counts()[1]) > 2:  # With two methods, it says next to nothing.
        yield "wins", "Pairwise wins", "", figures.wins
    for axis in filter(figures.series, ("shots", "ways")):
        yield axis, f"Score against {axis}", "", partial(figures.scaling, axis)
    for (task, _), own in group(figures.entries, lambda e: (e.task, e.cost.hardware)).items():
        if trained := [entry for entry in own if entry.timed_curves]:
            title = f"Learning curves at {task}, with bands over the range of the seeds"
            yield "learning", title, task, partial(figures.learning, trained)
        if timed := [entry for entry in own if entry.cost.rates.eval_episodes_per_s]:
            title = f"Score against throughput at {task}, with the Pareto front"
            yield "throughput", title, task, partial(figures.pareto, timed)
