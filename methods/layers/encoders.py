"""The image encoders that all methods share.

pixels  the flattened image
small   four stride-2 3x3 convolutions of 32 filters, each with batch norm and ReLU
conv4   four 3x3 convolutions of 64 filters, each with batch norm, ReLU and 2x2 max-pooling

The last block has its ReLU only with `last_relu`: signed features compare better by cosine.
"""

import torch
from torch import Tensor, nn
from torch.nn.functional import batch_norm, linear, max_pool2d

from kshotbench.methods.contract.base import Task, Training
from kshotbench.methods.contract.per_image import per_image
from kshotbench.methods.layers.batched_conv import (
    ImagePatches,
    MapPatches,
    Maps,
    Moments,
    Patches,
    as_matrix,
    patches,
)
from kshotbench.methods.layers.ops import narrow, widen

FILTERS = {"small": 32, "conv4": 64}
MOMENTUM = 0.1
FEW = 10_000
"""Fewer pixels than this are encoded soonest by the fewest operations."""


class Block(nn.Module):
    def __init__(self, inputs: int, filters: int, pooled: bool, relu: bool, first: bool) -> None:
        super().__init__()
        self.pooled, self.relu, self.first = pooled, relu, first
        self.stride = 1 if pooled else 2
        self.conv = nn.Conv2d(inputs, filters, 3, self.stride, 1, bias=False)
        self.norm = nn.BatchNorm2d(filters)

    def weights(self) -> list[Tensor]:
        return [as_matrix(self.conv.weight), self.norm.weight, self.norm.bias]

    def running(self) -> Moments | None:
        mean, variance = self.norm.running_mean, self.norm.running_var
        return None if mean is None or variance is None else (mean[None], variance[None])

    def unfold(self, maps: Maps, moments: bool) -> Patches:
        """`moments` says whether batch norm will ask for the statistics of these maps."""
        if self.first:
            return ImagePatches.of(maps, self.stride, moments)
        return MapPatches(patches(maps, self.stride))

    def activate(self, outputs: Tensor, inputs: Maps) -> Maps:
        """Pooling and ReLU commute, and in this order ReLU has a quarter of the work."""
        maps = Maps(narrow(outputs), *(-(-side // self.stride) for side in inputs[1:]))
        if not self.pooled:
            return maps._replace(rows=maps.rows.relu_()) if self.relu else maps
        planes = max_pool2d(maps.planes(), 2)
        rows = (planes.relu() if self.relu else planes).movedim(1, 3)
        return Maps(rows.reshape(*outputs.shape[:-2], -1, outputs.shape[-1]), *planes.shape[2:])

    def forward(self, maps: Maps) -> Maps:
        """With the block's own weights, in the form that is fastest on this device."""
        norm, rows = self.norm, maps.rows
        few = len(rows) < FEW and not torch.is_grad_enabled()
        transformed = torch._C._are_functorch_transforms_active()
        plain = few or transformed or not rows.is_cpu
        if self.first and not plain:
            maps = self.activate(self._first(maps._replace(rows=rows[None])), maps)
            return maps._replace(rows=maps.rows.squeeze(0))
        if plain or self.pooled or rows.dtype != torch.bfloat16 or not torch.is_grad_enabled():
            outputs = self.conv(maps.planes()).movedim(1, 3).flatten(0, 2)
        else:
            outputs = linear(patches(maps, self.stride), as_matrix(self.conv.weight))
        outputs = widen(outputs) if transformed else outputs  # vmap takes no mixed types here.
        kept = (norm.running_mean, norm.running_var)
        own = norm.training or kept[0] is None
        outputs = batch_norm(outputs, *kept, norm.weight, norm.bias, own, MOMENTUM)
        return self.activate(outputs, maps)

    def _first(self, images: Maps) -> Tensor:
        running = self.running()
        given = None if self.norm.training else running
        kernel, scale, shift = (weight[None] for weight in self.weights())
        outputs, moments = self.unfold(images, not given).respond(kernel, scale, shift, given)
        if running and not given:
            mean, variance = (moment.detach() for moment in moments)
            running[0].lerp_(mean, MOMENTUM)
            running[1].lerp_(variance / (1 - 1 / outputs.shape[1]), MOMENTUM)
        return outputs


class Encoder(nn.Module):
    """images [...,C,H,W] -> features [...,size]

    In evaluation, batch norm uses its running statistics, so each image is encoded alone.
    """

    def __init__(self, task: Task, config: Training) -> None:
        super().__init__()
        channels, height, width = task.image_shape
        blocks = []
        if config.encoder != "pixels":
            filters, pooled = config.filters or FILTERS[config.encoder], config.encoder == "conv4"
            for index in range(4):
                relu = index < 3 or config.last_relu
                blocks.append(Block(channels, filters, pooled, relu, index == 0))
                channels = filters
                height, width = ((side + (not pooled)) // 2 for side in (height, width))
        self.blocks = nn.Sequential(*blocks)
        self.blocks.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.size = channels * height * width

    def through(self, grid: Tensor, blocks: slice) -> Tensor:
        """[...,H,W,C] -> the output of some of the blocks, with its channels last too"""
        maps = Maps.of(grid.flatten(0, -4))
        for block in list(self.blocks)[blocks]:
            maps = block(maps)
        return maps.rows.reshape(*grid.shape[:-3], maps.height, maps.width, -1)

    def forward(self, images: Tensor) -> Tensor:
        return self.through(images.movedim(-3, -1), slice(None)).flatten(-3)


@per_image
def encode(encoder: nn.Module, images: Tensor) -> Tensor:
    """The features of the images [B,T,C,H,W] of episodes. Scoring encodes each image once."""
    features: Tensor = encoder(images)
    return features
