"""A frozen model from the Hugging Face hub or a folder, with a nearest-centroid or ridge head.

Nothing is trained here, and the model has seen outside data, so it is ranked apart. Each image's
features are computed once, and kept in the user's cache folder for all cells and later runs.
"""

import hashlib
from importlib.metadata import version
from importlib.util import find_spec
from inspect import getsource
from typing import Annotated, Literal, Self

import numpy as np
import torch
from pydantic import Field, PositiveFloat, model_validator
from torch import Tensor
from torch.nn.functional import pad

from kshotbench.files import digest
from kshotbench.methods.contract.base import Method, Settings, Task
from kshotbench.methods.contract.per_image import per_image
from kshotbench.methods.contract.registry import register
from kshotbench.methods.layers import hub, hub_cache, hub_networks
from kshotbench.methods.layers.ops import class_means, full_precision, one_hot, ridge, unit

SHARPNESS = 20
"""Turns cosines into logits. It changes the probabilities, but no answer."""
AT_ONCE = 4
"""Images in each call of the model. It never varies, so that rounding does not either."""


@register("pretrained", variants={"ridge": {"classifier": "ridge"}})
class Pretrained(Method):
    class Config(Settings):
        model: str = "facebook/dinov2-small"
        """A name on huggingface.co, which may end in @REVISION, or a folder."""
        revision: str = ""
        """The commit, tag or branch of the model on the hub. Empty means the latest."""
        resolution: Annotated[int, Field(ge=0, le=1024)] = 0
        """The side to which images are scaled for the model. Zero means the model's own."""
        crop: bool = False
        """Whether to keep only the centre, as the model's authors do, and not the whole image."""
        classifier: Literal["centroid", "ridge"] = "centroid"
        """The head: the cosine to each class's mean, or ridge regression."""
        penalty: PositiveFloat = 0.3
        """The ridge head's penalty on its squared weights."""

        @model_validator(mode="after")
        def _has_one_revision(self) -> Self:
            if self.revision and "@" in self.model:
                raise ValueError("`model` names a revision already, so leave `revision` out")
            return self

        @property
        def source(self) -> str:
            return f"{self.model}@{self.revision}" if self.revision else self.model

        def side(self) -> int:
            """The side of the square images that the model wants."""
            return hub.side_of(self.source, self.resolution, self.crop)

        def ignored(self, task: Task) -> dict[str, str]:
            return {} if self.classifier == "ridge" else {"penalty": "only the ridge head has one"}

    config: Config
    outside_data = True
    uneven_shots = True

    @classmethod
    def unavailable(cls) -> str:
        return hub.unavailable()

    @classmethod
    def inputs(cls, config: Config) -> str:
        hub.check(config.source, config.resolution)  # While the run is still being planned.
        return hub.digest_of(config.source)

    def __init__(self, task: Task, config: Config) -> None:
        super().__init__(task, config)
        encoder = hub.HubEncoder(config.source, task.image_shape, config.resolution, config.crop)
        self.network = encoder.requires_grad_(False).eval()
        self.encoder_name = encoder.name
        self.identity = digest(
            hub.digest_of(config.source),
            [encoder.scaled_side, encoder.side, AT_ONCE],
            [getsource(code) for code in (hub, hub_networks)],
            [version(name) for name in ("torch", "transformers", "timm") if find_spec(name)],
        )

    def train(self, mode: bool = True) -> Self:
        """The network stays in evaluation mode, so that its features are always the same."""
        super().train(mode)
        self.network.eval()
        return self

    def parameter_count(self) -> int:
        return sum(parameter.numel() for parameter in self.parameters())

    def adapt(self, images: Tensor, labels: Tensor) -> Tensor:
        """-> the head's weights [B,F,N]"""
        features, ways = self.embed(images), self.task.ways
        if self.config.classifier == "centroid":
            return unit(class_means(features, labels, ways)).mT
        # Weighted least squares, in which each class weighs the same. Even shots have weight one.
        targets = one_hot(labels, features, ways)
        shots = targets.sum(1).gather(1, labels)
        scale = (labels.shape[1] / ways / shots).sqrt()[..., None]
        return ridge(scale * features, scale * targets, self.config.penalty)

    def predict(self, state: Tensor, images: Tensor) -> Tensor:
        features = self.embed(images)
        with full_precision(features):
            return SHARPNESS * features @ state

    @per_image
    def embed(self, images: Tensor) -> Tensor:
        """[B,T,C,H,W] -> unit features [B,T,F]"""
        flat = images.flatten(0, 1)
        keys = self._keys(flat)
        known = hub_cache.read(set(keys))
        new = list({key: index for index, key in enumerate(keys) if key not in known}.values())
        for start in range(0, len(new), AT_ONCE):
            batch = new[start : start + AT_ONCE]
            vectors = self._encode(flat[batch]).float().cpu().numpy()
            computed = {keys[i]: vector.tobytes() for i, vector in zip(batch, vectors, strict=True)}
            hub_cache.write(computed)
            known |= computed
        features = np.stack([np.frombuffer(known[key], np.float32) for key in keys])
        return torch.from_numpy(features).to(images).view(*images.shape[:2], -1)

    def _keys(self, images: Tensor) -> list[bytes]:
        """For each image, a digest of all that decides its features."""
        device = images.device.type
        how = f"{list(images.shape[1:])} {device} {torch.is_autocast_enabled(device)}"
        salt = f"{self.identity} {how}".encode()
        pixels = (images * 255).round().byte().cpu().numpy()
        return [hashlib.sha256(salt + image.tobytes()).digest() for image in pixels]

    def _encode(self, images: Tensor) -> Tensor:
        padded = pad(images, (0, 0, 0, 0, 0, 0, 0, AT_ONCE - len(images)))
        return unit(self.network(padded)[: len(images)])
