"""The temperature that calibrates a head's probabilities, and the interval of an accuracy."""

import math
from typing import NamedTuple

import torch
from scipy.optimize import minimize_scalar
from scipy.special import betaincinv
from torch import Tensor

from kshotbench.bench.report.statistics import LEVEL

MOST_LOGITS = 2_000_000
"""One number is fitted, so an even sample of this many logits is enough."""


class Calibration(NamedTuple):
    sharpness: float
    """The factor on the logits, which is one over the temperature."""
    loss: float
    """The cross-entropy with that factor."""


def calibrate(logits: Tensor, labels: Tensor, weights: Tensor) -> Calibration:
    """Temperature scaling (Guo et al. 2017) of held-out logits [n,N].

    As in Platt's scaling, one more mistake is allowed for. A few examples that are all right would
    otherwise make every probability 1.
    """
    answerable = logits.gather(1, labels[:, None])[:, 0].isfinite().nonzero()[:, 0]
    rows = answerable[:: logits.numel() // MOST_LOGITS + 1]
    if not len(rows):
        return Calibration(1, math.inf)
    logits, labels, weights = logits[rows], labels[rows, None], weights[rows]
    doubt = 1 / (float(weights.sum()) + 2)
    rival = logits.scatter(1, labels, -torch.inf).amax(1)
    right = logits.gather(1, labels)[:, 0]
    target = (1 - doubt) * right + doubt * rival.where(rival.isfinite(), right)
    logits, weights = logits - target[:, None], weights / weights.sum()
    spread = float(logits[logits.isfinite()].abs().mean().clamp(1e-9))

    def loss(log_factor: float) -> float:
        return float(weights @ (logits * (math.exp(log_factor) / spread)).logsumexp(1))

    best = minimize_scalar(loss, bounds=(-6, 6), method="bounded", options={"xatol": 0.01})
    return Calibration(math.exp(best.x) / spread, float(best.fun))


def exact_interval(accuracy: float, count: float) -> tuple[float, float]:
    """Clopper and Pearson's interval, as shares, for the accuracy on so many independent inputs."""
    right, wrong = accuracy * count, (1 - accuracy) * count
    low = betaincinv(right, wrong + 1, LEVEL / 2) if right > 1e-3 else 0
    high = betaincinv(right + 1, wrong, 1 - LEVEL / 2) if wrong > 1e-3 else 1
    return float(low), float(high)
