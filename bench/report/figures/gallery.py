"""Which figures a run gets, and which a whole report does."""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path

from matplotlib.figure import Figure

from kshotbench.bench.report.board import Board
from kshotbench.bench.report.entries import group
from kshotbench.bench.report.figures import curves
from kshotbench.bench.report.figures.comparisons import Figures
from kshotbench.bench.report.figures.drawing import Save, content, to_png
from kshotbench.bench.report.writers.page import Picture


def of_a_run(board: Board, out: Path) -> None:
    for name in ("leaderboard.png", "curves.png"):
        (out / name).unlink(missing_ok=True)
    if board.entries:
        Figures(board.entries, board).accuracy(to_png(out / "leaderboard.png"))
    of_training(board, out)


def of_training(board: Board, out: Path) -> None:
    if any(entry.first.history.curve for entry in board.entries):
        draw = curves.instances if board.entries[0].instances else curves.learning
        draw(board.entries, to_png(out / "curves.png"))
    for entry in board.entries:
        path = out / "traces" / f"{entry.cell.stem}.png"
        if entry.first.traces and not path.exists():
            curves.traces(entry, to_png(path))


def of_a_report(board: Board, forms: Sequence[str]) -> Iterator[Picture]:
    taken = Counter[str]()
    for part in board.parts:
        for kind, title, task, draw in _planned(Figures(part, board)):
            words = f"{part[0].dataset[:60]} {part[0].cell.protocol} {kind} {task}"
            name = "-".join(re.findall(r"\w+", words)).lower()
            taken[name] += 1
            name += f"-{taken[name]}" * (taken[name] > 1)
            picture = Picture(name, f"{title}: {part[0].table}", task, {})
            draw(partial(_keep, picture, forms))
            yield picture


def _keep(picture: Picture, forms: Sequence[str], figure: Figure) -> None:
    for form in forms:
        picture.files[form] = content(figure, form)
        figure.set_layout_engine("none")  # It is laid out by now.


def _planned(figures: Figures) -> Iterator[tuple[str, str, str, Callable[[Save], None]]]:
    yield "accuracy", "Accuracy with its 95% interval", "", figures.accuracy
    if figures.win_counts()[1].to_numpy().any():
        yield "wins", "Pairwise wins", "", figures.wins
    for axis in filter(figures.series, ("shots", "ways")):
        yield axis, f"Accuracy against {axis}", "", partial(figures.scaling, axis)
    for (task, _), own in group(figures.entries, lambda e: (e.task, e.cost.hardware)).items():
        if trained := [entry for entry in own if entry.timed_curves]:
            title = f"Learning curves at {task}, with bands over the range of the seeds"
            yield "learning", title, task, partial(figures.learning, trained)
        if timed := [entry for entry in own if entry.cost.eval_episodes_per_s]:
            title = f"Accuracy against throughput at {task}, with the Pareto front"
            yield "throughput", title, task, partial(figures.pareto, timed)
