"""Accuracy and its 95% interval."""

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import stdtrit


def estimate(correct: ArrayLike, asked: ArrayLike) -> tuple[float, float]:
    """Percent correct and the interval's half-width, from counts [seeds,episodes].

    Episodes and training seeds each give a t interval, and the two are added in quadrature.
    Where episodes differ in how much they ask, the ratio is linearised.
    """
    hits = np.asarray(correct, dtype=float)
    totals = np.broadcast_to(asked, hits.shape)
    accuracy = hits.sum() / totals.sum()
    errors = (hits - accuracy * totals) / totals.mean()
    half = np.hypot(_half_width(errors.mean(0)), _half_width(errors.mean(1)))
    return float(100 * accuracy), float(100 * half)


def _half_width(values: NDArray[np.float64]) -> float:
    count = len(values)
    if count < 2:
        return 0
    return float(stdtrit(count - 1, 0.975) * values.std(ddof=1) / np.sqrt(count))
