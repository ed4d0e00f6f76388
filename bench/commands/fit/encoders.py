"""The encoders that `fit` compares, and how the chosen one is stored and built again."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from kshotbench.bench.spec.suite import validate
from kshotbench.bench.store.fitted import EncoderSpec
from kshotbench.datasets.custom.examples import Examples
from kshotbench.datasets.custom.originals import undistorted
from kshotbench.datasets.io.pictures import Preparation
from kshotbench.errors import InputError
from kshotbench.methods.contract.base import Task
from kshotbench.methods.layers import hub_files
from kshotbench.methods.layers.encoders import HUB
from kshotbench.methods.layers.hub import HubEncoder
from kshotbench.methods.pretrained import Pretrained

USUAL_MODEL = HUB + Pretrained.Config().model
MOST_FOR_PIXELS = 2000
"""With more images than this, `pixels` is tried only if it is asked for."""
BLOCKS, PIXELS_SIDE = 16, 64
"""`pixels` takes the mean colours of so many blocks a side, from images of that size if no model
needs others."""
FOR_VECTORS = {"unit": True, "standardised": False}
"""For each name, whether it scales a vector to unit length. Embeddings tend to want that, and
measurements in different units want each feature standardised."""


class Encoder(NamedTuple):
    spec: EncoderSpec
    network: nn.Module
    """Prepared inputs [B,...] -> features [B,F]"""
    encode: Callable[[Tensor], Tensor]
    """The same but for the features' lengths, through the feature cache if there is one."""
    files: Callable[[], Mapping[str, Tensor]] = dict
    """The bytes of a model's files by name, if the hub does not have them."""


def preparation_for(spec: EncoderSpec) -> Preparation:
    return undistorted(spec.side, spec.crop)


def names_to_try(given: Sequence[str], examples: Examples) -> list[str]:
    vectors, count = examples.are_vectors, len(examples.names)
    for name in given:
        if vectors and name not in FOR_VECTORS:
            raise InputError(f"{name!r} is no encoder of vectors. Give unit or standardised.")
        if not vectors and name != "pixels" and not (name.startswith(HUB) and name != HUB):
            raise InputError(f"{name!r} is no encoder of images. Give hub:NAME or pixels.")
    if given:
        return list(dict.fromkeys(given))
    if vectors:
        are_embeddings = np.allclose(np.linalg.norm(examples.arrays, axis=1), 1, atol=0.01)
        return ["unit"] if are_embeddings else list(FOR_VECTORS)
    return [USUAL_MODEL, *["pixels"] * (count <= MOST_FOR_PIXELS)]


def build(
    names: Sequence[str], resolution: int, crops: Sequence[bool], device: torch.device
) -> dict[str, Encoder]:
    """By the names that tables show. Models with the same short name are numbered."""
    models = [name for name in names if name.startswith(HUB)]
    found = [_from_hub(name, resolution, crop, device) for name in models for crop in crops]
    if "pixels" in names:
        # It takes the first model's images, so that no file is decoded again for it.
        side, crop = (found[0].spec.side, found[0].spec.crop) if found else (PIXELS_SIDE, False)
        spec = EncoderSpec(name="pixels", kind="pixels", unit_length=False, side=side, crop=crop)
        found.append(_plain(spec))
    for name in (name for name in names if name in FOR_VECTORS):
        found.append(_plain(EncoderSpec(name=name, kind="vectors", unit_length=FOR_VECTORS[name])))
    built: dict[str, Encoder] = {}
    for place, encoder in enumerate(found, 1):
        name = encoder.spec.name + f" ({place})" * (encoder.spec.name in built)
        built[name] = encoder._replace(spec=encoder.spec.model_copy(update={"name": name}))
    return built


def _from_hub(name: str, resolution: int, crop: bool, device: torch.device) -> Encoder:
    model = name.removeprefix(HUB)
    values = {"model": model, "resolution": resolution, "crop": crop}
    # Any size of image serves here: the model scales what it is given.
    method = Pretrained(Task(2, 1, (3, 16, 16)), validate(Pretrained.Config, values, name))
    network = method.to(device).eval().network
    spec = EncoderSpec(
        name=HUB + network.name + " (centre)" * crop,
        kind="hub",
        unit_length=True,
        side=network.scaled_side,
        crop=crop,
        resolution=resolution,
        model=hub_files.pinned(model),
        digest=hub_files.digest_of(model),
    )

    def files() -> dict[str, Tensor]:
        paths = [] if spec.model else hub_files.files_of(model)
        return {path.name: torch.from_numpy(np.fromfile(path, np.uint8)) for path in paths}

    return Encoder(spec, network, lambda images: method.embed(images[None])[0], files)


def _plain(spec: EncoderSpec) -> Encoder:
    blocks = nn.Sequential(nn.AvgPool2d(max(1, spec.side // BLOCKS)), nn.Flatten())
    network = blocks if spec.kind == "pixels" else nn.Identity()
    return Encoder(spec, network, network)


def restore(spec: EncoderSpec, files: Mapping[str, Tensor]) -> Encoder:
    """From what a fitted file says of it, and the model's files that it may hold."""
    if spec.kind != "hub":
        return _plain(spec)
    if reason := hub_files.unavailable():
        raise InputError(f"The encoder {spec.name} cannot be loaded. {reason}")
    with TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        for name in filter(hub_files.is_model_file, files):
            Path(folder, name).write_bytes(files[name].numpy().tobytes())
        source = spec.model or folder
        if hub_files.digest_of(source) != spec.digest:
            raise InputError(
                f"The files of {spec.model or spec.name} are not those that the classifier was "
                "fitted with. Run `kshotbench fit` again."
            )
        network = HubEncoder(source, (3, spec.side, spec.side), spec.resolution, spec.crop)
    return Encoder(spec, network.requires_grad_(False).eval(), network, lambda: files)
