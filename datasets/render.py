"""From a draw to image tensors, on the device that holds the bank."""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import grid_sample

from kshotbench.datasets.bank import Bank
from kshotbench.datasets.keys import Keys, fold, symmetric
from kshotbench.datasets.sampler import Draw

ANGLE = np.pi / 16
"""The largest turn of an augmented image, in radians."""
SHIFT = 0.08
"""Its largest shift, as a share of its side."""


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

    def __call__(self, draw: Draw, keys: Keys | None = None, strength: float = 0) -> Tensor:
        """A new tensor [B,T,C,H,W] in [0, 1], augmented if `keys` [B] and `strength` are given."""
        rows = draw.rows + draw.turns * self.stride
        index = torch.from_numpy(rows.ravel()).to(self.device)
        images = self.images.index_select(0, index).float().mul_(1 / 255)
        if keys is not None and strength:
            images = self._augment(images, fold(keys[:, None], rows).ravel(), strength)
        return images.view(*rows.shape, *self.shape)

    def _augment(self, images: Tensor, keys: Keys, strength: float) -> Tensor:
        angle, right, down, side = symmetric(fold(keys, np.arange(4)[:, None]))
        cos, sin = np.cos(angle * ANGLE * strength), np.sin(angle * ANGLE * strength)
        mirror = np.copysign(1, side) if self.photos else 1
        reach = 2 * SHIFT * strength
        maps = np.stack([cos * mirror, -sin, right * reach, sin * mirror, cos, down * reach], 1)
        grid = torch.from_numpy(maps).to(self.points).view(-1, 3) @ self.points
        grid = grid.view(-1, 2, *self.shape[1:]).permute(0, 2, 3, 1)
        return grid_sample(images, grid, padding_mode="border", align_corners=False)
