"""Graph capture. Each test runs on an imitation of a graph, and on a GPU where there is one."""

import os
import random
from contextlib import nullcontext
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from helpers import plan
from kshotbench import register, register_augmentation, register_encoder
from kshotbench.bench.cell import cuda_graph
from kshotbench.bench.cell.hardware import choose_compute
from kshotbench.bench.spec.suite import Suite
from kshotbench.bench.store.records import Acceleration
from kshotbench.methods.contract.discovery import lookup
from kshotbench.methods.protonet import ProtoNet
from reference import graphs

needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")
CAPTURED = Acceleration(captured=True)
SMALL = {"steps": 12, "batch": 4, "filters": 8, "train_ways": 5, "clip": 1}
CELLS = [
    *[
        (name, "episodic")
        for name in (
            "lstm-mann:end-to-end",
            "ntm-mann:end-to-end",
            "ntm-mann:end-to-end-ntm",
            "meta-lstm:end-to-end",
            "maml:end-to-end",
        )
    ],
    *[
        (name, "episodic")
        for name in (
            "finetune:end-to-end",
            "protonet:end-to-end",
            "matchingnet:end-to-end-fce",
            "r2d2:end-to-end",
            "snail:end-to-end",
        )
    ],
    ("lstm-mann:paper", "sequential"),
    ("ntm-mann:end-to-end", "online"),
]


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=needs_cuda)])
def cell(request, glyphs, monkeypatch):
    if request.param == "cpu":
        monkeypatch.setattr(cuda_graph, "record", graphs.record)
        monkeypatch.setattr(cuda_graph, "rehearse", graphs.rehearse)

    def make(method, protocol="episodic", **changes):
        small = SMALL | changes
        task = "3w6t:strings" if protocol == "online" else "3w1s"
        experiment = plan(glyphs, method, task, small, protocol=protocol, precision="float32")[0]
        moved = replace(experiment.experiment, device=torch.device(request.param))
        return moved.computed(device=request.param, graphs=True)

    return make


def losses(experiment, how, steps):
    trainer = experiment.trainer(experiment.build(), how)
    return torch.stack([trainer.step(index) for index in steps]), trainer.model.state_dict()


@pytest.mark.parametrize("method,protocol", CELLS)
def test_replay_equals_eager(cell, method, protocol):
    experiment = cell(method, protocol)
    eager, replayed = (losses(experiment, how, range(8))[0] for how in (Acceleration(), CAPTURED))
    torch.testing.assert_close(replayed, eager, rtol=1e-3, atol=1e-4)


def test_each_replay_draws_the_episodes_of_its_step(cell):
    found, _ = losses(cell("protonet:end-to-end", lr=1e-20), CAPTURED, [0, 1, 2, 3, 4, 5, 6, 4, 1])
    assert len(set(found[:7].tolist())) == 7
    torch.testing.assert_close(found[7:], found[[4, 1]])


def test_replays_follow_the_schedule_and_move_the_running_statistics(cell):
    experiment = cell("protonet:end-to-end")
    eager, replayed = (losses(experiment, how, range(12))[1] for how in (Acceleration(), CAPTURED))
    torch.testing.assert_close(replayed, eager, rtol=1e-2, atol=1e-3)


@pytest.mark.parametrize("method,protocol", CELLS)
def test_a_method_that_can_be_captured_is(cell, method, protocol):
    assert cell(method, protocol).acceleration == CAPTURED


CALLS = 0


def count_in_a_global(_):
    global CALLS
    CALLS += 1


def count_in_the_class(self):
    type(self).calls += 1


def rebind(self):
    self.average = self.average * 0.99


HABITS = {
    "waits": lambda self: self.log_t.item(),
    "counts": lambda self: setattr(self, "calls", self.calls + 1),
    "counts in a helper": lambda self: next(self.helper.steps),
    "counts in its class": count_in_the_class,
    "counts in a global": count_in_a_global,
    "rebinds a tensor": rebind,
    "draws with random": lambda _: random.random(),
    "draws with numpy": lambda _: np.random.rand(),
    "draws on the host": lambda _: torch.rand(()),
}


@pytest.mark.parametrize("habit", HABITS)
def test_one_that_cannot_runs_eagerly_and_says_why(cell, habit):
    """None of these habits changes an early loss. Any could change a late one."""

    @register("awkward")
    class Awkward(ProtoNet):
        calls, graph_safe = 0, True

        def __init__(self, task, config):
            super().__init__(task, config)
            self.helper = SimpleNamespace(steps=iter(range(10**6)))
            self.register_buffer("average", torch.ones(()))

        def predict(self, state, images):
            if self.training:
                HABITS[habit](self)
            return super().predict(state, images)

    experiment = cell("awkward")
    assert not experiment.acceleration.captured
    assert experiment.acceleration.notes[0].startswith("It is not captured.")
    assert np.isfinite(experiment.train(experiment.build(), lambda _: None).curve[-1].loss)


def test_a_users_code_is_captured_only_if_it_says_that_it_is_safe(cell):
    class Layer(torch.nn.Linear):
        pass

    def noise(images):
        return images + 0.1

    register("mine")(type("Mine", (ProtoNet,), {}))
    register_encoder("layers")(lambda shape: torch.nn.Sequential(torch.nn.Flatten(), Layer(784, 8)))
    register_augmentation("noise")(noise)
    for part, method, changes in (
        (lookup("mine").cls, "mine", {}),
        (Layer, "protonet:end-to-end", {"encoder": "layers"}),
        (noise, "protonet:end-to-end", {"augmentation": "noise"}),
    ):
        (note,) = cell(method, **changes).acceleration.notes
        assert f"{part.__name__} does not set graph_safe" in note
        part.graph_safe = True
        assert cell(method, **changes).acceleration == CAPTURED


@pytest.mark.parametrize(
    "changes",
    [
        {"optimizer": "sgd", "crop": 0.5, "jitter": 0.3, "warp": 1},
        {"optimizer": "muon", "filters": 16, "schedule": "cosine"},
        {"pretrain_steps": 12, "freeze_encoder": True},
        {"pretrain_steps": 12, "pretrain_loss": "contrastive", "encoder": "resnet"},
    ],
)
def test_every_optimiser_augmentation_and_stage_is_captured(cell, changes):
    experiment = cell("ntm-mann:end-to-end", pretrain_batch=12, **changes)
    for stage in (
        experiment,
        *[experiment.pretraining() for _ in changes.keys() & {"pretrain_steps"}],
    ):
        assert stage.acceleration == CAPTURED


def test_state_that_is_out_of_sight_shows_in_the_losses(cell, monkeypatch):
    predict = ProtoNet.predict
    monkeypatch.setenv("SCALE", "1")

    def scaled(*given):
        os.environ["SCALE"] = str(scale := int(os.environ["SCALE"]) + 1)
        return predict(*given) * scale

    monkeypatch.setattr(ProtoNet, "predict", scaled)
    assert "do not give the losses" in cell("protonet:end-to-end").acceleration.notes[0]


def test_graphs_are_on_by_default_on_a_gpu_only():
    suite = Suite(methods=["protonet:end-to-end"], tasks=["5w1s"])
    assert choose_compute(torch.device("cuda"), suite).graphs
    assert not choose_compute(torch.device("cpu"), suite).graphs


@needs_cuda
@pytest.mark.parametrize("protocol", ["episodic", "sequential", "online"])
def test_test_episodes_on_a_gpu_equal_the_cpus(glyphs, protocol):
    here = plan(glyphs, "nearest", protocol=protocol, episodes=200)[0].experiment
    there = replace(here, device=torch.device("cuda"))
    assert there.test(there.build()).fingerprint == here.test(here.build()).fingerprint
    feeds = [experiment.held_out("test", 5) for experiment in (here, there)]
    images = [feed.renderer(feed.draw(keys).parts[0].places).cpu() for feed, keys in feeds]
    torch.testing.assert_close(*images)


@pytest.mark.parametrize("method,protocol", CELLS)
def test_what_a_gpu_computes_in_another_way_is_the_same(glyphs, monkeypatch, method, protocol):
    experiment = plan(glyphs, method, "3w1s", SMALL, protocol=protocol, precision="float32")[0]
    expected, _ = losses(experiment.experiment, Acceleration(), range(2))
    monkeypatch.setattr(torch.Tensor, "is_cpu", False)
    found, _ = losses(experiment.experiment, Acceleration(), range(2))
    torch.testing.assert_close(found, expected, rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("method,protocol", CELLS)
def test_an_update_leaves_nothing_on_the_host(glyphs, monkeypatch, method, protocol):
    """The meta device has shapes and no values, and refuses to mix with the host's tensors."""
    monkeypatch.setattr(torch, "autocast", lambda *_, **__: nullcontext())
    monkeypatch.setattr(torch, "is_autocast_enabled", lambda *_: False)
    here = plan(glyphs, method, "3w1s", SMALL, protocol=protocol)[0].experiment
    there = replace(here, device=torch.device("meta"))
    trainer = there.trainer(there.build(), Acceleration())
    trainer.loss(trainer.episodes(0)).backward()
    assert next(trainer.model.parameters()).grad.is_meta
