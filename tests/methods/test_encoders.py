"""Registering an encoder, and what `Encoder` says and does for any of them."""

from copy import deepcopy

import pytest
import torch
from torch import nn

from kshotbench import Encoder, InputError, Method, Task
from kshotbench.methods.contract.per_image import looking_up
from kshotbench.methods.layers import encoders
from kshotbench.methods.layers.encoders import builder_of, lookup_encoder, register_encoder
from kshotbench.methods.layers.splitting import split


@pytest.fixture(autouse=True)
def only_built_in_encoders_remain():
    before = dict(encoders.ENCODERS)
    yield
    encoders.ENCODERS.clear()
    encoders.ENCODERS.update(before)


def encoder_of(name, shape=(1, 28, 28), **settings):
    return Encoder(Task(5, 1, shape), Method.Config(encoder=name, **settings))


@pytest.mark.parametrize(
    "name,shape,size",
    [
        ("pixels", (1, 28, 28), 784),
        ("small", (1, 28, 28), 128),
        ("conv4", (1, 28, 28), 64),
        ("resnet", (3, 32, 32), 128),
        ("resnet", (3, 84, 50), 128),
        ("resnet", (1, 5, 40), 128),
        ("resnet12", (3, 9, 20), 640),
        ("mlp", (7,), 128),
        ("mlp", (1, 6, 6), 128),
    ],
)
def test_it_takes_any_leading_axes(name, shape, size):
    encoder, inputs = encoder_of(name, shape).eval(), torch.rand(2, 3, *shape)
    features = encoder(inputs)
    assert features.shape == (2, 3, size) and encoder.size == size and encoder.name == name
    torch.testing.assert_close(encoder(inputs[1, 2]), features[1, 2])


def test_resnet12_has_the_weights_of_the_literature():
    weights = encoder_of("resnet12", (3, 32, 32)).parameters()
    assert sum(weight.numel() for weight in weights) == 12_424_320


def test_pixels_leaves_vectors_as_they_are():
    vectors = 100 * torch.randn(2, 3, 7)
    assert torch.equal(encoder_of("pixels", (7,))(vectors), vectors)


def test_building_leaves_the_statistics_and_the_mode_alone():
    encoder = encoder_of("small")
    assert all(layer.training for layer in encoder.modules())
    assert encoder.blocks[0].norm.running_var.eq(1).all()


@pytest.mark.parametrize("name", ["small", "conv4", "resnet", "mlp"])
def test_the_hooks_of_every_layer_fire(name):
    encoder, called = encoder_of(name), set()
    for layer in encoder.modules():
        layer.register_forward_hook(lambda layer, *_: called.add(layer))
    encoder(torch.rand(2, 1, 28, 28))
    assert called == set(encoder.modules())


def test_the_name_gives_an_unusual_width():
    names = [encoder_of("conv4", filters=filters).name for filters in (0, 64, 32)]
    assert names == ["conv4", "conv4", "conv4-32"]


@pytest.mark.parametrize(
    "change,size",
    [
        (lambda blocks: setattr(blocks[0], "relu", nn.GELU()), 128),
        (lambda blocks: setattr(blocks[1], "norm", nn.BatchNorm2d(32)), 128),
        (lambda blocks: setattr(blocks[3].conv, "stride", (1, 1)), 512),
        (lambda blocks: blocks.append(nn.Linear(128, 9)), 9),
    ],
)
def test_the_name_and_the_size_follow_a_change_to_the_layers(change, size):
    encoder = deepcopy(encoder_of("small")).double()
    assert encoder.name == "small"
    change(encoder.float().blocks)
    assert (encoder.name, encoder.size) == ("small (modified)", size)


def test_a_frozen_encoder_stays_as_it_is_and_goes_through_the_cache():
    encoder, images = encoder_of("small").freeze().train(), torch.rand(2, 3, 1, 28, 28)
    before, asked = deepcopy(encoder.state_dict()), []

    def lookup(encode, inputs):
        asked.append((encode.__self__, inputs is images))
        return encode(inputs)

    with looking_up(lookup):
        features = encoder(images)
        encoder(images[0])
    assert encoder.frozen and not features.requires_grad and asked == [(encoder, True)]
    torch.testing.assert_close(encoder.state_dict(), before)


def test_a_builder_gets_the_settings_that_it_names():
    @register_encoder("wide")
    def wide(input_shape, filters=3):
        return nn.Linear(input_shape[0], filters)

    assert builder_of("wide") is wide and lookup_encoder("wide").settings == {"filters": 3}
    built = [encoder_of("wide", (4,), filters=filters) for filters in (0, 8)]
    assert [(encoder.name, encoder.size) for encoder in built] == [("wide", 3), ("wide-8", 8)]


def test_a_name_can_be_taken_again_only_by_the_same_function():
    for size in (2, 3):

        @register_encoder("again")
        def again(input_shape, size=size):
            return nn.Linear(input_shape[0], size)

    assert encoder_of("again", (4,)).size == 3
    with pytest.raises(InputError, match="'small' is taken"):
        register_encoder("small")(again)
    with pytest.raises(TypeError, match="needs a name"):
        register_encoder(again)


@pytest.mark.parametrize(
    "name,shape,words",
    [
        ("resnt", (1, 28, 28), "Did you mean 'resnet'"),
        ("small", (7,), "encoder=mlp"),
        ("hub:anything", (7,), "encoder=mlp"),
        ("conv4", (1, 8, 8), "at least 16x16"),
        ("maps", (1, 8, 8), r"to \[2, 1, 8, 8\]. End it with"),
        ("nothing", (1, 8, 8), "returned NoneType"),
    ],
)
def test_what_cannot_work_is_refused_with_a_remedy(name, shape, words):
    register_encoder("maps")(lambda _: nn.Identity())
    register_encoder("nothing")(lambda _: None)
    with pytest.raises(InputError, match=words):
        encoder_of(name, shape)


@pytest.mark.parametrize(
    "name,adapted",
    [("small", [4, 3, 2, 1, 0]), ("resnet", [4, 3, 2, 1, 0]), ("mlp", [2, 2, 1, 1, 0])],
)
def test_frozen_counts_quarters_of_the_blocks(name, adapted):
    encoder, images = encoder_of(name).eval(), torch.rand(2, 1, 28, 28)
    parts = [split(encoder, frozen) for frozen in range(5)]
    assert [len(part.blocks) for part in parts] == adapted
    for part in parts:
        assert torch.equal(nn.Sequential(*part.shared, *part.rest)(images), encoder(images))
        assert set(part.weights) == set(nn.Sequential(*part.rest).parameters())
