"""The image encoders that all methods share.

pixels  the flattened image
small   four stride-2 3x3 convolutions of 32 filters, each with batch norm and ReLU
conv4   four 3x3 convolutions of 64 filters, each with batch norm, ReLU and 2x2 max-pooling

The last block has its ReLU only with `last_relu`: signed features compare better by cosine.
"""

import torch
from torch import Tensor, nn
from torch.nn.functional import max_pool2d

from kshotbench.methods.base import Task, Training

FILTERS = {"small": 32, "conv4": 64}


class Block(nn.Module):
    def __init__(self, inputs: int, filters: int, pooled: bool, relu: bool) -> None:
        super().__init__()
        self.pooled, self.relu = pooled, relu
        self.conv = nn.Conv2d(inputs, filters, 3, 1 if pooled else 2, 1, bias=False)
        self.norm = nn.BatchNorm2d(filters)

    def activate(self, maps: Tensor) -> Tensor:
        """Pooling and ReLU commute, and in this order ReLU has a quarter of the work."""
        maps = max_pool2d(maps, 2) if self.pooled else maps
        return maps.relu_() if self.relu else maps

    def forward(self, maps: Tensor) -> Tensor:
        return self.activate(self.norm(self.conv(maps)))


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
                blocks.append(Block(channels, filters, pooled, index < 3 or config.last_relu))
                channels = filters
                height, width = ((side + (not pooled)) // 2 for side in (height, width))
        self.blocks = nn.Sequential(*blocks)
        self.blocks.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.size = channels * height * width

    def maps(self, images: Tensor, depth: int | None = None) -> Tensor:
        """The output [...,C,H,W] of the first `depth` blocks."""
        maps = images.flatten(0, -4)
        for block in list(self.blocks)[:depth]:
            maps = block(maps)
        return torch.unflatten(maps, 0, images.shape[:-3])

    def forward(self, images: Tensor) -> Tensor:
        return flatten(self.maps(images))


def flatten(maps: Tensor) -> Tensor:
    """[...,C,H,W] -> [...,HWC], which is the order that they have in memory."""
    return maps.movedim(-3, -1).flatten(-3)
