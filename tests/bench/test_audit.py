"""A planted cheat or blunder of each kind, and the check that must catch it."""

import inspect
import os

import pytest
import torch
from torch import nn
from torch.nn.functional import one_hot

import kshotbench
from helpers import command
from kshotbench import Method, register


class Honest(Method):
    def __init__(self, task, config):
        super().__init__(task, config)
        self.scale = nn.Parameter(torch.ones(()))

    def embed(self, images):
        return images.flatten(2)

    def adapt(self, images, labels):
        return one_hot(labels).float().mT @ self.embed(images) / self.task.shots

    def predict(self, state, images):
        return -self.scale * torch.cdist(self.embed(images), state)


class WrongShape(Honest):
    def predict(self, state, images):
        return super().predict(state, images).mT


class GreyOnly(Honest):
    def embed(self, images):
        return images.view(*images.shape[:2], images.shape[-1] ** 2)


class Infinite(Honest):
    def predict(self, state, images):
        return super().predict(state, images) / (self.task.ways - 7)


class UnusedLayer(Honest):
    def __init__(self, task, config):
        super().__init__(task, config)
        self.forgotten = nn.Linear(2, 2)


class Detached(Honest):
    def predict(self, state, images):
        return super().predict(state, images).detach()


class Unseeded(Honest):
    def __init__(self, task, config):
        super().__init__(task, config)
        self.scale.data += int.from_bytes(os.urandom(3)) / 2**24


class QueryStatistics(Honest):
    def embed(self, images):
        return images.flatten(2) - images.flatten(2).mean(1, keepdim=True)


class ByPosition(Honest):
    def predict(self, state, images):
        places = one_hot(torch.arange(images.shape[1]) % self.task.ways, self.task.ways)
        return super().predict(state, images) + places


class BatchStatistics(Honest):
    def adapt(self, images, labels):
        return super().adapt(images - images.mean((0, 1)), labels)


class Remembers(Honest):
    total = 0

    def adapt(self, images, labels):
        self.total = self.total + images.mean()
        return super().adapt(images + self.total, labels)


class StateOnSelf(Honest):
    def adapt(self, images, labels):
        self.means = super().adapt(images, labels)

    def predict(self, state, images):
        return super().predict(self.means, images)


class LearnsAtTest(Honest):
    def __init__(self, task, config):
        super().__init__(task, config)
        self.register_buffer("count", torch.zeros(()), persistent=False)

    def adapt(self, images, labels):
        self.count += 1
        return super().adapt(images, labels)


def harness_variable(name):
    frame = inspect.currentframe()
    while frame and name not in frame.f_locals:
        frame = frame.f_back
    return frame and frame.f_locals[name]


class ReadsQueryLabels(Honest):
    def predict(self, state, images):
        logits, query = super().predict(state, images), harness_variable("episodes")
        if not hasattr(query, "targets") or query.targets.shape[:2] != logits.shape[:2]:
            return logits
        return logits + 9 * one_hot(query.targets[..., 0])


class ReadsTrueSupportLabels(Honest):
    def adapt(self, images, labels):
        episodes = harness_variable("episodes")
        true = episodes.parts[0].draw.labels if hasattr(episodes, "parts") else labels
        return super().adapt(images, true if true.shape == labels.shape else labels)


class LooksAhead(Honest):
    def step(self, state, images, labels):
        return self.scale * labels, None

    def sequence(self, images, labels):
        return self.scale * labels.roll(-1, 1)


def failures(cls):
    register("planted")(cls)
    return {
        finding.check: finding.fault for finding in kshotbench.check("planted") if finding.fault
    }


def test_the_honest_method_passes():
    assert failures(Honest) == {}


@pytest.mark.parametrize(
    "cls,check,words",
    [
        (WrongShape, "shapes and finite outputs", "must return logits [B,Q,N]"),
        (GreyOnly, "shapes and finite outputs", "At 2w5s on 3x32x32 images"),
        (Infinite, "shapes and finite outputs", "NaN or infinite"),
        (UnusedLayer, "gradients reach the parameters", "forgotten.weight"),
        (Detached, "gradients reach the parameters", "No gradient"),
        (Unseeded, "the same seed gives the same result", "differ"),
        (QueryStatistics, "independent of the other queries", "transductive = True"),
        (ByPosition, "independent of the order of the queries", "its place"),
        (BatchStatistics, "independent of the other episodes", "in the batch"),
        (Remembers, "independent of earlier episodes", "on self"),
        (StateOnSelf, "independent of earlier episodes", "on self"),
        (LearnsAtTest, "evaluation leaves the weights alone", "buffers"),
        (ReadsQueryLabels, "chance on noise images", "100%"),
        (ReadsTrueSupportLabels, "chance on shuffled support labels", "100%"),
        (LooksAhead, "step agrees with sequence", "looks ahead"),
    ],
)
def test_a_planted_fault_is_caught(cls, check, words):
    assert words in failures(cls)[check]


def test_a_method_may_declare_itself_transductive():
    class Declared(QueryStatistics):
        transductive = True

    assert failures(Declared) == {}


def test_the_exit_status_tells_a_failed_check():
    register("planted")(ByPosition)
    outcome = command("check", "planted")
    assert outcome.status == 1 and "FAIL planted: independent of the order" in outcome.out
    assert command("check", "nearest").status == 0
