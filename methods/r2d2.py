"""Bertinetto et al. 2019, "Meta-learning with differentiable closed-form solvers".

Ridge regression from the support features X to the one-hot labels Y, solved in the space of the
S support images:

    W = X^T (X X^T + lambda I)^-1 Y;   logits = alpha f(x) W

lambda and alpha are learned. Here features have unit length. The paper's added bias is the same
for every class, and is left out.
"""

import math

import torch
from torch import Tensor, nn

from kshotbench.methods.contract.base import Task
from kshotbench.methods.contract.registry import register
from kshotbench.methods.families.metric import RECIPE, Metric
from kshotbench.methods.layers.ops import balancing_weights, full_precision, one_hot, ridge, unit


@register("r2d2", RECIPE, standalone={"end-to-end": {}})
class R2D2(Metric):
    graph_safe = True
    uneven_shots = True

    def __init__(self, task: Task, config: Metric.Config) -> None:
        super().__init__(task, config)
        self.log_lambda = nn.Parameter(torch.tensor(math.log(4)))
        self.log_alpha = nn.Parameter(torch.tensor(math.log(60 / task.shots**0.5)))

    def adapt(self, images: Tensor, labels: Tensor) -> Tensor:
        """-> W [B,F,N]"""
        features = unit(self.embed(images))
        targets = one_hot(labels, features, self.ways(labels))
        # Weighted least squares is plain least squares on rows scaled by the weights' roots.
        roots = balancing_weights(labels, features, self.ways(labels)).sqrt()[..., None]
        return ridge(roots * features, roots * targets, self.log_lambda.exp())

    def predict(self, state: Tensor, images: Tensor) -> Tensor:
        features = unit(self.embed(images))
        with full_precision(features):
            return self.log_alpha.exp() * features @ state
