"""From the layers of settings in a suite and its flags to each method's own."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import product
from typing import Any

from kshotbench.bench.spec.tasks import NAME, Shape
from kshotbench.errors import InputError, unknown
from kshotbench.methods.contract.base import Training
from kshotbench.methods.contract.discovery import lookup
from kshotbench.methods.contract.registry import Registration

Layer = Mapping[str, Any]
"""Settings by name. A nested table holds those for the method or the task that it names."""


def nest(flat: Mapping[str, object]) -> dict[str, Any]:
    """{"ntm-mann.rows": 64} -> {"ntm-mann": {"rows": 64}}"""
    layer: dict[str, Any] = {}
    for path, value in flat.items():
        *scopes, key = path.split(".")
        table = layer
        for scope in scopes:
            table = table.setdefault(scope, {})
            if not isinstance(table, dict):
                raise InputError(f"{scope!r} is given both as a setting and as a scope in {path}.")
        table[key] = value
    return layer


def check(layer: Layer, methods: Sequence[Registration]) -> None:
    """Refuse a scope that names nothing, and a setting that none of its methods has."""
    known = set(Training.model_fields).union(*(m.cls.Config.model_fields for m in methods))
    for key, value in layer.items():
        if isinstance(value, Mapping):
            check(value, methods if NAME.fullmatch(key) else [lookup(key)])
        elif key not in known:
            raise unknown(f"setting of {', '.join(m.name for m in methods)}:", key, known)
        elif value == []:
            raise InputError(f"The setting {key!r} has no value. Give it one or more.")


def expand(
    layers: Sequence[Layer], method: Registration, task: Shape
) -> Iterator[dict[str, object]]:
    """The method's settings, once for each combination of swept values.

    A later layer wins. Within one, a method's table beats a task's, and both together beat either.
    """
    merged: dict[str, object] = {}
    for layer in layers:
        found = sorted(_applying(layer, method.name, task, 0), key=lambda item: item[0])
        merged |= {key: value for _, key, value in found if key in method.cls.Config.model_fields}
    choices = [value if isinstance(value, list | tuple) else [value] for value in merged.values()]
    return (dict(zip(merged, values, strict=True)) for values in product(*choices))


def _applying(layer: Layer, method: str, task: Shape, rank: int) -> Iterator[tuple[int, str, Any]]:
    for key, value in layer.items():
        if not isinstance(value, Mapping):
            yield rank, key, value
        elif key == method:
            yield from _applying(value, method, task, rank + 2)
        elif NAME.fullmatch(key) and Shape.parse(key) == task:
            yield from _applying(value, method, task, rank + 1)
