"""What a released version stored must open in every later one. Never regenerate `stored`."""

from pathlib import Path

import pytest

import kshotbench
from kshotbench.bench.run.runner import prepare
from kshotbench.bench.store import records, weights

STORED = Path(__file__).with_name("stored")


def test_a_suite_a_record_and_weights_of_format_1(glyphs):
    (record,) = records.load_all([STORED])
    assert kshotbench.report(STORED)["accuracy"].item() == pytest.approx(record.scores.accuracy)

    (planned,) = prepare(STORED / "suite.toml", {}, None, [], "cpu", 1, None).cells
    assert record.cell.settings.items() <= planned.cell.settings.items()

    path, model = STORED / "weights" / record.weights, planned.experiment.build()
    assert weights.history_of(path) == record.history
    weights.load(model, path)
    scores = planned.experiment.test(model)
    assert scores.fingerprint == record.scores.fingerprint
    assert scores.accuracy == pytest.approx(record.scores.accuracy, abs=2)


def test_a_tuned_suite_and_its_record_of_version_0_2(glyphs):
    folder = STORED.with_name("stored-0.2")
    (record,) = records.load_all([folder])
    assert record.inputs == [("dataset", "glyphs")] and record.cell.compute.compile == "auto"
    assert kshotbench.report(folder)[["method", "trials"]].values.tolist() == [
        ["protonet (tuned)", 3]
    ]

    (planned,) = prepare(folder / "suite.toml", {}, None, [], "cpu", 1, None).cells
    assert (
        record.cell.settings.items() <= planned.cell.settings.items() and planned.cell.trials == 3
    )
