"""`confusions`: which classes were taken for which, in the records that counted it."""

from collections import Counter
from pathlib import Path

import pandas as pd

from kshotbench.bench.report import selection
from kshotbench.bench.report.selection import Filters, Names
from kshotbench.errors import InputError


def confusions(
    *folders: str | Path,
    datasets: Names = None,
    methods: Names = None,
    tasks: Names = None,
    protocols: Names = None,
) -> pd.DataFrame:
    """A row for each pair of a `class` and an `answer` that occurred, for each method and task.

    `count` is over all episodes and seeds, and `percent` is its share of the class's queries. So a
    row whose answer is its class gives that class's accuracy. The answer is missing if it was the
    label of no class in the episode.
    """
    entries, _ = selection.read(folders, Filters(datasets, methods, tasks, protocols))
    rows = [
        (entry.dataset, entry.cell.protocol, entry.label, entry.task, name, answer, count, share)
        for entry in entries
        for name, answers in entry.answers_by_class.items()
        for answer, count, share in _with_shares(answers)
    ]
    if not rows:
        raise InputError("No record has counts by class. Run it with --set by_class=true.")
    columns = ["dataset", "protocol", "method", "task", "class", "answer", "count", "percent"]
    return pd.DataFrame(rows, columns=columns)


def _with_shares(answers: Counter[str | None]) -> list[tuple[str | None, int, float]]:
    total = answers.total()
    return [(answer, count, 100 * count / total) for answer, count in answers.most_common()]
