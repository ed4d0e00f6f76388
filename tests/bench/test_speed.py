"""What makes a speed figure fair. The figures themselves are in benchmarks/."""

import csv
import io

import pytest
import torch
from torch.testing import assert_close

import kshotbench
from helpers import command, distance, episode, needs_learn2learn, noise_bank, plan
from kshotbench import Method, per_image, register
from kshotbench.bench.cell import feature_cache, scoring, timing
from kshotbench.bench.commands.speed import api, contest
from kshotbench.bench.commands.speed.baselines import baseline
from kshotbench.methods.contract.discovery import entries
from kshotbench.methods.protonet import ProtoNet


def copy(sources, targets):
    for source, target in zip(sources, targets, strict=True):
        target.data.copy_(source)


def as_lstm(cell, *more):
    inputs = [layer.weight for layer in (cell.input, cell.label, *more) if layer]
    return [torch.cat(inputs, 1), cell.loop.weight, cell.input.bias, cell.loop.bias]


def give_weights(ours, theirs):
    theirs = getattr(theirs, "model", theirs)
    if hasattr(theirs, "learner") and not hasattr(theirs, "encoder"):
        return copy(ours.parameters(), theirs.parameters())
    same = dict(ours.named_parameters())
    for name, weight in theirs.named_parameters():
        weight.data.copy_(same.get(name, weight))
    copy(ours.encoder.parameters(), theirs.encoder.parameters())
    if hasattr(ours, "cells"):
        copy([w for cell in ours.cells for w in as_lstm(cell)], theirs.layers.parameters())
    if hasattr(ours, "controller"):
        copy(as_lstm(ours.controller, ours.feedback), theirs.controller.parameters())


@pytest.mark.parametrize(
    "method,changes",
    [
        ("lstm-mann", {"hidden": 40}),
        ("lstm-mann:paper", {}),
        ("ntm-mann", {"heads": 2}),
        ("ntm-mann:paper", {}),
        ("ntm-mann:paper", {"addressing": "ntm"}),
        ("r2d2", {}),
        pytest.param("protonet", {}, marks=needs_learn2learn),
        pytest.param("maml", api.CLASSIC, marks=needs_learn2learn),
    ],
)
def test_a_baseline_is_the_same_model(method, changes):
    experiment = plan(noise_bank(), method, "3w2s", changes)[0].experiment
    ours, theirs = experiment.build().double(), baseline(experiment).model.double()
    give_weights(ours, theirs)
    assert theirs.parameter_count() == ours.parameter_count()
    images, labels, queries, _ = episode(ours.task, batch=1)
    found = [m.predict(m.adapt(images, labels), queries).log_softmax(-1) for m in (ours, theirs)]
    assert_close(*found, rtol=1e-3, atol=1e-3)
    for own in found:
        own[..., 0].sum().backward()
    firsts = [next(model.parameters()).grad for model in (ours, theirs)]
    if ours.config.encoder != "pixels":
        assert distance(firsts[:1], firsts[1:]) < 1e-2


@pytest.mark.parametrize(
    "method", [n for n in entries() if not n.startswith(("l2l", "pretrained"))]
)
def test_every_variant_has_a_baseline_that_runs(method):
    experiment = plan(noise_bank(), method, changes={"updates": 1})[0].experiment
    model = baseline(experiment).model.double()
    images, labels, queries, _ = episode(model.task)
    assert model.predict(model.adapt(images, labels), queries).shape == (2, 4, 3)


def test_the_optimizers_baseline_is_the_same_model():
    changes = {"filters": 4, "updates": 3}
    experiment = plan(noise_bank(), "meta-lstm:paper", "3w2s", changes)[0].experiment
    ours, theirs = experiment.build().double(), baseline(experiment).model.double()
    own, other = ours.optimizer, theirs.model.optimizer
    lstm = [torch.cat([own.from_loss, own.lstm[:, :2]], 1), own.lstm[:, 2:], own.lstm_bias[:, 0]]
    copy([*lstm, torch.zeros(())], other.lstm.parameters())
    gates = [torch.cat([own.from_output, own.from_theta], 1), own.bias[:, 0], own.from_self[:, 0]]
    copy(gates, [*other.gates.parameters(), other.from_self])
    images, labels, queries, _ = episode(ours.task)
    assert_close(*(m.predict(m.adapt(images, labels), queries) for m in (ours, theirs)))


def test_the_command_gives_each_phase_beside_its_baseline(glyphs):
    given = ["--dataset", "glyphs", "--seconds", 0.02, "--set", "episodes=20", "--task", "3w1s"]
    outcome = command("speed", "--method", "r2d2", "--method", "nearest", "--format", "csv", *given)
    rows = list(csv.DictReader(io.StringIO(outcome.out)))
    assert [row["phase"] for row in rows] == ["train", "eval", "adapt", "eval", "adapt"]
    for row in rows:
        ratio = float(row["episodes_per_s"]) / float(row["baseline"])
        assert float(row["ratio"]) == pytest.approx(ratio, abs=0.01)
    assert float(rows[0]["peak_mib"]) > 1 and float(rows[0]["ceiling"]) > 0
    small = {"dataset": "glyphs", "seconds": 0.02, "settings": {"episodes": 20}, "quiet": True}
    assert list(kshotbench.speed(methods=["nearest"], **small).columns) == list(rows[0])
    table = command("speed", "homework", "--method", "lstm-mann:paper", *given).out
    assert "nn.LSTM" in table and max(map(len, table.splitlines())) <= 80


@pytest.mark.parametrize("given", [["--format", "pdf"], ["--method", "x"], ["--seconds", "0"]])
def test_bad_options_are_refused(glyphs, given):
    assert command("speed", "--dataset", "glyphs", *given).status == 2


def test_what_is_done_once_is_spread_over_the_whole_test():
    workload = timing.Workload(id, episodes=10, total=1000, device=torch.device("cpu"))
    assert workload.each(repeat=1, first=201) == pytest.approx(0.1 + 0.2)


def counting(change=None, encode=lambda model, images: images.flatten(2)):
    """The scores of a method whose features are reused, and how many images it encoded."""
    encoded = []

    @register("counting")
    class Counting(ProtoNet):
        @per_image
        def embed(self, images):
            encoded.append(images.shape[0] * images.shape[1])
            return encode(self, images)

        def predict(self, state, images):
            self.turn = -getattr(self, "turn", 1)
            return super().predict(state, change(images) if change else images)

    experiment = plan(noise_bank(), "counting", episodes=300, steps=0)[0].experiment
    return experiment.test(experiment.build()), sum(encoded)


def test_each_test_image_is_encoded_once_and_the_scores_stay(monkeypatch):
    scores, encoded = counting()
    monkeypatch.setattr(feature_cache, "MOST_NEW", 0)
    assert 120 <= encoded < 130 and counting() == (scores, 300 * 36)


@pytest.mark.parametrize("change", [lambda x: x.flip(-1), lambda x: x.copy_(x.flip(-1))])
def test_changed_images_are_encoded_anew(monkeypatch, change):
    scores, _ = counting(change)
    monkeypatch.setattr(feature_cache, "MOST_BYTES", 0)
    assert scores == counting(change)[0] != counting()[0]


@pytest.mark.parametrize(
    "encode",
    [
        lambda model, images: (images - images.mean(1, keepdim=True)).flatten(2),
        lambda model, images: images.flatten(2) * getattr(model, "turn", 1),
    ],
)
def test_a_mark_that_is_not_true_changes_no_score(monkeypatch, encode):
    scores, _ = counting(encode=encode)
    monkeypatch.setattr(feature_cache, "MOST_NEW", 0)
    assert scores == counting(encode=encode)[0]


def test_an_unmarked_method_is_never_given_old_features():
    class Unmarked(Method):
        def adapt(self, images, labels):
            return None

        def predict(self, state, images):
            return images.flatten(2)[..., :3]

    experiment = plan(noise_bank(), "nearest")[0].experiment
    feed, keys = experiment.held_out("test", 200)
    kept = scoring.recall_for(feed, keys)
    scoring.score(Unmarked(experiment.task, None), feed, keys, kept)
    assert not kept.tables


@pytest.mark.parametrize("protocol", ["episodic", "online"])
def test_the_memory_of_scoring_does_not_grow_with_the_episodes(protocol, monkeypatch):
    monkeypatch.setattr(scoring, "IMAGES_DRAWN", 2000)
    experiment = plan(noise_bank(), "nearest", "2w1s", protocol=protocol)[0].experiment

    def peak(count):
        exam = (experiment.build(), *experiment.held_out("test", count))
        return contest.peak_bytes(
            timing.Workload(lambda: scoring.score(*exam), 1, 1, exam[2].device)
        )

    assert peak(8000) < 1.05 * peak(2000)


def test_a_notebooks_method_takes_its_marks_to_the_workers(glyphs):
    @kshotbench.fused
    def doubled(values):
        return 2 * values

    @register("marked")
    class Marked(ProtoNet):
        @per_image
        def embed(self, images):
            return doubled(self.encoder(images))

    small = {"dataset": "glyphs", "tasks": ["3w1s"], "steps": 2, "episodes": 50, "quiet": True}
    assert kshotbench.run(methods=["marked"], **small)["accuracy"].item() > 35
