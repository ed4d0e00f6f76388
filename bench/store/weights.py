"""Trained weights: one safetensors file for each training, with its history and origin."""

from collections.abc import Mapping
from pathlib import Path

import safetensors.torch
from safetensors import SafetensorError, safe_open
from torch import Tensor

from kshotbench.bench.store.records import History, Origin
from kshotbench.errors import InputError
from kshotbench.files import replacing
from kshotbench.methods.contract.base import Method

FORMAT = "1"


def write_tensors(tensors: Mapping[str, Tensor], metadata: dict[str, str], path: Path) -> None:
    apart = {name: value.detach().cpu().contiguous().clone() for name, value in tensors.items()}
    with replacing(path) as file:
        file.write(safetensors.torch.save(apart, metadata))


def save(state: Mapping[str, Tensor], history: History, origin: Origin, path: Path) -> None:
    about = {"history": history.model_dump_json(), "origin": origin.model_dump_json()}
    write_tensors(state, {"format": FORMAT, **about}, path)


def history_of(path: Path) -> History | None:
    """None unless the file is there and whole."""
    try:
        with safe_open(path, "pt") as file:
            return History.model_validate_json(file.metadata()["history"])
    except (FileNotFoundError, SafetensorError):
        return None


def origin_of(path: Path) -> Origin:
    try:
        with safe_open(path, "pt") as file:
            metadata = file.metadata()
        if int(metadata["format"]) > int(FORMAT):
            raise InputError(f"{path} is in a newer format. Upgrade kshotbench to read it.")
        return Origin.model_validate_json(metadata["origin"])
    except (SafetensorError, KeyError, TypeError, ValueError):
        raise InputError(f"{path} is damaged, or was not written by `kshotbench run`.") from None


def load(model: Method, path: Path) -> None:
    origin_of(path)
    model.load_state_dict(safetensors.torch.load_file(path))
