import csv
import io
import shutil

import numpy as np
import pytest

import kshotbench
from helpers import command, record, simulated, store_all
from kshotbench.bench.report.labels import gather
from kshotbench.bench.report.statistics import LEVEL
from kshotbench.bench.report.verification import Match

LATER = {"provenance": {"date": "2030-01-01", "hardware": "another", "torch": "9"}}


def verdicts():
    outcome = command("verify", "mine", "theirs", "--format", "csv")
    rows = csv.DictReader(io.StringIO(outcome.out))
    return outcome.status, {row["method"]: row["verdict"] for row in rows}


def again(found, change=0, **cell):
    """The records as a later run would give them, `change` answers better in each episode."""
    for own in found:
        correct = np.add(own.scores.correct, change)
        same = own.cell.model_dump(include={"method", "task", "seed"})
        yield record(correct, asked=own.scores.asked, own=LATER, **same | cell)


def test_a_real_rerun_is_identical_and_a_copy_is_no_rerun(glyphs):
    options = {"methods": ["protonet:end-to-end"], "tasks": ["3w1s"], "steps": 4, "episodes": 20}
    for out in ("theirs", "mine"):
        kshotbench.run(dataset="glyphs", out=out, settings={"validation_episodes": 4}, **options)
    frame = kshotbench.verify("mine", "theirs")
    assert frame[["verdict", "differs_in"]].values.tolist() == [["identical", ""]]
    shutil.copytree("theirs", "copy")
    for folder in ("copy", "theirs"):
        outcome = command("verify", folder, "theirs")
        assert outcome.status == 2 and "a copy of the reference" in outcome.err


def test_other_code_and_hardware_are_named_and_judged_by_the_seeds():
    near, far = (list(simulated(name, 80, spread=1)) for name in ("near", "far"))
    store_all([*near, *far], "theirs")
    other = {"code": "0" * 16, "compute": {"precision": "bfloat16"}}
    store_all(again(near[:1], 1, **other), "mine")
    assert verdicts() == (0, {"near": "agrees"})
    store_all(again(far, -20, **other), "mine")
    assert verdicts() == (1, {"near": "agrees", "far": "DIFFERS"})
    text = command("verify", "mine", "theirs").out
    assert "code, compute.precision, hardware, torch" in text
    assert max(map(len, text.splitlines())) <= 80


def test_only_the_seeds_that_both_have_are_compared():
    found = list(simulated("a", 80, spread=5))
    store_all(found[:2], "theirs")
    store_all(again(found[1:]), "mine")
    (row,) = kshotbench.verify("mine", "theirs").itertuples()
    assert (row.seeds, row.verdict) == (1, "identical")
    assert row.rerun == row.reference == found[1].scores.accuracy


def test_one_reference_seed_cannot_refute_a_rerun():
    found = list(simulated("a", 80, seeds=1))
    store_all(found, "theirs")
    store_all(again(found, -5), "mine")
    assert verdicts() == (1, {"a": "UNSURE"})


@pytest.mark.parametrize(
    ("cell", "words"),
    [
        ({"settings": {"steps": 7}}, "differs in steps"),
        ({"test": {"seed": 1}}, "differs in test.seed"),
        ({"seed": 9}, "other seeds"),
        ({"dataset": {"name": "omniglot"}}, "lacks it"),
    ],
)
def test_another_experiment_is_not_a_rerun(cell, words):
    found = list(simulated("a", 80, seeds=1))
    store_all(found, "theirs")
    store_all(again(found, **cell), "mine")
    outcome = command("verify", "mine", "theirs")
    assert outcome.status == 2 and words in outcome.err


def test_a_training_as_different_as_a_new_seed_is_seldom_refused():
    refused = []
    for trial in range(400):
        *old, new = simulated(f"m{trial}", 70, seeds=4, spread=2, episodes=50)
        match = Match(*gather([new]), *gather(old), [(new, old[0])])
        refused.append(match.verdict(LEVEL) == "DIFFERS")
    assert np.mean(refused) <= LEVEL
