"""The tables of accuracy by class, for the entries whose records counted it."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from kshotbench.bench.report.entries import Entry
from kshotbench.bench.report.tables.layout import DASH, Row, Table, Value, number

MOST_CLASSES = 50


def by_class(part: Sequence[Entry]) -> Iterator[Table]:
    for entry in part:
        if answers := entry.answers_by_class:
            title = f"Accuracy by class, %: {entry.name}, {entry.task}, {entry.table}"
            rest = "kshotbench.confusions() gives every class and every confusion."
            yield class_table(title, answers, "queries", [rest], entry.task)


def class_table(
    title: str,
    answers: Mapping[str, Counter[str | None]],
    unit: str,
    notes: Sequence[str] = (),
    task: str = "",
) -> Table:
    """The hardest classes first. `answers` counts, for each class, what it was taken for."""

    def row(name: str) -> Row:
        counts = answers[name]
        wrong = [(other, n) for other, n in counts.most_common() if other != name]
        other, count = wrong[0] if wrong else (DASH, 0)
        accuracy, share = (100 * n / counts.total() for n in (counts[name], count))
        figures = [Value(f"{own:.1f}", own) for own in (accuracy, share)]
        return [name, other or "no class", *figures, number(counts.total())]

    names = sorted(answers, key=lambda name: (answers[name][name] / answers[name].total(), name))
    cut = [f"These are the {MOST_CLASSES} hardest of {len(names):,} classes."]
    header = ["class", "most often taken for", "accuracy", "confused", unit]
    rows = list(map(row, names[:MOST_CLASSES]))
    return Table(title, header, rows, 2, [*cut * (len(names) > MOST_CLASSES), *notes], task=task)
