"""The contract between a method and the harness."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, Literal, NamedTuple

from pydantic import BaseModel, ConfigDict, Field, NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor, nn
from torch.nn.functional import cross_entropy
from torch.optim import Optimizer

from kshotbench.methods.contract import logged
from kshotbench.methods.contract.search import Among, Between
from kshotbench.methods.layers.ops import regression_marks

Protocol = Literal["episodic", "sequential", "online"]
OptimizerName = Literal["adamw", "sgd", "muon"]
Count = Annotated[int, Field(ge=0)]
Zoom = Annotated[float, Field(ge=0.5, le=2)]

LETTERS = 5
"""A string label has this many letters, from an alphabet of as many."""
IMAGE_AUGMENTATIONS = ("augment", "crop", "warp", "jitter")
AUGMENTATIONS = (*IMAGE_AUGMENTATIONS, "augmentation")
UPDATE_SETTINGS = (
    *("batch", "train_queries", "curriculum", "optimizer", "lr", "schedule"),
    *("momentum", "beta2", "weight_decay", "clip"),
)
CLASSIFIER_SETTINGS = (
    *("pretrain_rotation", "pretrain_mixup", "pretrain_projection", "pretrain_zoom"),
)
VIEW_SETTINGS = ("average_mirror", "average_zoom", "join_symmetries")
FROZEN_SETTINGS = (*VIEW_SETTINGS, "subtract_mean")
"""These change the features of an encoder that is pretrained and frozen."""
NO_CURRICULUM = "only online classification has a curriculum"


@dataclass(frozen=True)
class Task:
    ways: int
    """Classes in an episode, or the most if their number varies. One in regression."""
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
    drawings: bool = False
    """Whether the images are known to be light strokes on a black ground, as Omniglot's are."""
    ordered: bool = False
    """Whether each labelled round of the sequential protocol is in the order of the labels."""
    target_scale: tuple[float, float] | None = None
    """In regression, the mean and the standard deviation of the training targets.

    A method is shown targets that are standardised by these, and predicts such targets.
    """

    @property
    def regression(self) -> bool:
        return self.target_scale is not None

    @property
    def label_size(self) -> int:
        """The width of the labels that `step` takes and of the logits that it returns.

        In regression it takes a target and a 1, and returns a mean and the log of a variance.
        """
        return 2 if self.regression else LETTERS * LETTERS if self.strings else self.ways


class Settings(BaseModel):
    """The settings of a method that is not trained."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, use_attribute_docstrings=True
    )

    def ignored(self, task: Task) -> dict[str, str]:
        """The settings that have no effect, given the others and the task, each with the reason."""
        return {}

    def conflict(self, task: Task) -> str:
        """Why the settings cannot all hold in a new training, and the remedy. Empty if they can."""
        return ""


class Training(Settings):
    """The settings that every trained method has."""

    encoder: str = "small"
    """The network that turns an input into features: a registered name, or hub:NAME."""
    filters: Count = 0
    """The encoder's width. Zero means its usual one."""
    last_relu: bool = False
    """Whether the encoder's last block ends in a ReLU."""
    recentre: bool = False
    """Whether the encoder first moves and scales each drawing to a standard place and size."""
    freeze_encoder: bool = False
    """Keep the pretrained encoder fixed, and train the rest on features that are computed once."""
    average_mirror: bool = False
    """Whether a frozen encoder averages the features of each image and of its mirror image."""
    average_zoom: Zoom = 1
    """Unless this is 1, a frozen encoder averages in each image at this many times its size."""
    join_symmetries: bool = False
    """Whether a frozen encoder joins the features of all eight turns and mirrors of each image."""
    subtract_mean: bool = False
    """Whether a frozen encoder subtracts the mean of its features on the training classes."""

    steps: Count = 2000
    """Updates of the weights."""
    batch: PositiveInt = 8
    """Episodes in one step, or images for a method with `classify`."""
    train_queries: PositiveInt = 3
    """Queries of each class in a training episode."""
    curriculum: Count = 0
    """Online, the classes in the first training episodes, which rise evenly to the task's."""
    optimizer: OptimizerName | Literal["own"] = "adamw"
    """adamw, sgd or muon. It is `own` for a method that defines `make_optimizer`."""
    lr: Annotated[PositiveFloat, Between(3e-4, 3e-2, log=True)] = 3e-3
    """The largest learning rate."""
    schedule: Literal["decay", "cosine", "constant"] = "decay"
    """How the learning rate changes. decay and cosine warm up, and end at zero."""
    momentum: Annotated[float, Field(ge=0, lt=1)] = 0.9
    """The decay of the average of gradients, which Adam calls beta1."""
    beta2: Annotated[float, Field(gt=0, lt=1)] = 0.99
    """Adam's decay of squared gradients."""
    weight_decay: Annotated[NonNegativeFloat, Among(0.0, 0.01, 0.05, 0.2)] = 0
    """Decoupled from the gradient in adamw and muon, and added to it in sgd."""
    clip: NonNegativeFloat = 0
    """The largest gradient norm. Zero means no limit."""

    augment: Annotated[NonNegativeFloat, Between(0, 2)] = 1
    """The strength of the shifts and small turns of training images."""
    crop: Annotated[float, Field(ge=0, lt=1)] = 0
    """The largest share of a training image's area that a random crop cuts away."""
    warp: NonNegativeFloat = 0
    """The strength of the stretches, shears and smooth bends of training images."""
    jitter: Annotated[float, Field(ge=0, le=1)] = 0
    """The largest relative change of a training image's brightness, contrast and saturation."""
    augmentation: str = ""
    """The name of a registered augmentation, which is applied after the others."""
    quarter_turns: bool = True
    """Whether to train on quarter turns as further classes, where the dataset has them."""

    pretrain_steps: Count = 0
    """Steps of pretraining for the encoder, which methods share. Zero means none."""
    pretrain_loss: Literal["classifier", "contrastive"] = "classifier"
    """A linear classifier of all training classes, or matching inputs within a batch."""
    pretrain_rotation: NonNegativeFloat = 0
    """The weight of a second loss for the classifier: telling by which quarter turn it is shown."""
    pretrain_mixup: Annotated[float, Field(ge=0, le=0.5)] = 0
    """The largest share of another input that is blended into each, along with its label."""
    pretrain_projection: Count = 0
    """Units in a hidden layer between the features and the classifier. Zero means none."""
    pretrain_zoom: Zoom = 1
    """The classifier trains on images at this many times their size. Smaller ones are quicker."""
    pretrain_batch: Annotated[int, Field(ge=6)] = 240
    """Inputs in one step of pretraining."""
    pretrain_optimizer: OptimizerName = "muon"
    """The optimiser of the pretraining."""
    pretrain_lr: PositiveFloat = 5e-3
    """The largest learning rate of the pretraining."""
    pretrain_weight_decay: NonNegativeFloat = 0.05
    """The weight decay of the pretraining."""

    def ignored(self, task: Task) -> dict[str, str]:
        reasons = super().ignored(task)

        def ignore(condition: object, names: Iterable[str], reason: str) -> None:
            reasons.update(dict.fromkeys(names if condition else (), reason))

        pretraining = [name for name in Training.model_fields if name.startswith("pretrain_")]
        ignore(
            not self.pretrain_steps, set(pretraining) - {"pretrain_steps"}, "pretrain_steps is 0"
        )
        ignore(not self.steps, UPDATE_SETTINGS, "steps is 0")
        ignore(self.optimizer == "sgd", ["beta2"], "the optimiser is sgd")
        ignore(task.protocol != "episodic", ["train_queries"], "the protocol is not episodic")
        ignore(
            len(task.image_shape) == 1, [*IMAGE_AUGMENTATIONS, "recentre"], "the inputs are vectors"
        )
        ignore(task.protocol != "online" or task.regression, ["curriculum"], NO_CURRICULUM)
        ignore(
            len(task.image_shape) == 1, [*VIEW_SETTINGS, "pretrain_zoom"], "the inputs are vectors"
        )
        ignore(
            not (self.freeze_encoder and self.pretrain_steps),
            FROZEN_SETTINGS,
            "the encoder is not both pretrained and frozen",
        )
        ignore(self.pretrain_loss != "classifier", CLASSIFIER_SETTINGS, "no classifier is trained")
        ignore(task.regression, ["pretrain_loss", *CLASSIFIER_SETTINGS], "the task is regression")
        is_square = len(task.image_shape) == 3 and task.image_shape[1] == task.image_shape[2]
        ignore(
            not is_square,
            ["pretrain_rotation", "join_symmetries"],
            "the inputs are not square images",
        )
        encoder_learns = self.pretrain_steps or (self.steps and not self.freeze_encoder)
        ignore(not encoder_learns, AUGMENTATIONS, "no stage trains the encoder")
        return reasons

    def conflict(self, task: Task) -> str:
        if self.curriculum and not 2 <= self.curriculum < task.ways:
            return f"a curriculum must start at 2 classes or more, and at fewer than {task.ways}."
        return super().conflict(task)


class Batch(NamedTuple):
    """One training step's episodes, and what the method made of them."""

    logits: Tensor
    """[B,Q,N]. With string labels it is [B,Q,letters,N], and for `classify` [B,1,N].

    In regression it is the predictions [B,Q,1], or online their means and log variances [B,T,2].
    """
    labels: Tensor
    """The right answers, in the shape of `logits` without its last axis."""
    inputs: Tensor
    """The queries [B,Q,...], or in the sequential and online protocols every step's input."""
    support: Tensor | None = None
    support_labels: Tensor | None = None
    state: Any = None
    """What `adapt` returned. These last three are None outside the episodic protocol."""


class Method(nn.Module):
    """A few-shot learner. B episodes come at once, and nothing about them is kept on `self`.

    Inputs are images of floats in [0, 1], or vectors. Settings are a nested class `Config`,
    derived from `Method.Config`.
    """

    Config: ClassVar[type[Settings]] = Training

    transductive: bool = False
    """Whether a query's prediction may depend on the other queries."""
    outside_data: bool = False
    """Whether it has learned from data other than the training classes."""
    classifies: ClassVar[bool] = True
    """Whether it can predict classes."""
    regresses: ClassVar[bool] = False
    """Whether it can predict real-valued targets. It is not inherited."""
    uneven_shots: ClassVar[bool] = False
    """Whether `adapt` gives each class the same weight, however many examples it has."""
    graph_safe: ClassVar[bool] = False
    """Whether a training step may be replayed as a CUDA graph, which runs none of its Python.

    It is not inherited: each class must say so itself.
    """
    trained_as: ClassVar["type[Method] | None"] = None
    """A base class that holds all the weights. Methods that name the same one share a training."""

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        cls.regresses = vars(cls).get("regresses", False)
        # Any change to a learner can change what training on episodes makes of its weights.
        if "trained_as" not in vars(cls) and not cls.has("classify"):
            cls.trained_as = None

    def __init__(self, task: Task, config: Any) -> None:
        super().__init__()
        self.task = task
        self.config = config

    def adapt(self, images: Tensor, labels: Tensor) -> Any:
        """images [B,S,C,H,W], labels [B,S] -> the state that `predict` needs

        In regression the labels are the targets, as floats.
        """
        raise NotImplementedError

    def predict(self, state: Any, images: Tensor) -> Tensor:
        """images [B,Q,C,H,W] -> logits [B,Q,N], or in regression predictions [B,Q,1]"""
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

    def training_loss(self, batch: Batch) -> Tensor:
        """The number that training minimises. It is never called on held-out episodes."""
        if self.task.regression:
            marks = regression_marks(batch.logits, batch.labels).mean()
            return -marks if self.task.protocol == "online" else marks
        return cross_entropy(batch.logits.float().flatten(0, -2), batch.labels.flatten())

    def log_value(self, name: str, value: Tensor | float) -> None:
        """Add a number to the learning curve. Outside a training step it does nothing."""
        logged.add(name, value)

    def make_optimizer(self) -> Optimizer:
        """An optimiser of the method's own. The `lr` of each group follows the schedule."""
        raise NotImplementedError

    def candidates(self) -> Sequence[Mapping[str, float]]:
        """Settings to try after training. The harness keeps the best on validation episodes."""
        return ()

    def parameter_groups(self) -> list[dict[str, Any]]:
        """The optimiser's groups. A group's own `lr` follows the same schedule as the rest."""
        return [{"params": list(self.parameters())}]

    def parameter_count(self) -> int:
        """The size that tables show. A frozen encoder counts too."""
        return sum(parameter.numel() for parameter in self.parameters())

    def capacity(self) -> float:
        """The most support images that it can take in."""
        return math.inf

    @classmethod
    def inputs(cls, config: Any) -> str:
        """A digest of anything that the method reads other than through Python's `open`."""
        return ""

    @classmethod
    def unavailable(cls) -> str:
        """Why the method cannot run on this machine, and the remedy. Empty if it can."""
        return ""

    @classmethod
    def has(cls, name: Literal["step", "sequence", "classify", "make_optimizer"]) -> bool:
        return getattr(cls, name) is not getattr(Method, name)
