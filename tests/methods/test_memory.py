"""The memory against its plain form, from a random state that no training would reach."""

import pytest
import torch
from torch.testing import assert_close

from helpers import build, episode
from kshotbench.bench.commands.speed.eager import EagerNtm, NtmState
from kshotbench.methods.layers import memory_products
from kshotbench.methods.layers.memory import Lrua, Memory
from kshotbench.methods.layers.ops import inverse_length

B, Q, R, W, H = 2, 3, 7, 5, 3
KINDS = [("lrua", "bound"), ("lrua", "paper"), ("ntm", "bound")]


def random(*shape):
    return torch.randn(*shape, dtype=torch.float64)


def both_forms(addressing, wiring):
    """An addressing scheme, the plain network with the same one, and a memory."""
    model = build("ntm-mann", addressing=addressing, wiring=wiring, rows=R, width=W, heads=H)
    plain = EagerNtm(model.task, model.config)
    plain.addressing = model.addressing
    for alpha in model.addressing.parameters():
        alpha.data.fill_(0.7)
    weights = [random(B, H, R).softmax(-1) for _ in range(2)]
    return model.addressing, plain, Memory(random(B, R, W), *weights, random(B, R).abs())


@pytest.mark.parametrize("addressing,wiring", KINDS)
def test_each_query_reads_as_in_the_plain_form(addressing, wiring):
    ours, plain, memory = both_forms(addressing, wiring)
    keys, controls = random(B, Q, H, W), random(B, Q, H, len(ours.read_start))
    weights = ours.locate(memory, keys, controls)
    for query in range(Q):
        expected = plain._locate(memory.rows, memory.read, keys[:, query], controls[:, query])
        assert_close(weights[:, query], expected)


@pytest.mark.parametrize("addressing,wiring", KINDS)
def test_a_write_is_that_of_the_plain_form(addressing, wiring):
    ours, plain, memory = both_forms(addressing, wiring)
    vectors, controls = random(B, H, W), random(B, H, len(ours.write_start))
    after = ours.write(memory, vectors, controls)
    write = plain._lrua if addressing == "lrua" else plain._ntm
    expected = write(NtmState(*memory, None, None, None, None), vectors, controls)
    assert_close((after.rows, after.written), expected)


@pytest.mark.parametrize("addressing,wiring", KINDS)
def test_the_forms_for_compiling_give_the_same_logits_and_gradients(
    addressing, wiring, monkeypatch
):
    model = build("ntm-mann", addressing=addressing, wiring=wiring, rows=R, width=W, heads=H)
    images, labels, queries, _ = episode(model.task)

    def outcome():
        logits = model.predict(model.adapt(images, labels), queries[:, :2])
        weights = list(model.parameters())
        return logits, torch.autograd.grad(logits.sin().sum(), weights, materialize_grads=True)

    expected = outcome()
    monkeypatch.setattr(memory_products, "compiling_for_cpu", lambda _: True)
    assert_close(outcome(), expected)


def test_lrua_replaces_the_least_used_row_in_a_worked_example():
    lrua = Lrua(rows=3, width=2, heads=1, decay=0.5, plain=False)
    read = torch.tensor([[[1.0, 0, 0]]])
    memory = Memory(torch.ones(1, 3, 2), read, read, torch.tensor([[4.0, 1, 2]]))
    after = lrua.write(memory, torch.tensor([[[2.0, 4]]]), controls=torch.zeros(1, 1, 1))
    assert after.rows.tolist() == [[[2, 3], [1, 2], [1, 1]]]
    assert lrua.after_read(after, read).usage.tolist() == [[3.5, 1, 1]]


def test_ties_in_usage_take_exactly_the_first_rows():
    lrua = Lrua(R, W, H, 0.9, plain=False)
    after = lrua.write(lrua.empty(random(B)), random(B, H, W), random(B, H, 1))
    assert after.written[0].nonzero().tolist() == [[0, 0], [1, 1], [2, 2]]


@pytest.mark.parametrize("name", ["ntm-mann", "ntm-mann:paper", "ntm-mann:ntm"])
def test_parameter_count_does_not_change_with_the_rows(name):
    few, many = (build(name, rows=rows) for rows in (8, 512))
    assert few.parameter_count() == many.parameter_count() > 0
    assert many.adapt(*episode(many.task)[:2]).memory.rows.shape[1] == 512


def test_the_hand_written_backward_of_a_length():
    vectors = random(3, 4).requires_grad_()
    assert torch.autograd.gradcheck(inverse_length, vectors)
    assert torch.autograd.gradgradcheck(inverse_length, vectors)
