"""What `fit` found, as tables for the terminal and as one HTML page that needs nothing else."""

import math
from base64 import b64encode
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from io import BytesIO
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from kshotbench.bench.commands.fit.classifier import Classifier
from kshotbench.bench.report.entries import describe_size
from kshotbench.bench.report.tables.classes import class_table
from kshotbench.bench.report.tables.layout import Row, Table, Value, text
from kshotbench.bench.report.writers import page, terminal
from kshotbench.bench.store.fitted import About, Summary
from kshotbench.datasets.custom.examples import Examples
from kshotbench.datasets.custom.originals import undistorted
from kshotbench.datasets.io.pictures import restore
from kshotbench.datasets.io.sources import printable
from kshotbench.files import write_text

MATRIX_CLASSES, PICTURED, LISTED, PRINTED = 30, 60, 1000, 10
"""The most classes in the page's matrix, and the most mistakes with a picture, on the page, and in
the terminal."""
PICTURE_SIDE = 160


def findings(classifier: Classifier) -> list[str]:
    about, summary = classifier.about, classifier.summary
    low, high = summary.interval
    how = f"by nested {summary.folds}-fold cross-validation"
    if summary.held_out:
        how = f"on your {summary.held_out:,} test inputs"
    return [
        f"Accuracy {summary.accuracy:.1f}% (95% interval {low:.1f} to {high:.1f}), {how}.",
        f"Encoder: {about.encoder.name}, on {describe_size(classifier.input_shape)}. "
        f"Head: {summary.head}.",
        *["It sees only an image's centre. With crop=false it sees all."] * about.encoder.crop,
        f"Fitted to {summary.examples:,} examples of {len(about.classes):,} classes.",
        f"Of new inputs of these classes, about {summary.false_rejections:.3g}% will wrongly get "
        "known = false.",
    ]


def tables(about: About) -> Iterator[Table]:
    summary, classes = about.summary, about.classes
    answers: dict[str, Counter[str | None]] = {}
    for own, answer, count in summary.confusions.counts:
        answers.setdefault(classes[own], Counter())[classes[answer]] = count
    yield class_table("Accuracy by class, %", answers, "inputs")
    rows: list[Row] = [
        [own.encoder, own.head, f"{own.accuracy:.1f}", Value(f"{own.loss:.3f}", bold=not place)]
        for place, own in enumerate(summary.tried)
    ]
    note = (
        "The lowest cross-entropy is kept. Its own figures here are flattered by that choice, "
        "which the stated accuracy is not. The number after a head is its penalty."
    )
    yield Table("What was compared", ["encoder", "head", "accuracy", "loss"], rows, 2, [note])
    rows = [[f"{shots:.3g}", f"{accuracy:.1f}"] for shots, accuracy in summary.curve]
    note = f"By cross-validation. The classifier has {summary.examples / len(classes):.3g} a class."
    yield Table("Accuracy against labels, %", ["examples a class", "accuracy"], rows, 1, [note])


def for_terminal(classifier: Classifier, styled: bool) -> str:
    """The findings come last, where they stay on the screen."""
    assert classifier.mistakes is not None
    doubtful = classifier.mistakes[classifier.mistakes["likely_wrong_label"]]
    lines = [
        f"  {row['path']} looks like {row['answer']} ({row['probability']:.2f})"
        for row in doubtful.head(PRINTED).to_dict("records")
    ]
    if lines:
        lines = [f"Likely wrong labels: {len(doubtful):,}", *lines, ""]
    ending = "".join(f"{text(line)}\n" for line in [*lines, *findings(classifier)])
    return terminal.render(tables(classifier.about), styled) + ending


class Point(NamedTuple):
    """Of the curve, with its place in the plot as shares of the width and of the height."""

    shots: float
    accuracy: float
    x: float
    y: float


def write_page(title: str, classifier: Classifier, wrong: Examples, path: Path) -> None:
    """`wrong` holds the inputs of the classifier's `mistakes`, in their order."""
    assert classifier.mistakes is not None
    by_class, tried, curve = tables(classifier.about)
    mistakes = classifier.mistakes.head(LISTED).to_dict("records")
    pictures = _pictures(wrong, classifier.about)
    for row, name in zip(mistakes, wrong.names, strict=False):
        # A page may be passed on, so it shows no folder above the dataset.
        row |= {"picture": next(pictures, None), "path": printable(name)}
    html = page.template("fit.html").render(
        title=title,
        findings=findings(classifier),
        **{"by_class": by_class, "tried": tried, "curve": curve},
        points=_points(classifier.summary),
        matrix=_most_confused(classifier.confusion_matrix()),
        classes=len(classifier.classes),
        mistakes=mistakes,
        unlisted=len(classifier.mistakes) - len(mistakes),
    )
    write_text(path, html)


def _pictures(wrong: Examples, about: About) -> Iterator[str]:
    """The first of them, as JPEG in base64."""
    if about.encoder.kind == "vectors":
        return
    how = replace(undistorted(PICTURE_SIDE, crop=False), value_range=about.value_range)
    for batch in wrong.batches(how, count=PICTURED):
        for image in batch:
            file = BytesIO()
            restore(image, inverted=False).save(file, "JPEG", quality=85)
            yield b64encode(file.getvalue()).decode()


def _most_confused(matrix: pd.DataFrame) -> pd.DataFrame:
    """All the classes, or if they are many, those of the commonest confusions."""
    if len(matrix) <= MATRIX_CLASSES:
        return matrix
    errors = matrix.to_numpy() * (1 - np.eye(len(matrix), dtype=int))
    pairs = np.unravel_index(np.argsort(-errors, axis=None, kind="stable"), errors.shape)
    kept = np.sort(pd.unique(np.stack(pairs, 1).ravel())[:MATRIX_CLASSES])
    return matrix.iloc[kept, kept]


def _points(summary: Summary) -> list[Point]:
    """The number of examples is on a logarithmic axis."""
    first, last = summary.curve[0][0], summary.curve[-1][0]
    span = math.log(last / first)
    return [
        Point(shots, accuracy, math.log(shots / first) / span if span else 0.5, accuracy / 100)
        for shots, accuracy in summary.curve
    ]
