"""Trained weights: one safetensors file for each training, with its history and origin."""

import json
from collections.abc import Mapping
from pathlib import Path

import safetensors.torch
from safetensors import SafetensorError, safe_open
from torch import Tensor

from kshotbench.bench.store.records import History, Origin, Stored
from kshotbench.errors import InputError
from kshotbench.files import replacing
from kshotbench.methods.contract.base import Method

FORMAT = "2"
"""Format 2 only adds metadata to format 1."""


def write_tensors(tensors: Mapping[str, Tensor], metadata: dict[str, str], path: Path) -> None:
    apart = {name: value.detach().cpu().contiguous().clone() for name, value in tensors.items()}
    with replacing(path) as file:
        file.write(safetensors.torch.save(apart, metadata))


class About(Stored):
    """The metadata of a weights file. Each field is stored as JSON under its name."""

    history: History
    origin: Origin
    pretraining: History | None = None
    classes: list[str] | None = None
    """Digests of the names of the training and validation classes. Format 1 does not have them."""


def save(state: Mapping[str, Tensor], about: About, path: Path) -> None:
    fields = {key: json.dumps(value) for key, value in about.model_dump(mode="json").items()}
    write_tensors(state, {"format": FORMAT, **fields}, path)


def history_of(path: Path) -> History | None:
    """None unless the file is there and whole."""
    try:
        with safe_open(path, "pt") as file:
            return History.model_validate_json(file.metadata()["history"])
    except (FileNotFoundError, SafetensorError):
        return None


def about(path: Path) -> About:
    try:
        with safe_open(path, "pt") as file:
            metadata = file.metadata()
        if int(metadata.pop("format")) > int(FORMAT):
            raise InputError(f"{path} is in a newer format. Upgrade kshotbench to read it.")
        return About.model_validate({key: json.loads(text) for key, text in metadata.items()})
    except (SafetensorError, AttributeError, KeyError, TypeError, ValueError):
        raise InputError(
            f"{path} is damaged, or was not written by `kshotbench run` or `fit`."
        ) from None


def load(model: Method, path: Path) -> None:
    about(path)
    model.load_state_dict(safetensors.torch.load_file(path))
