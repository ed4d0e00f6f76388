"""What must hold of every method."""

import pytest

import kshotbench
from helpers import needs_learn2learn, noise_bank, plan
from kshotbench.bench.cell.experiment import is_trained
from kshotbench.methods.contract.discovery import entries

# `pretrained` needs a model, and test_pretrained.py audits it on one that it makes.
NAMES = [
    pytest.param(name, marks=[needs_learn2learn] * name.startswith("l2l-"))
    for name in entries()
    if not name.startswith("pretrained")
]
BARE = [name for name in NAMES if ":" not in name.values[0]]
SHORT = {"episodes": 100, "queries": 5, "validations": 1, "validation_episodes": 4}


def trained(bank, name, steps):
    changes = {"steps": steps, "train_ways": 20}
    experiment = plan(bank, name, changes=changes, **SHORT)[0].experiment
    model = experiment.build()
    if is_trained(experiment.config):
        experiment.train(model, lambda _: None)
    experiment.choose(model)
    return experiment.test(model).accuracy


@pytest.mark.parametrize("name", NAMES)
def test_passes_the_audit(name):
    findings = kshotbench.check(name)
    assert len(findings) >= 8
    assert [(finding.check, finding.fault) for finding in findings if finding.fault] == []


@pytest.mark.parametrize("name", BARE)
def test_scores_chance_on_noise(name):
    assert trained(noise_bank(counts=(40,) * 60), name, 10) == pytest.approx(100 / 3, abs=4.5)


@pytest.mark.parametrize("name", BARE)
def test_learns_on_glyphs(glyphs, name):
    floor = trained(glyphs, "nearest", 0)
    assert floor > 50
    if name != "nearest":
        assert trained(glyphs, name, 250 if name == "lstm-mann" else 150) > floor + 5
