"""From an encoder's features to calibrated probabilities, and to a verdict on strangers."""

from collections.abc import Mapping
from typing import NamedTuple, Self

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from kshotbench.bench.commands.fit.novelty import Novelty, fit_novelty
from kshotbench.bench.commands.fit.selection import Candidate, Labelled


class Scaling(NamedTuple):
    """Gives features a mean of zero and a mean squared length of one, as the penalties assume."""

    unit_length: bool
    """Whether each vector is first scaled to unit length. If not, each feature is standardised."""
    centre: Tensor
    scale: Tensor

    @classmethod
    def of(cls, features: Tensor, unit_length: bool) -> Self:
        features = normalize(features) if unit_length else features
        variances, centre = torch.var_mean(features.double(), dim=0, correction=0)
        squares = variances.sum().expand_as(centre) if unit_length else variances * len(centre)
        # A feature that never varies keeps its size.
        scale = squares.where(squares > 1e-12 * centre.square(), 1).sqrt()
        return cls(unit_length, centre.float(), scale.float())

    def __call__(self, features: Tensor) -> Tensor:
        return ((normalize(features) if self.unit_length else features) - self.centre) / self.scale


class Decision(nn.Module):
    """features [B,F] -> probabilities [B,N], and novelty [B], which is above zero for strangers"""

    centre: Tensor
    scale: Tensor
    weight: Tensor
    bias: Tensor
    novelty_axes: Tensor
    novelty_weight: Tensor
    novelty_bias: Tensor

    def __init__(self, tensors: Mapping[str, Tensor], unit_length: bool) -> None:
        super().__init__()
        self.unit_length = unit_length
        for name in Decision.__annotations__:
            self.register_buffer(name, tensors[name].float().contiguous())

    def forward(self, features: Tensor) -> tuple[Tensor, Tensor]:
        scaled = Scaling(self.unit_length, self.centre, self.scale)(features)
        novelty = Novelty(self.novelty_axes, self.novelty_weight, self.novelty_bias)
        return (scaled @ self.weight + self.bias).softmax(1), novelty(scaled)


def decide(
    best: Candidate, scaling: Scaling, scaled: Tensor, data: Labelled, false_rejections: float
) -> tuple[Decision, float]:
    """Fit the chosen head to all the examples. Also return the real rate of false rejections."""
    (weight,), ((bias,),) = best.head.fit(data.problem(scaled))
    novelty, rate = fit_novelty(scaled, data, false_rejections)
    sharpness = best.calibration.sharpness
    tensors = {"centre": scaling.centre, "scale": scaling.scale}
    tensors |= {"weight": sharpness * weight, "bias": sharpness * bias}
    tensors |= {f"novelty_{name}": value for name, value in novelty._asdict().items()}
    return Decision(tensors, scaling.unit_length), rate
