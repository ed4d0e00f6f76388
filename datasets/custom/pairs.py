"""A bank from any torch-style dataset of (image, label) pairs, such as a `MetaDataset`."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch.nn.functional import interpolate
from torch.utils.data import IterableDataset

from kshotbench.datasets.bank import SPLITS, Bank
from kshotbench.datasets.custom.splitting import deal
from kshotbench.datasets.io.cache import store
from kshotbench.datasets.io.decoding import SMALLEST_SIDE
from kshotbench.datasets.io.sources import fingerprint
from kshotbench.errors import InputError


def from_pairs(
    data: Any, name: str = "custom", size: int | None = None, photos: bool = False
) -> Bank:
    """`data` is one dataset, whose classes are dealt 64 : 16 : 20 by a fixed shuffle of their
    labels, or a mapping from "train", "val" and "test" to datasets with different classes.

    Images are PIL images, arrays or tensors, and are resized to `size` if it is given. `photos`
    lets training mirror them.
    """
    parts = data if isinstance(data, Mapping) else {"": data}
    if parts.keys() not in ({""}, set(SPLITS)):
        raise InputError(f"The splits are {list(parts)}. Give exactly train, val and test.")
    found: dict[str, list[torch.Tensor]] = defaultdict(list)
    for split, part in parts.items():
        for image, label in _items(part):
            label = label.item() if hasattr(label, "item") else label
            found[f"{split}/{label}"].append(_planes(image, size))
    shapes = sorted({tuple(image.shape) for images in found.values() for image in images})
    if len(shapes) != 1 or min(shapes[0][1:]) < SMALLEST_SIDE:
        raise InputError(
            f"The images must have one shape, at least {SMALLEST_SIDE} pixels a side, and have "
            f"{shapes[:3]}. Give `size`, and make them all grey or all colour."
        )
    pixels = store(_as_bytes({label: torch.stack(images) for label, images in found.items()}))
    given = {f"{split}/": split for split in SPLITS}
    splits = [given.get(label[: label.index("/") + 1]) for label in pixels.classes]
    dealt = tuple(filter(None, splits)) or tuple(deal(dict.fromkeys(pixels.classes, "")).values())
    bank = Bank(name, pixels, dealt, photos=photos)
    _refuse_shared_images(bank)
    return bank


def _items(dataset: Any) -> Iterator[Any]:
    if isinstance(dataset, IterableDataset) or not hasattr(dataset, "__getitem__"):
        return (item for item in dataset)
    return (dataset[index] for index in range(len(dataset)))


def _planes(image: Any, size: int | None) -> torch.Tensor:
    """[C,H,W], as bytes or floats."""
    if isinstance(image, Image.Image):
        image = image.convert("L" if image.mode in ("1", "L") else "RGB")
    planes = image.detach().cpu() if torch.is_tensor(image) else torch.tensor(np.array(image))
    planes = planes[None] if planes.ndim == 2 else planes
    if planes.ndim == 3 and len(planes) not in (1, 3):
        planes = planes.movedim(2, 0)
    if planes.ndim != 3 or len(planes) not in (1, 3):
        raise InputError(f"An image has the shape {np.shape(image)}. Give grey or RGB images.")
    planes = planes if planes.dtype == torch.uint8 else planes.float()
    if size and planes.shape[1:] != (size, size):
        planes = interpolate(planes[None], (size, size), mode="bilinear", antialias=True)[0]
    return planes


def _as_bytes(classes: dict[str, torch.Tensor]) -> dict[str, Any]:
    """Floats in [0, 1] or in [0, 255] keep their meaning. Any other range is stretched to fit."""
    if not all(images.isfinite().all() for images in classes.values()):
        raise InputError("Some images hold NaN or infinity. Mend them or leave them out.")
    low = min(0, *(images.min().item() for images in classes.values()))
    high = max(images.max().item() for images in classes.values())
    floats = any(images.is_floating_point() for images in classes.values())
    if low == 0 and high <= 255:
        high = 1 if floats and high < 1.001 else 255
    return {
        name: ((images - low) * (255 / (high - low))).round().clamp(0, 255).byte().numpy()
        for name, images in classes.items()
    }


def _refuse_shared_images(bank: Bank) -> None:
    """Given splits often number their labels from zero each, so only the pixels can show a leak."""
    owners = np.repeat(np.arange(len(bank.splits)), bank.pixels.counts).tolist()
    homes: dict[bytes, int] = {}
    shared = [
        owner
        for image, owner in zip(bank.pixels.read(), owners, strict=True)
        if bank.splits[homes.setdefault(fingerprint(image), owner)] != bank.splits[owner]
    ]
    for owner, count in zip(*np.unique(shared, return_counts=True), strict=True):
        if 2 * count > bank.pixels.counts[owner]:
            raise InputError(
                f"Most images of the class {bank.pixels.classes[owner].lstrip('/')} are in "
                "another split too. Give splits with different classes."
            )
