"""Moving and scaling each drawing to a standard place and size, before an encoder sees it."""

import torch
from torch import Tensor, nn

from kshotbench.methods.layers.ops import full_precision

SPREAD = 0.46
"""The ink's standard deviation afterwards, as a share of half the image's side."""
OWN_AXIS = 0.4
"""How far each axis is scaled by its own variance. At 1, every drawing would fill a square."""


class Recentre(nn.Module):
    """Puts the ink's centre of mass in the middle, and gives it a standard spread.

    It has no weights. Bright pixels are the ink, so it suits light strokes on a black ground.
    """

    def forward(self, images: Tensor) -> Tensor:
        """[B,C,H,W] -> [B,C,H,W]"""
        ink = images.sum(1)
        (y, y_variance), (x, x_variance) = _moments(ink.sum(2)), _moments(ink.sum(1))
        shared = (y_variance + x_variance) / 2
        with full_precision(images):
            rows = _interpolation(y, shared.lerp(y_variance, OWN_AXIS), images.shape[2])
            columns = _interpolation(x, shared.lerp(x_variance, OWN_AXIS), images.shape[3])
            return rows[:, None] @ images @ columns[:, None].mT


def _centres(size: int, like: Tensor) -> Tensor:
    """Of the pixels along an axis that runs from -1 to 1."""
    return torch.arange(1 - size, size, 2, dtype=like.dtype, device=like.device) / size


def _moments(ink: Tensor) -> tuple[Tensor, Tensor]:
    """The ink along one axis [B,size] -> its mean position and its variance, each [B,1]"""
    centres = _centres(ink.shape[1], ink)
    shares = ink / ink.sum(1, keepdim=True).clamp(min=1e-6)
    mean = (shares * centres).sum(1, keepdim=True)
    return mean, (shares * (centres - mean).square()).sum(1, keepdim=True)


def _interpolation(mean: Tensor, variance: Tensor, size: int) -> Tensor:
    """[B,size,size]: the share of each old pixel in each new one, by linear interpolation"""
    centres = _centres(size, mean)
    sources = mean + variance.clamp(min=1e-4).sqrt() / SPREAD * centres
    return (1 - (sources[..., None] - centres).abs() * (size / 2)).relu()
