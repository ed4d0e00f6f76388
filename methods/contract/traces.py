"""A way for a method to show its inner workings, which the harness stores and draws."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field

from torch import Tensor

from kshotbench.methods.contract.context import holding


@dataclass
class Series:
    x: str
    y: str
    row_names: list[str]
    columns: list[list[float]] = field(default_factory=list)


_SERIES: ContextVar[dict[str, Series] | None] = ContextVar("series", default=None)


def tracing() -> bool:
    return _SERIES.get() is not None


def note(title: str, column: Tensor, x: str, y: str, row_names: Sequence[str] = ()) -> None:
    """Add a column of values to the heat map called `title`, whose axes are `x` and `y`."""
    if (series := _SERIES.get()) is not None:
        values = [round(value, 4) for value in column.tolist()]
        series.setdefault(title, Series(x, y, list(row_names))).columns.append(values)


@contextmanager
def recording() -> Iterator[dict[str, Series]]:
    series: dict[str, Series] = {}
    with holding(_SERIES, series):
        yield series
