"""A weight that is used at every step of a sequence, and gets its gradient in one product."""

from typing import Any

import torch
from torch import Tensor

from kshotbench.methods.layers.ops import narrow, widen

SMALL = 1_000_000
"""A product of fewer multiplications is faster without the conversions to bfloat16."""


class Tied:
    """For y_t = bases[t] + W x_t, by `product`. Append each x_t, detached, to `inputs`.

    The gradient of y_t is that of bases[t]. So the steps need not know that W is learned, and its
    gradient is taken once all of theirs have come back to the bases [B,T,G].
    """

    def __init__(self, bases: Tensor, weight: Tensor) -> None:
        self.inputs: list[Tensor] = []
        cast = widen if len(bases) * weight.numel() < SMALL else narrow
        self.weight = cast(weight.detach())
        bases = _Collect.apply(cast(bases), weight, self.inputs)  # type: ignore[no-untyped-call]
        self.bases: tuple[Tensor, ...] = bases.split(1, dim=1)


def product(base: Tensor, inputs: Tensor, weight: Tensor) -> Tensor:
    return base + inputs.to(weight.dtype) @ weight.T


class _Collect(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, bases: Tensor, weight: Tensor, inputs: list[Tensor]) -> Tensor:
        ctx.inputs = inputs
        return bases.view_as(bases)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor, None]:
        inputs = torch.cat(ctx.inputs, 1).to(gradient.dtype)
        return gradient, gradient.flatten(0, 1).T @ inputs.flatten(0, 1), None
