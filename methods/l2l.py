"""learn2learn's own MAML and Meta-SGD (Arnold et al. 2020), run on our episodes one at a time.

As in learn2learn's examples, batch norm always uses the statistics of the batch in hand, so these
methods are transductive. `Learn2Learn` wraps any learner with `clone` and `adapt`.
"""

import warnings
from contextlib import redirect_stderr
from importlib import import_module
from importlib.util import find_spec
from io import StringIO
from typing import Annotated, Any

import torch
from pydantic import PositiveFloat, PositiveInt
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from kshotbench.methods.contract.base import Method, Task, Training
from kshotbench.methods.contract.registry import register
from kshotbench.methods.contract.search import Between
from kshotbench.methods.layers.encoders import Encoder


def algorithms() -> Any:
    """`learn2learn.algorithms`, less the notices that gym and torchvision print on import."""
    with redirect_stderr(StringIO()), warnings.catch_warnings(action="ignore"):
        return import_module("learn2learn.algorithms")


class Learn2Learn(Method):
    class Config(Training):
        batch: PositiveInt = 4
        """Episodes in one training step."""
        train_queries: PositiveInt = 8
        """Queries of each class in a training episode."""
        updates: PositiveInt = 1
        """Gradient steps on each support set."""
        inner_lr: Annotated[PositiveFloat, Between(0.02, 1, log=True)] = 0.1
        """The size of those steps, or for Meta-SGD the size that they start at."""

    config: Config
    transductive = True

    def __init__(self, task: Task, config: Config) -> None:
        super().__init__(task, config)
        self.learner = torch.func.replace_all_batch_norm_modules_(self.make_learner())

    @classmethod
    def unavailable(cls) -> str:
        remedy = "Install it with `make learn2learn`, or as docs/learn2learn.md shows."
        return "" if find_spec("learn2learn") else f"It needs learn2learn. {remedy}"

    def make_learner(self) -> Any:
        raise NotImplementedError

    def classifier(self) -> nn.Module:
        encoder = Encoder(self.task, self.config)
        return nn.Sequential(encoder, nn.Linear(encoder.size, self.task.ways))

    @torch.enable_grad()
    def adapt(self, images: Tensor, labels: Tensor) -> list[Any]:
        learner: Any = self.learner
        clones = [learner.clone() for _ in images]
        for clone, examples, targets in zip(clones, images, labels, strict=True):
            for _ in range(self.config.updates):
                clone.adapt(cross_entropy(clone(examples), targets), first_order=not self.training)
        return clones

    def predict(self, state: list[Any], images: Tensor) -> Tensor:
        return torch.stack([clone(queries) for clone, queries in zip(state, images, strict=True)])


@register("l2l-maml")
class L2lMaml(Learn2Learn):
    def make_learner(self) -> Any:
        return algorithms().MAML(self.classifier(), lr=self.config.inner_lr)


@register("l2l-metasgd")
class L2lMetaSgd(Learn2Learn):
    def make_learner(self) -> Any:
        return algorithms().MetaSGD(self.classifier(), lr=self.config.inner_lr)
