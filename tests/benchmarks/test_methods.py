"""Sampling, training and evaluation, each beside its baseline."""

from dataclasses import replace
from functools import partial

import pytest

from kshotbench.bench.commands.speed import api, contest
from kshotbench.bench.commands.speed.baselines import baseline

WORKLOADS = {name: {"methods": [name]} for name in api.usual_methods("episodic")} | api.PEERS
SIDES = ["ours", "baseline"]
WIDE = {
    "20w5s": {"tasks": ["20w5s"]},
    "84x84 colour": {"image_size": 84, "channels": 3},
    "batch 1": {"batch": 1, "protonet.train_ways": 0},
    "batch 256": {"batch": 256, "protonet.train_ways": 0},
    "10,000 episodes": {"episodes": 10_000},
}


def experiment(options, dataset):
    return api.plan(None, options, dataset, [], None)[0][1].experiment


def compare(timed, group, side, cell, phase):
    if phase not in contest.phases(cell):
        pytest.skip(f"it has no phase {phase}")
    _, model, plain = baseline(cell)
    work = contest.workload(*((cell, phase) if side == "ours" else (plain, phase, model)))
    if work.begin and side == "ours":  # The whole test, with the features that it computes once.
        work = replace(work, repeat=partial(cell.test, contest.ready(cell)), episodes=work.total)
    timed(f"{group}, {phase}", side, work.repeat, work.episodes, 1 if work.episodes > 5000 else 3)


@pytest.mark.parametrize("side", SIDES)
@pytest.mark.parametrize("phase", ["train", "eval"])
@pytest.mark.parametrize("name", WORKLOADS)
def test_method(timed, dataset, name, phase, side):
    few = {"episodes": 64} if name == "LSTM optimizer" else {}
    compare(timed, name, side, experiment({**WORKLOADS[name], **few}, dataset), phase)


@pytest.mark.parametrize("side", SIDES)
@pytest.mark.parametrize("name", ["protonet", "ntm-mann", "maml"])
@pytest.mark.parametrize("width", WIDE)
def test_width(timed, dataset, width, name, side):
    dataset = "glyphs" if "colour" in width else dataset  # Omniglot would take gigabytes.
    cell = experiment({"methods": [f"{name}:end-to-end"], "compile": "off", **WIDE[width]}, dataset)
    compare(timed, f"{name}, {width}", side, cell, "eval" if "episodes" in width else "train")


@pytest.mark.parametrize("side", SIDES)
@pytest.mark.parametrize("batch", [1, 128])
def test_sampling(timed, dataset, batch, side):
    cell = experiment({**api.PEERS["homework"], "batch": batch}, dataset)
    ours, theirs = (side.trainer(cell.build()) for side in (cell, baseline(cell).experiment))

    def sample():
        for index in range(16):
            if side == "ours":
                images = ours.feed.renderer(ours.episodes(index).parts[0].places)
            else:
                images, _ = theirs.feed.sample(batch)
        return images

    assert timed(f"sampling, batch {batch}", side, sample, 16 * batch).shape[:2] == (batch, 10)
