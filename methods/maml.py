"""Finn, Abbeel and Levine 2017, "Model-Agnostic Meta-Learning for Fast Adaptation of Deep
Networks".

    theta_t = theta_(t-1) - alpha grad L(theta_(t-1); support)

theta_0 is learned by differentiating the query loss through the updates. The paper normalises
queries with their own statistics, which is transductive, and has a learned linear head. Our recipe
uses the support set's, and a head on unit-length features that starts at zero.

first-order   the gradients count as constants
anil          only the head is updated (Raghu et al. 2020)
meta-sgd      alpha is learned, one for each weight (Li et al. 2017)
transductive  batch norm as in the paper
"""

from typing import Annotated, Literal

import torch
from pydantic import PositiveFloat
from torch import Tensor, nn

from kshotbench.methods.contract.base import Task
from kshotbench.methods.contract.registry import register
from kshotbench.methods.contract.search import Between
from kshotbench.methods.families.inner_loop import Update, Weights, sgd
from kshotbench.methods.families.learned_start import LearnedStart
from kshotbench.methods.layers.batched_conv import as_matrix


@register(
    "maml",
    variants={
        "first-order": {"second_order": False},
        "anil": {"frozen": 4},
        "meta-sgd": {"inner_rates": "learned"},
        "transductive": {"norm": "query"},
    },
)
class Maml(LearnedStart):
    class Config(LearnedStart.Config):
        lr: PositiveFloat = 5e-3
        """The optimiser's peak learning rate."""
        inner_lr: Annotated[PositiveFloat, Between(0.02, 1, log=True)] = 0.4
        """The size of a gradient step on the support set, or its start if it is learned."""
        inner_rates: Literal["fixed", "learned"] = "fixed"
        """Whether all weights share one step size, or each learns one as in Meta-SGD."""

    config: Config
    graph_safe = True

    def __init__(self, task: Task, config: Config) -> None:
        super().__init__(task, config)
        if config.inner_rates == "learned":
            adapted = (*self.encoder.blocks[config.frozen :].parameters(), *self.head.parameters())
            shapes = (weight.shape for weight in adapted)
            self.rates = nn.ParameterList(torch.full(shape, config.inner_lr) for shape in shapes)

    def rule(self) -> Update:
        return sgd(self.config.inner_lr) if self.config.inner_rates == "fixed" else self._meta_sgd

    def _meta_sgd(self, weights: Weights, gradients: Weights, losses: Tensor) -> Weights:
        rates = (as_matrix(rate) if rate.dim() == 4 else rate for rate in self.rates)
        return [w - rate * g for w, rate, g in zip(weights, rates, gradients, strict=True)]
