"""Trained weights: one safetensors file for each training, with its history in the metadata."""

from pathlib import Path

import safetensors.torch
from safetensors import SafetensorError, safe_open

from kshotbench.bench.records import History
from kshotbench.files import replacing
from kshotbench.methods.base import Method

FORMAT = "1"


def save(model: Method, history: History, path: Path) -> None:
    tensors = {name: value.cpu().contiguous().clone() for name, value in model.state_dict().items()}
    metadata = {"format": FORMAT, "history": history.model_dump_json()}
    with replacing(path) as file:
        file.write(safetensors.torch.save(tensors, metadata))


def history_of(path: Path) -> History | None:
    """None unless the file is there and whole."""
    try:
        with safe_open(path, "pt") as file:
            return History.model_validate_json(file.metadata()["history"])
    except (FileNotFoundError, SafetensorError):
        return None


def load(model: Method, path: Path) -> None:
    model.load_state_dict(safetensors.torch.load_file(path))
