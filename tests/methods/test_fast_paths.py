"""The fast forms against torch's plain layers, and low precision against float64."""

from copy import deepcopy

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn.functional import conv2d, cross_entropy
from torch.testing import assert_close

from helpers import build, distance, episode
from kshotbench import Encoder, Method, Task
from kshotbench.methods.families import inner_loop
from kshotbench.methods.layers import adapted_layers, batched_conv, conv_blocks, coordinatewise
from kshotbench.methods.layers.batched_conv import ImagePatches, MapPatches, Maps, as_matrix
from kshotbench.methods.layers.episode_norm import normalise

SIDES = st.integers(2, 7)


@given(SIDES, SIDES, st.integers(1, 2), st.booleans(), st.booleans())
def test_patches_give_each_episode_its_convolution_and_batch_norm(
    height, width, stride, first, measured
):
    torch.manual_seed(0)
    shapes = [(2, 3, height, width, 3), (2, 4, 3, 3, 3), (2, 4), (2, 4), (2, 4), (2, 4)]
    inputs = [torch.rand(shape).double().requires_grad_() for shape in shapes]
    grid, kernel, scale, shift, mean, variance = inputs
    maps = Maps.of(grid)
    unfolded = (
        ImagePatches.of(maps, stride, measured)
        if first
        else MapPatches(batched_conv.patches(maps, stride))
    )
    known = None if measured else (mean, variance)
    found, _ = unfolded.respond(as_matrix(kernel), scale, shift, known)

    plain = [conv2d(x.movedim(3, 1), k, None, stride, 1) for x, k in zip(grid, kernel, strict=True)]
    plain = torch.stack(plain).movedim(2, 4).flatten(1, 3)
    if measured:
        variance, mean = torch.var_mean(plain, 1, correction=0)
    expected = (plain - mean[:, None]) * (scale / (variance + 1e-5).sqrt())[:, None] + shift[
        :, None
    ]

    def derivatives(outputs):
        once = torch.autograd.grad(outputs.sin().sum(), inputs[:4], create_graph=True)
        twice = torch.autograd.grad(sum(x.square().sum() for x in once), inputs[:4])
        return outputs, once, twice

    assert_close(derivatives(found), derivatives(expected))


def test_the_hand_written_backward_of_batch_norm():
    def outputs_and_statistics(*inputs):
        outputs, moments = normalise(*inputs, known=None)
        return outputs, *moments

    inputs = [torch.rand(size).double().requires_grad_() for size in [(2, 5, 3), (2, 3), (2, 3)]]
    assert torch.autograd.gradcheck(outputs_and_statistics, inputs)
    assert torch.autograd.gradgradcheck(outputs_and_statistics, inputs)


def test_the_patches_of_other_devices_are_the_same(monkeypatch):
    maps = Maps.of(torch.rand(2, 3, 5, 4, 3))
    expected = batched_conv.patches(maps, 2)
    monkeypatch.setattr(torch.Tensor, "is_cpu", False)
    assert torch.equal(batched_conv.patches(maps, 2), expected)


def logits_and_gradients(model):
    images, labels, queries, answers = episode(model.task)
    logits = model.predict(model.adapt(images, labels), queries)
    loss = cross_entropy(logits.mT, answers)
    return logits, torch.autograd.grad(loss, list(model.parameters()), materialize_grads=True)


@pytest.mark.parametrize("name", ["maml", "maml:meta-sgd", "maml:first-order", "meta-lstm"])
@pytest.mark.parametrize("encoder", ["small", "resnet"])
def test_leaving_out_the_backward_through_a_zero_head_changes_nothing(name, encoder, monkeypatch):
    model = build(name, encoder=encoder, filters=4, head_start="zero")
    found = logits_and_gradients(model)
    monkeypatch.setattr(inner_loop, "is_built_in", lambda _: False)
    assert_close(found, logits_and_gradients(model))


def test_a_head_that_replaces_the_zero_one_gives_the_encoder_a_gradient():
    model = build("maml", filters=4)
    theta, support_loss = model.start(*episode(model.task)[:2])
    theta[-2] = torch.rand_like(theta[-2])
    assert all(gradient.any() for gradient in support_loss.gradients(theta, 0)[1][:-1])


@pytest.mark.parametrize("encoder", ["small", "conv4"])
@pytest.mark.parametrize(
    "name,settings",
    [
        ("maml", {}),
        ("maml:transductive", {"last_relu": True}),
        ("maml:first-order", {"frozen": 2, "inner_batch": 4}),
        ("meta-lstm", {}),
        ("meta-lstm:paper", {"updates": 2}),
        ("maml:first-order", {"norm": "fixed"}),
        ("maml:first-order", {"norm": "query", "inner_batch": 5}),
    ],
)
@pytest.mark.parametrize("in_turn", [False, True])
def test_batched_kernels_equal_torchs_layers(name, settings, encoder, in_turn, monkeypatch):
    if in_turn:
        monkeypatch.setattr(conv_blocks, "LARGE_EPISODE", 0)
        monkeypatch.setattr(conv_blocks, "OUTPUTS_AT_ONCE", 1500)

    def outcome(layers):
        model = build(name, Task(3, 2, (3, 20, 17)), filters=4, **settings | {"encoder": encoder})
        images, labels, queries, answers = episode(model.task)
        state = model.adapt(images, labels)
        assert isinstance(state.classifier.layers, layers)
        logits = model.predict(state, queries)
        cross_entropy(logits.mT, answers).backward()
        return logits, [weight.grad for weight in model.parameters()]

    fast = outcome(adapted_layers.BatchedConvBlocks)
    monkeypatch.setattr(adapted_layers, "_is_built_in_convnet", lambda _: False)
    assert_close(fast, outcome(adapted_layers.AnyLayers))


def test_the_encoder_works_under_torch_func():
    encoder = Encoder(Task(3, 1, (1, 16, 16)), Method.Config(filters=4)).eval()
    weights, images = dict(encoder.named_parameters()), torch.rand(2, 3, 1, 16, 16)

    def loss(weights, inputs):
        return torch.func.functional_call(encoder, weights, inputs).float().square().sum()

    with torch.autocast("cpu"):
        each = torch.func.vmap(torch.func.grad(loss), (None, 0))(weights, images)
        expected = torch.autograd.grad(loss(weights, images[1]), list(weights.values()))
    assert distance([gradient[1] for gradient in each.values()], expected) < 0.05


@pytest.mark.parametrize("name", ["meta-lstm:paper", "finetune:paper", "maml:first-order"])
def test_an_episode_alone_or_in_its_turn_equals_it_in_a_batch(name, monkeypatch):
    model = build(
        name, filters=4, updates=2, **({"inner_lr": 0.1} if "fine" in name else {})
    ).eval()
    images, labels, queries, _ = episode(model.task)
    together = model.predict(model.adapt(images, labels), queries)
    assert_close(model.predict(model.adapt(images[1:], labels[1:]), queries[1:])[0], together[1])
    monkeypatch.setattr(coordinatewise, "UNITS_AT_ONCE", 1)
    assert_close(model.predict(model.adapt(images, labels), queries), together)


NAMES = [
    "lstm-mann",
    "ntm-mann",
    "ntm-mann:paper",
    "meta-lstm",
    "maml",
    "protonet",
    "r2d2",
    "snail",
]


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("low,tolerances", [(False, (1e-4, 1e-3)), (True, (0.05, 0.3))])
def test_float32_and_bfloat16_agree_with_float64(name, low, tolerances):
    exact = build(name, Task(3, 2, (1, 28, 28)))
    images, labels, queries, answers = episode(exact.task, batch=4, queries=8)

    def outcome(model, cast):
        with torch.autocast("cpu", enabled=low):
            logits = model.predict(model.adapt(cast(images), labels), cast(queries))
        weights = [weight for weight in model.parameters() if weight.requires_grad]
        loss = cross_entropy(cast(logits).mT, answers)
        return [logits], torch.autograd.grad(loss, weights, materialize_grads=True)

    found = outcome(deepcopy(exact).float(), torch.Tensor.float)
    logits, gradients = map(distance, found, outcome(exact, torch.Tensor.double))
    assert logits < tolerances[0] and gradients < tolerances[1]
