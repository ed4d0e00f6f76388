"""Encoders by name, and `Encoder`, through which every method uses them."""

import inspect
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from importlib import import_module
from typing import Self

import torch
from torch import Tensor, nn

from kshotbench.errors import InputError, unknown
from kshotbench.methods.contract.base import Task, Training
from kshotbench.methods.contract.per_image import per_image
from kshotbench.methods.contract.registry import DuplicateName
from kshotbench.methods.layers import networks
from kshotbench.methods.layers.networks import InputShape
from kshotbench.methods.layers.ops import full_precision
from kshotbench.methods.layers.recentring import Recentre
from kshotbench.methods.layers.views import Views, zoomed

Builder = Callable[..., nn.Module]
"""(input_shape) -> a module that maps [B,...] to [B,F]"""

HUB = "hub:"
SETTINGS = ("filters", "last_relu")
"""The settings that a builder is given, if it has a parameter of that name."""


@dataclass(frozen=True)
class RegisteredEncoder:
    builder: Builder
    vectors: bool
    """Whether it takes vectors as well as images."""

    @property
    def settings(self) -> dict[str, object]:
        """Those of SETTINGS that it takes, each with its default."""
        parameters = inspect.signature(self.builder).parameters
        return {name: parameters[name].default for name in SETTINGS if name in parameters}


ENCODERS: dict[str, RegisteredEncoder] = {
    "pixels": RegisteredEncoder(networks.pixels, vectors=True),
    "small": RegisteredEncoder(networks.small, vectors=False),
    "conv4": RegisteredEncoder(networks.conv4, vectors=False),
    "resnet": RegisteredEncoder(networks.resnet, vectors=False),
    "resnet9": RegisteredEncoder(networks.resnet9, vectors=False),
    "resnet12": RegisteredEncoder(networks.resnet12, vectors=False),
    "mlp": RegisteredEncoder(networks.mlp, vectors=True),
    "basis": RegisteredEncoder(networks.basis, vectors=True),
    "mlp40": RegisteredEncoder(networks.mlp40, vectors=True),
}


def register_encoder[AnyBuilder: Builder](
    name: str, *, vectors: bool = True
) -> Callable[[AnyBuilder], AnyBuilder]:
    """Register a function `(input_shape) -> nn.Module`, whose module maps [B,...] to [B,F].

    With `vectors=False`, a dataset of vectors is refused before the function is called.
    """
    if not isinstance(name, str) or not re.fullmatch(r"[^\s,]+", name) or name.startswith(HUB):
        raise TypeError(
            f"an encoder needs a name without spaces or commas that does not start with {HUB!r}: "
            '@register_encoder("my-encoder")'
        )

    def add(builder: AnyBuilder) -> AnyBuilder:
        # A plugin or a notebook cell that is run again defines the same function anew.
        if name in ENCODERS and _place(ENCODERS[name].builder) != _place(builder):
            raise DuplicateName(
                f"The encoder name {name!r} is taken by both {_place(ENCODERS[name].builder)} and "
                f"{_place(builder)}. Rename one of them."
            )
        ENCODERS[name] = RegisteredEncoder(builder, vectors)
        return builder

    return add


def _place(builder: Builder) -> str:
    return f"{builder.__module__}.{getattr(builder, '__qualname__', type(builder).__name__)}"


def lookup_encoder(name: str) -> RegisteredEncoder:
    def from_hub(input_shape: InputShape) -> nn.Module:
        hub = import_module("kshotbench.methods.layers.hub")
        network: nn.Module = hub.HubEncoder(name.removeprefix(HUB), input_shape)
        return network

    if name.startswith(HUB) and name != HUB:
        return RegisteredEncoder(from_hub, vectors=False)
    if name not in ENCODERS:
        raise unknown("encoder", name, [*ENCODERS, f"{HUB}NAME"])
    return ENCODERS[name]


def builder_of(name: str) -> Builder:
    return lookup_encoder(name).builder


class Encoder(nn.Module):
    """The network that `config.encoder` names: inputs [...,*task.image_shape] -> [...,size]

    The network itself is `blocks`. It sees the leading axes flattened into one, and with the
    setting `recentre`, the output of `recentring`.
    """

    def __init__(self, task: Task, config: Training) -> None:
        super().__init__()
        registered, self.input_shape = lookup_encoder(config.encoder), task.image_shape
        if len(task.image_shape) == 1 and not registered.vectors:
            raise InputError(
                f"The encoder {config.encoder} takes images, and these inputs are vectors. "
                "Use --set encoder=mlp."
            )
        defaults = registered.settings
        settings = {name: getattr(config, name) for name in defaults}
        if settings.get("filters") in (0, defaults.get("filters")):
            settings.pop("filters", None)
        self.recentring = Recentre() if config.recentre and len(task.image_shape) > 1 else None
        self.blocks = registered.builder(task.image_shape, **settings)
        if not isinstance(self.blocks, nn.Module):
            raise InputError(
                f"The function of the encoder {config.encoder} returned "
                f"{type(self.blocks).__name__}. Make it return an nn.Module."
            )
        self.built_by, self.frozen = registered.builder, False
        self._name = config.encoder + (f"-{config.filters}" if "filters" in settings else "")
        if config.encoder.startswith(HUB):  # Tables show no path, where the model is a folder.
            self._name = f"{HUB}{self.blocks.name}"
        self._size, self.views = output_size(self.blocks, self.input_shape), Views()
        if len(task.image_shape) > 1:
            self._check_zooms(config)
            self.views = Views(config.average_mirror, config.average_zoom, config.join_symmetries)
            self._size *= self.views.joined
        changes = ["recentred"] * bool(self.recentring) + self.views.labels
        changes += ["less its mean"] * config.subtract_mean
        self._name += f" ({', '.join(changes)})" if changes else ""
        self.feature_mean: Tensor | None
        mean = torch.zeros(self._size) if config.subtract_mean else None
        self.register_buffer("feature_mean", mean)  # The harness measures it after the pretraining.
        self._layout_when_built = self._layout_when_sized = self._layout()
        if config.freeze_encoder:
            self.freeze()

    def _check_zooms(self, config: Training) -> None:
        for name in ("average_zoom", "pretrain_zoom"):
            if (zoom := getattr(config, name)) == 1:
                continue
            shape = tuple(zoomed(torch.zeros(1, *self.input_shape), zoom).shape[1:])
            with suppress(RuntimeError):  # A linear layer was given maps of another size.
                if output_size(self.blocks, shape) == self._size:
                    continue
            raise InputError(
                f"With {name}={zoom:g} the encoder {config.encoder} would get images of "
                f"{shape[1]}x{shape[2]} pixels too, and it takes only one size. "
                "Use one that ends in a global mean, such as resnet9."
            )

    @property
    def size(self) -> int:
        """How many features it gives. It is measured again after a change to the layers."""
        if self._layout() != self._layout_when_sized:
            self.size = output_size(self, self.input_shape)
        return self._size

    @size.setter
    def size(self, size: int) -> None:
        self._size, self._layout_when_sized = size, self._layout()

    @property
    def modified(self) -> bool:
        """Whether it is any other network than the one that its name builds."""
        return type(self) is not Encoder or self._layout() != self._layout_when_built

    @property
    def name(self) -> str:
        """What tables show: the registered name, with the width if that is not the usual one."""
        return f"{self._name} (modified)" if self.modified else self._name

    def freeze(self) -> Self:
        """Keep the weights and batch norm's statistics as they are from now on."""
        self.frozen = True
        return self.requires_grad_(False).eval()

    def train(self, mode: bool = True) -> Self:
        return super().train(mode and not self.frozen)

    def forward(self, inputs: Tensor) -> Tensor:
        if self.frozen and inputs.dim() == 2 + len(self.input_shape):
            return self._frozen_features(inputs)
        if torch._C._are_functorch_transforms_active():
            with full_precision(inputs):  # Under vmap, batch norm takes no mixed precision.
                return over_leading_axes(self.compute, inputs, self.input_shape)
        return over_leading_axes(self.compute, inputs, self.input_shape)

    def compute(self, inputs: Tensor) -> Tensor:
        """[B,...] -> [B,size], never from a cache"""
        inputs = self.recentring(inputs) if self.recentring else inputs
        features = self.views.features(self.blocks, inputs)
        return features if self.feature_mean is None else features - self.feature_mean

    @per_image
    def _frozen_features(self, inputs: Tensor) -> Tensor:
        """They never change, so the harness can serve them from a cache in training too."""
        return over_leading_axes(self.compute, inputs, self.input_shape)

    def _layout(self) -> list[tuple[object, ...]]:
        return [
            (name, layer, type(layer), layer.extra_repr(), vars(layer).get("forward"))
            for name, layer in self.named_modules(remove_duplicate=False)
        ]


def over_leading_axes(
    network: Callable[[Tensor], Tensor], inputs: Tensor, input_shape: InputShape
) -> Tensor:
    """Apply a network that takes one batch axis to inputs that have any number of them."""
    leading = inputs.dim() - len(input_shape)
    outputs = network(inputs.reshape(-1, *inputs.shape[leading:]))
    return outputs.reshape(*inputs.shape[:leading], *outputs.shape[1:])


@torch.no_grad()
def output_size(network: nn.Module, input_shape: InputShape) -> int:
    """How many features a network gives, found by running it on two blank inputs."""
    modes = {layer: layer.training for layer in network.modules()}
    weights = (weight for weight in network.parameters() if weight.is_floating_point())
    like = next(weights, torch.empty(0))
    blanks = torch.zeros(2, *input_shape, dtype=like.dtype, device=like.device)
    features = network.eval()(blanks)
    for layer, training in modes.items():
        layer.training = training
    if not isinstance(features, Tensor) or features.dim() != 2 or len(features) != 2:
        found = list(features.shape) if isinstance(features, Tensor) else type(features).__name__
        raise InputError(
            f"An encoder must map [B,...] to a tensor [B,F], and this one maps "
            f"{list(blanks.shape)} to {found}. End it with pooling or nn.Flatten()."
        )
    return features.shape[1]


def name_of(encoder: nn.Module) -> str:
    """What tables show for any module that a method holds as its encoder."""
    return encoder.name if isinstance(encoder, Encoder) else f"custom {type(encoder).__name__}"


def is_frozen(encoder: nn.Module) -> bool:
    return isinstance(encoder, Encoder) and encoder.frozen


def has_weights(module: nn.Module) -> bool:
    return next(module.parameters(), None) is not None
