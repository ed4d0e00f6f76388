"""The scales and ticks of the figures' axes."""

from collections.abc import Sequence
from typing import Literal

import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullFormatter

from kshotbench.bench.report.statistics import Sample
from kshotbench.bench.report.tables.layout import thousands
from kshotbench.bench.spec.measures import Measure

Direction = Literal["x", "y"]

TOP = 100.1
"""Errors are counted from a little above 100, so that a perfect score has a logarithm."""
ERROR_TICKS = {
    "x": (0, 70, 90, 97, 99, 99.7, 100),
    "y": (0, 30, 50, 70, 80, 90, 95, 97, 98, 99, 99.5, 99.8, 100),
}


def score_axis(
    panel: Axes,
    direction: Direction,
    samples: Sequence[Sample],
    measure: Measure,
    others: Sequence[float] = (),
    split: str = "test ",
) -> None:
    """Where one weak method would squash the rest together, each halving of the error is a step.

    `others` are further scores that the panel shows, such as those of a learning curve.
    """
    axis = panel.xaxis if direction == "x" else panel.yaxis
    set_scale = panel.set_xscale if direction == "x" else panel.set_yscale
    set_limits = panel.set_xlim if direction == "x" else panel.set_ylim
    means = [*others, *(sample.mean for sample in samples)]
    label = split + measure.heading
    if not measure.in_percent:
        if measure.sign < 0 and min(means) > 0:
            set_scale("log")
            _plain_ticks(axis, min(means), max(means))
    elif TOP - min(means) > 8 * (TOP - max(means)):
        ends = [*others, *(s.mean + side * s.half_width for s in samples for side in (-1, 1))]
        most, least = TOP - max(0, min(ends)), TOP - min(100, max(ends))
        functions = (lambda y: -np.log(np.maximum(TOP - y, 1e-3)), lambda z: TOP - np.exp(-z))
        set_scale("function", functions=functions)
        axis.set_ticks(ERROR_TICKS[direction], [f"{tick:g}" for tick in ERROR_TICKS[direction]])
        set_limits(TOP - 1.15 * most, TOP - least / 1.15)
        label += " (log of error)"
    elif (limits := axis.get_view_interval())[1] > 100:
        axis.set_ticks([tick for tick in axis.get_ticklocs() if limits[0] <= tick <= 100])
    axis.set_label_text(label)


def logarithmic(panel: Axes, low: float, high: float) -> None:
    """A horizontal axis for these values, with margins in proportion to their range."""
    margin = max(1.05, (high / low) ** 0.1)
    panel.set_xlim(low / margin, high * margin)
    panel.set_xscale("log")
    _plain_ticks(panel.xaxis, low, high)


def _plain_ticks(axis: Axis, low: float, high: float) -> None:
    """A logarithmic axis's own labels are formulas, which these figures do not typeset."""
    if high < 4 * low:
        axis.set_major_locator(MaxNLocator(7, steps=(1, 2, 5, 10)))
    else:
        axis.set_major_locator(LogLocator(subs=(1, 2, 5) if high < 50 * low else (1,)))
    axis.set_major_formatter(FuncFormatter(lambda x, _: thousands(x)))
    axis.set_minor_formatter(NullFormatter())
