"""`predict`: labelling new images with a trained run and a few examples of each class."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from kshotbench.bench.cell.hardware import choose_device
from kshotbench.bench.cell.labelling import probabilities, restore
from kshotbench.bench.store import trained
from kshotbench.console import messages
from kshotbench.datasets.bank import Bytes
from kshotbench.datasets.custom import layouts, own
from kshotbench.datasets.episodes.render import to_unit
from kshotbench.datasets.io.decoding import check_size, decode
from kshotbench.datasets.io.pictures import Preparation
from kshotbench.datasets.io.sources import Tree, fingerprint
from kshotbench.errors import InputError
from kshotbench.methods.contract.discovery import load_plugin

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
        origin, file_of_weights = trained.find(Path(model).expanduser())
        wanted = [images] if isinstance(images, str | Path) else images
        paths = [path for given in wanted for path in _pictures(Path(given).expanduser())]
        channels, height, width = origin.image_shape
        how = Preparation(height, width, channels, origin.inverted, origin.filtered)
        check_size(len(paths), max(height, width), channels)
        classes, examples, labels = _support(Path(support).expanduser(), how)
        target = choose_device(device)
        learner = restore(origin, file_of_weights, len(classes), len(labels)).to(target).eval()
        queries = decode(Tree(Path()), paths, how)
    chances = probabilities(learner, examples[0], labels, _batches(queries), target)
    best = zip(*(part.tolist() for part in chances.max(-1)), strict=True)
    rows = [(path, classes[label], p) for path, (p, label) in zip(paths, best, strict=True)]
    return pd.DataFrame(rows, columns=["path", "label", "probability"])


def _batches(images: Sequence[Bytes]) -> Iterator[Tensor]:
    return (_tensor(images[start : start + AT_ONCE])[0] for start in range(0, len(images), AT_ONCE))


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
