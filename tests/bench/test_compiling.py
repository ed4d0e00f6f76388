import json
from pathlib import Path

import pytest
import torch

import kshotbench
from helpers import build, distance, episode, plan
from kshotbench import Task
from kshotbench.methods.contract import fusing


@pytest.mark.parametrize(
    "method,protocol,changes,compiled",
    [
        ("ntm-mann:paper", "online", {}, True),
        ("meta-lstm:paper", "episodic", {}, True),
        ("ntm-mann:paper", "online", {"steps": 300}, False),
        ("ntm-mann:end-to-end", "episodic", {}, False),
        ("protonet:end-to-end", "episodic", {"steps": 10**7}, False),
    ],
)
def test_it_is_chosen_where_the_budget_repays_it(
    glyphs, monkeypatch, method, protocol, changes, compiled
):
    monkeypatch.setattr(fusing, "compiled", lambda function, arguments: function(*arguments))
    experiment = plan(glyphs, method, "5w1s", changes, protocol=protocol)[0].experiment
    assert experiment.acceleration.compiled == compiled
    assert not experiment.computed(compile="off").acceleration.compiled


def test_without_a_compiler_a_run_is_eager_and_its_record_says_so(glyphs, monkeypatch):
    def run(out, **settings):
        small = {"dataset": "glyphs", "tasks": ["3w1s"], "steps": 5, "episodes": 20}
        settings |= {"validations": 1, "validation_episodes": 4, "filters": 4, "timed": False}
        kshotbench.run(methods=["ntm-mann:end-to-end"], out=out, settings=settings, **small)
        return json.loads(next(Path(out).glob("records/*")).read_text())

    monkeypatch.setenv("CXX", "there-is-no-compiler")
    wanted, eager = run("a", compile="on"), run("b", compile="off")
    assert not wanted["acceleration"]["compiled"]
    assert "compiler" in wanted["acceleration"]["notes"][0]
    assert wanted["scores"] == eager["scores"]


@pytest.mark.parametrize("name", ["ntm-mann:end-to-end-ntm", "meta-lstm:paper"])
def test_compiled_steps_agree_with_float64(name):
    task = Task(3, 1, (1, 16, 16))
    exact = build(name, task, filters=4, **({"updates": 3} if "meta" in name else {}))
    images, labels, queries, _ = episode(task)

    def outcome(model, cast):
        logits = model.predict(model.adapt(cast(images), labels), cast(queries))
        weights = [weight for weight in model.parameters() if weight.requires_grad]
        return [logits], torch.autograd.grad(logits.square().sum(), weights)

    expected = outcome(exact, torch.Tensor.double)
    with fusing.running(fusing.compiled):
        found = outcome(exact.float(), torch.Tensor.float)
    assert max(map(distance, found, expected)) < 1e-3
