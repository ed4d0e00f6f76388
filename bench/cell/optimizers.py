"""The optimisers and the schedules that a setting can name."""

import math
from typing import Any

import torch
from torch import Tensor
from torch.optim import SGD, AdamW, Optimizer

from kshotbench.errors import unknown
from kshotbench.methods.contract.base import Method, Training

WARM_UP, COOL_DOWN = 0.03, 0.6
"""The shares of the steps over which the rate rises from zero, and `decay` lets it fall again."""
LABELS = {"params", "param_names", "name"}
"""The keys of a parameter group that are not settings."""


def schedule_factor(config: Training, step: int) -> float:
    """The learning rate of this step, as a share of the largest."""
    if config.schedule == "constant":
        return 1
    done = (step + 0.5) / config.steps
    if config.schedule == "cosine":
        return min(done / WARM_UP, (1 + math.cos(math.pi * done)) / 2)
    return min(done / WARM_UP, 1, (1 - done) / COOL_DOWN)


def optimizer_for(model: Method) -> Optimizer:
    if not any(parameter.requires_grad for parameter in model.parameters()):
        raise ValueError("The method has no weights that can be trained. Set steps=0.")
    optimizer = model.make_optimizer() if model.has("make_optimizer") else _by_settings(model)
    known = LABELS.union(optimizer.defaults)
    for group in optimizer.param_groups:
        for key in sorted(group.keys() - known):  # torch would ignore it.
            raise unknown(f"key in a parameter group of {type(optimizer).__name__}:", key, known)
    return optimizer


def _by_settings(model: Method) -> Optimizer:
    config, groups = model.config, model.parameter_groups()
    common = {"lr": config.lr, "weight_decay": config.weight_decay, "fused": True}
    if config.optimizer == "sgd":
        return SGD(groups, momentum=config.momentum, nesterov=config.momentum > 0, **common)
    kind = Muon if config.optimizer == "muon" else AdamW
    return kind(groups, betas=(config.momentum, config.beta2), **common)


class Muon(AdamW):
    """Muon (Jordan et al. 2024) for matrices and kernels, and AdamW for all other weights.

    Muon replaces a matrix's momentum by the nearest matrix whose singular values are all about 1.
    That is scaled to the usual size of Adam's update, so that one learning rate serves both.
    torch's own Muon takes no convolution kernels, and computes in bfloat16, which most CPUs lack.
    """

    SMALLEST_SIDE = 16

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            for weight in group["params"]:
                if weight.grad is not None and self._is_matrix(weight):
                    self._update(weight, weight.grad, group)
                    weight.grad = None  # AdamW passes over it.
        return super().step(closure)

    def _is_matrix(self, weight: Tensor) -> bool:
        return weight.dim() > 1 and min(weight.flatten(1).shape) >= self.SMALLEST_SIDE

    def _update(self, weight: Tensor, gradient: Tensor, group: dict[str, Any]) -> None:
        state, decay = self.state[weight], group["betas"][0]
        if not state:
            # AdamW expects a `step` in every state that it loads.
            state.update(momentum=torch.zeros_like(weight), step=weight.new_zeros(()))
        ahead = gradient.lerp(state["momentum"].lerp_(gradient, 1 - decay), decay)  # Nesterov's.
        matrix = ahead.flatten(1)
        update = orthogonalise(matrix).view(weight.shape) * (0.2 * max(matrix.shape) ** 0.5)
        weight.sub_(update.add_(weight, alpha=group["weight_decay"]).mul_(group["lr"]))


def orthogonalise(matrix: Tensor) -> Tensor:
    """Five Newton-Schulz steps X <- (a + b G + c G^2) X, where G = X X^T.

    The steps are multiplied together on the small side, so that X is met only twice.
    """
    if len(matrix) > matrix.shape[1]:
        return orthogonalise(matrix.T).T.contiguous()
    a, b, c = 3.4445, -4.7750, 2.0315
    matrix = matrix / (matrix.norm() + 1e-12)
    gram, product = matrix @ matrix.T, None
    for remaining in reversed(range(5)):
        factor = torch.addmm(gram, gram, gram, beta=b, alpha=c)
        factor.diagonal().add_(a)
        product = factor if product is None else factor @ product
        if remaining:
            gram = factor @ gram @ factor
    assert product is not None
    return product @ matrix
