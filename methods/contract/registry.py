"""Methods and their variants, by name."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TypeVar

from kshotbench.errors import InputError
from kshotbench.methods.contract.base import Method, Settings, Task

Values = Mapping[str, object]
Recipe = Values | Callable[[Task], Values]
"""Settings that differ from a method's defaults, perhaps depending on the task."""
M = TypeVar("M", bound=type[Method])


class DuplicateName(InputError):
    pass


@dataclass(frozen=True)
class Registration:
    name: str
    cls: type[Method]
    recipes: tuple[Recipe, ...]

    def defaults(self, task: Task) -> dict[str, object]:
        layers = (recipe(task) if callable(recipe) else recipe for recipe in self.recipes)
        return {key: value for layer in layers for key, value in layer.items()}


ENTRIES: dict[str, Registration] = {}


def register(
    name: str, recipe: Recipe | None = None, variants: Mapping[str, Recipe] | None = None
) -> Callable[[M], M]:
    """Register a method as `name`, and as `name:variant` with each variant's settings on top."""
    if not isinstance(name, str) or not re.fullmatch(r"\S+", name):
        raise TypeError('a method needs a name without spaces: @register("my-method")')

    def add(cls: M) -> M:
        if not issubclass(cls, Method) or not issubclass(cls.Config, Settings):
            raise TypeError(f"{name} must derive from Method, and its Config from Method.Config")
        base = (recipe,) if recipe else ()
        entries = [Registration(name, cls, base)]
        entries += [
            Registration(f"{name}:{v}", cls, (*base, own)) for v, own in (variants or {}).items()
        ]
        for entry in entries:
            old = ENTRIES.get(entry.name)
            # A notebook cell that is run again defines the same class anew.
            if old and _place(old.cls) != _place(cls):
                raise DuplicateName(
                    f"The method name {entry.name!r} is taken by both {_place(old.cls)} and "
                    f"{_place(cls)}. Rename one of them."
                )
        ENTRIES.update({entry.name: entry for entry in entries})
        return cls

    return add


def _place(cls: type) -> str:
    return f"{cls.__module__}.{cls.__qualname__}"
