"""A pretrained image model from the Hugging Face hub or a folder, as an encoder."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

import torch
from torch import Tensor, nn
from torch.nn.functional import interpolate

from kshotbench.errors import InputError
from kshotbench.methods.layers import hub_networks
from kshotbench.methods.layers.hub_files import digest_of as digest_of
from kshotbench.methods.layers.hub_files import locate, short_name
from kshotbench.methods.layers.hub_files import unavailable as unavailable


class HubEncoder(nn.Module):
    """Images [B,C,H,W] in [0, 1] -> features [B,F]. It can be trained like any other module.

    `name` is a folder, or a name on the hub that may end in `@REVISION`. Images are scaled to
    `resolution` pixels a side, where zero means the model's own, and normalised as the model
    expects. With `crop`, they lose the margin that the model's own centre crop would cut off.
    A model that cannot serve raises `InputError`.
    """

    outside_data = True
    mean: Tensor
    std: Tensor

    def __init__(
        self, name: str, input_shape: tuple[int, ...], resolution: int = 0, crop: bool = False
    ) -> None:
        super().__init__()
        if len(input_shape) != 3:
            raise InputError(
                f"The model {name!r} takes images, and these inputs are vectors. "
                "Use a method such as nearest, or the encoder mlp."
            )
        folder = locate(name)
        with _refusing(name, "cannot be loaded", "Check its files, or use another."):
            network, preprocessing = hub_networks.load(folder, resolution)
        self.name, self.network = short_name(name), network.float()
        self.side, self.interpolation = preprocessing.side, preprocessing.interpolation
        self.side_before_crop = int(self.side / preprocessing.crop_share)
        self.scaled_side = self.side_before_crop if crop else self.side
        for key, values in (("mean", preprocessing.mean), ("std", preprocessing.std)):
            self.register_buffer(key, torch.tensor(values).view(-1, 1, 1), persistent=False)
        for key, parameter in self.network.named_parameters():
            if key.endswith("mask_token"):  # Only the model's own pretraining used it.
                parameter.requires_grad_(False)
        with _refusing(name, f"fails at {self.side} pixels", "Try another resolution."):
            self.features = self._probe(input_shape)
        self.train()

    def forward(self, images: Tensor) -> Tensor:
        smooth = self.interpolation != "nearest"
        size = (self.scaled_side, self.scaled_side)
        if images.shape[-2:] != size:
            images = interpolate(images, size, mode=self.interpolation, antialias=smooth)
        images = images.clamp(0, 1)
        start = (self.scaled_side - self.side) // 2
        images = images[..., start : start + self.side, start : start + self.side]
        # Grey images become colour ones here, by broadcasting.
        features: Tensor = self.network((images - self.mean) / self.std)
        return features

    @torch.no_grad()
    def _probe(self, input_shape: tuple[int, ...]) -> int:
        """The number of features, from a trial that also shows that they are not random."""
        self.eval()
        image = torch.linspace(0, 1, input_shape[-1]).expand(1, *input_shape)
        with torch.random.fork_rng([]):
            before = torch.get_rng_state()
            features = self(image)
            if not torch.equal(before, torch.get_rng_state()) and not features.equal(self(image)):
                raise hub_networks.Unsupported("its features are random. Use another.")
        if features.dim() != 2 or not features.isfinite().all():
            raise hub_networks.Unsupported("it gives no vector of finite features. Use another.")
        return int(features.shape[1])


def check(name: str, resolution: int = 0) -> None:
    """Raise `InputError` if the model cannot serve. It is loaded only the first time."""
    side_of(name, resolution)


def side_of(name: str, resolution: int = 0, crop: bool = False) -> int:
    """The side to which the model scales its images, before any crop."""
    whole, before_crop = _sides(name, resolution, digest_of(name))
    return before_crop if crop else whole


@cache
def _sides(name: str, resolution: int, digest: str) -> tuple[int, int]:
    encoder = HubEncoder(name, (1, 16, 16), resolution)
    return encoder.side, encoder.side_before_crop


@contextmanager
def _refusing(name: str, fault: str, remedy: str) -> Iterator[None]:
    """The libraries raise errors of every kind for a model that is odd or damaged."""
    try:
        yield
    except hub_networks.Unsupported as reason:
        raise InputError(f"The model {name!r} cannot be used: {reason}") from None
    except Exception as error:
        cause = " ".join(str(error).split())[:160].rstrip(".")
        raise InputError(
            f"The model {name!r} {fault} ({type(error).__name__}: {cause}). {remedy}"
        ) from None
