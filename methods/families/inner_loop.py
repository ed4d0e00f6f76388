"""The inner loop that the gradient-based methods share.

A `Learner` is an encoder and a head whose upper layers are copied for each of B episodes. Their
losses are summed, so one backward pass gives each episode the gradient of its own loss.
"""

from collections.abc import Callable
from typing import Annotated, Literal, NamedTuple

import torch
from pydantic import Field
from torch import Tensor
from torch.nn.functional import cross_entropy

from kshotbench.methods.contract.per_image import per_image
from kshotbench.methods.layers.batched_conv import Maps, Moments, Patches, respond_alone
from kshotbench.methods.layers.encoders import Block, Encoder
from kshotbench.methods.layers.ops import balancing_weights, cosine, full_precision, unit, widen

Weights = list[Tensor]
"""Each block's kernel matrix, scale and shift, then the head's weight and bias. All are [B,...]."""
Statistics = list[Moments]
"""Of each adapted block's batch norm."""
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


class Inputs(NamedTuple):
    """What no update changes: the maps that the adapted blocks start from, and their patches."""

    maps: Maps
    patches: Patches | None
    """None where torch's own layers are to be used."""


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
        own = [weight for block in self.blocks for weight in block.weights()]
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

        `maps` [B,S,H,W,C] is the output of `shared`. Unless `second_order`, the gradients count as
        constants in the outer loss.
        """
        fixed, second_order = self._fixed(), second_order and torch.is_grad_enabled()
        alone, batch = len(maps) == 1 and not second_order, batch or labels.shape[1]
        shares = balancing_weights(labels, maps, weights[-1].shape[1])
        batches = zip(*(part.split(batch, 1) for part in (maps, labels, shares)), strict=True)
        parts = [(self._prepare(x, fixed, alone), y, share) for x, y, share in batches]
        for index in range(updates):
            inputs, targets, share = parts[index % len(parts)]
            with torch.enable_grad():
                leaves = [
                    w if second_order and w.requires_grad else w.detach().requires_grad_()
                    for w in weights
                ]
                logits = self._logits(leaves, self._features(leaves, inputs, fixed)[0])
                losses = (cross_entropy(logits.mT, targets, reduction="none") * share).mean(1)
                with full_precision(losses):
                    gradients = torch.autograd.grad(
                        losses.sum(), leaves, create_graph=second_order, materialize_grads=True
                    )
            weights = update(weights, list(gradients), losses.detach())
        if self.norm != "support":
            return Adapted(weights, fixed)
        whole = self._prepare(maps, None) if alone or len(parts) > 1 else parts[0][0]
        return Adapted(weights, self._features(weights, whole, None)[1])

    def shared(self, images: Tensor) -> Tensor:
        return self._frozen(images) if self.frozen else images.movedim(2, 4)

    def predict(self, state: Adapted, images: Tensor) -> Tensor:
        inputs = self._prepare(self.shared(images), state.statistics)
        features, _ = self._features(state.weights, inputs, state.statistics)
        return self._logits(state.weights, features)

    def _features(
        self, weights: Weights, inputs: Inputs, given: Statistics | None
    ) -> tuple[Tensor, Statistics]:
        """[B,S,F], and what they were normalised with: `given`, or else the images' own."""
        (maps, patches), used = inputs, []
        count = maps.rows.shape[1] // (maps.height * maps.width)
        for index, block in enumerate(self.blocks):
            kernel, scale, shift = weights[3 * index : 3 * index + 3]
            known = given[index] if given else None
            if patches:
                patches = block.unfold(maps, False) if index else patches
                outputs, moments = patches.respond(kernel, scale, shift, known)
                used.append(moments)
            else:
                outputs = respond_alone(maps, block.stride, kernel, scale, shift, known)
            maps = block.activate(outputs, maps)
        return maps.rows.reshape(len(maps.rows), count, -1), used

    @per_image
    def _frozen(self, images: Tensor) -> Tensor:
        return self.encoder.through(images.movedim(2, 4), slice(self.frozen))

    def _prepare(self, grid: Tensor, given: Statistics | None, alone: bool = False) -> Inputs:
        maps, unfolded = Maps.of(grid), self.blocks and not alone
        return Inputs(maps, self.blocks[0].unfold(maps, not given) if unfolded else None)

    def _fixed(self) -> Statistics | None:
        running = (block.running() for block in self.blocks)
        return list(filter(None, running)) if self.norm == "fixed" else None

    def _logits(self, weights: Weights, features: Tensor) -> Tensor:
        weight, bias = weights[-2:]
        if self.head == "cosine":
            return SCALE * cosine(features, weight)
        features = widen(features) if self.head == "linear" else unit(features) * SCALE
        with full_precision(features):
            return torch.baddbmm(bias[:, None], features, weight.mT)


def sgd(rate: float) -> Update:
    return lambda weights, gradients, _: [
        w.sub(g, alpha=rate) for w, g in zip(weights, gradients, strict=True)
    ]
