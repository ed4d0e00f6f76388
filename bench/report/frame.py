"""The tidy table that every format is made from: a row for each entry."""

from collections.abc import Iterator, Sequence
from statistics import fmean

import numpy as np
import pandas as pd

from kshotbench.bench.failures import Failure
from kshotbench.bench.report.entries import Entry, group
from kshotbench.bench.report.statistics import estimate

PASSED = "passed"
COLUMNS = {
    "dataset": "str",
    "protocol": "str",
    "method": "str",
    "task": "str",
    "ways": "int64",
    "shots": "Int64",
    "instance": "Int64",
    "seeds": "int64",
    "failed_seeds": "int64",
    "accuracy": "float64",
    "ci95": "float64",
    "train_episodes_per_s": "float64",
    "eval_episodes_per_s": "float64",
    "train_seconds": "float64",
    "parameters": "int64",
    "encoder": "str",
    "steps": "int64",
    "train_episodes": "Int64",
    "test_episodes": "int64",
    "pretrained": "bool",
    "transductive": "bool",
    "outside_data": "bool",
    "audit": "str",
    "synthetic": "bool",
    "hardware": "str",
}


def tidy(entries: Sequence[Entry], failures: Sequence[Failure]) -> pd.DataFrame:
    failed = group((failure.cell for failure in failures), lambda cell: cell.pool)

    def lost(entry: Entry) -> int:
        seeds = {cell.seed for cell in failed[entry.cell.pool]}
        return len(seeds - {record.cell.seed for record in entry.records})

    abouts = ((entry, _about(entry) | {"failed_seeds": lost(entry)}) for entry in entries)
    rows = [about | accuracy for entry, about in abouts for accuracy in _accuracies(entry)]
    frame = pd.DataFrame(rows, columns=list(COLUMNS)).astype(COLUMNS)
    return frame if frame["instance"].notna().any() else frame.drop(columns="instance")


def _accuracies(entry: Entry) -> Iterator[dict[str, object]]:
    """The accuracy, or in the online protocol the accuracy at each instance that occurred."""
    scores = [record.scores for record in entry.records]
    if not scores[0].asked_by_instance:
        accuracy, ci95 = estimate([own.correct for own in scores], scores[0].asked)
        yield {"accuracy": accuracy, "ci95": ci95}
        return
    correct = np.array([own.correct_by_instance for own in scores])
    asked = np.array([own.asked_by_instance for own in scores])
    for index in np.flatnonzero(asked.sum((0, 1))):
        accuracy, ci95 = estimate(correct[..., index], asked[..., index])
        yield {"instance": index + 1, "accuracy": accuracy, "ci95": ci95}


def _about(entry: Entry) -> dict[str, object]:
    cell, first = entry.cell, entry.first
    timed = [record.speed.hardware for record in entry.records if record.speed]
    hardware = timed[0] if timed else first.provenance["hardware"]
    local = [record for record in entry.records if record.provenance["hardware"] == hardware]
    speeds = [r.speed for r in entry.records if r.speed and r.speed.hardware == hardware]
    return {
        "dataset": entry.dataset,
        "protocol": cell.protocol,
        "method": entry.label,
        "task": str(cell.task),
        "ways": cell.task.ways,
        "shots": cell.task.shots or None,
        "seeds": len(entry.records),
        "train_episodes_per_s": _mean([speed.train_episodes_per_s for speed in speeds]),
        "eval_episodes_per_s": _mean([speed.eval_episodes_per_s for speed in speeds]),
        "train_seconds": _mean([record.history.seconds for record in local]),
        "parameters": first.parameters,
        "encoder": entry.encoder,
        "steps": cell.settings.get("steps", 0),
        "train_episodes": None if first.history.pretrained else first.history.episodes,
        "test_episodes": cell.test.episodes,
        "pretrained": first.history.pretrained,
        "transductive": first.transductive,
        "outside_data": first.outside_data,
        "audit": " ".join(sorted({fault for r in entry.records for fault in r.audit})) or PASSED,
        "synthetic": cell.dataset.synthetic,
        "hardware": hardware,
    }


def _mean(values: Sequence[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return fmean(known) if known else None
