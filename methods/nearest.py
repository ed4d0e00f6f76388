"""Nearest neighbour by cosine. On pixels it learns nothing, and is the floor of every table.

`nearest:pretrained` is the baseline of Ravi and Larochelle 2017, on a pretrained Conv-4's features.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from kshotbench.methods.contract.base import Method, Settings
from kshotbench.methods.contract.registry import register
from kshotbench.methods.families.pretraining import RAVI, Backbone
from kshotbench.methods.layers.encoders import encode
from kshotbench.methods.layers.ops import cosine, one_hot


class Seen(NamedTuple):
    features: Tensor
    """[B,S,F]"""
    labels: Tensor
    """One-hot, or zero for an image without one: [B,S,L]."""


SHARPNESS = 16
"""Turns cosines into logits. It changes the probabilities, but no answer."""


def nearest(queries: Tensor, seen: Seen) -> Tensor:
    """[B,Q,F] -> [B,Q,L], from the cosine to the nearest example with each label, or -2 if none"""
    likeness = cosine(queries, seen.features)
    return SHARPNESS * torch.where(seen.labels[:, None] > 0, likeness[..., None], -2).amax(2)


@register("nearest")
class Nearest(Method):
    Config = Settings

    def adapt(self, images: Tensor, labels: Tensor) -> Seen:
        return Seen(images.flatten(2), one_hot(labels, images, self.task.ways))

    def predict(self, state: Seen, images: Tensor) -> Tensor:
        return nearest(images.flatten(2), state)

    def step(self, state: Seen | None, images: Tensor, labels: Tensor) -> tuple[Tensor, Seen]:
        features, labels = images.flatten(1)[:, None], labels[:, None]
        past = state or Seen(features[:, :0], labels[:, :0])
        if self.task.protocol == "online":  # This label is the last image's.
            labels = torch.cat([past.labels[:, :-1], labels, torch.zeros_like(labels)], 1)
            labels = labels[:, -1 - past.labels.shape[1] :]
        else:
            labels = torch.cat([past.labels, labels], 1)
        seen = Seen(torch.cat([past.features, features], 1), labels)
        return nearest(features, seen)[:, 0], seen


@register("nearest:pretrained", RAVI)
class NearestPretrained(Backbone):
    trained_as = Backbone
    graph_safe = True

    def adapt(self, images: Tensor, labels: Tensor) -> Seen:
        return Seen(encode(self.encoder, images), one_hot(labels, images, self.task.ways))

    def predict(self, state: Seen, images: Tensor) -> Tensor:
        return nearest(encode(self.encoder, images), state)
