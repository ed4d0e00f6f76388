import pytest
import torch
from torch import nn
from torch.nn.functional import normalize, one_hot, pad
from torch.testing import assert_close

from helpers import build, episode
from kshotbench import Task
from kshotbench.bench.cell.protocols import step_through
from kshotbench.methods.layers.cells import RecurrentLayer
from kshotbench.methods.layers.ops import tanh
from reference.snail import snail


def answer(name, **values):
    """A model, its logits, and the support features, labels and query features of one episode."""
    model = build(name, **values).eval()
    images, labels, queries, _ = episode(model.task)
    logits = model.predict(model.adapt(images, labels), queries)
    return model, logits[1], model.encoder(images)[1], labels[1], model.encoder(queries)[1]


@pytest.mark.parametrize("kind,theirs", [("lstm", nn.LSTM), ("gru", nn.GRU)])
def test_cells_equal_torch(kind, theirs):
    torch.manual_seed(0)
    cell, plain = RecurrentLayer(kind, 4, 2, 5).double(), theirs(6, 5, batch_first=True).double()
    weights = {
        "weight_ih_l0": torch.cat([cell.input.weight, cell.label.weight], 1),
        "weight_hh_l0": cell.loop.weight,
        "bias_ih_l0": cell.input.bias,
        "bias_hh_l0": cell.loop.bias,
    }
    plain.load_state_dict(weights)
    inputs = torch.randn(3, 7, 6).double()
    features, labels = inputs.split([4, 2], -1)
    early, state = cell.scan(features[:, :4], labels[:, :4])
    single, state = cell.scan(features[:, 4:5], labels[:, 4:5], state)
    late, _ = cell.scan(features[:, 5:], labels[:, 5:], state)
    found, expected = torch.cat([early, single, late], 1), plain(inputs)[0]
    assert_close(found, expected)
    assert_close(
        torch.autograd.grad(found.sin().sum(), cell.loop.weight),
        torch.autograd.grad(expected.sin().sum(), plain.weight_hh_l0),
    )


def test_the_fast_tanh():
    values = torch.linspace(-12, 12, 20_000)
    assert_close(tanh(values), values.tanh(), rtol=0, atol=3e-7)


def test_the_homework_network_has_the_handout_size():
    model = build("lstm-mann:paper", Task(5, 1, (1, 28, 28), "sequential"))
    handout = nn.ModuleList([nn.LSTM(789, 128), nn.LSTM(128, 5)])
    assert model.parameter_count() == sum(p.numel() for p in handout.parameters())


def test_an_lstm_query_is_one_more_step_with_a_zero_label():
    model = build("lstm-mann", hidden=12, depth=2, start="labels").eval()
    images, labels, queries, _ = episode(model.task)
    state = model.adapt(images, labels)
    stepped, _ = model.step(state, queries[:, 2], torch.zeros(2, 3).double())
    assert_close(model.predict(state, queries)[:, 2], stepped)


def test_protonet_is_a_softmax_of_squared_distances():
    model, logits, support, labels, queries = answer("protonet")
    support, queries = normalize(support), normalize(queries)
    prototypes = torch.stack([support[labels == n].mean(0) for n in range(3)])
    expected = -model.log_t.exp() * torch.cdist(queries, prototypes) ** 2
    assert_close(logits.log_softmax(-1), expected.log_softmax(-1), rtol=1e-4, atol=0)


def test_matchingnet_sums_attention_by_class():
    model, logits, support, labels, queries = answer("matchingnet")
    attention = (model.log_t.exp() * normalize(queries) @ normalize(support).T).softmax(-1)
    assert_close(logits.exp(), attention @ one_hot(labels).double(), rtol=1e-4, atol=1e-6)


def test_r2d2_equals_ridge_regression_in_feature_space():
    model, logits, support, labels, queries = answer("r2d2")
    x, y = normalize(support), one_hot(labels).double()
    weights = torch.linalg.inv(x.T @ x + model.log_lambda.exp() * torch.eye(x.shape[1])) @ x.T @ y
    assert_close(logits, model.log_alpha.exp() * normalize(queries) @ weights, rtol=1e-4, atol=0)


def test_snail_equals_a_whole_sequence_for_each_query():
    model = build("snail").eval()
    nn.init.normal_(model.readout.weight)
    images, labels, queries, _ = episode(model.task)
    logits = model.predict(model.adapt(images, labels), queries)
    support = torch.cat([model._embed(images), one_hot(labels)], -1)[1]
    for index, query in enumerate(pad(model._embed(queries)[1], (0, 3))):
        assert_close(logits[1, index], snail(model, torch.cat([support, query[None]])))


def test_online_nearest_pairs_each_label_with_the_image_before():
    model = build("nearest", Task(3, 0, (1, 1, 3), "online", 6))
    classes = torch.tensor([[2, 0, 1, 0, 2, 2]])
    shown = pad(one_hot(classes), (0, 0, 1, -1)).float()
    logits = step_through(model, one_hot(classes).float()[:, :, None, None], shown)
    assert logits.argmax(-1)[0, 3:].tolist() == [0, 2, 2]
    assert logits[0, 1].argmax() == 2  # A new class can only be taken for an old one.


@pytest.mark.parametrize(
    ("name", "task", "hidden"),
    [
        ("lstm-mann", Task(5, 1, (1, 16, 16)), 512),
        ("lstm-mann", Task(20, 1, (1, 16, 16)), 1280),
        ("lstm-mann", Task(100, 1, (1, 16, 16)), 2048),
        ("lstm-mann", Task(20, 0, (1, 16, 16), "online", 100), 512),
        ("lstm-mann:paper", Task(20, 1, (1, 16, 16)), 128),
    ],
)
def test_the_lstm_grows_with_its_slots(name, task, hidden):
    assert build(name, task).config.hidden == hidden
