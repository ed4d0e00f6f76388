"""A table as text in cells, ready for any format."""

from dataclasses import dataclass, field

import pandas as pd

DASH = "-"


@dataclass(frozen=True)
class Table:
    title: str
    header: list[str]
    rows: list[list[str]]
    names: int
    """How many of the first columns are names. The rest are numbers."""
    notes: list[str] = field(default_factory=list)


def number(value: float | None) -> str:
    if value is None or pd.isna(value):
        return DASH
    return f"{value:,.0f}" if value >= 10 or value == int(value) else f"{value:.2g}"
