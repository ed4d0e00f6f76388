"""`predict`: labelling new images with a trained run and a few examples of each class."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from kshotbench.bench import records, weights
from kshotbench.bench.hardware import choose_device
from kshotbench.bench.records import Origin, Record
from kshotbench.bench.suite import validate
from kshotbench.console import messages
from kshotbench.datasets import layouts, own
from kshotbench.datasets.bank import Bytes
from kshotbench.datasets.decoding import check_size, decode
from kshotbench.datasets.pictures import Preparation
from kshotbench.datasets.render import to_unit
from kshotbench.datasets.sources import Tree, fingerprint
from kshotbench.errors import InputError
from kshotbench.methods.base import Method, Task
from kshotbench.methods.discovery import load_plugin, lookup

log = logging.getLogger("kshotbench")

AT_ONCE = 256
MOST_EXAMPLES = 20_000


def predict(
    model: str | Path,
    support: str | Path,
    images: str | Path | Sequence[str | Path],
    *,
    plugins: Sequence[str | Path] = (),
    device: str | None = None,
) -> pd.DataFrame:
    """The `path`, `label` and `probability` of each image.

    `model` is a weights file, a record, or a results folder that holds one run. `support` has a
    folder for each class. `images` are files, or folders that are searched for images.
    """
    with messages():
        for file in plugins:
            load_plugin(file)
        origin, file_of_weights = _find(Path(model).expanduser())
        wanted = [images] if isinstance(images, str | Path) else images
        paths = [path for given in wanted for path in _pictures(Path(given).expanduser())]
        channels, height, width = origin.image_shape
        how = Preparation(height, width, channels, origin.inverted, origin.filtered)
        check_size(len(paths), max(height, width), channels)
        classes, examples, labels = _support(Path(support).expanduser(), how)
        target = choose_device(device)
        learner = _build(origin, file_of_weights, len(classes), len(labels)).to(target).eval()
        queries = decode(Tree(Path()), paths, how)
    best: list[tuple[float, int]] = []
    with torch.no_grad():
        state = learner.adapt(examples.to(target), labels[None].to(target))
        for start in range(0, len(queries), AT_ONCE):
            logits = learner.predict(state, _tensor(queries[start : start + AT_ONCE]).to(target))
            best += zip(*(part.tolist() for part in logits[0].softmax(-1).max(-1)), strict=True)
    rows = [(path, classes[label], p) for path, (p, label) in zip(paths, best, strict=True)]
    return pd.DataFrame(rows, columns=["path", "label", "probability"])


def _tensor(images: Sequence[Bytes]) -> Tensor:
    return to_unit(torch.from_numpy(np.stack(images))[None])


def _pictures(path: Path) -> Iterator[str]:
    if not path.is_dir():
        yield str(path)
        return
    names = list(filter(layouts.is_picture, Tree(path).names))
    if not names:
        raise InputError(f"{path} holds no images. Check the path.")
    yield from (str(path / name) for name in names)


def _support(path: Path, how: Preparation) -> tuple[list[str], Tensor, Tensor]:
    """The classes, and the examples with their labels, shuffled as in training."""
    if not path.exists():
        raise InputError(f"There is no support folder {path}. Check the path.")
    tree, items = own.listed(path)
    classes = sorted({item.label for item in items})
    if len(classes) < 2 or len(items) > MOST_EXAMPLES:
        raise InputError(
            f"{path} has {len(items):,} images in {len(classes)} classes. Give at least 2 classes, "
            f"each in a folder of its own, and at most {MOST_EXAMPLES:,} images."
        )
    with tree:
        images = decode(tree, [item.file for item in items], how)
    places = {name: place for place, name in enumerate(classes)}
    order = sorted(range(len(items)), key=lambda i: (fingerprint(images[i]), items[i].label))
    labels = torch.tensor([places[items[index].label] for index in order])
    return classes, _tensor([images[index] for index in order]), labels


def _find(path: Path) -> tuple[Origin, Path | None]:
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


def _build(origin: Origin, file: Path | None, ways: int, examples: int) -> Method:
    if origin.protocol == "online":
        raise InputError("This model was trained online. Use one from the episodic protocol.")
    cls = lookup(origin.method).cls
    config = validate(cls.Config, origin.settings, origin.method)
    shape = origin.task
    task = Task(shape.ways, shape.shots, origin.image_shape, train_classes=origin.train_classes)
    with torch.random.fork_rng([]):
        model = cls(replace(task, ways=ways), config)
    try:
        if file:
            weights.load(model, file)
    except RuntimeError:
        if ways == task.ways:
            raise InputError(f"{file} does not fit {origin.method}'s code. Train again.") from None
        raise InputError(
            f"This {origin.method} is tied to {task.ways} classes, and the support set has {ways}. "
            f"Train it with --task {ways}w{shape.shots}s, or use protonet or finetune."
        ) from None
    if examples > model.capacity():
        raise InputError(
            f"This {origin.method} holds {model.capacity()} examples, and the support set has "
            f"{examples}. Use fewer, or train it with more shots."
        )
    if model.transductive:
        log.warning("%s is transductive: each answer depends on the other images.", origin.method)
    return model
