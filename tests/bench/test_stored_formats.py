"""What a released version stored must open in every later one. Never regenerate `stored`."""

from pathlib import Path

import pytest

import kshotbench
from kshotbench.bench import records, weights
from kshotbench.bench.runner import prepare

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
