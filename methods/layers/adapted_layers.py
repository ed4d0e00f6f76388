"""Running the adapted part of an encoder with a different set of weights for each of B episodes.

Any module goes through `torch.func`, an episode at a time. The blocks of `small` and `conv4` have
a faster form that gives the same results for all episodes at once.
"""

from contextlib import nullcontext
from typing import Any, Protocol

import torch
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel

from kshotbench.methods.layers.batch_norm import Moments, NormalisingWith, Source
from kshotbench.methods.layers.batched_conv import (
    ImagePatches,
    MapPatches,
    Maps,
    Patches,
    as_matrix,
    patches,
)
from kshotbench.methods.layers.encoders import Encoder
from kshotbench.methods.layers.networks import ConvBlock, conv4, small
from kshotbench.methods.layers.ops import narrow
from kshotbench.methods.layers.splitting import SplitEncoder, has_hooks

Statistics = Source | list[Any]
"""Where batch norm takes its statistics from, or those that an earlier call measured."""


class AdaptedLayers(Protocol):
    def prepare(self, inputs: Tensor, statistics: Statistics) -> Any:
        """Do the work on inputs [B,S,...] that no change of the weights can affect."""

    def features(
        self, weights: list[Tensor], prepared: Any, statistics: Statistics
    ) -> tuple[Tensor, list[Any]]:
        """weights [B,...] -> features [B,S,F], and with "measure" the statistics of the batch"""


def adapted_layers(
    encoder: nn.Module, parts: SplitEncoder, episodes: int, second_order: bool
) -> AdaptedLayers:
    if not parts.weights:
        return NoLayers()
    # torch's convolutions are faster for a single episode, if one derivative is enough.
    if (episodes > 1 or second_order) and _is_built_in_convnet(encoder):
        return BatchedConvBlocks(parts)
    return AnyLayers(parts, second_order)


def _is_built_in_convnet(encoder: nn.Module) -> bool:
    if not isinstance(encoder, Encoder) or encoder.modified:
        return False
    return encoder.built_by in (small, conv4) and not any(map(has_hooks, encoder.modules()))


class NoLayers:
    """Only the head is adapted, so the inputs are the features."""

    def prepare(self, inputs: Tensor, statistics: Statistics) -> Tensor:
        return inputs

    def features(
        self, weights: list[Tensor], prepared: Tensor, statistics: Statistics
    ) -> tuple[Tensor, list[Any]]:
        return prepared, []


class AnyLayers:
    """It loops where `vmap` would batch, so that hooks, dropout and control flow work as ever."""

    def __init__(self, parts: SplitEncoder, second_order: bool) -> None:
        self.second_order = second_order
        self.layers, self.blocks = nn.Sequential(*parts.rest), list(parts.blocks.values())
        names = {weight: name for name, weight in self.layers.named_parameters()}
        self.names = [names[weight] for weight in parts.weights]

    def prepare(self, inputs: Tensor, statistics: Statistics) -> Tensor:
        return inputs

    def features(
        self, weights: list[Tensor], prepared: Tensor, statistics: Statistics
    ) -> tuple[Tensor, list[Any]]:
        features, measured = [], []
        by_episode = zip(prepared, *(weight.unbind() for weight in weights), strict=True)
        for episode, (inputs, *values) in enumerate(by_episode):
            source = statistics[episode] if isinstance(statistics, list) else statistics
            named = dict(zip(self.names, values, strict=True))
            # Only the plain form of attention has a second derivative. It takes more memory.
            attention = sdpa_kernel(SDPBackend.MATH) if self.second_order else nullcontext()
            with NormalisingWith(source, self.blocks) as norm, attention:
                features.append(torch.func.functional_call(self.layers, named, inputs.clone()))
            measured.append(norm.measured)
        return torch.stack(features), measured


class BatchedConvBlocks:
    """Convolutions as products with patches, so that each episode can have its own kernel."""

    def __init__(self, parts: SplitEncoder) -> None:
        self.blocks = [block for block in parts.rest if isinstance(block, ConvBlock)]
        self.takes_images = not parts.shared

    def prepare(self, inputs: Tensor, statistics: Statistics) -> tuple[Maps, Patches]:
        maps, stride = Maps.of(inputs.movedim(2, 4)), self.blocks[0].conv.stride[0]
        if self.takes_images:
            return maps, ImagePatches.of(maps, stride, statistics in ("batch", "measure"))
        return maps, MapPatches(patches(maps, stride))

    def features(
        self, weights: list[Tensor], prepared: tuple[Maps, Patches], statistics: Statistics
    ) -> tuple[Tensor, list[Any]]:
        (maps, unfolded), measured = prepared, []
        episodes, images = maps.grid().shape[:2]
        for index, block in enumerate(self.blocks):
            kernel, scale, shift = weights[3 * index : 3 * index + 3]
            if index:
                unfolded = MapPatches(patches(maps, block.conv.stride[0]))
            moments = self._moments(index, statistics)
            outputs, moments = unfolded.respond(as_matrix(kernel), scale, shift, moments)
            measured.append(moments)
            maps = _pool_and_activate(block, outputs, maps)
        return maps.rows.reshape(episodes, images, -1), measured

    def _moments(self, index: int, statistics: Statistics) -> Moments | None:
        if statistics == "running":
            norm = self.blocks[index].norm
            return norm.get_buffer("running_mean")[None], norm.get_buffer("running_var")[None]
        return statistics[index] if isinstance(statistics, list) else None


def _pool_and_activate(block: ConvBlock, outputs: Tensor, inputs: Maps) -> Maps:
    """The rest of a block, on the normalised outputs [B,Shw,O] of its convolution."""
    stride = block.conv.stride[0]
    maps = Maps(narrow(outputs), -(-inputs.height // stride), -(-inputs.width // stride))
    if hasattr(block, "pool"):
        planes = block.pool(maps.planes())
        planes = planes.relu() if hasattr(block, "relu") else planes
        rows = planes.movedim(1, 3).reshape(len(outputs), -1, outputs.shape[-1])
        return Maps(rows, *planes.shape[2:])
    return maps._replace(rows=maps.rows.relu_()) if hasattr(block, "relu") else maps
