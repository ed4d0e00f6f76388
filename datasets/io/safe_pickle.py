"""Reading a pickle of numeric arrays and plain containers. Anything else could run code."""

import codecs
import pickle
from collections import OrderedDict, defaultdict
from pathlib import Path
from typing import Any

import numpy as np

from kshotbench.errors import InputError


def _numeric(*arguments: Any) -> np.dtype[Any]:
    dtype: np.dtype[Any] = np.dtype(arguments[0], copy=True)
    if dtype.kind not in "biufSU":
        raise pickle.UnpicklingError(f"it holds an array of {dtype}")
    return dtype


def _from_buffer(data: bytes, dtype: Any, shape: Any, order: Any) -> Any:
    return np.frombuffer(data, dtype).reshape(shape, order=order)


ADMITTED: dict[tuple[str, str], object] = {
    ("numpy", "ndarray"): None,  # Only ever an argument of _reconstruct.
    ("numpy", "dtype"): _numeric,
    ("numpy.core.multiarray", "_reconstruct"): lambda *_: np.empty(0),
    ("numpy.core.multiarray", "scalar"): lambda dtype, data: np.frombuffer(data, dtype)[0],
    ("numpy.core.numeric", "_frombuffer"): _from_buffer,
    ("_codecs", "encode"): lambda text, _: codecs.latin_1_encode(text)[0],
    ("collections", "OrderedDict"): OrderedDict,
    ("collections", "defaultdict"): defaultdict,
    ("builtins", "list"): list,
    ("__builtin__", "list"): list,
}


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> object:
        key = (module.replace("numpy._core", "numpy.core"), name)
        if key not in ADMITTED:
            raise pickle.UnpicklingError(f"it asks for {module}.{name}")
        return ADMITTED[key]


def load(path: Path) -> Any:
    with path.open("rb") as file:
        try:
            return _Unpickler(file, encoding="latin1").load()
        except (pickle.UnpicklingError, EOFError, ValueError, TypeError, LookupError) as error:
            raise InputError(
                f"{path} is not a pickle of plain arrays ({error}); it may be a web page or a "
                "cut-off download. Replace it with a good copy."
            ) from None
