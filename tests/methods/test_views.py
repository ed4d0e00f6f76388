import pytest
import torch
from torch.nn.functional import interpolate
from torch.testing import assert_close

from kshotbench.errors import InputError
from kshotbench.methods.contract.base import Task, Training
from kshotbench.methods.families.shared_encoder import pretraining_for
from kshotbench.methods.layers.encoders import Encoder

TASK = Task(5, 1, (3, 16, 16), train_classes=7)
FROZEN = {"encoder": "resnet9", "filters": 4, "pretrain_steps": 1, "freeze_encoder": True}


def images(count=3):
    return torch.rand(count, *TASK.image_shape, generator=torch.Generator().manual_seed(0))


def test_zooms_and_mirrors_are_averaged():
    encoder = Encoder(TASK, Training(**FROZEN, average_mirror=True, average_zoom=1.25))
    small, large = images(), interpolate(images(), 20, mode="bilinear")
    views = [small, large, small.flip(3), large.flip(3)]
    assert_close(encoder(small), sum(map(encoder.blocks, views)) / 4)
    assert encoder.name == "resnet9-4 (mirrored, zoomed 1.25)"


def test_joined_symmetries_tell_turns_apart_and_keep_distances_when_all_images_turn():
    encoder = Encoder(TASK, Training(**FROZEN, join_symmetries=True))
    features = encoder(images())
    assert features.shape == (3, encoder.size) == (3, 8 * 32)
    assert_close(features[:, :32], encoder.blocks(images()))
    for changed in (images().rot90(1, (2, 3)), images().flip(2)):
        others = encoder(changed)
        assert not torch.equal(others, features)
        assert_close(torch.pdist(others), torch.pdist(features))


def test_the_classifier_trains_on_zoomed_images_and_is_scored_on_whole_ones():
    kind, config = pretraining_for(Training(**FROZEN, pretrain_zoom=0.75), TASK)
    model, sizes = kind(TASK, config), []
    model.encoder.blocks.register_forward_pre_hook(
        lambda _, given: sizes.append(given[0].shape[2:])
    )
    model.classify(images())
    model.encode(images())
    assert sizes == [(12, 12), (16, 16)]


@pytest.mark.parametrize("encoder", ["resnet", "small", "mlp"])
@pytest.mark.parametrize("name", ["average_zoom", "pretrain_zoom"])
def test_an_encoder_of_one_image_size_refuses_a_zoom(encoder, name):
    with pytest.raises(InputError, match=f"{name}=2 .* 32x32 .* only one size"):
        Encoder(TASK, Training(**FROZEN | {"encoder": encoder, name: 2}))
