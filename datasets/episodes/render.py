"""From a draw to image tensors, on the device that holds the bank."""

import math

import torch
from torch import Tensor
from torch.nn.functional import grid_sample

from kshotbench.datasets.bank import Bank
from kshotbench.datasets.episodes.keys import Keys, fold, spread, symmetric
from kshotbench.datasets.episodes.sampler import Draw

ANGLE = math.pi / 16
"""The largest turn of an augmented image, in radians."""
SHIFT = 0.08
"""Its largest shift, as a share of its side."""


def to_unit(pixels: Tensor) -> Tensor:
    """Bytes -> floats in [0, 1]"""
    return pixels.float().mul_(1 / 255)


class Renderer:
    def __init__(self, bank: Bank, device: torch.device) -> None:
        self.device, self.photos, self.shape = device, bank.photos, bank.pixels.image_shape
        images = torch.from_numpy(bank.pixels.read()).to(device)
        turns = range(4 if bank.turned else 1)
        self.stride = len(images)
        self.images = (
            torch.cat([images.rot90(turn, (2, 3)) for turn in turns]) if bank.turned else images
        )
        y, x = (torch.arange(1 - side, side, 2, device=device) / side for side in self.shape[1:])
        x, y = torch.meshgrid(x, y, indexing="xy")
        self.points = torch.stack([x, y, torch.ones_like(x)]).flatten(1)

    def places(self, draw: Draw) -> Tensor:
        """Where each image of a draw is in `images`."""
        return draw.rows + draw.turns * self.stride

    def warps(self, places: Tensor, keys: Keys, strength: float) -> Tensor:
        """An affine map for each image: places [B,T], keys [B] -> [B,T,6]"""
        angle, right, down, side = symmetric(spread(fold(keys[:, None], places), 4)).unbind(-1)
        angle = angle * (ANGLE * strength)
        cos, sin, reach = angle.cos(), angle.sin(), 2 * SHIFT * strength
        mirror = torch.ones_like(side).copysign(side) if self.photos else 1
        return torch.stack([cos * mirror, -sin, right * reach, sin * mirror, cos, down * reach], -1)

    def __call__(self, places: Tensor, warps: Tensor | None = None) -> Tensor:
        """places [...] -> a new tensor [...,C,H,W] in [0, 1]"""
        images = to_unit(self.images.index_select(0, places.flatten()))
        if warps is not None:
            grid = (warps.reshape(-1, 3) @ self.points).view(-1, 2, *self.shape[1:])
            images = grid_sample(images, grid.movedim(1, -1), "bilinear", "border", False)
        return images.view(*places.shape, *self.shape)

    def plain(self, draw: Draw) -> Tensor:
        return self(self.places(draw))
