"""What makes a classifier's numbers mean something: its temperature, its limit for strangers, and
the interval of its accuracy. All are set on examples that the head in question was not fitted to.
"""

import math
from typing import NamedTuple

import numpy as np
import torch
from scipy.optimize import minimize_scalar
from scipy.special import betaincinv
from torch import Tensor

from kshotbench.bench.commands.fit.heads import Problem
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


def squared_distances(features: Tensor, means: Tensor) -> Tensor:
    """[n,F], [N,F] -> [n,N]"""
    lengths = features.square().sum(1, keepdim=True) + means.square().sum(1)
    return (lengths - 2 * features @ means.T).clamp(min=0)


class Rejection(NamedTuple):
    means: Tensor
    """[N,F]"""
    scales: Tensor
    """[N]. An input is known if its squared distance to a mean, times that scale, is at most 1."""
    rate: float
    """The share of the classes' own inputs that this rejects, on average."""


def rejection(problem: Problem, sets: Tensor, wanted: float) -> Rejection:
    """A conformal limit on the distance to the nearest class mean.

    Each example is measured against means that leave it and its near copies out. A new input then
    lies beyond the k-th largest of n such distances with probability k / (n + 1).
    """
    features, labels, (weights,), _ = problem
    (means,), (counts,) = problem.means(), problem.class_weights()
    # The mean of k examples is itself off, which adds 1 / k to the expected squared distance.
    scales = counts / (counts + 1)
    own_set = torch.zeros_like(features).index_add_(0, sets, weights[:, None] * features)[sets]
    count = counts[labels]
    others_mean = (count[:, None] * means[labels] - own_set) / (count[:, None] - 1)
    to_own = (features - others_mean).square().sum(1) * (count - 1) / count
    distances = scales * squared_distances(features, means)
    nearest = distances.scatter_(1, labels[:, None], to_own[:, None]).amin(1)
    # Each set of near copies gives one distance.
    firsts = np.unique(sets.cpu().numpy(), return_index=True)[1]
    rate = max(wanted, 1 / (len(firsts) + 1))
    limit = float(np.quantile(nearest.cpu().numpy()[firsts], 1 - rate, method="weibull"))
    return Rejection(means, scales / max(limit, 1e-6), rate)


def exact_interval(accuracy: float, count: float) -> tuple[float, float]:
    """Clopper and Pearson's interval, as shares, for the accuracy on so many independent inputs."""
    right, wrong = accuracy * count, (1 - accuracy) * count
    low = betaincinv(right, wrong + 1, LEVEL / 2) if right > 1e-3 else 0
    high = betaincinv(right + 1, wrong, 1 - LEVEL / 2) if wrong > 1e-3 else 1
    return float(low), float(high)
