"""Benchmarks. `make speed` runs them, and `make test` does not. They time, and assert no speed."""

from collections import defaultdict
from statistics import median

import pytest

from helpers import REAL_DATA

SECONDS = defaultdict(dict)
"""For each comparison, the seconds that each side takes for the same work."""


@pytest.fixture
def dataset(request):
    """Omniglot if KSHOTBENCH_DATA has it."""
    return "omniglot" if REAL_DATA and request.getfixturevalue("real_data") else "glyphs"


@pytest.fixture
def timed(benchmark):
    def time(group, side, work, units=1, rounds=10):
        benchmark.group = group
        result = benchmark.pedantic(work, rounds=rounds, warmup_rounds=int(rounds > 1))
        if benchmark.stats:
            times = benchmark.stats.stats.data
            times[:] = [seconds / units for seconds in times]  # The sides do different amounts.
            SECONDS[group][side] = median(times)
        return result

    return time


def pytest_terminal_summary(terminalreporter):
    pairs = {group: sides for group, sides in SECONDS.items() if len(sides) == 2}
    if pairs:
        terminalreporter.section("ratio, and each side's units of work a second")
    for group, sides in pairs.items():
        (first, ours), (second, theirs) = sides.items()
        terminalreporter.write_line(
            f"{theirs / ours:6.1f}  {group}: {first} {1 / ours:,.1f}, {second} {1 / theirs:,.1f}"
        )
