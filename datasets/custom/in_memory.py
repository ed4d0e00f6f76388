"""Images and vectors that are already in memory, as PIL images, arrays or tensors."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image, ImageOps

from kshotbench.datasets.io import pictures
from kshotbench.errors import InputError


def as_array(value: Any, where: str) -> NDArray[Any]:
    """An image as [C,H,W] of bytes or float32, or a vector as [F] of float32."""
    if isinstance(value, Image.Image):
        deep = pictures.is_deep(value)
        value = (
            pictures.deep_values(value) if deep else pictures.opaque(ImageOps.exif_transpose(value))
        )
    elif isinstance(value, torch.Tensor):
        value = value.detach().cpu()
        value = value.float() if value.is_floating_point() else value
    try:
        array = np.asarray(value)
    except ValueError:  # Lists of unequal lengths.
        array = np.array(None)
    if array.dtype.kind not in "biuf" or array.ndim not in (1, 2, 3) or not array.size:
        found = (
            f"{type(value).__name__} of shape {array.shape}" if array.ndim else type(value).__name__
        )
        raise InputError(f"{where} is a {found}. Give an image or a vector of numbers.")
    if array.ndim == 1:
        if not np.isfinite(vector := array.astype(np.float32)).all():
            raise InputError(f"{where} holds NaN or infinity. Mend it or leave it out.")
        return vector
    if array.ndim == 2:
        array = array[None]
    elif len(array) not in (1, 3):
        if array.shape[2] == 4 and array.dtype == np.uint8:
            array = np.asarray(pictures.opaque(Image.fromarray(array)))
        array = array.transpose(2, 0, 1)
    if len(array) not in (1, 3):
        raise InputError(f"{where} has the shape {np.shape(value)}. Give grey or RGB images.")
    return np.array(array, np.uint8 if array.dtype == np.uint8 else np.float32, order="C")


def are_vectors(arrays: Sequence[NDArray[Any]], names: Sequence[str]) -> bool:
    """Whether they are vectors of one length. Otherwise they must all be images."""
    first = arrays[0]
    for array, name in zip(arrays, names, strict=True):
        if array.shape != first.shape and 1 in (array.ndim, first.ndim):
            raise InputError(
                f"{name} has the shape {list(array.shape)}, and {names[0]} {list(first.shape)}. "
                "Give vectors of one length."
            )
    return first.ndim == 1
