"""The contract between a method and the harness."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, Literal

from pydantic import BaseModel, ConfigDict, Field, NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor, nn

from kshotbench.methods.contract.search import Among, Between

Protocol = Literal["episodic", "sequential", "online"]
Count = Annotated[int, Field(ge=0)]

LETTERS = 5
"""A string label has this many letters, from an alphabet of as many."""


@dataclass(frozen=True)
class Task:
    ways: int
    shots: int
    """Labelled images of each class. Zero in the online protocol, which has no support set."""
    image_shape: tuple[int, ...]
    """The shape of one input: channels, height and width, or the length of a vector."""
    protocol: Protocol = "episodic"
    length: int = 0
    """Steps in an online episode."""
    strings: bool = False
    """Whether online labels are five-letter strings, given as five one-hots."""
    train_classes: int = 0
    """How many logits `classify` returns."""

    @property
    def label_size(self) -> int:
        """The width of the labels that `step` takes and of the logits that it returns."""
        return LETTERS * LETTERS if self.strings else self.ways


class Settings(BaseModel):
    """The settings of a method that is not trained."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, use_attribute_docstrings=True
    )

    def ignored(self, task: Task) -> dict[str, str]:
        """The settings that have no effect, given the others and the task, each with the reason."""
        return {}


class Training(Settings):
    """The settings that every trained method has."""

    encoder: str = "small"
    filters: Count = 0
    """The encoder's width. Zero means its usual one: 32 for `small` and 64 for `conv4`."""
    last_relu: bool = False
    steps: Count = 2000
    batch: PositiveInt = 8
    """Episodes in one step, or images for a method with `classify`."""
    train_queries: PositiveInt = 3
    """Queries of each class in a training episode."""
    lr: Annotated[PositiveFloat, Between(3e-4, 3e-2, log=True)] = 3e-3
    schedule: Literal["decay", "constant"] = "decay"
    beta2: Annotated[float, Field(gt=0, lt=1)] = 0.99
    """Adam's decay of squared gradients."""
    weight_decay: Annotated[NonNegativeFloat, Among(0.0, 0.01, 0.05, 0.2)] = 0
    clip: NonNegativeFloat = 0
    """The largest gradient norm. Zero means no limit."""
    augment: Annotated[NonNegativeFloat, Between(0, 2)] = 1
    """The strength of the shifts and small turns of training images."""
    quarter_turns: bool = True
    """Whether to train on quarter turns as further classes, where the dataset has them."""


class Method(nn.Module):
    """A few-shot learner. B episodes come at once, and nothing about them is kept on `self`.

    Images are floats in [0, 1]. Settings are a nested class `Config`, derived from
    `Method.Config`.
    """

    Config: ClassVar[type[Settings]] = Training

    transductive: bool = False
    """Whether a query's prediction may depend on the other queries."""
    outside_data: bool = False
    """Whether it has learned from data other than the training classes."""
    uneven_shots: ClassVar[bool] = False
    """Whether `adapt` gives each class the same weight, however many examples it has."""
    graph_safe: ClassVar[bool] = False
    """Whether a training step may be replayed as a CUDA graph, which runs none of its Python.

    It is not inherited: each class must say so itself.
    """
    trained_as: ClassVar["type[Method] | None"] = None
    """A base class that holds all the weights. Methods that name the same one share a training."""

    def __init__(self, task: Task, config: Any) -> None:
        super().__init__()
        self.task = task
        self.config = config

    def adapt(self, images: Tensor, labels: Tensor) -> Any:
        """images [B,S,C,H,W], labels [B,S] -> the state that `predict` needs"""
        raise NotImplementedError

    def predict(self, state: Any, images: Tensor) -> Tensor:
        """images [B,Q,C,H,W] -> logits [B,Q,N]"""
        raise NotImplementedError

    def step(self, state: Any, images: Tensor, labels: Tensor) -> tuple[Tensor, Any]:
        """For recurrent methods: images [B,C,H,W], labels [B,L] -> logits [B,L], the next state

        The state is None at the first step. Labels are one-hot, or zero where none is given.
        """
        raise NotImplementedError

    def sequence(self, images: Tensor, labels: Tensor) -> Tensor:
        """A faster form of all the steps, used in training only: [B,T,...] -> logits [B,T,L]"""
        raise NotImplementedError

    def classify(self, images: Tensor) -> Tensor:
        """For pretrained methods: images [B,C,H,W] -> logits [B,task.train_classes]"""
        raise NotImplementedError

    def candidates(self) -> Sequence[Mapping[str, float]]:
        """Settings to try after training. The harness keeps the best on validation episodes."""
        return ()

    def parameter_groups(self) -> list[dict[str, Any]]:
        """The optimiser's groups. A group's own `lr` follows the same schedule as the rest."""
        return [{"params": list(self.parameters())}]

    def slower(self, some: Sequence[nn.Parameter], share: float) -> list[dict[str, Any]]:
        """Groups in which `some` learn at a share of `lr`."""
        apart = set(some)
        rest = [parameter for parameter in self.parameters() if parameter not in apart]
        return [{"params": rest}, {"params": list(some), "lr": self.config.lr * share}]

    def parameter_count(self) -> int:
        """The size that tables show."""
        return sum(parameter.numel() for parameter in self.parameters() if parameter.requires_grad)

    def capacity(self) -> float:
        """The most support images that it can take in."""
        return math.inf

    @classmethod
    def inputs(cls, config: Any) -> str:
        """A digest of any files that the method reads. Cells run again when it changes."""
        return ""

    @classmethod
    def unavailable(cls) -> str:
        """Why the method cannot run on this machine, and the remedy. Empty if it can."""
        return ""

    @classmethod
    def has(cls, name: Literal["step", "sequence", "classify"]) -> bool:
        return getattr(cls, name) is not getattr(Method, name)
