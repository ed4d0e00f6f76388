"""A bank from any torch-style dataset of (input, label) pairs, such as a `MetaDataset`."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch.nn.functional import interpolate
from torch.utils.data import IterableDataset

from kshotbench.datasets.bank import Bank, Split
from kshotbench.datasets.custom import assembly, columns, in_memory, namesakes
from kshotbench.datasets.custom.listing import Item
from kshotbench.datasets.custom.names import spelling_key, splits_of, text
from kshotbench.datasets.io import depth
from kshotbench.datasets.io.decoding import SMALLEST_SIDE
from kshotbench.datasets.io.sources import fingerprint
from kshotbench.datasets.options import Options
from kshotbench.errors import InputError


def from_pairs(
    data: Any,
    name: str = "custom",
    size: int | None = None,
    photos: bool = False,
    *,
    groups: Sequence[object] | Mapping[str, Sequence[object]] | None = None,
    keep_duplicates: bool = False,
) -> Bank:
    """`data` is one dataset, whose classes are dealt 64 : 16 : 20 by a fixed shuffle of their
    labels, or a mapping from "train", "val" and "test" to datasets with different classes.

    A row is an (input, label) pair, or a dict with keys such as "image" and "label". An input is a
    PIL image, or an array or tensor that holds an image or a vector. Images are resized to `size`
    if it is given, and `photos` lets training mirror them.

    Near copies never meet in an episode, unless `keep_duplicates` is set. Nor do rows with the same
    value in `groups`, which has one for each row, and is a mapping if `data` is.
    """
    options = Options(keep_duplicates=keep_duplicates).model_copy(update={"image_size": size})
    bank = load(data, name, options, groups=groups)
    if bank.holds_vectors and (size or photos):
        raise InputError(f"{name} holds vectors, so `size` and `photos` do nothing. Remove them.")
    return replace(bank, photos=photos)


def load(
    data: Any, name: str, options: Options, for_testing: bool = False, groups: Any = None
) -> Bank:
    items: list[Item] = []
    inputs = []
    for key, split in splits_in(data).items():
        part = data[key] if split else data
        start = len(items)
        for item, value in examples_of(part, options, f"{key} row".strip()):
            items.append(item._replace(split=split))
            inputs.append(_resized(in_memory.as_array(value, item.name), options.image_size))
        if len(items) == start:
            raise InputError(f"The dataset {key or name} has no rows. Give some.")
        if groups is not None:
            items[start:] = _grouped(items[start:], groups[key] if split else groups)
    value_range = None
    if not in_memory.are_vectors(inputs, [item.name for item in items]):
        _require_one_size(inputs)
        value_range = _to_bytes(inputs)
    items = _as_classes(items, inputs, data)
    bank, _ = assembly.assemble(name, items, inputs, options, for_testing, False)
    return replace(bank, value_range=value_range)


def examples_of(dataset: Any, options: Options, rows: str = "row") -> Iterator[tuple[Item, Any]]:
    """The item and the input of each row. `rows` is what messages call them."""
    for number, row in enumerate(_rows(dataset)):
        where, group = f"{rows} {number}", None
        if isinstance(row, Mapping):
            value, label, group = _fields(row, options, where)
        elif isinstance(row, Sequence) and not isinstance(row, str) and len(row) == 2:
            value, label = row
            if options.input_column or options.label_column or options.group_column:
                raise InputError("The rows are pairs, and have no columns to name. Unset those.")
        else:
            raise InputError(f"{where} is no (input, label) pair, and no dict. Give one of those.")
        label = text(columns.label_text(label, where))
        yield Item(where, label, group="" if group is None else str(group)), value


def splits_in(data: Any) -> Mapping[str, Split | None]:
    if not isinstance(data, Mapping):
        return {"": None}
    splits = splits_of(map(str, data))
    if splits.keys() != data.keys() or len(set(splits.values())) < max(len(splits), 1):
        raise InputError(f"The splits are {list(data)}. Give train, val and test.")
    return {key: splits[key] for key in data}


def _rows(dataset: Any) -> Iterable[Any]:
    if hasattr(dataset, "to_dict") and hasattr(dataset, "iloc"):  # A pandas DataFrame.
        return list(dataset.to_dict("records"))
    indexed = hasattr(dataset, "__getitem__") and hasattr(dataset, "__len__")
    if indexed and not isinstance(dataset, IterableDataset):
        return (dataset[index] for index in range(len(dataset)))
    if not isinstance(dataset, Iterable):
        raise InputError(f"A {type(dataset).__name__} is no dataset. Give (input, label) pairs.")
    return dataset


def _fields(row: Mapping[Any, Any], options: Options, where: str) -> tuple[Any, Any, Any]:
    """The input, the label and the group of a row that is a dict."""
    keys, values = list(map(str, row)), list(row.values())
    value = columns.find(keys, "input", options.input_column, columns.ARRAY, where)
    label = columns.find(keys, "label", options.label_column, columns.LABEL, where)
    group = columns.find(keys, "group", options.group_column, (), where)
    if value is None or label is None:
        raise InputError(
            f"{where} has the keys {keys[:12]}. Give (input, label) pairs, or the keys image and "
            "label, or name two keys with the settings input_column and label_column."
        )
    return values[value], values[label], None if group is None else values[group]


def _grouped(items: list[Item], groups: Any) -> list[Item]:
    values = groups.tolist() if hasattr(groups, "tolist") else list(groups)
    if len(values) != len(items):
        raise InputError(f"There are {len(items)} rows and {len(values)} groups. Give one a row.")
    return [
        item._replace(group="" if value is None else str(value))
        for item, value in zip(items, values, strict=True)
    ]


def _resized(array: NDArray[Any], size: int | None) -> NDArray[Any]:
    if not size or array.ndim == 1 or array.shape[1:] == (size, size):
        return array
    batch = torch.from_numpy(array)[None]
    return interpolate(batch, (size, size), mode="bilinear", antialias=True)[0].numpy()


def _require_one_size(images: Sequence[NDArray[Any]]) -> None:
    sizes = sorted({image.shape[1:] for image in images})
    if len(sizes) != 1 or min(sizes[0]) < SMALLEST_SIDE:
        raise InputError(
            f"The images must have one size, at least {SMALLEST_SIDE} pixels a side, and have "
            f"{sizes[:3]}. Give `size`."
        )


def _to_bytes(images: list[NDArray[Any]]) -> depth.Range | None:
    """Convert them in place. Floats in [0, 1] or in [0, 255] keep their meaning.

    Any other range is stretched to fit, and is returned.
    """
    deep = [row for row, image in enumerate(images) if image.dtype != np.uint8]
    if not all(np.isfinite(images[row]).all() for row in deep):
        raise InputError("Some images hold NaN or infinity. Mend them or leave them out.")
    low = min([0.0, *(float(images[row].min()) for row in deep)])
    high = max([low + 1e-9, *(float(images[row].max()) for row in deep)])
    value_range = depth.widened((low, high))
    for row in deep:
        images[row] = depth.to_bytes(images[row], value_range)
    return None if low == 0 and high <= 255 else value_range


def _as_classes(items: list[Item], inputs: Sequence[NDArray[Any]], data: Any) -> list[Item]:
    """Given splits often number their labels from zero each, so a class is named with its split.

    It may be in no other split: not by its name, by its images, nor by its looks.
    """
    classes = [item._replace(label=f"{item.split or ''}/{item.label}") for item in items]
    if not isinstance(data, Mapping):
        return classes
    class_names = {split: _class_names(data[key]) for key, split in splits_in(data).items()}
    examples, names = defaultdict(list), {}
    homes: dict[bytes, Split | None] = {}
    shared: Counter[str] = Counter()
    for item, own, value in zip(items, classes, inputs, strict=True):
        examples[own.label].append(value)
        names[own.label] = class_names[item.split].get(item.label, item.label)
        shared[own.label] += homes.setdefault(fingerprint(value), item.split) != item.split
    remedy = "Give splits with different classes, or give all the rows as one dataset."
    for label in (label for label in examples if 2 * shared[label] > len(examples[label])):
        raise InputError(f"Most images of the class {label} are in another split too. {remedy}")
    first_splits: dict[str, str] = {}
    for label, name in names.items():
        split = label.partition("/")[0]
        if not name.isdecimal() and first_splits.setdefault(spelling_key(name), split) != split:
            raise InputError(f"The class {name} is in {split}, and in another split too. {remedy}")
    shape = max(value.shape for value in inputs)
    alike = {label: [np.broadcast_to(x, shape) for x in own] for label, own in examples.items()}
    if namesakes.look_alike(alike, names):
        raise InputError(f"Classes of one label look alike in different splits. {remedy}")
    return classes


def _class_names(dataset: Any) -> dict[str, str]:
    """The name of each numbered label, where torchvision or Hugging Face keeps them."""
    features = getattr(dataset, "features", None)
    label = features.get("label") if isinstance(features, Mapping) else None
    names = getattr(label, "names", None) or getattr(dataset, "classes", None)
    return {str(i): str(own) for i, own in enumerate(names)} if isinstance(names, list) else {}
