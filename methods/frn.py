"""Wertheimer, Tang and Hariharan 2021, "Few-Shot Classification with Feature Map Reconstruction
Networks".

An image is a set of local features, one for each position of the encoder's last map. Those of a
query, Q, are reconstructed by ridge regression from all those of a class's examples, S_n:

    Q_n = rho Q S_n^T (S_n S_n^T + lambda I)^-1 S_n;   logit_n = -t mean |Q - Q_n|^2
    lambda = penalty rows(S_n) / F

The paper trains the encoder with this loss, and learns the penalty and rho. Here the encoder is the
shared one, rho is 1, and the penalty is chosen on validation episodes. The map is averaged down to
at most 3x3 positions, and each local feature has unit length.
"""

from collections.abc import Mapping, Sequence

import torch
from pydantic import NonNegativeFloat
from torch import Tensor, nn
from torch.nn.functional import adaptive_avg_pool2d

from kshotbench.errors import InputError
from kshotbench.methods.contract.base import FROZEN_SETTINGS, Task
from kshotbench.methods.contract.per_image import per_image
from kshotbench.methods.contract.registry import register
from kshotbench.methods.families.fixed_features import OnFixedFeatures
from kshotbench.methods.families.recipes import on_shared_encoder
from kshotbench.methods.layers.ops import full_precision, one_hot, unit, widen

PENALTIES = (0.3, 1.0, 3.0, 10.0, 30.0, 100.0)
SIDE = 3
SHARPNESS = 30
"""Turns errors into logits. It changes the probabilities, but no answer."""


@register("frn", on_shared_encoder({"steps": 0}), standalone={"end-to-end": {}})
class Frn(OnFixedFeatures):
    class Config(OnFixedFeatures.Config):
        penalty: NonNegativeFloat = 0
        """The ridge penalty, where zero means the best on validation episodes."""

        def ignored(self, task: Task) -> dict[str, str]:
            reason = "it reads the encoder's last map, and not its features"
            return super().ignored(task) | dict.fromkeys(FROZEN_SETTINGS, reason)

        def conflict(self, task: Task) -> str:
            if len(task.image_shape) == 1 or self.encoder in ("pixels", "mlp"):
                return "it needs images and a convolutional encoder."
            return super().conflict(task)

    config: Config
    graph_safe = True

    def candidates(self) -> Sequence[Mapping[str, float]]:
        return () if self.config.penalty else [{"penalty": penalty} for penalty in PENALTIES]

    def adapt(self, images: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        """-> each S_n [B,N,R,F], and M_n [B,N,R,R]. The error of q is 1 - q S^T M S q^T."""
        local = self.local_features(images)
        members = one_hot(labels, local, self.task.ways).mT
        # Each class takes its own examples first. Rows of zeros fill up the smaller classes.
        is_member, order = members.sort(stable=True, descending=True)
        most = int(members.sum(-1).max())
        episodes = torch.arange(len(local), device=local.device)[:, None, None]
        pools = (local[episodes, order[..., :most]] * is_member[..., :most, None, None]).flatten(
            2, 3
        )
        with full_precision(local):
            rows = members.sum(-1).clamp(min=1)[..., None, None] * local.shape[2]
            penalty = self.config.penalty * rows / local.shape[-1]
            gram, eye = pools @ pools.mT, torch.eye(pools.shape[2], device=local.device)
            inverse = torch.linalg.inv_ex(gram + penalty * eye)[0]
            return pools, 2 * inverse - inverse @ gram @ inverse

    def predict(self, state: tuple[Tensor, Tensor], images: Tensor) -> Tensor:
        (pools, gains), local = state, self.local_features(images)
        with full_precision(local):
            products = local.flatten(1, 2)[:, None] @ pools.mT
            explained = torch.unflatten((products @ gains * products).sum(-1), 2, local.shape[1:3])
        return SHARPNESS * (explained.mean(-1).mT - 1)

    @per_image
    def local_features(self, images: Tensor) -> Tensor:
        """[B,T,C,H,W] -> [B,T,positions,F], from the encoder's last map of several positions"""
        maps: list[Tensor] = []

        def keep(_: nn.Module, __: object, output: object) -> None:
            if isinstance(output, Tensor) and output.dim() == 4 and output.shape[2:].numel() > 1:
                maps[:] = [output]

        hooks = [layer.register_forward_hook(keep) for layer in self.encoder.modules()]
        try:
            self.encode(images.flatten(0, 1))
        finally:
            for hook in hooks:
                hook.remove()
        if not maps:
            raise InputError("frn needs an encoder that has a map of several positions.")
        sides = [min(side, SIDE) for side in maps[0].shape[2:]]
        local = adaptive_avg_pool2d(widen(maps[0]), (sides[0], sides[1])).flatten(2).mT
        return torch.unflatten(unit(local), 0, images.shape[:2])
