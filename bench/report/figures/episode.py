"""The figure of one episode: what a method was shown, what went on inside it, and its answers."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import seaborn as sns
from matplotlib.axes import Axes
from matplotlib.gridspec import GridSpec
from numpy.typing import NDArray

from kshotbench.bench.report.figures.curves import trace_panel
from kshotbench.bench.report.figures.drawing import PALETTE, Save, drawing
from kshotbench.bench.store.records import Trace

RIGHT, WRONG = PALETTE[2], PALETTE[3]
IMAGES_ACROSS = 10
PANEL_WIDTH, PANEL_HEIGHT = 5.2, 2.2
"""In inches."""
COLOUR_BAR = 0.04
"""Its width, as a share of its panel's."""


@dataclass(frozen=True)
class Half:
    """The support set or the queries, with what the method noted while it worked on them."""

    images: NDArray[np.float32]
    """[T,C,H,W], in the order that the method met them."""
    labels: list[int]
    traces: Sequence[Trace]

    @property
    def grid(self) -> tuple[int, int]:
        """The rows and columns that the images are laid out in."""
        across = min(len(self.labels), IMAGES_ACROSS)
        return -(-len(self.labels) // across), across


def episode(
    title: str, support: Half, queries: Half, probabilities: NDArray[np.float32], save: Save
) -> None:
    """The support set is on the left and the queries on the right. `probabilities` are [Q,N]."""
    strip = max(PANEL_WIDTH * rows / across for rows, across in (support.grid, queries.grid))
    panels = max(len(support.traces), len(queries.traces) + 1)
    heights = [strip, *[0.8 * PANEL_HEIGHT] * panels]
    with drawing(save, 2 * PANEL_WIDTH, 0.8 + strip + PANEL_HEIGHT * panels) as figure:
        figure.suptitle(title)
        widths = [1, COLOUR_BAR] * 2
        grid = figure.add_gridspec(len(heights), 4, width_ratios=widths, height_ratios=heights)
        _images(figure.add_subplot(grid[0, 0]), support, "adapt: the support set and its labels")
        _images(figure.add_subplot(grid[0, 2]), queries, "predict: queries, and their true labels")
        for column, half in ((0, support), (2, queries)):
            for row, trace in enumerate(half.traces, 1):
                panel = figure.add_subplot(grid[row, column])
                trace_panel(panel, trace, figure.add_subplot(grid[row, column + 1]))
        _answers(grid, 1 + len(queries.traces), queries.labels, probabilities)


def _images(panel: Axes, half: Half, title: str) -> None:
    """Each image takes one unit of the axes, so a row of them lines up with a heat map below."""
    rows, across = half.grid
    for index, (image, label) in enumerate(zip(half.images, half.labels, strict=True)):
        row, column = divmod(index, across)
        pixels = image.transpose(1, 2, 0) if len(image) == 3 else image.mean(0)
        box = column + 0.04, column + 0.96, row + 0.96, row + 0.04
        panel.imshow(pixels, cmap="gray", vmin=0, vmax=1, extent=box)
        tag = {"facecolor": "white", "edgecolor": "grey", "pad": 1.5}
        panel.text(column + 0.04, row + 0.04, str(label), va="top", weight="bold", bbox=tag)
    panel.set(title=title, xlim=(0, across), ylim=(rows, 0))
    panel.set_axis_off()


def _answers(
    grid: GridSpec, row: int, labels: Sequence[int], probabilities: NDArray[np.float32]
) -> None:
    assert grid.figure
    panel, bar = (grid.figure.add_subplot(grid[row, column]) for column in (2, 3))
    answers = probabilities.argmax(1)
    sns.heatmap(
        probabilities.T, vmin=0, vmax=1, cmap="Blues", annot=probabilities.size <= 30, fmt=".2f",
        xticklabels=[str(answer) for answer in answers], ax=panel, cbar_ax=bar,
    )  # fmt: skip
    for tick, answer, label in zip(panel.get_xticklabels(), answers, labels, strict=True):
        tick.set(color=RIGHT if answer == label else WRONG, weight="bold")
    right = f"{sum(answers == labels)} of {len(labels)} right"
    panel.set(title="probability of each label", xlabel=f"answer ({right})", ylabel="label")
    panel.tick_params(rotation=0)
