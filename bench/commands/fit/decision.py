"""From an encoder's features to calibrated probabilities, and to a verdict on strangers."""

from typing import NamedTuple, Self

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from kshotbench.bench.commands.fit.calibration import rejection, squared_distances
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
    """features [B,F] -> probabilities [B,N], and distances [B] that are above 1 for strangers"""

    centre: Tensor
    scale: Tensor
    weight: Tensor
    bias: Tensor
    means: Tensor
    distance_scales: Tensor

    def __init__(self, features: int, classes: int, unit_length: bool) -> None:
        super().__init__()
        self.unit_length = unit_length
        shapes = {
            **{"centre": [features], "scale": [features]},
            **{"weight": [features, classes], "bias": [classes]},
            **{"means": [classes, features], "distance_scales": [classes]},
        }
        for name, shape in shapes.items():
            self.register_buffer(name, torch.zeros(shape))

    def forward(self, features: Tensor) -> tuple[Tensor, Tensor]:
        scaled = Scaling(self.unit_length, self.centre, self.scale)(features)
        distances = (self.distance_scales * squared_distances(scaled, self.means)).amin(1).sqrt()
        return (scaled @ self.weight + self.bias).softmax(1), distances


def decide(
    best: Candidate, scaling: Scaling, scaled: Tensor, data: Labelled, false_rejections: float
) -> tuple[Decision, float]:
    """Fit the chosen head to all the examples. Also return the real rate of false rejections."""
    problem = data.problem(scaled)
    (weight,), ((bias,),) = best.head.fit(problem)
    limit, sharpness = rejection(problem, data.sets, false_rejections), best.calibration.sharpness
    decision = Decision(scaled.shape[1], data.classes, scaling.unit_length).to(scaled.device)
    decision.load_state_dict(
        {
            **{"centre": scaling.centre, "scale": scaling.scale},
            **{"weight": sharpness * weight, "bias": sharpness * bias},
            **{"means": limit.means, "distance_scales": limit.scales},
        }
    )
    return decision, limit.rate
