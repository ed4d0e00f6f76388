"""Welch's interval for the difference of two means, made to hold its level with few seeds.

Welch's degrees of freedom are estimated, and come out too high just when the smaller sample happens
to look steady. At 2 seeds against 9, a test at 5% is then wrong up to 11.6% of the time. So Welch's
quantile is taken at a stricter level: the mildest one at which the exact error rate, found by
numerical integration, is within the level for every ratio of the two variances. Banerjee's interval
(1961) holds its level for any ratio, so the result is never allowed to be wider than that.
"""

import math
from functools import cache

import numpy as np
from numpy.typing import NDArray
from scipy.special import betaincinv, expit, logit, stdtr, stdtrit

Floats = NDArray[np.float64]
TOLERANCE = 1.005
"""The error rate tends to the level as one variance vanishes, so it needs room for rounding."""


def t_quantile(freedom: Floats | float, level: float) -> Floats:
    """Degrees of freedom are rounded down to a tenth, so that many tests need few quantiles."""
    tenths = np.floor(np.maximum(freedom, 1) * 10 + 1e-6)
    if tenths.size < 100:
        return np.asarray(-stdtrit(tenths / 10, level / 2), float)
    values = np.unique(tenths)
    return np.asarray(-stdtrit(values / 10, level / 2)[values.searchsorted(tenths)], float)


def squared_half_width(
    variances: Floats, freedoms: Floats, level: float, calibration: Floats | None = None
) -> Floats:
    """variances [pairs,2] of two means, with their degrees of freedom [pairs,2] -> [pairs]

    `calibration` [pairs] is the level at which the correction is exact, if not at `level`.
    """
    total = variances.sum(1)
    share = np.divide(variances[:, 0], total, out=np.ones_like(total), where=total > 0)
    exact_at = np.full_like(total, level) if calibration is None else calibration
    kinds = np.maximum(freedoms, 1) @ [1, 1j]  # One number for each pair of freedoms.
    quantiles = np.empty_like(total)
    for kind in np.unique(kinds):
        alike, first, second = kinds == kind, int(kind.real), int(kind.imag)
        factor = 1.0
        if variances[alike].all(1).any():
            factor = _level_factor(*sorted((first, second)), float(exact_at[alike].min()))
        quantiles[alike] = _quantile(share[alike], first, second, level, factor)
    return np.asarray(quantiles**2 * total)


def _quantile(share: Floats, first: int, second: int, level: float, factor: float) -> Floats:
    """In standard errors. `share` is the first mean's part of the variance."""
    welch = t_quantile(1 / (share**2 / first + (1 - share) ** 2 / second), level * factor)
    squares = t_quantile(first, level) ** 2, t_quantile(second, level) ** 2
    return np.asarray(
        np.minimum(np.abs(welch), np.sqrt(share * squares[0] + (1 - share) * squares[1]))
    )


@cache
def _level_factor(first: int, second: int, level: float) -> float:
    """The largest factor on Welch's level that keeps the error rate within `level`.

    At zero, Banerjee's interval is all that is left.
    """
    low, high = 0.0, 8.0  # The factor is exp(-x²), which gives fine steps near 1.
    for _ in range(10):
        middle = (low + high) / 2
        holds = _worst_error_rate(first, second, level, math.exp(-(middle**2))) <= level * TOLERANCE
        low, high = (low, middle) if holds else (middle, high)
    return math.exp(-(high**2)) if high < 8 else 0


def _worst_error_rate(first: int, second: int, level: float, factor: float) -> float:
    """Over the true shares of the variance, for normal samples with these degrees of freedom.

    The two sums of squares are chi-squared. Given the first's fraction of their total, which is
    beta-distributed, the error rate is a tail of Student's t with all the degrees of freedom.
    """
    rare = level / 1e4
    ends = (logit(betaincinv(a / 2, b / 2, rare)) for a, b in ((first, second), (second, first)))
    fractions = np.linspace(next(ends), -next(ends), 161)  # As logits, like the shares below.
    log_density = -first * np.logaddexp(0, -fractions) - second * np.logaddexp(0, fractions)
    weights = np.exp((log_density - log_density.max()) / 2)
    reach = [2 * math.log(t_quantile(freedom, level)) + 3 for freedom in (second, first)]
    shares = np.linspace(-reach[0], reach[1], 41)[:, None]
    of_first = expit(shares) * expit(fractions) / first
    estimate = of_first + expit(-shares) * expit(-fractions) / second
    quantile = _quantile(of_first / estimate, first, second, level, factor)
    tails = 2 * stdtr(first + second, -quantile * np.sqrt((first + second) * estimate))
    return float((tails @ weights).max() / weights.sum())
