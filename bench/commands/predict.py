"""`predict`: labelling new inputs with a trained run and a few examples of each class."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from torch import Tensor

from kshotbench.bench.cell.hardware import choose_device
from kshotbench.bench.cell.labelling import probabilities, restore
from kshotbench.bench.store import trained
from kshotbench.bench.store.records import Origin
from kshotbench.console import messages
from kshotbench.datasets.custom import new_inputs
from kshotbench.datasets.custom.examples import Examples
from kshotbench.datasets.episodes.render import to_unit
from kshotbench.datasets.io import depth
from kshotbench.datasets.io.decoding import check_size
from kshotbench.datasets.io.pictures import Preparation
from kshotbench.datasets.io.sources import fingerprint
from kshotbench.errors import InputError
from kshotbench.methods.contract.discovery import load_plugin

AT_ONCE = 256
MOST_EXAMPLES = 20_000

Arrays = list[NDArray[Any]]


def predict(
    model: str | Path,
    support: object,
    images: object,
    *,
    plugins: Sequence[str | Path] = (),
    device: str | None = None,
) -> pd.DataFrame:
    """The `path`, `label` and `probability` of each image or vector, in the order given.

    `model` is a weights file, a record, or a results folder that holds one run. `support` is the
    path of a dataset, such as a folder with a folder for each class, or (input, label) pairs.
    `images` is a file, a folder, a PIL image, an array or a tensor, or a list of those. The `path`
    of an input that is no file says where it was, such as "input 3".
    """
    with messages(), ExitStack() as stack:
        for file in plugins:
            load_plugin(file)
        origin, file_of_weights, *_ = trained.find(Path(model).expanduser())
        parts = new_inputs.queries(images, len(origin.image_shape), stack)
        listing = new_inputs.support(support, stack)
        names = [item.label for item in listing.items]
        classes = {name: label for label, name in enumerate(sorted(set(names)))}
        if len(classes) < 2 or len(names) > MOST_EXAMPLES:
            raise InputError(
                f"The support set has {len(names):,} examples in {len(classes)} classes. Give at "
                f"least 2 classes, each in a folder of its own, and at most {MOST_EXAMPLES:,}."
            )
        target = choose_device(device)
        learner = restore(origin, file_of_weights, len(classes), len(names)).to(target).eval()
        examples, *queries = _prepared([Examples(listing), *parts], origin)
    # Sorting by content shuffles the classes together, as in training.
    order = sorted(range(len(names)), key=lambda row: (fingerprint(examples[row]), names[row]))
    labels = torch.tensor([classes[names[row]] for row in order])
    shown = _tensor([examples[row] for row in order])
    batches = _batches([query for part in queries for query in part])
    best, choices = probabilities(learner, shown, labels, batches, target).max(-1)
    return pd.DataFrame(
        {
            "path": [path for part in parts for path in part.shown_names],
            "label": np.array(list(classes), object)[choices.tolist()].tolist(),
            "probability": best.tolist(),
        }
    )


def _prepared(parts: Sequence[Examples], origin: Origin) -> list[Arrays]:
    """The support set and then the queries, each as the model's training inputs were."""
    wanted = "images" if len(origin.image_shape) == 3 else f"vectors of {origin.image_shape[0]}"
    for part in parts:
        found = f"vectors of {len(part.arrays[0])}" if part.are_vectors else "images"
        if found != wanted:
            raise InputError(f"This model takes {wanted}, not {found} such as {part.names[0]}.")
    if wanted != "images":
        return [part.vectors(list(origin.columns) or parts[0].features) for part in parts]
    channels, height, width = origin.image_shape
    check_size(sum(len(part.names) for part in parts), max(height, width), channels)
    # The queries have a say in the scale only if neither the model nor the support set has one.
    value_range = depth.reconcile(origin.value_range, parts[0].value_range)
    value_range = value_range or depth.choose_range(s for part in parts for s in part.deep_samples)
    if not origin.value_range:
        value_range = depth.widened(value_range)
    how = Preparation(height, width, channels, origin.inverted, origin.filtered, value_range)
    return [part.prepared(how) for part in parts]


def _batches(inputs: Arrays) -> Iterator[Tensor]:
    return (_tensor(inputs[start : start + AT_ONCE]) for start in range(0, len(inputs), AT_ONCE))


def _tensor(inputs: Arrays) -> Tensor:
    batch = torch.from_numpy(np.stack(inputs))
    return batch if batch.is_floating_point() else to_unit(batch)
