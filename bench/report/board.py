"""All that a report says, before it has a format."""

from collections.abc import Sequence
from functools import cached_property

from kshotbench.bench.report.entries import Entry, group
from kshotbench.bench.report.ranking import Standings
from kshotbench.bench.store.failures import Failure

LEVELS = (50.0, 80.0, 90.0, 95.0)


class Board:
    def __init__(
        self, entries: Sequence[Entry], failures: Sequence[Failure], levels: Sequence[float]
    ) -> None:
        """`levels` are the accuracies for which the time to reach them is given."""
        self.entries, self.failures, self.levels = entries, failures, sorted(set(levels))
        self._failed = group((failure.cell for failure in failures), lambda cell: cell.pool)

    @cached_property
    def standings(self) -> Standings:
        return Standings(self.entries)

    @cached_property
    def parts(self) -> list[list[Entry]]:
        """The entries of each dataset and protocol. No table or figure mixes two."""
        return list(group(self.entries, lambda entry: entry.table).values())

    def failed_seeds(self, entry: Entry) -> int:
        if not self._failed:
            return 0
        seeds = {cell.seed for cell in self._failed.get(entry.cell.pool, ())}
        return len(seeds - {record.cell.seed for record in entry.records})
