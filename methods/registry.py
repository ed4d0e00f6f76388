"""Methods and their variants, by name."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from pkgutil import iter_modules
from typing import TypeVar

from kshotbench.errors import InputError, unknown
from kshotbench.methods.base import Method, Task

Values = Mapping[str, object]
Recipe = Values | Callable[[Task], Values]
"""Settings that differ from a method's defaults, perhaps depending on the task."""
M = TypeVar("M", bound=type[Method])


@dataclass(frozen=True)
class Entry:
    name: str
    cls: type[Method]
    recipes: tuple[Recipe, ...]

    def defaults(self, task: Task) -> dict[str, object]:
        layers = (recipe(task) if callable(recipe) else recipe for recipe in self.recipes)
        return {key: value for layer in layers for key, value in layer.items()}


_ENTRIES: dict[str, Entry] = {}


def register(
    name: str, recipe: Recipe | None = None, variants: Mapping[str, Recipe] | None = None
) -> Callable[[M], M]:
    """Register a method as `name`, and as `name:variant` with each variant's settings on top."""

    def add(cls: M) -> M:
        base = (recipe,) if recipe else ()
        entries = [Entry(name, cls, base)]
        entries += [Entry(f"{name}:{v}", cls, (*base, own)) for v, own in (variants or {}).items()]
        for entry in entries:
            if entry.name in _ENTRIES:
                raise InputError(f"The method {entry.name!r} exists already. Choose another name.")
        _ENTRIES.update({entry.name: entry for entry in entries})
        return cls

    return add


def entries() -> dict[str, Entry]:
    for module in iter_modules([str(Path(__file__).parent)]):
        import_module(f"{__package__}.{module.name}")
    return dict(sorted(_ENTRIES.items()))


def lookup(name: str) -> Entry:
    known = entries()
    if name not in known:
        raise unknown("method", name, known)
    return known[name]
