"""Other views of an image, whose features a frozen encoder combines with the image's own."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import interpolate


def zoomed(images: Tensor, zoom: float) -> Tensor:
    """The whole of each image [B,C,H,W], at `zoom` times as many pixels a side."""
    if zoom == 1:
        return images
    sides = [round(side * zoom) for side in images.shape[2:]]
    return interpolate(images, sides, mode="bilinear", antialias=zoom < 1)


@dataclass(frozen=True)
class Views:
    mirror: bool = False
    """Whether the mirror image is averaged in."""
    zoom: float = 1
    """Unless this is 1, the image at this zoom is averaged in."""
    symmetries: bool = False
    """Whether the features of the four quarter turns and their mirror images stand side by side.

    They are not averaged, because a turned character is another character.
    """

    @property
    def labels(self) -> list[str]:
        """What tables show beside the encoder's name."""
        labels = ["mirrored"] * self.mirror + [f"zoomed {self.zoom:g}"] * (self.zoom != 1)
        return labels + ["8 symmetries"] * self.symmetries

    @property
    def joined(self) -> int:
        """How many views' features stand side by side."""
        return 8 if self.symmetries else 1

    def features(self, network: Callable[[Tensor], Tensor], images: Tensor) -> Tensor:
        """[B,...] -> [B,joined * F]"""
        if not self.symmetries:
            return self._averaged(network, images)
        views = [side.rot90(turn, (2, 3)) for side in (images, images.flip(3)) for turn in range(4)]
        return torch.cat([self._averaged(network, view) for view in views], 1)

    def _averaged(self, network: Callable[[Tensor], Tensor], images: Tensor) -> Tensor:
        views = [images, zoomed(images, self.zoom)] if self.zoom != 1 else [images]
        views += [view.flip(3) for view in views if self.mirror]
        return torch.stack([*map(network, views)]).mean(0) if views[1:] else network(images)
