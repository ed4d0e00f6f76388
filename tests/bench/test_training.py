"""What reaches a method, and what decides its checkpoint."""

import numpy as np
import pytest
import torch
from torch import nn

from helpers import noise_bank, plan
from kshotbench import Method, register
from kshotbench.bench.cell import scoring
from kshotbench.bench.cell.leak import Leak, refuse_leak
from kshotbench.bench.cell.training import train
from kshotbench.bench.store.records import Scores
from kshotbench.methods.nearest import Nearest


def spy(name="spy"):
    """Register a method that keeps all it is handed, and whether it was training."""
    seen = []

    @register(name)
    class Spy(Method):
        def __init__(self, task, config):
            super().__init__(task, config)
            self.bias = nn.Parameter(torch.zeros(task.label_size))

        def adapt(self, images, labels):
            seen.append((self.training, images, labels))

        def predict(self, state, images):
            seen.append((self.training, images, None))
            return self.bias.expand(*images.shape[:2], -1)

        def step(self, state, images, labels):
            seen.append((self.training, images, labels))
            return self.bias.expand(len(images), -1), None

    return seen


@pytest.mark.parametrize("protocol", ["episodic", "sequential", "online"])
def test_training_and_selection_never_meet_a_test_image(protocol):
    bank, seen = noise_bank(), spy()
    changes = {"steps": 5, "augment": 0}
    experiment = plan(bank, "spy", "3w1s", changes, protocol=protocol, validation_episodes=5)[
        0
    ].experiment
    model = experiment.build()
    experiment.train(model, lambda _: None)
    experiment.choose(model)
    homes = dict(zip(map(bytes, bank.pixels.read()), np.repeat(bank.splits, 12), strict=True))
    met = {
        (training, homes[bytes((image * 255).round().byte().numpy())])
        for training, images, _ in seen
        for image in images.flatten(0, -4)
    }
    assert met == {(True, "train"), (False, "val")}
    for tensor in (tensor for _, *own in seen for tensor in own if tensor is not None):
        assert tensor.untyped_storage().nbytes() == tensor.nbytes  # No view of anything more.


@pytest.mark.parametrize("task", ["4w12t", "4w12t:strings"])
def test_online_labels_come_one_step_late(task):
    seen = spy()
    experiment = plan(noise_bank(), "spy", task, protocol="online")[0].experiment
    feed, keys = experiment.held_out("test", 6)
    answers = feed.ask(experiment.build().eval(), keys)
    shown = torch.stack([labels for *_, labels in seen], 1).view(answers.logits.shape)
    assert not shown[:, 0].any()
    assert torch.equal(shown[:, 1:].argmax(-1), answers.targets[:, :-1])
    for words, classes in zip(
        answers.targets.tolist(), feed.draw(keys).parts[0].draw.labels.tolist(), strict=True
    ):
        words = list(map(tuple, words))
        assert len(set(words)) == len(set(classes)) == len(set(zip(words, classes, strict=True)))


def test_sequential_queries_come_last_with_zero_labels():
    seen = spy()
    experiment = plan(noise_bank(), "spy", "3w2s", protocol="sequential")[0].experiment
    feed, keys = experiment.held_out("test", 6)
    answers = feed.ask(experiment.build().eval(), keys)
    assert [labels.sum().item() for *_, labels in seen] == [6] * 6 + [0] * 3
    assert (answers.targets[..., 0].sort().values == torch.arange(3)).all()


def test_the_checkpoint_is_the_best_on_validation_whatever_the_test_curve_says():
    spy()
    experiment = plan(noise_bank(), "spy", changes={"steps": 30})[0].experiment
    model, weights = experiment.build(), []

    def scripted(*counts):
        remaining = iter(counts)

        def score(model):
            weights.append(model.bias.detach().clone())
            return Scores(correct=[next(remaining)], asked=10, fingerprint="")

        return score

    history = train(experiment.trainer(model), 3, scripted(2, 9, 5), scripted(9, 1, 9), id)
    assert history.best_step == 20
    assert torch.equal(model.bias, weights[2]) and not torch.equal(model.bias, weights[4])


def test_test_episodes_are_the_same_for_any_method_seed_and_batch(glyphs, monkeypatch):
    def scores(method, episodes=30, **options):
        experiment = plan(glyphs, method, episodes=episodes, **options)[0].experiment
        return experiment.test(experiment.build())

    usual = scores("nearest")
    assert scores("lstm-mann:end-to-end", seeds=[7]).fingerprint == usual.fingerprint
    assert scores("nearest", eval_seed=1).fingerprint != usual.fingerprint
    assert scores("nearest", episodes=10).correct == usual.correct[:10]
    monkeypatch.setitem(scoring.PIXELS_AT_ONCE, "cpu", 1)
    assert scores("nearest") == usual


def test_a_candidate_that_diverges_loses_and_a_nan_answer_is_wrong(glyphs):
    @register("diverging")
    class Diverging(Nearest):
        class Config(Nearest.Config):
            broken: int = 0

        def candidates(self):
            return [{"broken": 999}, {"broken": 5}, {"broken": 40}]

        def predict(self, state, images):
            logits = super().predict(state, images)
            logits[:, : self.config.broken] = torch.nan
            return logits

    experiment = plan(glyphs, "diverging", episodes=10)[0].experiment
    model = experiment.build()
    assert experiment.choose(model) == {"broken": 5}
    model.config = Diverging.Config(broken=44)
    assert max(experiment.test(model).correct) == 1


def test_a_metric_method_trains_at_a_higher_way(glyphs):
    experiment = plan(glyphs, "protonet:end-to-end", changes={"train_ways": 11})[0].experiment
    assert experiment.trainer(experiment.build()).feed.task.ways == 11
    assert experiment.held_out("test", 1)[0].task.ways == 3


def test_first_instances_above_elimination_are_a_leak(glyphs):
    task = plan(glyphs, "nearest", "5w50t", protocol="online")[0].experiment.task

    def first_instances(chances):
        hits = (np.random.default_rng(0).random((1000, 5)) < chances).sum(1, keepdims=True)
        counts = {"correct_by_instance": hits.tolist(), "asked_by_instance": [[5]] * 1000}
        return Scores(correct=[0], asked=50, fingerprint="", **counts)

    refuse_leak(first_instances([1 / 5, 1 / 4, 1 / 3, 1 / 2, 1]), task)
    with pytest.raises(Leak, match=r"at most 45\.7%"):
        refuse_leak(first_instances(0.5), task)
