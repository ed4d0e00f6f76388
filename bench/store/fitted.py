"""The file that `fit` writes: safetensors, with JSON metadata. Opening it runs no code."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Literal

import safetensors.torch
from pydantic import Field
from safetensors import SafetensorError, safe_open
from torch import Tensor

from kshotbench.bench.store.records import Confusions, Stored
from kshotbench.bench.store.weights import write_tensors
from kshotbench.errors import InputError

KEY, FORMAT = "classifier_format", 1


class EncoderSpec(Stored):
    """All that it takes to turn an input into the features that the head was fitted to."""

    name: str
    """For tables."""
    kind: Literal["hub", "pixels", "vectors"]
    unit_length: bool
    """Whether features are scaled to unit length. If not, each one is standardised."""
    side: Annotated[int, Field(ge=0, le=2048)] = 0
    """Of the square that images are brought to."""
    crop: bool = False
    resolution: Annotated[int, Field(ge=0, le=1024)] = 0
    model: str = ""
    """NAME@COMMIT on the hub. Empty if the model's own files are in this one."""
    digest: str = ""
    """Of the model's files."""


class Tried(Stored):
    """A candidate, with its own cross-validation. The best one's is flattered by the choice."""

    encoder: str
    head: str
    accuracy: float
    loss: float


class Summary(Stored):
    """What `fit` found. Accuracies and rates are in percent."""

    accuracy: float
    interval: tuple[float, float]
    examples: int
    """That the head was fitted to."""
    held_out: int
    """The user's own test inputs, which then give `accuracy`. Zero if cross-validation does."""
    folds: int
    head: str
    false_rejections: float
    confusions: Confusions
    tried: list[Tried]
    curve: list[tuple[float, float]]
    """The cross-validated accuracy against the mean number of examples of a class."""


class About(Stored):
    classes: list[str]
    encoder: EncoderSpec
    features: int
    value_range: tuple[float, float] | None = None
    columns: list[str]
    """These two are as in `Origin`."""
    summary: Summary
    version: str
    """Of kshotbench."""


def holds_classifier(path: Path) -> bool:
    try:
        with safe_open(path, "pt") as file:
            return KEY in (file.metadata() or {})
    except (SafetensorError, OSError):
        return False


def save(about: About, tensors: Mapping[str, Tensor], path: Path) -> None:
    write_tensors(tensors, {KEY: str(FORMAT), "about": about.model_dump_json()}, path)


def load(path: Path) -> tuple[About, dict[str, Tensor]]:
    try:
        with safe_open(path, "pt") as file:
            metadata = file.metadata()
        if int(metadata[KEY]) > FORMAT:
            raise InputError(f"{path} is in a newer format. Upgrade kshotbench to read it.")
        return About.model_validate_json(metadata["about"]), safetensors.torch.load_file(path)
    except (SafetensorError, KeyError, TypeError, ValueError):
        raise damaged(path) from None


def damaged(path: Path) -> InputError:
    return InputError(f"{path} is damaged. Fetch it again, or run `kshotbench fit` again.")
