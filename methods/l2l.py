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
from kshotbench.methods.layers.batch_norm import NormalisingWith
from kshotbench.methods.layers.encoders import Encoder, is_frozen, output_size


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

    encoder: nn.Module
    """The one in `classifier`. Its weights are registered once, as part of the learner."""

    def __init__(self, task: Task, config: Config) -> None:
        super().__init__(task, config)
        self.learner = self.make_learner()
        self.register_load_state_dict_pre_hook(_add_missing_buffers)  # type: ignore[no-untyped-call]

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "encoder":
            vars(self)["encoder"] = value
            self.learner = self.make_learner()
        else:
            super().__setattr__(name, value)

    @classmethod
    def unavailable(cls) -> str:
        remedy = "Install it with `make learn2learn`, or as docs/learn2learn.md shows."
        return "" if find_spec("learn2learn") else f"It needs learn2learn. {remedy}"

    def make_learner(self) -> Any:
        raise NotImplementedError

    def classifier(self) -> nn.Module:
        if "encoder" not in vars(self):
            vars(self)["encoder"] = Encoder(self.task, self.config)
        size = output_size(self.encoder, self.task.image_shape)
        return nn.Sequential(self.encoder, nn.Linear(size, self.task.ways))

    def adapt(self, images: Tensor, labels: Tensor) -> list[Any]:
        inputs = self._inputs(images)
        with torch.enable_grad():
            clones = [self._clone() for _ in inputs]
            for clone, examples, targets in zip(clones, inputs, labels, strict=True):
                for _ in range(self.config.updates):
                    loss = cross_entropy(_logits(clone, examples), targets)
                    clone.adapt(loss, first_order=not self.training)
        return clones

    def predict(self, state: list[Any], images: Tensor) -> Tensor:
        episodes = zip(state, self._inputs(images), strict=True)
        return torch.stack([_logits(clone, queries) for clone, queries in episodes])

    def _head_alone(self) -> bool:
        return "encoder" in vars(self) and is_frozen(self.encoder)

    def _inputs(self, images: Tensor) -> Tensor:
        inputs: Tensor = self.encoder(images) if self._head_alone() else images
        return inputs

    def _clone(self) -> Any:
        clone = self.learner.clone()
        if self._head_alone():
            clone.module = clone.module[1:]
            if hasattr(clone, "lrs"):  # Meta-SGD's step sizes end with the head's.
                clone.lrs = clone.lrs[-len(list(clone.module.parameters())) :]
        return clone


def _logits(learner: nn.Module, inputs: Tensor) -> Tensor:
    with NormalisingWith("batch", [learner]):
        logits: Tensor = learner(inputs)
    return logits


def _add_missing_buffers(
    method: nn.Module, weights: dict[str, Tensor], prefix: str, *_: object
) -> None:
    """Release 0.4.0 stored no running statistics, which only a frozen encoder uses."""
    for name, buffer in method.named_buffers(prefix.removesuffix(".")):
        if name.endswith(("running_mean", "running_var", "num_batches_tracked")):
            weights.setdefault(name, buffer.clone())


@register("l2l-maml")
class L2lMaml(Learn2Learn):
    def make_learner(self) -> Any:
        return algorithms().MAML(self.classifier(), lr=self.config.inner_lr)


@register("l2l-metasgd")
class L2lMetaSgd(Learn2Learn):
    def make_learner(self) -> Any:
        return algorithms().MetaSGD(self.classifier(), lr=self.config.inner_lr)
