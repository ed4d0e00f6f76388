"""Which entries are ranked together, and which of them can be told apart."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

from kshotbench.bench.report.entries import Entry, group
from kshotbench.bench.report.statistics import Differences

CLASSES = ["", "transductive", "outside data", "transductive, outside data", "FAILED THE AUDIT"]
"""What is ranked apart, as the end of its table's title."""
MOST_RANKED = 1000
"""In one task. Every pair is tested, so the entries below these get no rank."""


@dataclass(frozen=True)
class Contest:
    """The entries of one class on one task."""

    entries: list[Entry]
    beats: NDArray[np.bool_]
    """Whether the row's entry is better than the column's, beyond chance."""


class Standings:
    def __init__(self, entries: Sequence[Entry]) -> None:
        # A method that failed the audit on one task moves whole.
        failed = {(e.table, e.label) for e in entries if e.faults}
        self.classes = {
            e: 4
            if (e.table, e.label) in failed
            else e.first.transductive + 2 * e.first.outside_data
            for e in entries
        }
        rivals = group(entries, lambda e: (e.table, e.task, self.classes[e]))
        self.contests = [_contest(own) for (*_, kind), own in rivals.items() if kind != 4]
        self.ranks = {
            entry: 1 + int(losses)
            for contest in self.contests
            for entry, losses in zip(contest.entries, contest.beats.sum(0), strict=True)
        }
        """One more than the number of entries that beat it."""


def differences(entries: Sequence[Entry], first: ArrayLike, second: ArrayLike) -> Differences:
    exams = [entry.exam for entry in entries]
    return Differences.of([entry.sample for entry in entries], exams, first, second)


def _contest(entries: Sequence[Entry]) -> Contest:
    best = sorted(entries, key=lambda entry: -entry.sample.accuracy)[:MOST_RANKED]
    beats = np.zeros((len(best), len(best)), bool)
    if len(best) > 1:
        pairs = np.triu_indices(len(best), 1)
        beats[pairs] = differences(best, *pairs).told_apart()
    return Contest(best, beats)
