"""The pretraining that any method can start from. Only the encoder's weights are handed on."""

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, softplus

from kshotbench.methods.contract.base import (
    AUGMENTATIONS,
    CLASSIFIER_SETTINGS,
    Batch,
    Task,
    Training,
)
from kshotbench.methods.families.encoding import EncoderMethod
from kshotbench.methods.layers.ops import (
    class_means,
    cosine,
    full_precision,
    one_hot,
    ridge,
    unit,
    widen,
)
from kshotbench.methods.layers.views import zoomed

SHARED_SETTINGS = ("encoder", "filters", "last_relu", "recentre", "quarter_turns", *AUGMENTATIONS)
PER_CLASS = 3
"""Inputs of each class in a batch of the contrastive loss."""
SCALE = 12
"""What the contrastive loss multiplies a cosine by."""
MASKED = -1e4
"""A logit that gets no share of a softmax."""
TURNS = (0, 0, 0, 1, 2, 3)
"""The quarter turns of the equal parts of a batch. Half of it stays upright."""
GOLDEN_RATIO = 1.618034
"""Its multiples spread evenly between whole numbers."""
POINTS, PENALTY = 10, 0.1
"""In regression: the queries of a training episode, and the ridge penalty."""


class SharedEncoder(EncoderMethod):
    """Its checkpoint is chosen by the cosine to each class's mean on validation episodes."""

    def adapt(self, images: Tensor, labels: Tensor) -> Tensor:
        return class_means(unit(self.embed(images)), labels, self.task.ways)

    def predict(self, state: Tensor, images: Tensor) -> Tensor:
        return cosine(self.embed(images), state)


class Classifier(SharedEncoder):
    """A linear layer tells all the training classes apart.

    Three additions keep the features from fitting those classes alone: a hidden layer that is
    thrown away afterwards, blends of two inputs (Zhang et al. 2018), and telling by which quarter
    turn an image is shown (Gidaris et al. 2019). A batch is in random order, so an input's place in
    it can decide its turn and its blend.
    """

    class Config(Training):
        rotation: float = 0
        mixup: float = 0
        projection: int = 0
        zoom: float = 1

    config: Config
    graph_safe = True

    def __init__(self, task: Task, config: Config) -> None:
        super().__init__(task, config)
        size, hidden = self.feature_size, config.projection
        self.projection: nn.Module = nn.Identity()
        if hidden:
            layers = nn.Linear(size, hidden, bias=False), nn.BatchNorm1d(hidden), nn.ReLU()
            self.projection = nn.Sequential(*layers)
        self.classifier = nn.Linear(hidden or size, task.train_classes)
        self.turn_classifier = nn.Linear(hidden or size, 4) if config.rotation else None

    def classify(self, images: Tensor) -> Tensor:
        """-> the logits of the classes, and after them those of the turns, if there are any"""
        images = zoomed(images, self.config.zoom)
        if self.config.mixup:
            shares = self._shares(images).view(-1, *[1] * (images.dim() - 1))
            images = images.lerp(images.roll(1, 0), shares)
        if self.turn_classifier:
            parts = zip(images.tensor_split(len(TURNS)), TURNS, strict=True)
            images = torch.cat([part.rot90(turn, (2, 3)) for part, turn in parts])
        hidden = self.projection(self.encode(images))
        logits: Tensor = self.classifier(hidden)
        return (
            torch.cat([logits, self.turn_classifier(hidden)], 1) if self.turn_classifier else logits
        )

    def training_loss(self, batch: Batch) -> Tensor:
        logits, labels, classes = (
            batch.logits[:, 0].float(),
            batch.labels[:, 0],
            self.task.train_classes,
        )
        targets = one_hot(labels, logits, classes)
        targets = targets.lerp(targets.roll(1, 0), self._shares(logits)[:, None])
        loss = cross_entropy(logits[:, :classes], targets)
        if not self.turn_classifier:
            return loss
        parts = zip(labels.tensor_split(len(TURNS)), TURNS, strict=True)
        turns = torch.cat([torch.full_like(part, turn) for part, turn in parts])
        return loss + self.config.rotation * cross_entropy(logits[:, classes:], turns)

    def _shares(self, like: Tensor) -> Tensor:
        """[B]: how much of the input before it each input of the batch has. Most have little."""
        spread = torch.arange(len(like), device=like.device) * GOLDEN_RATIO % 1
        return (self.config.mixup * spread**2).to(like.dtype)


class Regressor(EncoderMethod):
    """Basis functions in which ridge regression fits every training task (Harrison et al. 2018)."""

    graph_safe = True

    def adapt(self, images: Tensor, labels: Tensor) -> Tensor:
        return ridge(widen(self.embed(images)), labels[..., None], PENALTY)

    def predict(self, state: Tensor, images: Tensor) -> Tensor:
        features = widen(self.embed(images))
        with full_precision(features):
            return features @ state


class Contrastive(SharedEncoder):
    """Every input of a batch is a one-shot query for each other input of its class."""

    graph_safe = True

    def similarities(self, images: Tensor) -> Tensor:
        """[B,T,...] -> logits [B,T,T]. No input may match itself."""
        features = self.encode(images)
        itself = torch.eye(images.shape[1], dtype=torch.bool, device=images.device)
        return (SCALE * cosine(features, features)).masked_fill(itself, MASKED)

    def training_loss(self, batch: Batch) -> Tensor:
        """The cross-entropy of each pair of one class, against the inputs of other classes."""
        same_class = batch.labels[:, :, None] == batch.labels[:, None]
        pairs = same_class & (batch.logits > MASKED)
        others = batch.logits.masked_fill(same_class, MASKED).logsumexp(-1, keepdim=True)
        return (softplus(others - batch.logits) * pairs).sum() / pairs.sum()


def pretraining_for(config: Training, task: Task) -> tuple[type[EncoderMethod], Training]:
    """The model and the settings of the pretraining that a method's settings ask for."""
    settings = config.model_dump(include=set(SHARED_SETTINGS))
    for name in ("steps", "batch", "optimizer", "lr", "weight_decay"):
        settings[name] = getattr(config, f"pretrain_{name}")
    if task.regression:
        episodes = max(1, config.pretrain_batch // (2 * POINTS))
        return Regressor, Training(**settings | {"batch": episodes, "train_queries": POINTS})
    if config.pretrain_loss == "contrastive":
        return Contrastive, Training(**settings)
    for name in CLASSIFIER_SETTINGS:
        settings[name.removeprefix("pretrain_")] = getattr(config, name)
    return Classifier, Classifier.Config(**settings)
