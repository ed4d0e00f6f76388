"""Losses, optimisers, schedules, augmentations and logged numbers."""

from pathlib import Path

import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import kshotbench
from helpers import noise_bank, plan
from kshotbench import InputError, register, register_augmentation
from kshotbench.bench.cell.optimizers import orthogonalise, schedule_factor
from kshotbench.datasets.episodes.augmentation import Augmentation
from kshotbench.datasets.episodes.keys import stream
from kshotbench.methods.contract.base import Training
from kshotbench.methods.protonet import ProtoNet

SHORT = {"validations": 2, "validation_episodes": 2}


def trainer(method="protonet:end-to-end", **changes):
    experiment = plan(noise_bank(), method, changes={"steps": 4, **changes}, **SHORT)[0].experiment
    return experiment.trainer(experiment.build())


def test_a_method_replaces_the_loss_and_logs_its_own_numbers():
    @register("shrinking")
    class Shrinking(ProtoNet):
        calls = 0

        def training_loss(self, batch):
            assert self.training and batch.logits.shape[:2] == batch.labels.shape
            self.calls += 1
            self.log_value("calls", self.calls)
            self.log_value("cross-entropy", super().training_loss(batch))
            return self.log_t.square()

    settings = SHORT | {"tensorboard": True}
    small = {"dataset": noise_bank(), "tasks": ["3w1s"], "steps": 4, "episodes": 5, "debug": True}
    kshotbench.run(methods=["shrinking"], settings=settings, out="out", **small)
    (path,) = Path("out/records").iterdir()
    curve = kshotbench.bench.store.records.load(path).history.curve
    assert [point.logged["calls"] for point in curve] == [1.5, 3.5]
    assert curve[0].loss == pytest.approx(kshotbench.load(path).log_t.item() ** 2, rel=0.02)
    events = EventAccumulator(str(next(Path("out/tensorboard").iterdir()))).Reload()
    assert [(x.step, x.value) for x in events.Scalars("logged/calls")] == [(2, 1.5), (4, 3.5)]


def test_sgd_takes_plain_steps():
    plain = trainer(optimizer="sgd", momentum=0, lr=0.1, schedule="constant")
    weight = plain.model.log_t
    (gradient,) = torch.autograd.grad(plain.loss(plain.episodes(0)), weight)
    expected = weight.item() - 0.1 * gradient.item()
    plain.step(0)
    assert weight.item() == pytest.approx(expected)


def test_a_methods_own_optimiser_follows_the_schedule():
    @register("rms")
    class Rms(ProtoNet):
        def make_optimizer(self):
            return torch.optim.RMSprop(self.parameters(), lr=0.5)

    own = trainer("rms")
    own.step(3)
    assert own.config.optimizer == "own" and isinstance(own.optimizer, torch.optim.RMSprop)
    assert own.optimizer.param_groups[0]["lr"] == pytest.approx(0.5 * 0.125 / 0.6)


def test_an_unknown_key_of_a_parameter_group_is_refused():
    @register("typo")
    class Typo(ProtoNet):
        def parameter_groups(self):
            return [{"params": list(self.parameters()), "weightdecay": 0.1}]

    with pytest.raises(InputError, match="Did you mean 'weight_decay'"):
        trainer("typo")


@pytest.mark.parametrize("shape", [(32, 288), (200, 40), (64, 64)])
def test_muons_orthogonalisation_is_the_textbook_iteration(shape):
    matrix = torch.randn(shape, generator=torch.Generator().manual_seed(0))
    expected = matrix.double() / matrix.norm()
    for _ in range(5):
        gram = expected @ expected.T
        expected = 3.4445 * expected + (-4.7750 * gram + 2.0315 * gram @ gram) @ expected
    torch.testing.assert_close(orthogonalise(matrix).double(), expected, rtol=0, atol=2e-3)


def test_muon_moves_a_kernel_equally_in_all_directions_and_the_rest_as_adam_does():
    muon, adam = (trainer(optimizer=name, schedule="constant") for name in ("muon", "adamw"))
    kernel = [weight for weight in muon.model.parameters() if weight.dim() == 4][1]
    before = kernel.detach().clone()
    muon.step(0), adam.step(0)
    sizes = torch.linalg.svdvals((kernel - before).flatten(1))
    assert sizes.max() < 2 * sizes.min()
    assert muon.model.log_t.item() == adam.model.log_t.item()


def test_the_cosine_schedule():
    config = Training(schedule="cosine", steps=1000)
    factors = [schedule_factor(config, step) for step in (0, 30, 500, 999)]
    assert factors == pytest.approx([1 / 60, 0.998, 0.5, 0], abs=2e-3)


def augmented(images, **strengths):
    changes, places = Augmentation(**strengths), torch.arange(len(images))[None]
    return changes.apply(images[None], changes.draw(places, stream("a", start=0, count=1)))[0]


@pytest.mark.parametrize("name", ["affine", "warp", "jitter"])
def test_an_augmentation_changes_images_a_little_and_fades_to_nothing(glyphs, name):
    images = torch.tensor(glyphs.pixels.read()[:200]) / 255
    assert torch.allclose(augmented(images, **{name: 1e-6}), images, atol=1e-4)
    changed = augmented(images, **{name: 0.5})
    assert (changed - images).abs().mean() > 0.01 and 0 <= changed.min() <= changed.max() <= 1.001
    assert changed.sum().item() == pytest.approx(images.sum().item(), rel=0.2)


def test_a_crop_keeps_its_share_of_the_area_and_stays_inside():
    ramp = torch.linspace(0, 1, 64).expand(64, 64)
    crops = augmented(torch.stack([ramp, ramp.T, ramp]).expand(300, 3, 64, 64), crop=0.6)
    widths, heights = (crops.amax((2, 3)) - crops.amin((2, 3))).T[:2]
    assert 0.39 < (widths * heights).min() < 0.45 and (widths * heights).max() > 0.9
    assert (crops[:, 0, 0, 1:] > crops[:, 0, 0, :-1]).all()  # No border was repeated.


def test_jitter_changes_the_saturation_of_colour_but_leaves_grey_grey():
    red, grey = (
        torch.tensor(c).view(1, 3, 1, 1).expand(50, 3, 4, 4) for c in ([0.6, 0.3, 0.3], [0.4] * 3)
    )
    ratios = augmented(red, jitter=0.4)[:, :, 0, 0]
    assert (ratios[:, 0] / ratios[:, 1]).std() > 0.1
    assert augmented(grey, jitter=0.4).std(1).max() < 1e-6


def test_a_registered_augmentation_changes_training_inputs_only():
    seen = []

    @register_augmentation("blank")
    def blank(images):
        assert images.dim() == 4
        return torch.zeros_like(images)

    @register("watching")
    class Watching(ProtoNet):
        def predict(self, state, images):
            seen.append((self.training, bool(images.any())))
            return super().predict(state, images)

    changes = {"steps": 2, "augmentation": "blank"}
    experiment = plan(noise_bank(), "watching", changes=changes, **SHORT)[0].experiment
    experiment.train(experiment.build(), lambda _: None)
    assert set(seen) == {(True, False), (False, True)}
