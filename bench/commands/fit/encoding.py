"""From a user's labelled inputs to their features, with copies found and test images set aside."""

import logging
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import adaptive_avg_pool2d

from kshotbench.bench.commands.fit.encoders import Encoder, preparation_for
from kshotbench.bench.commands.fit.progress import progress
from kshotbench.bench.commands.fit.selection import Labelled
from kshotbench.bench.report.entries import group
from kshotbench.datasets.custom import assembly
from kshotbench.datasets.custom.examples import Examples
from kshotbench.datasets.custom.listing import Item
from kshotbench.datasets.custom.names import some
from kshotbench.datasets.episodes.render import to_unit
from kshotbench.datasets.io.depth import Range
from kshotbench.datasets.options import Options
from kshotbench.errors import InputError

log = logging.getLogger("kshotbench")

THUMBNAIL_SIDE = 64
"""Copies are looked for at this size. Only the thumbnails and the features stay in memory."""


class Part(NamedTuple):
    """The examples to fit to, or the user's own test inputs."""

    places: NDArray[np.int64]
    """In the dataset's listing."""
    data: Labelled


def encode(
    examples: Examples, encoders: Sequence[Encoder], value_range: Range | None, device: torch.device
) -> tuple[dict[str, Tensor], assembly.Inputs]:
    """Each encoder's features [n,F], and for each input a thumbnail or the vector itself."""
    if examples.are_vectors:
        vectors = torch.from_numpy(np.stack(examples.arrays)).to(device)
        return {encoder.spec.name: vectors for encoder in encoders}, list(examples.arrays)
    features: dict[str, list[Tensor]] = {encoder.spec.name: [] for encoder in encoders}
    thumbnails: assembly.Inputs = []
    count = len(examples.names)
    for how, alike in group(encoders, lambda encoder: preparation_for(encoder.spec)).items():
        title, done = f"Encoding {count:,} images with {alike[0].spec.name}", 0
        log.info("%s.", title)
        with progress(title) as report:
            for batch in examples.batches(replace(how, value_range=value_range)):
                images = to_unit(torch.from_numpy(batch).to(device))
                for encoder in alike:
                    features[encoder.spec.name].append(encoder.encode(images))
                if len(thumbnails) < count:
                    small = adaptive_avg_pool2d(images, min(THUMBNAIL_SIDE, how.height))
                    thumbnails.extend((255 * small).round().byte().cpu().numpy())
                done += len(batch)
                report(done / count)
    return {name: torch.cat(own) for name, own in features.items()}, thumbnails


def divide(
    name: str,
    items: Sequence[Item],
    thumbnails: assembly.Inputs,
    options: Options,
    device: torch.device,
) -> tuple[list[str], Part, Part | None]:
    """The classes, the examples, and the user's test inputs if they are of the same classes."""
    cleaned = assembly.clean(name, items, thumbnails, options.keep_duplicates)
    by_image = None if options.pool_splits else assembly.split_by_image(cleaned)
    tested, too_alike = by_image or np.zeros((2, len(cleaned.items)), bool)
    if not (by_image or options.pool_splits) and len({item.split for item in items}) > 1:
        log.warning("The splits of %s are pooled, as they are no test of the same classes.", name)
    classes = sorted(cleaned.classes)
    labels, sets = np.zeros((2, len(tested)), np.int64)
    for label, own in enumerate(classes):
        rows = cleaned.classes[own]
        labels[rows], sets[rows] = label, label * len(sets) + cleaned.sets[own]

    def part(rows: NDArray[np.bool_]) -> Part:
        numbers = np.unique(sets[rows], return_inverse=True)[1]
        tensors = (torch.from_numpy(own).to(device) for own in (labels[rows], numbers))
        return Part(cleaned.places[rows], Labelled(next(tensors), next(tensors), len(classes)))

    examples = part(~tested)
    sizes = dict.fromkeys(classes, 0)
    if len(examples.places):
        sizes = dict(zip(classes, examples.data.sizes.tolist(), strict=True))
    require_enough(name, sizes, " apart from copies and test inputs")
    if (distinct := sum(sizes.values())) < len(examples.places):
        log.warning(
            "The %d examples form %d sets of near copies. Each set counts once, in one fold.",
            *(len(examples.places), distinct),
        )
    return classes, examples, part(tested & ~too_alike) if by_image else None


def require_enough_items(name: str, items: Sequence[Item]) -> None:
    """What can be told from the labels alone, before any long work."""
    if len({item.split for item in items}) < 2:  # Splits may spell one class in several ways.
        require_enough(name, Counter(item.label for item in items))


def require_enough(name: str, sizes: Mapping[str, int], counted: str = "") -> None:
    if len(sizes) < 2:
        found = f"only the class {next(iter(sizes))}" if sizes else "no examples"
        raise InputError(f"{name} has {found}. Give at least two classes, a folder for each.")
    if few := [f"{label} has {size}" for label, size in sizes.items() if size < 2]:
        raise InputError(
            f"Cross-validation needs 2 examples of each class{counted}, but in {name} "
            f"{some(few)}. Add more, or remove the class."
        )
