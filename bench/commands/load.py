"""`load`: a trained model, as a PyTorch module in the user's own program."""

from collections.abc import Sequence
from pathlib import Path

from kshotbench.bench.cell.hardware import choose_device
from kshotbench.bench.cell.labelling import restore
from kshotbench.bench.commands.fit.classifier import Classifier
from kshotbench.bench.store import fitted, trained
from kshotbench.errors import InputError
from kshotbench.methods.contract.base import Method
from kshotbench.methods.contract.discovery import load_plugin


def load(
    run: str | Path,
    *,
    ways: int | None = None,
    plugins: Sequence[str | Path] = (),
    device: str | None = "cpu",
) -> Method | Classifier:
    """The method of a run with its trained weights, in evaluation mode, or a fitted classifier.

    `run` is a weights file, a record, or a results folder that holds one run. The model is built
    for `ways` classes: by default those of the record's task, or else those that it was trained on.

    For a file from `fit`, it is a `Classifier`, whose `predict` takes files, images and arrays.
    """
    for file in plugins:
        load_plugin(file)
    path = Path(run).expanduser()
    if fitted.holds_classifier(path):
        if ways:
            raise InputError(f"{run} holds its own classes. Leave `ways` out.")
        return Classifier.open(path, choose_device(device))
    origin, file_of_weights, record = trained.find(path)
    task = record.cell.task if record and path.is_file() else origin.task
    model = restore(origin, file_of_weights, ways or task.ways, examples=0)
    return model.to(choose_device(device)).eval()
