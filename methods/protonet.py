"""Snell, Swersky and Zemel 2017, "Prototypical Networks for Few-shot Learning".

    c_n = the mean of f(x) over the support images of class n
    logit_n = -t |f(x) - c_n|^2

The paper has t = 1. Here t is learned, and f has unit length.
"""

import math

import torch
from torch import Tensor, nn

from kshotbench.methods.contract.base import Task
from kshotbench.methods.contract.registry import register
from kshotbench.methods.families.metric import RECIPE, Metric
from kshotbench.methods.layers.ops import balancing_weights, class_means, full_precision, unit


@register("protonet", RECIPE, standalone={"end-to-end": {}})
class ProtoNet(Metric):
    graph_safe = True
    uneven_shots = True

    def __init__(self, task: Task, config: Metric.Config) -> None:
        super().__init__(task, config)
        self.log_t = nn.Parameter(torch.tensor(math.log(6)))

    def adapt(self, images: Tensor, labels: Tensor) -> Tensor:
        """-> prototypes [B,N,F]"""
        ways = self.ways(labels)
        prototypes = class_means(unit(self.embed(images)), labels, ways)
        if self.training:
            return prototypes
        # A mean of more unit vectors is shorter, and so nearer to every query. Where the classes
        # have different numbers of examples, their prototypes are given one length.
        even = (balancing_weights(labels, prototypes, ways) == 1).all(1)
        return torch.where(even[:, None, None], prototypes, unit(prototypes))

    def predict(self, state: Tensor, images: Tensor) -> Tensor:
        features = unit(self.embed(images))
        with full_precision(features):  # |f(x)|^2 is the same for every class, and is left out.
            return self.log_t.exp() * (2 * features @ state.mT - state.square().sum(-1)[:, None])
