"""The parts of a memory step that have another form when they are compiled for a CPU.

Weights are [B,H,R], vectors [B,H,W] and rows [B,R,W]. With few heads H, a product of weights and
vectors is written out as a sum, which the compiler fuses with its neighbours. A write then takes
one pass over the memory, and so does the memory's gradient.

The functions save their factors as they are, never transposed. torch 2.13 does not free a compiled
step whose backward needs a view that comes to the same as one of its outputs.
"""

from collections.abc import Callable
from functools import reduce
from typing import Any

import torch
from torch import Tensor

from kshotbench.methods.layers.ops import compiling_for_cpu, dot_products

FEW_HEADS = 8


def match(vectors: Tensor, rows: Tensor) -> Tensor:
    """The dot product of each vector with each row, [B,H,R]."""
    return _match(vectors, rows) if _fuses(vectors) else dot_products(vectors, rows)


def add_to(rows: Tensor, weights: Tensor, vectors: Tensor) -> Tensor:
    """rows[i] + sum_h weights[h,i] vectors[h]. It may overwrite `rows`."""
    if _fuses(weights):
        return rows + _write(weights, vectors)
    return rows.baddbmm_(weights.mT, vectors)


def least_used(usage: Tensor, heads: int) -> Tensor:
    """usage [B,R] -> the least used rows in order, one-hot, [B,H,R]. Of equals, the first."""
    if not compiling_for_cpu(usage) or heads > FEW_HEADS:
        order = usage.argsort(stable=True)[:, :heads] if heads > 1 else usage.argmin(1, True)
        return usage.new_zeros(*order.shape, usage.shape[1]).scatter_(2, order[..., None], 1)
    # The compiler can neither fuse a sort nor vectorise what follows from its indices.
    places, found = torch.arange(usage.shape[1], dtype=usage.dtype), []
    for _ in range(heads):
        least = usage == usage.amin(1, keepdim=True)
        first = places == places.where(least, torch.inf).amin(1, keepdim=True)
        usage = usage.masked_fill(first, torch.inf)
        found.append(first.to(usage.dtype))
    return torch.stack(found, 1)


def _fuses(by_head: Tensor) -> bool:
    return compiling_for_cpu(by_head) and by_head.shape[1] <= FEW_HEADS


def _outer_sum(weights: Tensor, vectors: Tensor) -> Tensor:
    heads = zip(weights.unbind(1), vectors.unbind(1), strict=True)
    return reduce(torch.add, [weight[:, :, None] * vector[:, None] for weight, vector in heads])


class _Match(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, vectors: Tensor, rows: Tensor) -> Tensor:
        ctx.save_for_backward(vectors, rows)
        return dot_products(vectors, rows)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor]:
        vectors, rows = ctx.saved_tensors
        return gradient.bmm(rows), _outer_sum(gradient, vectors)


class _Write(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, weights: Tensor, vectors: Tensor) -> Tensor:
        ctx.save_for_backward(weights, vectors)
        return _outer_sum(weights, vectors)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor]:
        weights, vectors = ctx.saved_tensors
        return dot_products(vectors, gradient), weights.bmm(gradient)


_match: Callable[..., Tensor] = _Match.apply
_write: Callable[..., Tensor] = _Write.apply
