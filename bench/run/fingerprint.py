"""A fingerprint of the code that a cell runs, so that changed code never returns an old number.

It covers the harness, the method's module, and every module of this project or of the user's that
they import, directly or not. Comments, docstrings and layout do not count.
"""

import ast
import re
import site
import sys
import sysconfig
from collections.abc import Iterator
from functools import cache
from importlib import import_module
from importlib.util import resolve_name
from inspect import isclass, isfunction, ismodule
from pathlib import Path
from types import CodeType, FunctionType, ModuleType

import numpy as np
import torch
from pydantic import BaseModel

from kshotbench.files import digest

HARNESS = ("kshotbench.bench.cell.experiment", "kshotbench.methods.layers.encoders")
"""With what they import, these hold all that `from kshotbench import ...` gives a method."""
BYSTANDERS = {
    "kshotbench",
    "kshotbench.bench.store.records",
    "kshotbench.errors",
    "kshotbench.files",
    "kshotbench.methods.contract.registry",
}
"""Modules that are imported on the way, but decide no score."""
LIBRARIES = (sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages())


def fingerprint(cls: type) -> str:
    walk = _Walk(cls.__module__.partition(".")[0])
    for name in HARNESS:
        walk.module(import_module(name))
    shape = walk.value(cls)
    return digest(cls.__qualname__, shape, sorted(walk.sources.values()))


def source_files(cls: type) -> list[Path]:
    """The user's own files among those that the fingerprint covers."""
    walk = _Walk(cls.__module__.partition(".")[0])
    walk.value(cls)
    return [path for name, path in walk.files.items() if not name.startswith("kshotbench.")]


class _Walk:
    """Collects modules by their source. What a notebook or a script defines has no source that
    can be trusted, and is described by its bytecode and the values that it refers to."""

    def __init__(self, package: str) -> None:
        self.packages = {"kshotbench", package}
        self.sources: dict[str, str] = {}
        self.files: dict[str, Path] = {}
        self.seen: set[int] = set()

    def module(self, module: ModuleType | None) -> None:
        file = getattr(module, "__file__", None) or ""
        if not module or not file.endswith(".py"):
            return
        name = module.__name__
        library = file.startswith(LIBRARIES) and name.partition(".")[0] not in self.packages
        if library or name in self.sources or name in BYSTANDERS:
            return
        self.files[name] = Path(file)
        self.sources[name], imports = _read(Path(file).read_bytes(), module.__package__)
        for other in imports:
            self.module(sys.modules.get(other) or _beside(file, other))

    def value(self, value: object) -> object:
        if ismodule(value):
            self.module(value)
            return value.__name__
        if isclass(value) or isfunction(value):
            return self._definition(value)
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
        if isinstance(value, torch.nn.Module):
            return [repr(value), self.value(type(value)), self.value(value.state_dict())]
        for wrapped in ("__wrapped__", "fget"):
            if hasattr(value, wrapped):
                return self.value(getattr(value, wrapped))
        if type(value).__module__ == "__main__":
            return [self.value(type(value)), self.value(getattr(value, "__dict__", repr(value)))]
        return re.sub(r" at 0x\w+", "", repr(value))

    def _definition(self, value: type | FunctionType) -> object:
        if id(value) in self.seen:
            return value.__qualname__
        self.seen.add(id(value))
        live = value.__module__ == "__main__" or "<locals>" in value.__qualname__
        if not live:
            self.module(sys.modules.get(value.__module__))
            return value.__qualname__
        if isinstance(value, type):
            # Only the functions of a Config count. The values of its settings are in the cell.
            config = issubclass(value, BaseModel)
            members = [
                (name, member)
                for name, member in vars(value).items()
                if callable(member) or not (config or name.startswith(("__", "_abc")))
            ]
            return self.value([value.__bases__, members])
        used = [(n, value.__globals__[n]) for n in _names(value.__code__) if n in value.__globals__]
        cells = [cell.cell_contents for cell in value.__closure__ or ()]
        return self.value([value.__code__, value.__defaults__, value.__kwdefaults__, cells, used])


def _beside(file: str, name: str) -> ModuleType | None:
    """A stand-in for a neighbouring file that is imported inside a function, and so not yet."""
    path = Path(file).with_name(f"{name}.py")
    if "." in name or not path.exists():
        return None
    module = ModuleType(name)
    module.__file__ = str(path)
    return module


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)


@cache
def _read(source: bytes, package: str | None) -> tuple[str, list[str]]:
    tree = _WithoutProse().visit(ast.parse(source))
    return digest(ast.unparse(tree)), list(_imports(tree, package))


def _imports(tree: ast.AST, package: str | None) -> Iterator[str]:
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            parent = resolve_name("." * node.level + (node.module or ""), package)
            yield parent
            yield from (f"{parent}.{alias.name}" for alias in node.names)


class _WithoutProse(ast.NodeTransformer):
    def visit_Expr(self, node: ast.Expr) -> ast.Expr | None:
        return None if isinstance(node.value, ast.Constant) else node
