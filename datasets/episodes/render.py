"""From a draw to input tensors, on the device that holds the bank."""

import math

import torch
from torch import Tensor

from kshotbench.datasets.bank import Bank
from kshotbench.datasets.episodes.sampler import Draw

PIXELS_AT_ONCE = {"cpu": 128 * 28 * 28, "cuda": 20_000 * 28 * 28, "mps": 1800 * 28 * 28}


def pixels_in(shape: tuple[int, ...]) -> int:
    """The size of one input, for choosing batches. Each number of a vector counts as a pixel."""
    return math.prod(shape[-2:])


def to_unit(pixels: Tensor) -> Tensor:
    """Bytes become floats in [0, 1]. Vectors, which are floats already, stay as they are."""
    return pixels if pixels.is_floating_point() else pixels.float().mul_(1 / 255)


class Renderer:
    """The bank stays as it is stored. Only the inputs of one call are turned and made floats."""

    def __init__(self, bank: Bank, device: torch.device) -> None:
        self.device, self.shape = device, bank.pixels.image_shape
        self.images = torch.from_numpy(bank.pixels.read()).to(device)
        self.stride = len(self.images)
        self.count = self.stride * (4 if bank.turned else 1)
        """How many places there are: one for each stored input under each quarter turn."""
        self.stored_rows = None
        """For each row of the bank its row in the file, if the file leaves some classes out."""
        if bank.pixels.absent:
            present = torch.ones(len(bank.pixels.classes), dtype=torch.bool)
            present[list(bank.pixels.absent)] = False
            rows = present.repeat_interleave(torch.tensor(bank.pixels.counts))
            self.stored_rows = (rows.cumsum(0) - 1).to(device)
        if bank.turned:
            pixels = torch.arange(self.images[0, 0].numel(), device=device).view(self.shape[1:])
            self.sources = torch.stack([pixels.rot90(turn).flatten() for turn in range(4)])
            """For each turn, the pixel of the stored image that each pixel shows."""

    @property
    def inputs_at_once(self) -> int:
        """A batch that an encoder works through quickly on this device."""
        return max(1, PIXELS_AT_ONCE[self.device.type] // pixels_in(self.shape))

    def places(self, draw: Draw) -> Tensor:
        """A number for each input of a draw, which stands for its row and its turn."""
        rows = draw.rows if self.stored_rows is None else self.stored_rows[draw.rows]
        return rows + draw.turns * self.stride

    def __call__(self, places: Tensor) -> Tensor:
        """places [...] -> a new tensor [...,C,H,W] in [0, 1], or of vectors [...,F]"""
        flat = places.flatten()
        images = self.images.index_select(0, flat % self.stride)
        if self.count > self.stride:
            sources = self.sources.index_select(0, flat // self.stride)[:, None]
            images = images.flatten(2).gather(2, sources.expand(-1, self.shape[0], -1))
        return to_unit(images).view(*places.shape, *self.shape)

    def plain(self, draw: Draw) -> Tensor:
        return self(self.places(draw))
