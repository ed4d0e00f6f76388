"""A 3x3 convolution with batch norm, as products with the patches of its input.

In this form each of B episodes can have a kernel of its own, and second derivatives are as cheap
as first ones.

A kernel is a matrix [B,O,9C], and statistics are a mean and a variance [B,O].
"""

from collections.abc import Callable
from functools import lru_cache
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag, pad

from kshotbench.methods.layers.batch_norm import Moments
from kshotbench.methods.layers.episode_norm import EPS, normalise
from kshotbench.methods.layers.ops import full_precision, narrow, widen


class Maps(NamedTuple):
    """S maps for each of B episodes, a row for each position."""

    rows: Tensor
    """[B,SHW,C]"""
    height: int
    width: int

    @classmethod
    def of(cls, grid: Tensor) -> "Maps":
        """grid [B,S,H,W,C]"""
        return cls(grid.flatten(-4, -2), grid.shape[-3], grid.shape[-2])

    def grid(self) -> Tensor:
        return torch.unflatten(self.rows, -2, (-1, self.height, self.width))

    def planes(self) -> Tensor:
        """[BS,C,H,W], as torch's layers take them."""
        return self.rows.reshape(-1, self.height, self.width, self.rows.shape[-1]).movedim(3, 1)


def as_matrix(kernel: Tensor) -> Tensor:
    """[...,O,C,3,3] -> [...,O,9C]"""
    return kernel.movedim(-3, -1).flatten(-3)


def _windows(maps: Tensor, stride: int, fill: int = 0) -> Tensor:
    """[...,H,W,C] -> a view [...,h,w,3,3,C]"""
    padded = pad(maps, (0, 0, 1, 1, 1, 1), value=fill)
    return padded.unfold(-3, 3, stride).unfold(-3, 3, stride).movedim(-3, -1)


Bags = tuple[Tensor, Tensor]
"""Which rows to sum, and where in that list each sum starts."""


@lru_cache(maxsize=32)
def _routes(images: int, height: int, width: int, stride: int) -> tuple[Bags, Bags]:
    """From pixels to the places that they have in patches, and back."""
    pixels = _windows(torch.arange(height * width).view(height, width, 1), stride, -1).flatten()
    places = (pixels >= 0).nonzero().flatten()

    def bags(sources: Tensor, size: int, targets: Tensor, count: int) -> Bags:
        each, sizes = torch.arange(images)[:, None], targets.bincount(minlength=count)
        rows = sources[targets.argsort(stable=True)] + size * each
        starts = sizes.cumsum(0) - sizes + len(sources) * each
        return rows.flatten().int(), starts.flatten().int()

    ends = (pixels[places], height * width), (places, len(pixels))
    return bags(*ends[0], *ends[1]), bags(*ends[1], *ends[0])


class _Route(torch.autograd.Function):
    """Sums of rows of C numbers, set side by side as `width`. The gradient goes the way back."""

    @staticmethod
    def forward(ctx: Any, rows: Tensor, routes: tuple[Bags, Bags], size: int, width: int) -> Tensor:
        ctx.reverse = routes[::-1], size, rows.shape[-1]
        which, starts = routes[0]
        sums = embedding_bag(which, rows.detach().reshape(-1, size), starts, mode="sum")
        return sums.view(*rows.shape[:-2], -1, width)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None, None]:
        return _route(gradient, *ctx.reverse), None, None, None


_route: Callable[..., Tensor] = _Route.apply


def patches(maps: Maps, stride: int) -> Tensor:
    """-> [...,Shw,9C]"""
    rows, height, width = narrow(maps.rows), maps.height, maps.width
    if not rows.is_cpu:
        return narrow(_windows(maps.grid(), stride)).flatten(-3).flatten(-4, -2)
    channels = rows.shape[-1]
    routes = _routes(rows.numel() // (height * width * channels), height, width, stride)
    return _route(rows, routes, channels, 9 * channels)


class _Product(torch.autograd.Function):
    """bmm. torch's own gives a transposed input a gradient that is not, which is slow to use."""

    @staticmethod
    def forward(ctx: Any, left: Tensor, right: Tensor) -> Tensor:
        ctx.save_for_backward(left, right)
        return left.bmm(right)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, Tensor | None]:
        left, right = ctx.saved_tensors
        multiply = _product if torch.is_grad_enabled() else torch.bmm

        def like(factor: Tensor, first: Tensor, second: Tensor) -> Tensor:
            flipped = factor.stride(2) != 1
            found: Tensor = multiply(second.mT, first.mT).mT if flipped else multiply(first, second)
            return found

        return (
            like(left, gradient, right.mT) if ctx.needs_input_grad[0] else None,
            like(right, left.mT, gradient) if ctx.needs_input_grad[1] else None,
        )


_product: Callable[..., Tensor] = _Product.apply


class MapPatches(NamedTuple):
    values: Tensor

    def respond(
        self, kernel: Tensor, scale: Tensor, shift: Tensor, known: Moments | None
    ) -> tuple[Tensor, Moments]:
        """The outputs [B,Shw,O], normalised by the known statistics or else by the batch's."""
        outputs = _product(self.values, kernel.to(self.values.dtype).mT)
        return normalise(widen(outputs), scale, shift, known)


class ImagePatches(NamedTuple):
    """An image's patches x are far smaller than the outputs K x. So batch norm takes its variance
    as K cov(x) K^T and is folded into the kernel, and never passes over the outputs."""

    values: Tensor
    """[B,9C+1,Shw]: the patches less `centre`, and a row of ones."""
    centre: Tensor
    covariance: Tensor | None

    @classmethod
    def of(cls, images: Maps, stride: int, moments: bool) -> "ImagePatches":
        planes = (widen if moments else narrow)(images.grid()).movedim(-1, 1)
        windows = _windows(planes[..., None], stride)[..., 0].permute(0, 5, 6, 1, 2, 3, 4)
        episodes, size, places = len(planes), 9 * planes.shape[1], windows.shape[4:].numel()
        values = narrow(planes.new_empty(0)).new_empty(episodes, size + 1, places)
        values[:, size].fill_(1)
        if not moments:
            values[:, :size].view(windows.shape).copy_(windows)
            return cls(values, widen(planes.new_zeros(episodes, size, 1)), None)
        exact = windows.reshape(episodes, size, places)
        centre = exact.mean(2, keepdim=True)
        values[:, :size].copy_(exact.sub_(centre))
        with full_precision(exact):
            return cls(values, centre, exact.bmm(exact.mT) / places)

    def respond(
        self, kernel: Tensor, scale: Tensor, shift: Tensor, known: Moments | None
    ) -> tuple[Tensor, Moments]:
        folded, moments = self.fold(kernel, scale, shift, known)
        return self.values.mT.bmm(folded), moments

    def fold(
        self, kernel: Tensor, scale: Tensor, shift: Tensor, known: Moments | None
    ) -> tuple[Tensor, Moments]:
        """The matrix [B,9C+1,O] that takes the patches straight to the normalised outputs."""
        with full_precision(kernel):
            mean = kernel.bmm(self.centre)[..., 0]
            if known is None:
                assert self.covariance is not None
                variance = (kernel.bmm(self.covariance) * kernel).sum(-1).clamp(min=0)
        gain = scale * ((known[1] if known else variance) + EPS).rsqrt()
        shift = shift + (mean - known[0]) * gain if known else shift
        folded = torch.cat([kernel.mT * gain[:, None], shift[:, None]], 1)
        return folded, known or (mean, variance)


Patches = MapPatches | ImagePatches
