"""The inner loop that the gradient-based methods share.

A `Learner` is an encoder and a head whose upper layers are copied for each of B episodes. The
copies run as the groups of one convolution. Their losses are summed, so one backward pass gives
each episode the gradient of its own loss.
"""

from collections.abc import Callable
from typing import Annotated, Literal, NamedTuple

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn.functional import batch_norm, conv2d, cross_entropy

from kshotbench.methods.encoders import Block, Encoder, flatten
from kshotbench.methods.ops import cosine, full_precision, unit, widen

Weights = list[Tensor]
"""Each block's kernel, scale and shift, then the head's weight and bias. All are [B,...]."""
Statistics = list[tuple[Tensor, Tensor]]
"""The mean and variance at each adapted block's batch norm, both [B*C]."""
Update = Callable[[Weights, Weights, Tensor], Weights]
"""weights, gradients, support losses [B] -> the next weights"""

Frozen = Annotated[int, Field(ge=0, le=4)]
"""How many of the encoder's first blocks the inner loop leaves alone."""
Head = Literal["linear", "normalised", "cosine"]
Norm = Literal["support", "fixed", "query"]

SCALE = 10
"""What a cosine is multiplied by to make a logit."""


class Adapted(NamedTuple):
    weights: Weights
    statistics: Statistics | None


class Learner:
    """`head`: W f + b, the same on f of a fixed length, or SCALE cos(W, f).

    `norm` says which statistics the adapted blocks normalise queries with: the support set's, the
    queries' own, or fixed ones (those of a pretraining, or else mean 0 and variance 1). The first
    `frozen` blocks are shared by all episodes, so they run once for each image.
    """

    def __init__(self, encoder: Encoder, frozen: int, head: Head, norm: Norm) -> None:
        self.encoder, self.frozen, self.head, self.norm = encoder, frozen, head, norm
        self.blocks = [block for block in encoder.blocks if isinstance(block, Block)][frozen:]

    def start(self, weight: Tensor, bias: Tensor) -> Weights:
        """The encoder's weights for each episode, and the head: weight [B,N,F], bias [B,N]."""
        own = [p for block in self.blocks for p in (block.conv.weight, *block.norm.parameters())]
        return [*(p.expand(len(weight), *p.shape) for p in own), weight, bias]

    def names(self) -> list[str]:
        """Of the weights, in their order."""
        numbers = range(self.frozen + 1, len(self.encoder.blocks) + 1)
        own = [f"block {n} {part}" for n in numbers for part in ("kernel", "scale", "shift")]
        return [*own, "head weight", "head bias"]

    def fit(
        self,
        maps: Tensor,
        labels: Tensor,
        weights: Weights,
        update: Update,
        updates: int,
        second_order: bool = False,
        batch: int = 0,
    ) -> Adapted:
        """Update `weights` on the support set, `batch` images at a time if that is not zero.

        `maps` [B,S,C,H,W] is the output of `shared`. Unless `second_order`, the gradients count as
        constants in the outer loss.
        """
        batch = batch or labels.shape[1]
        parts = list(zip(maps.split(batch, 1), labels.split(batch, 1), strict=True))
        second_order &= torch.is_grad_enabled()
        for index in range(updates):
            inputs, targets = parts[index % len(parts)]
            with torch.enable_grad():
                inputs = inputs if second_order else inputs.detach()
                leaves = [
                    w if second_order and w.requires_grad else w.detach().requires_grad_()
                    for w in weights
                ]
                logits = self._logits(leaves, self._features(leaves, inputs, self._fixed(maps)))
                losses = cross_entropy(logits.mT, targets, reduction="none").mean(1)
                gradients = torch.autograd.grad(
                    losses.sum(), leaves, create_graph=second_order, materialize_grads=True
                )
            weights = update(weights, list(gradients), losses.detach())
        if self.norm != "support":
            return Adapted(weights, self._fixed(maps))
        statistics: Statistics = []
        self._features(weights, maps, None, record=statistics)
        return Adapted(weights, statistics)

    def shared(self, images: Tensor) -> Tensor:
        return self.encoder.maps(images, self.frozen)

    def predict(self, state: Adapted, images: Tensor) -> Tensor:
        features = self._features(state.weights, self.shared(images), state.statistics)
        return self._logits(state.weights, features)

    def _fixed(self, maps: Tensor) -> Statistics | None:
        if self.norm != "fixed":
            return None
        pairs = [[b.norm.get_buffer(f"running_{k}") for k in ("mean", "var")] for b in self.blocks]
        return [(mean.repeat(len(maps)), var.repeat(len(maps))) for mean, var in pairs]

    def _features(
        self,
        weights: Weights,
        maps: Tensor,
        statistics: Statistics | None,
        record: Statistics | None = None,
    ) -> Tensor:
        """[B,S,C,H,W] -> [B,S,F], normalised with `statistics`, else with the images' own."""
        if not self.blocks:
            return flatten(maps)
        episodes = len(maps)
        maps = maps.permute(1, 3, 4, 0, 2).flatten(3).permute(0, 3, 1, 2)  # [S,B*C,H,W]
        for index, block in enumerate(self.blocks):
            kernel, scale, shift = (w.flatten(0, 1) for w in weights[3 * index : 3 * index + 3])
            kernel = kernel.contiguous(memory_format=torch.channels_last)
            maps = conv2d(maps, kernel, None, block.conv.stride, 1, groups=episodes)
            if record is not None:
                record.append(_moments(maps))
            if known := statistics or record:
                maps = _normalise(maps, *known[index], scale, shift, block.norm)
            else:
                maps = batch_norm(maps, None, None, scale, shift, True, eps=block.norm.eps)
            maps = block.activate(maps)
        return flatten(maps.unflatten(1, (episodes, -1)).transpose(0, 1))

    def _logits(self, weights: Weights, features: Tensor) -> Tensor:
        weight, bias = weights[-2:]
        if self.head == "cosine":
            return SCALE * cosine(features, weight)
        features = widen(features) if self.head == "linear" else unit(features) * SCALE
        with full_precision(features):
            return torch.baddbmm(bias[:, None], features, weight.mT)


def _moments(maps: Tensor) -> tuple[Tensor, Tensor]:
    values = widen(maps).permute(0, 2, 3, 1).flatten(0, 2)
    mean = values.mean(0)
    return mean, (values - mean).square().mean(0)


def _normalise(
    maps: Tensor, mean: Tensor, var: Tensor, scale: Tensor, shift: Tensor, norm: nn.BatchNorm2d
) -> Tensor:
    """Batch norm with given statistics. Unlike torch's own, it passes gradients to them."""
    scale = scale * (var + norm.eps).rsqrt()
    zeros = torch.zeros_like(mean)
    return batch_norm(maps, zeros, zeros + 1 - norm.eps, scale, shift - mean * scale, eps=norm.eps)


def sgd(rate: float) -> Update:
    return lambda weights, gradients, _: [
        w.sub(g, alpha=rate) for w, g in zip(weights, gradients, strict=True)
    ]
