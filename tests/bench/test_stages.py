"""Pretraining, training and evaluation: each runs once, and serves all that it can."""

import json
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from torch import nn

import kshotbench
from helpers import ROOT, command, folder_of, noise_bank, plan
from kshotbench import InputError, register, register_encoder
from kshotbench.bench.run.runner import prepare
from kshotbench.bench.store import records
from kshotbench.methods.contract.discovery import entries
from kshotbench.methods.protonet import ProtoNet

SHORT = {"validations": 1, "validation_episodes": 4}


def run(**options):
    settings = SHORT | options.pop("settings", {})
    usual = {"dataset": "glyphs", "tasks": ["3w1s"], "steps": 3, "episodes": 10, "out": "out"}
    return kshotbench.run(settings=settings, debug=True, quiet=True, **usual | options)


def cells(dataset="glyphs", **options):
    return prepare("quick", options, dataset, [], "cpu", 1, None).cells


def stored(folder="out"):
    return {(r.cell.method, str(r.cell.task)): r for r in records.load_all([Path(folder)])}


def test_one_training_serves_every_number_of_ways_of_a_metric_method(glyphs):
    planned = cells(methods=["protonet", "lstm-mann"], tasks=["5w1s", "20w1s", "5w5s"])
    names = {(p.cell.method, str(p.cell.task)): p.weights for p in planned}
    assert names["protonet", "5w1s"] == names["protonet", "20w1s"] != names["protonet", "5w5s"]
    assert len(set(names.values())) == 5


def test_a_train_task_serves_all_tasks_that_the_weights_fit(glyphs):
    frame = run(
        methods=["maml:end-to-end", "r2d2:end-to-end", "nearest"],
        tasks=["3w1s", "4w2s"],
        train_task="3w1s",
    )
    assert len(frame) == 6 and len(list(Path("out/weights").iterdir())) == 2
    run(methods=["maml:end-to-end"], out="alone")
    assert (
        stored("alone")["maml:end-to-end", "3w1s"].scores
        == stored()["maml:end-to-end", "3w1s"].scores
    )


def test_a_frozen_method_with_nothing_to_train_is_refused_before_pretraining(glyphs):
    frozen = {"pretrain_steps": 1, "pretrain_batch": 12, "freeze_encoder": True}
    with pytest.raises(InputError, match="maml:end-to-end has no weights left to train"):
        run(methods=["protonet:end-to-end", "maml:end-to-end"], settings=frozen)
    assert not list(Path().glob("out/weights/*"))
    assert list(run(methods=["maml:end-to-end"], settings=frozen, steps=0)["audit"]) == ["passed"]


@pytest.mark.parametrize(
    "method,task,words",
    [("lstm-mann", "4w1s", "from 3w1s do not fit 4w1s"), ("ntm-mann", "3w9s", "holds 16 examples")],
)
def test_weights_that_cannot_serve_a_task_are_refused(glyphs, method, task, words):
    with pytest.raises(InputError, match=words):
        cells(methods=[method], tasks=[task], train_task="3w1s")


@pytest.mark.parametrize(
    "method", ["lstm-mann:end-to-end", "finetune:end-to-end", "protonet:end-to-end"]
)
def test_a_task_may_have_more_ways_than_validation_has_classes(method):
    bank = noise_bank()
    frame = run(dataset=bank.without(bank.members("val")[3:]), methods=[method], tasks=["8w1s"])
    assert frame["audit"].tolist() == ["passed"]


def test_several_datasets_and_test_datasets_share_their_trainings():
    for seed, name in enumerate(["first", "second", "other"]):
        folder_of(name, {f"{name}{index}": 4 for index in range(15)}, seed)
    frame = run(
        methods=["protonet:end-to-end"],
        dataset=["first", "second"],
        test_dataset=["first", "other"],
    )
    assert sorted(zip(frame["dataset"], frame["test_dataset"], strict=True)) == [
        ("first", "first"),
        ("first to other", "other"),
        ("second to first", "first"),
        ("second to other", "other"),
    ]
    assert len(list(Path("out/weights").iterdir())) == 2


def test_stored_weights_score_as_they_did_and_on_other_tasks_and_data(glyphs):
    run(methods=["finetune:end-to-end"], settings={"batch": 8})
    (path,) = Path("out/records").iterdir()
    given = ["run", "--model", path, "--episodes=10", "--debug"]
    assert command(*given, "--task=3w1s", "--task=5w2s", "--out=again").status == 0
    again = stored("again")
    assert (
        again["finetune:end-to-end", "3w1s"].scores
        == stored()["finetune:end-to-end", "3w1s"].scores
    )
    assert not any(record.outside_data for record in again.values()) and len(again) == 2

    folder_of("mine", dict.fromkeys("abcd", 3))
    assert command(*given, "--test-dataset=mine", "--out=mine-out").status == 0
    assert kshotbench.report("mine-out")["dataset"].tolist() == ["glyphs to mine"]

    folder_of("seen", {glyphs.pixels.classes[0]: 3, "x/a": 3, "y/b": 3})
    assert "has learned from 1 test classes" in command(*given, "--test-dataset=seen").err
    assert "--model has settled it" in command(*given, "--set=lr=0.1").err


def test_weights_of_format_1_are_scored_and_loaded(glyphs):
    folder = ROOT / "tests/bench/stored"
    (old,) = records.load_all([folder])
    settings = {"queries": old.cell.test.queries, "eval_seed": old.cell.test.seed}
    kshotbench.run(model=folder, episodes=old.cell.test.episodes, settings=settings, debug=True)
    (new,) = stored("results").values()
    assert new.scores.fingerprint == old.scores.fingerprint and not new.outside_data
    assert new.scores.accuracy == pytest.approx(old.scores.accuracy, abs=2)
    assert new.cell.method == "protonet:end-to-end" and set(new.changed) <= set(old.changed)
    assert isinstance(kshotbench.load(folder), ProtoNet)


SEEN = []


def counting(shape):
    network = nn.Sequential(nn.Flatten(), nn.Linear(np.prod(shape), 16), nn.BatchNorm1d(16))
    network.register_forward_hook(lambda layer, x, y: SEEN.append(len(y) * (not layer.training)))
    return network


@pytest.mark.parametrize("loss", ["classifier", "contrastive"])
def test_methods_share_a_pretraining_and_a_frozen_one_encodes_each_image_once(
    glyphs, loss, monkeypatch
):
    # Timing the encoder would run it too.
    monkeypatch.setattr("kshotbench.bench.cell.encoder_cost._seconds_for_an_input", lambda *_: 1)
    register_encoder("counting")(counting)
    SEEN.clear()
    bank = noise_bank()
    settings = {"encoder": "counting", "pretrain_steps": 5, "pretrain_loss": loss}
    settings |= {"pretrain_batch": 12, "freeze_encoder": True, "timed": False}
    run(dataset=bank, methods=["protonet:end-to-end"], settings=settings)
    first = sum(SEEN)
    methods = [
        "lstm-mann:end-to-end",
        "ntm-mann:end-to-end",
        "meta-lstm:end-to-end",
        "snail:end-to-end",
    ]
    frame = run(dataset=bank, methods=methods, settings=settings, steps=30, episodes=300)
    assert (frame["audit"] == "passed").all() and set(frame["encoder"]) == {"counting"}
    # Only the audit runs the encoder again. The four tests alone show 43,200 images.
    assert first > 360 and sum(SEEN) - first < 4 * 400
    assert len(list(Path("out/weights").iterdir())) == 1 + 1 + len(methods)
    assert len(list(Path("out/features").rglob("*.npy"))) == 3
    encoders = [kshotbench.load(path).encoder for path in Path("out/records").iterdir()]
    for encoder in encoders:
        assert encoder.frozen
        torch.testing.assert_close(encoder.state_dict(), encoders[0].state_dict(), rtol=0, atol=0)
    assert {record.pretraining.episodes for record in stored().values()} == {60}


def test_cached_features_give_the_scores_of_computed_ones(glyphs):
    changes = {"pretrain_steps": 1, "freeze_encoder": True}
    experiment = plan(glyphs, "ntm-mann", changes=changes, precision="float32")[0].experiment
    model = experiment.build().eval()
    feed, keys = experiment.held_out("val", 3)
    with torch.no_grad():
        cached, computed = (
            own.ask(model, keys).logits for own in (feed, replace(feed, frozen=None))
        )
    assert feed.frozen.tables
    torch.testing.assert_close(cached, computed, rtol=1e-4, atol=1e-4)


def test_pretraining_learns_and_is_where_an_unfrozen_training_starts(glyphs):
    settings = {"pretrain_steps": 60, "pretrain_loss": "contrastive", "pretrain_batch": 90}
    frame = run(
        methods=["protonet:end-to-end"], steps=1, episodes=100, settings=settings | {"lr": 1e-5}
    )
    scratch = run(methods=["protonet:end-to-end"], steps=1, episodes=100, settings={"lr": 1e-5})
    assert frame["accuracy"].item() > scratch["accuracy"].item() + 10


def test_the_encoder_column_names_what_the_model_holds(glyphs):
    @register("swapped")
    class Swapped(ProtoNet):
        def __init__(self, task, config):
            super().__init__(task, config)
            self.encoder = nn.Sequential(nn.Flatten(-3), nn.Linear(784, 8))

    assert run(methods=["swapped"])["encoder"].item() == "custom Sequential"
    with pytest.raises(InputError, match=r"swapped does not use kshotbench\.Encoder"):
        run(methods=["swapped"], settings={"encoder": "conv4"})


def test_debug_runs_in_this_process_and_lets_errors_through(glyphs):
    @register("broken")
    class Broken(ProtoNet):
        def predict(self, state, images):
            raise ZeroDivisionError

    with pytest.raises(ZeroDivisionError):
        run(methods=["broken"])


def test_traces_are_stored_for_one_seed(glyphs):
    run(methods=["ntm-mann:end-to-end"], seeds=[0, 1], settings={"traces": True})
    found = sorted(Path("out/records").iterdir())
    assert [bool(json.loads(path.read_text())["traces"]) for path in found] == [True, False]


def test_the_docs_plugin_with_its_own_encoder_loss_and_optimiser():
    page = (ROOT / "docs/adding-a-method.md").read_text()
    code = re.findall(r"```python\n(.*?)```", page, re.DOTALL)[1]
    line = next(b for b in re.findall(r"```sh\n(.*?)```", page, re.DOTALL) if "--train-task" in b)
    assert len(code.splitlines()) < 60
    Path("compact.py").write_text(code)
    # CIFAR-FS in small: as many test classes, and fewer validation classes than ways.
    sizes = {"train": 20, "val": 6, "test": 20}
    folder_of("cifar", {f"{split}/{split}{i}": 22 for split, n in sizes.items() for i in range(n)})
    words = line.replace("\\\n", " ").replace("cifar-fs", "cifar").split()[1:]
    short = ["--set=pretrain_steps=2", "--set=pretrain_batch=16", "--steps=2", "--episodes=2"]
    short += ["--set=validations=1", "--set=validation_episodes=2", "--jobs=1", "--out=out"]
    assert command(*words, *short).status == 0
    frame = kshotbench.report("out")
    assert set(frame["task"]) == {f"{ways}w{shots}s" for ways in (5, 20) for shots in (1, 5, 20)}
    assert (frame["audit"] == "passed").all() and len(list(Path("out/weights").iterdir())) == 2
    assert "spread" in kshotbench.curves("out").to_csv()


def test_every_method_runs_on_vectors_and_a_model_knows_their_columns():
    random = np.random.default_rng(0)
    table = pd.DataFrame(
        random.normal(size=(30, 6)).repeat(8, 0) * 3 + random.normal(size=(240, 6))
    )
    table = table.add_prefix("x").assign(label=[f"c{row // 8}" for row in range(240)])
    table.to_csv("plain.csv", index=False)
    table.iloc[:, ::-1].to_csv("reversed.csv", index=False)
    unable = ("l2l", "pretrained", "gp-posterior", "frn")
    methods = [name for name in entries() if ":" not in name and not name.startswith(unable)]
    frame = run(dataset="plain.csv", methods=methods, settings={"precision": "float32"})
    assert len(frame) == len(methods) and (frame["audit"] == "passed").all()
    assert set(frame["encoder"]) == {"mlp", "mlp (less its mean)", "pixels"}
    record = next(Path("out/records").glob("protonet*"))
    answers = [kshotbench.predict(record, name, name) for name in ("plain.csv", "reversed.csv")]
    assert answers[0]["probability"].tolist() == answers[1]["probability"].tolist()
    with pytest.raises(InputError, match="has the column 'x5' where"):
        kshotbench.run(model=record, dataset="reversed.csv")
