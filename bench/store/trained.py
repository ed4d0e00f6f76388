"""Finding a trained model by its weights, its record, or the results folder that holds it."""

from pathlib import Path
from typing import NamedTuple

from kshotbench.bench.store import fitted, records, weights
from kshotbench.bench.store.records import Origin, Record
from kshotbench.errors import InputError

SHARED_ENCODER = "shared-encoder"
"""The method's name in the weights of a pretraining."""


class Trained(NamedTuple):
    origin: Origin
    weights: Path | None
    """None for a method that trains nothing."""
    record: Record | None


def find(path: Path) -> Trained:
    if not path.exists():
        raise InputError(f"There is no run at {path}. Give weights, a record or a results folder.")
    if path.suffix == ".onnx":
        raise InputError(f"{path} is for onnxruntime. Give the .safetensors file from `fit`.")
    if fitted.holds_classifier(path):
        raise InputError(f"{path} is a fitted classifier, and no run. Use it with `predict`.")
    if path.suffix == ".safetensors":
        origin = weights.about(path).origin
        if origin.method == SHARED_ENCODER:
            raise InputError(f"{path} holds only a pretrained encoder. Give a method's record.")
        return Trained(origin, path, None)
    found = records.locate([path]) if path.is_dir() else [(path, records.load(path))]
    runs = {_identity(record): (file, record) for file, record in found[::-1]}
    if len(runs) != 1:
        some = ", ".join(str(file) for file, _ in list(runs.values())[-3:])
        remedy = f"Name the record of one, such as {some}." if runs else "Run a suite first."
        raise InputError(f"{path} holds {len(runs)} runs. {remedy}")
    ((file, record),) = runs.values()
    if record.submitted:
        raise InputError(f"{file} holds only the answers of another program, and no model.")
    if not record.weights:
        return Trained(record.origin, None, record)
    name = Path(record.weights).name
    for folder in (file.parent.parent / "weights", file.parent):
        if (folder / name).exists():
            return Trained(record.origin, folder / name, record)
    raise InputError(f"The weights of {file} are missing. Put {name} beside it.")


def _identity(record: Record) -> str:
    """Cells that differ only in their test, or that share a pretraining, are one run."""
    cell = record.cell
    return repr((cell.method, cell.settings, record.weights or cell.dataset))
