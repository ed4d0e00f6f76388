"""Finding a trained model by its weights, its record, or the results folder that holds it."""

from pathlib import Path

from kshotbench.bench.store import records, weights
from kshotbench.bench.store.records import Origin, Record
from kshotbench.errors import InputError


def find(path: Path) -> tuple[Origin, Path | None]:
    """How the model was made, and its weights if it has any."""
    if not path.exists():
        raise InputError(f"There is no run at {path}. Give weights, a record or a results folder.")
    if path.suffix == ".safetensors":
        return weights.origin_of(path), path
    found = records.locate([path]) if path.is_dir() else [(path, records.load(path))]
    runs = {_identity(record): (file, record) for file, record in found[::-1]}
    if len(runs) != 1:
        some = ", ".join(str(file) for file, _ in list(runs.values())[-3:])
        remedy = f"Name the record of one, such as {some}." if runs else "Run a suite first."
        raise InputError(f"{path} holds {len(runs)} runs. {remedy}")
    ((file, record),) = runs.values()
    if not record.weights:
        return record.origin, None
    name = Path(record.weights).name
    for folder in (file.parent.parent / "weights", file.parent):
        if (folder / name).exists():
            return record.origin, folder / name
    raise InputError(f"The weights of {file} are missing. Put {name} beside it.")


def _identity(record: Record) -> str:
    """Cells that differ only in their test, or that share a pretraining, are one run."""
    cell = record.cell
    return repr((cell.method, cell.settings, cell.dataset, record.weights))
