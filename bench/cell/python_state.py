"""What a model keeps outside its parameters and buffers, such as a step counter.

A checkpoint must hold this state, and a CUDA graph would leave it behind. It is looked for in the
attributes of the model's modules, in the user's classes, and in the variables that their functions
refer to.
"""

import hashlib
import pickle
import random
import sys
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from inspect import isclass, isfunction, ismethod, ismodule, isroutine
from io import BytesIO
from types import CodeType, SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
import torch
from pydantic import BaseModel
from torch import Tensor, nn

from kshotbench.methods.contract.libraries import is_library

MODULE_INTERNALS = frozenset(vars(nn.Module()))
PLAIN_DATA: tuple[object, ...] = (
    *(Counter(), OrderedDict(), defaultdict(list), deque(), SimpleNamespace(), iter(range(1))),
    *(int, float, dict, set, torch.Size(), random.Random(0), np.zeros(1), np.float32(0)),
    *(np.random.default_rng(0), np.random.RandomState(0)),
)
"""Beside those in a new model, only the types in these values are rebuilt from a checkpoint."""


class Variable(NamedTuple):
    value: object
    assign: Callable[[Any], None]


class Packed(NamedTuple):
    """A pickle that holds no tensor, class or function itself, but only refers to them."""

    content: bytes
    tensors: list[Tensor]


class PythonState:
    """Make it before the first step, so that it can tell what training changes."""

    def __init__(self, model: nn.Module) -> None:
        self.model = model
        self.code: dict[str, object] = {}
        """The classes and functions that the state refers to, by name."""
        self.pack(PLAIN_DATA)
        known = 0
        while known < len(self.code):  # A function in a variable leads to more variables.
            known, self.start = len(self.code), self.digests(_by_content)

    def variables(self) -> dict[str, Variable]:
        return variables(self.model, list(self.code.values()))

    def changes(self) -> dict[str, object]:
        """Raises if any variable cannot be pickled, as it may have changed."""
        now, values = self.digests(_by_content), self.variables()
        for name in (name for name, content in now.items() if content is None):
            raise pickle.PicklingError(f"{name} cannot be stored")
        return {name: values[name].value for name in now if now[name] != self.start.get(name)}

    def assign(self, changes: dict[str, object]) -> None:
        known, modules = self.variables(), dict(self.model.named_modules())
        for name, value in changes.items():
            if name in known:
                known[name].assign(value)
            else:  # An attribute that the first step made.
                owner, _, attribute = name.removeprefix("self.").rpartition(".")
                vars(modules[owner])[attribute] = value

    def digests(self, of_tensor: Callable[[Tensor], object]) -> dict[str, str | None]:
        found: dict[str, str | None] = {}
        for name, variable in self.variables().items():
            try:
                content, tensors = self.pack(variable.value)
            except (pickle.PicklingError, TypeError, AttributeError, RecursionError):
                found[name] = None
            else:
                checksum = hashlib.sha256(content)
                checksum.update(repr(list(map(of_tensor, tensors))).encode())
                found[name] = checksum.hexdigest()
        return found

    def pack(self, value: object) -> Packed:
        file, tensors = BytesIO(), dict[int, Tensor]()
        parts = {id(part): name for name, part in _parts(self.model).items()}
        code = self.code

        class Packer(pickle.Pickler):
            def persistent_id(self, item: Any) -> object:
                if id(item) in parts:
                    return "part", parts[id(item)]
                if isinstance(item, Tensor):
                    tensors.setdefault(id(item), item)
                    return "tensor", list(tensors).index(id(item)), str(item.device)
                if isclass(item) or isroutine(item) or ismodule(item):
                    name = getattr(item, "__qualname__", item.__name__)
                    name = f"{getattr(item, '__module__', '')}.{name}"
                    while code.setdefault(name, item) != item:  # Lambdas share their name.
                        name += "'"
                    return "code", name
                return None

        Packer(file, protocol=4).dump(value)
        return Packed(file.getvalue(), list(tensors.values()))

    def unpack(self, packed: Packed) -> Any:
        """It calls nothing that the new model does not hold, so a stranger's file runs no code."""
        tables: dict[str, Any] = {"part": _parts(self.model), "code": self.code}

        class Unpacker(pickle.Unpickler):
            def find_class(self, module: str, name: str) -> Any:
                if module == "torch" and isinstance(dtype := vars(torch).get(name), torch.dtype):
                    return dtype
                raise pickle.UnpicklingError(f"it asks for {module}.{name}")

            def persistent_load(self, reference: Any) -> object:
                kind, key, *device = reference
                if kind == "tensor":
                    packed.tensors[key] = packed.tensors[key].to(*device)
                    return packed.tensors[key]
                return tables[kind][key]

        return Unpacker(BytesIO(packed.content)).load()


def _parts(model: nn.Module) -> dict[str, object]:
    return dict([*model.named_modules(), *model.named_parameters(), *model.named_buffers()])


def _by_content(tensor: Tensor) -> str:
    data = tensor.detach().cpu().contiguous().flatten().view(torch.uint8)
    return hashlib.sha256(data.numpy().tobytes()).hexdigest()


def variables(model: nn.Module, functions: Iterable[object]) -> dict[str, Variable]:
    found: dict[str, Variable] = {}
    visited: set[int] = set()

    def visit(name: str, value: Any, assign: Callable[[Any], None]) -> None:
        if isclass(value) or isroutine(value) or ismodule(value):
            enter(value)
        elif not isinstance(value, property):
            found[name] = Variable(value, assign)

    def enter(code: Any) -> None:
        code = code.__func__ if ismethod(code) else getattr(code, "__wrapped__", code)
        is_config = isclass(code) and issubclass(code, BaseModel)
        if id(code) in visited or is_config or not _is_users(code):
            return
        visited.add(id(code))
        if isfunction(code):
            for name in sorted(code.__globals__.keys() & set(names_in(code.__code__))):
                assign = partial(code.__globals__.__setitem__, name)
                visit(f"{code.__module__}.{name}", code.__globals__[name], assign)
            for name, cell in zip(code.__code__.co_freevars, code.__closure__ or (), strict=True):
                assign = partial(setattr, cell, "cell_contents")
                visit(f"{code.__qualname__}.{name}", cell.cell_contents, assign)
        elif isclass(code) or ismodule(code):
            for name, value in list(vars(code).items()):
                if isroutine(value) or not name.startswith(("__", "_abc")):
                    visit(f"{code.__name__}.{name}", value, partial(setattr, code, name))

    for path, module in model.named_modules():
        for name in sorted(vars(module).keys() - MODULE_INTERNALS):
            assign = partial(vars(module).__setitem__, name)
            visit(".".join(filter(None, ["self", path, name])), vars(module)[name], assign)
        for cls in type(module).__mro__:
            enter(cls)
    for function in functions:
        enter(function)
    return found


def _is_users(code: Any) -> bool:
    module = code.__name__ if ismodule(code) else getattr(code, "__module__", None) or ""
    if module.startswith("kshotbench."):
        return module.rpartition(".")[0] == "kshotbench.methods"
    file = getattr(sys.modules.get(module), "__file__", None)
    return module == "__main__" or bool(file and not is_library(file) and module != "kshotbench")


def names_in(code: CodeType) -> Iterator[str]:
    """The global names and attributes that a function and its inner functions use."""
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from names_in(constant)


def host_generators() -> tuple[Any, Any, Tensor]:
    return random.getstate(), np.random.get_state(), torch.get_rng_state()


@contextmanager
def unchanged(model: nn.Module) -> Iterator[None]:
    """A tensor counts by its identity, because a graph does repeat what is done to it in place."""
    state, kept = PythonState(model), []

    def identity(tensor: Any) -> int:
        kept.append(tensor)  # While it lives, nothing else can have its identity.
        return id(tensor)

    def snapshot() -> object:
        python, numpy, ours = host_generators()
        generators = pickle.dumps([python, numpy, ours.tolist()])
        return state.digests(identity), list(map(identity, _parts(model).values())), generators

    before = snapshot()
    yield
    if snapshot() != before:
        raise RuntimeError("a step changes what Python keeps, such as a counter or a generator")
