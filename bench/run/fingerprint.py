"""A fingerprint of a method, an encoder or an augmentation, as it stands before a cell runs.

It covers the file that defines it, the helpers that a plugin imported while it was loaded, and the
built-in methods and layers that those build on. `loaded_files` covers what a cell loads later,
and `SCORING_VERSION` stands for the harness.
"""

import ast
import re
import sys
from collections.abc import Iterator
from functools import cache
from importlib.util import find_spec
from inspect import isclass, isfunction, ismodule
from pathlib import Path
from types import CodeType, FunctionType

import numpy as np
import torch
from pydantic import BaseModel

from kshotbench.bench.cell.python_state import names_in
from kshotbench.bench.run import source_digest
from kshotbench.files import digest
from kshotbench.methods.contract.libraries import is_library
from kshotbench.methods.contract.plugins import plugins_of

SCORING_VERSION = 1
"""Raise it with any change to the harness that can change a score. Every cell then runs again.

tests/bench/test_pinned_scores.py fails when a score moves and this number does not.
"""
BUILT_IN, CONTRACT = "kshotbench.methods.", "kshotbench.methods.contract"
ENCODERS = "kshotbench.methods.layers.encoders"
"""Any method can reach this module through `from kshotbench import Encoder`."""


def fingerprint(part: object) -> str:
    """`part` is a class or a function."""
    walk = _Walk()
    walk.built_in(ENCODERS)
    walk.installed_package(part)
    description = walk.value(part)
    return digest(description, sorted(walk.sources))


def is_importable(part: object) -> bool:
    """Whether a worker can import it. What a notebook or a function defines is sent whole."""
    name = getattr(part, "__qualname__", "<locals>")
    return part.__module__ != "__main__" and "<" not in name


class _Walk:
    """Collects the digests of source files. What a notebook or a script defines has no source that
    can be trusted, and is described by its bytecode and the values that it refers to."""

    def __init__(self) -> None:
        self.sources: set[str] = set()
        self.modules: set[str] = set()
        self.seen: dict[int, object] = {}

    def source(self, text: bytes) -> None:
        self.sources.add(source_digest.of_source(text))
        for name in _built_in_imports(text):
            self.built_in(name)

    def built_in(self, name: str) -> None:
        if name not in self.modules and (file := _file_of_built_in(name)):
            self.modules.add(name)
            self.source(file.read_bytes())

    def installed_package(self, part: object) -> None:
        """A package that provides a method is no mere library, so all its source counts."""
        name = part.__module__.partition(".")[0]
        file = getattr(sys.modules.get(name), "__file__", None)
        if file and is_library(file) and name != "kshotbench":
            path = Path(file)
            for module in path.parent.rglob("*.py") if path.stem == "__init__" else [path]:
                self.source(module.read_bytes())

    def value(self, value: object) -> object:
        if isinstance(value, str | bytes | int | float | None):
            return repr(value)
        if ismodule(value):
            self.built_in(value.__name__)
            return value.__name__
        if isinstance(value, CodeType):
            return [value.co_code.hex(), value.co_names, self.value(value.co_consts)]
        if isinstance(value, dict):
            return self.value(list(value.items()))
        if isinstance(value, list | tuple):
            return [self.value(item) for item in value]
        if isinstance(value, set | frozenset):
            return sorted(repr(self.value(item)) for item in value)
        if isinstance(value, torch.Tensor | np.ndarray):
            return digest(repr(value.tolist()))
        if id(value) in self.seen:
            return getattr(value, "__qualname__", "")
        self.seen[id(value)] = value
        if isclass(value) or isfunction(value):
            return self._definition(value)
        return self._instance(value)

    def _instance(self, value: object) -> object:
        """Any other object, such as a `functools.partial`, by what a worker would be sent."""
        for wrapped in ("__wrapped__", "fget"):
            if hasattr(value, wrapped):
                return self.value(getattr(value, wrapped))
        try:
            pieces = value.__reduce_ex__(4)
        except Exception:
            return re.sub(r" at 0x\w+", "", repr(value))
        if isinstance(pieces, str):
            return pieces
        return self.value([list(x) if isinstance(x, Iterator) else x for x in pieces])

    def _definition(self, value: type | FunctionType) -> object:
        if plugins := plugins_of(value):
            for text in plugins[0].sources:
                self.source(text)
            return self._named(value)
        file = getattr(sys.modules.get(value.__module__), "__file__", None)
        if is_importable(value):
            if value.__module__.startswith("kshotbench"):
                self.built_in(value.__module__)
            elif file and file.endswith(".py") and not is_library(file):
                self.source(Path(file).read_bytes())
            return self._named(value)
        if isinstance(value, type):
            # Only the functions of a Config count. The values of its settings are in the cell.
            config = issubclass(value, BaseModel)
            members = [
                (name, member)
                for name, member in vars(value).items()
                if callable(member) or not (config or name.startswith(("__", "_abc")))
                # From Python 3.14, a class's annotations are a function that holds all of it.
                if not name.startswith(("__pydantic", "__annotate"))
            ]
            return self.value([value.__qualname__, value.__bases__, members])
        names = names_in(value.__code__)
        used = [(name, value.__globals__[name]) for name in names if name in value.__globals__]
        cells = [cell.cell_contents for cell in value.__closure__ or ()]
        return self.value([value.__code__, value.__defaults__, value.__kwdefaults__, cells, used])

    def _named(self, value: type | FunctionType) -> str:
        for base in getattr(value, "__bases__", ()):
            self.value(base)
        return value.__qualname__


@cache
def _file_of_built_in(name: str) -> Path | None:
    if not name.startswith(BUILT_IN) or name.startswith(CONTRACT):
        return None
    try:
        spec = find_spec(name)
    except ModuleNotFoundError:  # It names a class or a function.
        return None
    return Path(spec.origin) if spec and spec.origin else None


@cache
def _built_in_imports(source: bytes) -> list[str]:
    names = []
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom) and node.module:
            names += [node.module, *(f"{node.module}.{alias.name}" for alias in node.names)]
    return [name for name in names if name.startswith(BUILT_IN)]
