"""Benchmarks. `make speed` runs them, and `make test` does not. They time, and assert no speed."""

from collections import defaultdict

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
            SECONDS[group][side] = benchmark.stats.stats.median / units
        return result

    return time


def pytest_terminal_summary(terminalreporter):
    pairs = {group: sides for group, sides in SECONDS.items() if len(sides) == 2}
    if pairs:
        terminalreporter.section("the first side's speed over the second's, for the same work")
    for group, sides in pairs.items():
        (first, ours), (second, theirs) = sides.items()
        terminalreporter.write_line(f"{theirs / ours:6.1f}  {group}: {first} / {second}")
