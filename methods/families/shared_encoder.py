"""The pretraining that any method can start from. Only the encoder's weights are handed on."""

import torch
from torch import Tensor, nn
from torch.nn.functional import softplus

from kshotbench.methods.contract.base import AUGMENTATIONS, Batch, Task, Training
from kshotbench.methods.families.encoding import EncoderMethod
from kshotbench.methods.layers.ops import class_means, cosine, unit

SHARED_SETTINGS = ("encoder", "filters", "last_relu", "recentre", "quarter_turns", *AUGMENTATIONS)
PER_CLASS = 3
"""Inputs of each class in a batch of the contrastive loss."""
SCALE = 12
"""What the contrastive loss multiplies a cosine by."""
MASKED = -1e4
"""A logit that gets no share of a softmax."""


class SharedEncoder(EncoderMethod):
    """Its checkpoint is chosen by the cosine to each class's mean on validation episodes."""

    def adapt(self, images: Tensor, labels: Tensor) -> Tensor:
        return class_means(unit(self.embed(images)), labels, self.task.ways)

    def predict(self, state: Tensor, images: Tensor) -> Tensor:
        return cosine(self.embed(images), state)


class Classifier(SharedEncoder):
    """A linear layer tells all the training classes apart."""

    graph_safe = True

    def __init__(self, task: Task, config: Training) -> None:
        super().__init__(task, config)
        self.classifier = nn.Linear(self.feature_size, task.train_classes)

    def classify(self, images: Tensor) -> Tensor:
        logits: Tensor = self.classifier(self.encode(images))
        return logits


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


def pretraining_for(config: Training) -> tuple[type[SharedEncoder], Training]:
    """The model and the settings of the pretraining that a method's settings ask for."""
    settings = Training(
        **config.model_dump(include=set(SHARED_SETTINGS)),
        steps=config.pretrain_steps,
        batch=config.pretrain_batch,
        optimizer=config.pretrain_optimizer,
        lr=config.pretrain_lr,
        weight_decay=config.pretrain_weight_decay,
    )
    return Contrastive if config.pretrain_loss == "contrastive" else Classifier, settings
