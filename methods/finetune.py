"""Fine-tuning: pretrain on the training classes, then take gradient steps on the support set.

    theta_t = theta_(t-1) - inner_lr grad L(theta_(t-1); support)

Our recipe gives the encoder a cosine head (Chen et al. 2019) that starts at each class's mean
feature, and updates the head and the encoder's last block. Batch norm keeps its pretrained
statistics. The step size is chosen for each task on validation episodes.

`paper` is the baseline of Ravi and Larochelle 2017: a random linear head, and every weight updated.
`linear` and `cosine` train a random head on frozen features, as Chen et al. do.
"""

from collections.abc import Mapping, Sequence
from typing import Literal

import torch
from pydantic import NonNegativeFloat, PositiveInt
from torch import Tensor

from kshotbench.methods.contract.base import Task
from kshotbench.methods.contract.registry import register
from kshotbench.methods.families.inner_loop import Adapted, Frozen, Head, Learner, sgd
from kshotbench.methods.families.pretraining import RAVI, Backbone
from kshotbench.methods.layers.ops import class_means, unit

STEP_SIZES = (0.001, 0.01, 0.1, 1.0, 10.0)
HEAD_ONLY = {"frozen": 4, "head_start": "random", "updates": 100}


@register(
    "finetune",
    variants={
        "paper": {**RAVI, "frozen": 0, "head": "linear", "head_start": "random", "updates": 15},
        "linear": {**HEAD_ONLY, "head": "linear", "pretraining": "linear"},
        "cosine": HEAD_ONLY,
    },
)
class Finetune(Backbone):
    class Config(Backbone.Config):
        updates: PositiveInt = 5
        """Gradient steps on each support set."""
        inner_lr: NonNegativeFloat = 0
        """The size of those steps, where zero means the best on validation episodes."""
        frozen: Frozen = 3
        """How many of the encoder's first blocks the inner loop leaves alone."""
        head: Head = "cosine"
        """Whether the new head is linear, linear on features of one length, or a cosine."""
        head_start: Literal["means", "random"] = "means"
        """Whether the new head starts at each class's mean feature or at random."""

        def ignored(self, task: Task) -> dict[str, str]:
            reasons = super().ignored(task)
            if self.encoder == "pixels":
                reasons["frozen"] = "the pixels encoder has no blocks"
            return reasons

    config: Config
    trained_as = Backbone
    graph_safe = True
    uneven_shots = True

    def __init__(self, task: Task, config: Config) -> None:
        super().__init__(task, config)
        self.learner = Learner(self.encoder, config.frozen, config.head, "fixed")

    def candidates(self) -> Sequence[Mapping[str, float]]:
        return () if self.config.inner_lr else [{"inner_lr": size} for size in STEP_SIZES]

    def adapt(self, images: Tensor, labels: Tensor) -> Adapted:
        maps = self.learner.shared(images)
        weight = self._new_head(maps, labels)
        start = self.learner.start(weight, torch.zeros_like(weight[..., 0]))
        return self.learner.fit(maps, labels, start, sgd(self.config.inner_lr), self.config.updates)

    def predict(self, state: Adapted, images: Tensor) -> Tensor:
        return self.learner.predict(state, images)

    def _new_head(self, maps: Tensor, labels: Tensor) -> Tensor:
        """[B,N,F]. The random head is the same in every episode, whose labels are random."""
        if self.config.head_start == "means":
            features = unit(self.encoder.through(maps, slice(self.config.frozen, None)).flatten(2))
            return unit(class_means(features, labels, self.task.ways))
        bound = self.encoder.size**-0.5
        weight = torch.empty(self.task.ways, self.encoder.size)
        weight.uniform_(-bound, bound, generator=torch.Generator().manual_seed(0))
        return weight.to(self.classifier.weight).expand(len(labels), -1, -1)
