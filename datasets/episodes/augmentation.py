"""Random changes to training images, made for a whole batch at once on its device.

Each image's random numbers come from its episode's key, so they are the same on any device.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import torch
from torch import Tensor
from torch.nn.functional import grid_sample, interpolate

from kshotbench.datasets.episodes.keys import Keys, fold, spread, symmetric

ANGLE, SHIFT = math.pi / 16, 0.08
"""At a strength of 1: the largest turn in radians, and the largest shift as a share of a side."""
STRETCH, BEND = 0.2, 0.1
"""At a strength of 1: the largest stretch or shear, and the largest move of a point in a bend."""
KNOTS = 4
"""A bend moves a square of this many points a side, and the pixels between them smoothly."""
ASPECT = 4 / 3
"""The most that a crop's sides differ by."""
LUMA = (0.299, 0.587, 0.114)


@dataclass(frozen=True)
class Augmentation:
    """The fields are the settings of the same names, but `affine` is the setting `augment`."""

    affine: float = 0
    crop: float = 0
    warp: float = 0
    jitter: float = 0
    mirror: bool = False
    custom: Callable[[Tensor], Tensor] | None = None

    def __bool__(self) -> bool:
        return self._moves or bool(self.jitter or self.custom)

    @property
    def _moves(self) -> bool:
        return bool(self.affine or self.crop or self.warp)

    def draw(self, places: Tensor, keys: Keys) -> Tensor:
        """What `apply` needs for each image: places [B,T], keys [B] -> [B,T,numbers]"""
        keys = fold(keys[:, None], places)
        parts = [self._affine_maps(keys)]
        if self.jitter:
            parts.append(1 + self.jitter * _uniform(fold(keys, 12), 3))
        if self.warp:
            parts.append(BEND * self.warp * _uniform(fold(keys, 13), 2 * KNOTS**2))
        return torch.cat(parts, -1)

    def apply(self, inputs: Tensor, numbers: Tensor) -> Tensor:
        """inputs [B,T,...] and the result of `draw` -> the same shape"""
        images, numbers = inputs.flatten(0, 1), numbers.flatten(0, 1)
        if self._moves or (self.mirror and self.jitter):
            images = self._resample(images, numbers)
        if self.jitter:
            images = _recolour(images, *numbers[:, 6:9, None, None, None].unbind(1))
        if self.custom:
            shape, images = images.shape, self.custom(images)
            if images.shape != shape:
                raise ValueError(
                    f"An augmentation must keep the shape {list(shape)}, and returned "
                    f"{list(images.shape)}."
                )
        return images.reshape(inputs.shape)

    def _affine_maps(self, keys: Keys) -> Tensor:
        """From each pixel of the result to the point that it shows: [...] -> [...,6]"""
        angle, right, down, side = _uniform(keys, 4).unbind(-1)
        angle = angle * (ANGLE * self.affine)
        cos, sin, reach = angle.cos(), angle.sin(), 2 * SHIFT * self.affine
        mirror = torch.ones_like(side).copysign(side) if self.mirror else 1
        maps = torch.stack([cos * mirror, -sin, right * reach, sin * mirror, cos, down * reach], -1)
        maps = torch.unflatten(maps, -1, (2, 3))
        if self.warp:
            maps[..., :2] += STRETCH * self.warp * _uniform(fold(keys, 10), 4).unflatten(-1, (2, 2))
        if self.crop:
            area, aspect, *position = _uniform(fold(keys, 11), 4).unbind(-1)
            scale, ratio = (1 - self.crop * (area + 1) / 2).sqrt(), ASPECT ** (aspect / 2)
            sides = torch.stack([scale * ratio, scale / ratio], -1).clamp(max=1)
            maps = maps * sides[..., None]
            maps[..., 2] += (1 - sides) * torch.stack(position, -1)
        return maps.flatten(-2)

    def _resample(self, images: Tensor, numbers: Tensor) -> Tensor:
        height, width = images.shape[2:]
        points, bends = _bases(height, width, images.device)
        grid = numbers[:, :6].reshape(-1, 3) @ points
        if self.warp:
            grid.addmm_(numbers[:, -2 * KNOTS**2 :].reshape(-1, KNOTS**2), bends)
        grid = grid.view(-1, 2, height, width).movedim(1, -1)
        return grid_sample(images, grid, "bilinear", "border", False)


def _uniform(keys: Keys, count: int) -> Tensor:
    """[...] -> [...,count] in [-1, 1)"""
    return symmetric(spread(keys, count))


@cache
def _bases(height: int, width: int, device: torch.device) -> tuple[Tensor, Tensor]:
    """Each pixel's x, y and 1 as [3,HW], and the pull of each knot on it as [knots,HW]."""
    y, x = (torch.arange(1 - side, side, 2, device=device) / side for side in (height, width))
    x, y = torch.meshgrid(x, y, indexing="xy")
    knots = torch.eye(KNOTS**2, device=device).view(-1, 1, KNOTS, KNOTS)
    bends = interpolate(knots, (height, width), mode="bicubic", align_corners=True)
    return torch.stack([x, y, torch.ones_like(x)]).flatten(1), bends.flatten(1)


def _recolour(images: Tensor, brightness: Tensor, contrast: Tensor, saturation: Tensor) -> Tensor:
    grey = images
    if images.shape[1] == len(LUMA):
        red, green, blue = images.split(1, 1)
        grey = LUMA[0] * red + LUMA[1] * green + LUMA[2] * blue
        images = torch.lerp(grey, images, saturation)
    images = torch.lerp(grey.mean((2, 3), keepdim=True), images, contrast)
    return (images * brightness).clamp_(0, 1)
