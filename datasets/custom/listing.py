"""What every reader of a user's data produces: the examples, their labels, and where they are."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from kshotbench.datasets.bank import Split
from kshotbench.datasets.io.sources import Tree


class Item(NamedTuple):
    """One example."""

    name: str
    """Its file in the listing's tree, or else its place, for messages."""
    label: str
    split: Split | None = None
    family: str = ""
    """The classes of one family, such as an alphabet, stay in one split."""
    group: str = ""
    """The examples of one group, such as a video, count as near copies."""


@dataclass
class Listing:
    items: list[Item]
    tree: Tree | None = None
    """If given, each item names an image file in it."""
    inputs: Sequence[Any] = ()
    """Otherwise, each item's vector or image."""
    features: list[str] = field(default_factory=list)
    """The titles of the columns that the vectors were read from."""
    from_table: bool = False
    files: list[str] = field(default_factory=list)
    """The paths of further files that the examples come from, such as a table's images."""

    def only(self, places: Sequence[int]) -> "Listing":
        """The examples at these places, in their order."""
        inputs = [self.inputs[place] for place in places] if len(self.inputs) else ()
        return replace(self, items=[self.items[place] for place in places], inputs=inputs)
