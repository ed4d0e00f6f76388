"""The blocks of `small` and `conv4`, with a different set of weights for each of B episodes.

Small episodes go through a block together, as products with their patches. But patches are nine
times the size of their maps, so large episodes take turns with torch's own convolution.
"""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import batch_norm, conv2d, relu

from kshotbench.methods.layers.batch_norm import Moments, Statistics
from kshotbench.methods.layers.batched_conv import (
    ImagePatches,
    MapPatches,
    Maps,
    Patches,
    as_matrix,
    patches,
)
from kshotbench.methods.layers.episode_norm import EPS, as_affine, normalise
from kshotbench.methods.layers.networks import ConvBlock
from kshotbench.methods.layers.ops import narrow, widen
from kshotbench.methods.layers.splitting import SplitEncoder

LARGE_EPISODE = 300_000
"""On a CPU, an episode is large if its first convolution has more outputs than this."""
OUTPUTS_AT_ONCE = 1_200_000
"""About so many outputs of the images' convolution stay in a CPU's cache until they are pooled."""


class _Prepared(NamedTuple):
    maps: Maps
    unfolded: Patches | None
    """The first block's patches, if it needs any."""
    in_turn: bool


class _Weights(NamedTuple):
    """A block's weights and, if they are known beforehand, its statistics. All are [B,...]."""

    kernel: Tensor
    scale: Tensor
    shift: Tensor
    known: Moments | None

    def flat(self) -> "_Weights":
        return self._replace(kernel=as_matrix(self.kernel))


class BatchedConvBlocks:
    def __init__(self, parts: SplitEncoder) -> None:
        self.blocks = [block for block in parts.rest if isinstance(block, ConvBlock)]
        self.takes_images = not parts.shared

    def prepare(self, inputs: Tensor, statistics: Statistics, twice: bool) -> _Prepared:
        maps, conv = Maps.of(inputs.movedim(2, 4)), self.blocks[0].conv
        episodes, positions = maps.rows.shape[:2]
        stride = conv.stride[0]
        large = inputs.is_cpu and conv.out_channels * positions / stride**2 > LARGE_EPISODE
        # The second derivative of torch's convolution is slow.
        in_turn = (large or episodes == 1) and not twice
        if self.takes_images:
            own_statistics = statistics in ("batch", "measure")
            return _Prepared(maps, ImagePatches.of(maps, stride, own_statistics), in_turn)
        return _Prepared(maps, None if in_turn else MapPatches(patches(maps, stride)), in_turn)

    def features(
        self, weights: list[Tensor], prepared: _Prepared, statistics: Statistics
    ) -> tuple[Tensor, list[Any]]:
        triples = zip(weights[::3], weights[1::3], weights[2::3], strict=True)
        by_block = [
            _Weights(*triple, self._moments(index, statistics))
            for index, triple in enumerate(triples)
        ]
        if prepared.in_turn:
            return self._in_turn(by_block, prepared, measure=statistics == "measure")
        return self._together(by_block, prepared)

    def _moments(self, index: int, statistics: Statistics) -> Moments | None:
        if statistics == "running":
            norm = self.blocks[index].norm
            return norm.get_buffer("running_mean")[None], norm.get_buffer("running_var")[None]
        return statistics[index] if isinstance(statistics, list) else None

    def _together(self, weights: list[_Weights], prepared: _Prepared) -> tuple[Tensor, list[Any]]:
        (maps, unfolded, _), measured = prepared, []
        episodes, images = maps.grid().shape[:2]
        for block, block_weights in zip(self.blocks, weights, strict=True):
            unfolded = unfolded or MapPatches(patches(maps, block.conv.stride[0]))
            outputs, moments = unfolded.respond(*block_weights.flat())
            measured.append(moments)
            maps, unfolded = _finish_rows(block, outputs, maps), None
        return maps.rows.reshape(episodes, images, -1), measured

    def _in_turn(
        self, weights: list[_Weights], prepared: _Prepared, measure: bool
    ) -> tuple[Tensor, list[Any]]:
        """Each block is a generator, so one episode is through them all before the next starts."""
        (maps, unfolded, _), measured = prepared, []
        blocks = list(zip(self.blocks, weights, strict=True))
        if isinstance(unfolded, ImagePatches):
            block, block_weights = blocks.pop(0)
            folded, moments = unfolded.fold(*block_weights.flat())
            measured.append([moments])
            episodes = _from_images(block, unfolded, folded, maps)
        else:
            episodes = iter(maps.grid().movedim(4, 2))
        for block, block_weights in blocks:
            measured.append([])
            episodes = _convolved(block, block_weights, episodes, measured[-1] if measure else None)
        features = torch.stack([planes.movedim(1, 3) for planes in episodes]).flatten(2)
        return features, [tuple(map(torch.cat, zip(*found, strict=True))) for found in measured]


def _from_images(
    block: ConvBlock, unfolded: ImagePatches, folded: Tensor, images: Maps
) -> Iterator[Tensor]:
    """Each episode's maps [S,O,h,w] after the first block, which takes a few images at a time."""
    height, width = _convolved_size(block, images)
    places, filters = unfolded.values.shape[2], folded.shape[2]
    if folded.is_cpu:
        places = height * width * math.ceil(OUTPUTS_AT_ONCE / (height * width * filters))
    for values, matrix in zip(unfolded.values.mT, folded, strict=True):
        parts = [
            _finish(block, (part @ matrix).view(-1, height, width, filters).movedim(3, 1))
            for part in values.split(places)
        ]
        yield torch.cat(parts) if len(parts) > 1 else parts[0]


def _convolved(
    block: ConvBlock, weights: _Weights, episodes: Iterator[Tensor], measured: list[Moments] | None
) -> Iterator[Tensor]:
    """Each episode's maps after the block. Known statistics are folded into the kernels."""
    kernels, scales, shifts, known = weights
    if known:
        gains, shifts = as_affine(scales, shifts, known)
        kernels = kernels * gains[..., None, None, None]
    # A channels-last kernel keeps the maps so, and pooling is then ten times as fast.
    kernels = kernels.movedim(2, 4).contiguous().movedim(4, 2)
    for planes, kernel, scale, shift in zip(episodes, kernels, scales, shifts, strict=True):
        planes = conv2d(planes, kernel, shift if known else None, block.conv.stride, 1)
        if not known:
            planes = _batch_norm(planes, scale, shift, measured)
        yield _finish(block, planes)


def _batch_norm(
    planes: Tensor, scale: Tensor, shift: Tensor, measured: list[Moments] | None
) -> Tensor:
    """torch's own is the faster, but it gives no statistics and refuses a batch of one value."""
    if measured is None and planes.numel() > len(scale):
        return batch_norm(planes, None, None, scale, shift, training=True, eps=EPS)
    grid = widen(planes).movedim(1, 3)
    rows, moments = normalise(grid.reshape(1, -1, len(scale)), scale[None], shift[None], None)
    if measured is not None:
        measured.append(moments)
    return narrow(rows).view(grid.shape).movedim(3, 1)


def _convolved_size(block: ConvBlock, inputs: Maps) -> tuple[int, int]:
    stride = block.conv.stride[0]
    return math.ceil(inputs.height / stride), math.ceil(inputs.width / stride)


def _finish(block: ConvBlock, outputs: Tensor) -> Tensor:
    """The rest of a block, on the normalised outputs of its convolution."""
    if hasattr(block, "pool"):
        outputs = block.pool(outputs)
    # To change a view in place would cost autograd a copy of it.
    return relu(outputs, inplace=not outputs.requires_grad) if hasattr(block, "relu") else outputs


def _finish_rows(block: ConvBlock, outputs: Tensor, inputs: Maps) -> Maps:
    """The same on outputs [B,Shw,O]. Only pooling needs them as planes."""
    maps = Maps(narrow(outputs), *_convolved_size(block, inputs))
    if not hasattr(block, "pool"):
        return maps._replace(rows=_finish(block, maps.rows))
    planes = _finish(block, maps.planes())
    rows = planes.movedim(1, 3).reshape(len(outputs), -1, outputs.shape[-1])
    return Maps(rows, *planes.shape[2:])
