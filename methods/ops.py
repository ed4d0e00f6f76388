"""Small tensor operations that several methods use."""

from typing import Any

import torch
from torch import Tensor


def full_precision(like: Tensor) -> torch.autocast:
    """A context in which products keep their inputs' type, whatever precision the run has."""
    return torch.autocast(like.device.type, enabled=False)


def widen(values: Tensor) -> Tensor:
    """At least float32."""
    return values.to(torch.promote_types(values.dtype, torch.float32))


def one_hot(labels: Tensor, like: Tensor, ways: int) -> Tensor:
    """labels [...] -> [...,ways], of the type of `like`"""
    return (labels[..., None] == torch.arange(ways, device=labels.device)).to(like.dtype)


class _InverseLength(torch.autograd.Function):
    """One pass over the vectors each way, where the plain form takes two and four."""

    @staticmethod
    def forward(ctx: Any, vectors: Tensor) -> Tensor:
        length: Tensor = torch.linalg.vector_norm(vectors, dim=-1, keepdim=True)
        inverse = (length.square() + 1e-8).rsqrt()
        ctx.save_for_backward(vectors, inverse)
        return inverse

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        vectors, inverse = ctx.saved_tensors
        result: Tensor = vectors * (-gradient * inverse**3)
        return result


def inverse_length(vectors: Tensor) -> Tensor:
    """[...,F] -> [...,1]. The value and its gradient are finite for a zero vector."""
    inverse: Tensor = _InverseLength.apply(vectors)  # type: ignore[no-untyped-call]
    return inverse


def unit(vectors: Tensor) -> Tensor:
    vectors = widen(vectors)
    return vectors * inverse_length(vectors)


def cosine(queries: Tensor, keys: Tensor) -> Tensor:
    """queries [B,Q,F], keys [B,S,F] -> [B,Q,S]"""
    with full_precision(queries):
        keys = widen(keys)
        return (keys @ unit(queries).mT * inverse_length(keys)).mT


def class_means(features: Tensor, labels: Tensor, ways: int) -> Tensor:
    """features [B,S,F], labels [B,S] -> [B,ways,F]"""
    with full_precision(features):
        features = widen(features)
        members = one_hot(labels, features, ways).mT
        return members @ features / members.sum(-1, keepdim=True).clamp(min=1)


def ridge(features: Tensor, targets: Tensor, penalty: Tensor | float) -> Tensor:
    """X^T (X X^T + penalty I)^-1 Y: features [B,S,F], targets [B,S,N] -> weights [B,F,N]"""
    with full_precision(features):
        eye = torch.eye(features.shape[1], device=features.device)
        solved: Tensor = torch.linalg.solve(features @ features.mT + penalty * eye, targets)
        return features.mT @ solved


def tanh(values: Tensor) -> Tensor:
    """On a CPU, torch's sigmoid is several times as fast as its tanh."""
    if values.is_cpu and values.numel() > 8192:
        return (2 * values).sigmoid() * 2 - 1
    return values.tanh()


def lstm_update(gates: Tensor, cell: Tensor, axis: int = -1) -> tuple[Tensor, Tensor]:
    """The next output and cell, from pre-activations in torch's order: input, forget, new, out."""
    write, keep, new, show = widen(gates).chunk(4, axis)
    cell = torch.addcmul(keep.sigmoid() * cell, write.sigmoid(), tanh(new))
    return show.sigmoid() * tanh(cell), cell
