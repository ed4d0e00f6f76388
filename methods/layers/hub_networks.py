"""Loading a pretrained image model of transformers or timm, with every weight from its files."""

import json
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib import import_module
from importlib.util import find_spec
from inspect import signature
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from kshotbench.methods.layers.hub_files import weights_in

PILLOW_FILTERS = {0: "nearest", 2: "bilinear"}
"""By Pillow's numbers. Bicubic stands in for the filters that torch lacks."""


class Unsupported(Exception):
    """Why a model cannot serve as an encoder, and the remedy."""


class Preprocessing(NamedTuple):
    """How the model's authors prepare an image."""

    side: int
    mean: Sequence[float]
    std: Sequence[float]
    """Both are for pixels in [0, 1]."""
    interpolation: str
    crop_share: float
    """The share of each side that their centre crop keeps."""


def load(folder: Path, resolution: int) -> tuple[nn.Module, Preprocessing]:
    """A network from prepared images [B,C,side,side] to features [B,F], and how to prepare them.

    A `resolution` of zero means the model's own.
    """
    config = json.loads((folder / "config.json").read_bytes())
    from_timm = "architecture" in config or config.get("model_type") == "timm_wrapper"
    with warnings.catch_warnings(), torch.random.fork_rng([]):
        warnings.filterwarnings("ignore", module="torchvision")  # Its image reader is not used.
        return (_from_timm if from_timm else _from_transformers)(folder, resolution)


def _from_timm(folder: Path, resolution: int) -> tuple[nn.Module, Preprocessing]:
    if not find_spec("timm"):
        raise Unsupported('it needs timm. Install the extra: pip install ".[timm]".')
    timm, source = import_module("timm"), f"local-dir:{folder}"
    usual = json.loads((folder / "config.json").read_bytes())
    usual = usual.get("pretrained_cfg", usual)
    size = {"img_size": resolution} if resolution and usual.get("fixed_input_size") else {}
    # The classifier is dropped after loading: without one, timm would not insist on every weight.
    network = timm.create_model(source, pretrained=True, **size)
    network.reset_classifier(0)
    data = timm.data.resolve_model_data_config(network)
    side = resolution or data["input_size"][-1]
    interpolation = data["interpolation"]
    interpolation = interpolation if interpolation in PILLOW_FILTERS.values() else "bicubic"
    return network, Preprocessing(side, data["mean"], data["std"], interpolation, data["crop_pct"])


class TransformersNetwork(nn.Module):
    """The image side of a transformers model. It gives the pooled output, else the class token."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.tower = getattr(model, "vision_model", model)
        self.projection = getattr(model, "visual_projection", nn.Identity())
        arguments = signature(self.tower.forward).parameters
        if "pixel_values" not in arguments or model.config.is_encoder_decoder:
            raise Unsupported("it is no image encoder. Use one such as facebook/dinov2-small.")
        self.interpolates = "interpolate_pos_encoding" in arguments
        self.has_class_token = any("cls_token" in name for name, _ in model.named_parameters())
        self.masks_patches = "noise" in arguments
        if self.masks_patches:  # A masked autoencoder would drop most of them, at random.
            self.tower.config.mask_ratio = 0.0

    def forward(self, pixels: Tensor) -> Tensor:
        config, options = self.tower.config, dict[str, object]()
        if self.interpolates and pixels.shape[-1] != getattr(config, "image_size", None):
            options["interpolate_pos_encoding"] = True
        if self.masks_patches:  # The patches are sorted by this noise, so they keep their order.
            order = torch.arange((pixels.shape[-1] // config.patch_size) ** 2, device=pixels.device)
            options["noise"] = order.expand(len(pixels), -1)
        output = self.tower(pixel_values=pixels, **options)
        features = getattr(output, "pooler_output", None)
        if features is None and not self.has_class_token:
            raise Unsupported("it has neither a pooled output nor a class token. Use another.")
        features = output.last_hidden_state[:, 0] if features is None else features
        projected: Tensor = self.projection(features.flatten(1))
        return projected


def _from_transformers(folder: Path, resolution: int) -> tuple[nn.Module, Preprocessing]:
    transformers = import_module("transformers")
    with _silenced(transformers.logging):
        config = transformers.AutoConfig.from_pretrained(folder, trust_remote_code=False)
        projected = "CLIPVisionModelWithProjection" in (config.architectures or ())
        kind = transformers.CLIPVisionModelWithProjection if projected else transformers.AutoModel
        model, report = kind.from_pretrained(
            folder,
            use_safetensors="safetensors" in weights_in(folder)[0].name,
            weights_only=True,
            trust_remote_code=False,
            output_loading_info=True,
        )
        missing = set(report["missing_keys"])
        if any(name.startswith("pooler.") for name in missing):
            model.pooler = None  # A classifier's checkpoint has none, so it would be random.
        network = TransformersNetwork(model)
        _require_loaded(model, network, missing)
        processor = transformers.AutoImageProcessor.from_pretrained(folder, trust_remote_code=False)
    return network, _preprocessing(processor.to_dict(), resolution)


def _require_loaded(model: nn.Module, network: nn.Module, missing: set[str]) -> None:
    """Weights that are missing from the files may be only those that `network` leaves out."""
    used = {id(tensor) for tensor in network.state_dict(keep_vars=True).values()}
    random = [
        name
        for name, tensor in model.state_dict(keep_vars=True).items()
        if name in missing and id(tensor) in used and tensor.is_floating_point()
    ]
    if random:
        raise Unsupported(
            f"its files lack {len(random)} of its weights, such as {random[0]}, which would be "
            "random. Use a whole checkpoint."
        )


def _preprocessing(processor: dict[str, Any], resolution: int) -> Preprocessing:
    resized = _side(processor.get("size"))
    cropped = _side(processor.get("crop_size")) if processor.get("do_center_crop") else None
    side = resolution or cropped or resized
    if not side:
        raise Unsupported("it names no image size. Set `resolution`.")
    share = cropped / resized if cropped and resized else 1.0
    if processor.get("crop_pct") and resized and resized < 384:  # The rule of ConvNeXt and ResNet.
        share = processor["crop_pct"]
    # The processor's mean and deviation are for bytes times its factor.
    scale = 255 * (processor.get("rescale_factor", 1 / 255) if processor.get("do_rescale") else 1)
    mean, std = torch.zeros(1), torch.ones(1)
    if processor.get("do_normalize"):
        mean, std = torch.tensor(processor["image_mean"]), torch.tensor(processor["image_std"])
    if processor.get("rescale_offset") or processor.get("do_flip_channel_order"):
        raise Unsupported("it shifts or reorders the colours in a way of its own. Use another.")
    if processor.get("include_top"):  # EfficientNet divides by the deviation twice.
        std = std * std
    mean, std = (moment.reshape(-1) / scale for moment in (mean, std))
    interpolation = PILLOW_FILTERS.get(processor.get("resample", 3), "bicubic")
    return Preprocessing(side, mean.tolist(), std.tolist(), interpolation, min(share, 1))


def _side(size: dict[str, int] | None) -> int | None:
    return (size.get("shortest_edge") or size.get("height")) if size else None


@contextmanager
def _silenced(logging: Any) -> Iterator[None]:
    """Transformers would list the weights that it found and missed. They are checked here."""
    verbosity = logging.get_verbosity()
    logging.set_verbosity(logging.CRITICAL)
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
