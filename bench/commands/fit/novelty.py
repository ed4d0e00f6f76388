"""Telling an input of none of the classes: how novel it is, and the limit on that.

Novelty is the Mahalanobis distance to the nearest class mean, less a share of the distance to the
centre of all the examples (Ren et al. 2021). So it counts for little if an input is unusual in a
way that the classes' own examples are, as in its pose.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from kshotbench.bench.commands.fit.selection import Labelled

SHRINKAGE = 0.02
"""Is added to the variance in every direction. The total variance of scaled features is one."""
CENTRE_SHARE = 0.5
MOST_AXES = 64
FOLDS = 10


class Novelty(NamedTuple):
    axes: Tensor
    """[F,A]: the directions in which examples vary within their classes, each of a length that
    says how much of a distance along it is discounted."""
    weight: Tensor
    """[F,N]"""
    bias: Tensor
    """[N]. These two are the part of a squared distance that depends on the class."""

    def __call__(self, features: Tensor) -> Tensor:
        """[B,F] -> [B]"""
        to_centre = features.square().sum(1) - (features @ self.axes).square().sum(1)
        return (1 - CENTRE_SHARE) * to_centre + (features @ self.weight + self.bias).amin(1)


def _measured_on(features: Tensor, data: Labelled, subset: Tensor) -> Novelty:
    problem = data.problem(features, subset[None])
    (means,), (counts,), (weights,) = problem.means(), problem.class_weights(), problem.weights
    residuals = ((features - means[data.labels]) * (weights / weights.sum()).sqrt()[:, None])[
        subset
    ]
    _, deviations, directions = torch.linalg.svd(residuals, full_matrices=False)
    variances = deviations.square()
    axes = (directions.T * (variances / (variances + SHRINKAGE)).sqrt())[:, :MOST_AXES]
    discounted = means.T - axes @ (axes.T @ means.T)
    # A mean of k examples is itself off, by a k-th of the variance within a class.
    within = variances.sum() * counts.sum() / (counts - 1).sum().clamp(min=1)
    return Novelty(axes, -2 * discounted, (means.T * discounted).sum(0) - within / counts)


def fit_novelty(features: Tensor, data: Labelled, wanted: float) -> tuple[Novelty, float]:
    """A novelty that is above zero for the `wanted` share of the classes' own new inputs.

    The limit is conformal. Each example is measured by a fit that leaves it and its near copies
    out, and a new input exceeds the k-th largest of n such values with probability k / (n + 1). So
    the rate, which is returned too, is never below 1 / (n + 1).
    """
    held_out, folds = features.new_empty(len(features)), data.turns % FOLDS
    for fold in folds.unique():
        asked, weights = folds == fold, data.weights * (folds != fold)
        centred = features - weights @ features / weights.sum()
        held_out[asked] = _measured_on(centred, data, ~asked)(centred[asked])
    one_of_each_set = np.unique(data.sets.cpu().numpy(), return_index=True)[1]
    rate = max(wanted, 1 / (len(one_of_each_set) + 1))
    limit = np.quantile(held_out.cpu().numpy()[one_of_each_set], 1 - rate, method="weibull")
    novelty = _measured_on(features, data, folds >= 0)
    return novelty._replace(bias=novelty.bias - float(limit)), rate
