import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

from helpers import build, episode
from kshotbench.methods.layers.memory import Lrua, Memory, Ntm
from kshotbench.methods.layers.ops import inverse_length
from reference import memory as textbook

B, Q, R, W, H = 2, 3, 7, 5, 3


def random(*shape):
    return torch.randn(*shape, dtype=torch.float64)


@pytest.fixture
def memory():
    torch.manual_seed(0)
    weights = [random(B, H, R).softmax(-1) for _ in range(2)]
    return Memory(random(B, R, W), *weights, random(B, R).abs())


@pytest.mark.parametrize("plain", [False, True])
def test_reads_are_a_softmax_of_cosines(memory, plain):
    keys, controls = random(B, Q, H, W), random(B, Q, H, 1)
    weights = Lrua(R, W, H, 0.9, plain).locate(memory, keys, controls)
    for b, q, h in np.ndindex(B, Q, H):
        strength = 1 if plain else 20 * textbook.sigmoid(controls[b, q, h].item())
        expected = textbook.content(memory.rows[b].numpy(), keys[b, q, h].numpy(), strength)
        assert_allclose(weights[b, q, h], expected, rtol=1e-6)


@pytest.mark.parametrize("plain", [False, True])
@torch.no_grad()
def test_lrua_write_and_usage(memory, plain):
    lrua = Lrua(R, W, H, 0.9, plain).double()
    vectors, alphas, read = random(B, H, W), random(B, H, 1), random(B, H, R).softmax(-1)
    if plain:
        lrua.alpha.fill_(0.7)
        alphas.fill_(0.7)
    after = lrua.after_read(lrua.write(memory, vectors, alphas), read)
    for b in range(B):
        rows, last_read, _, usage = (part[b].numpy() for part in memory)
        rows, written = textbook.lrua_write(
            rows, usage, last_read, vectors[b].numpy(), alphas[b, :, 0].numpy(), plain
        )
        assert_allclose(after.rows[b], rows)
        assert_allclose(after.written[b], written)
        assert_allclose(after.usage[b], textbook.usage(usage, read[b].numpy(), written, 0.9))


def test_ties_in_usage_take_exactly_the_first_rows():
    lrua = Lrua(R, W, H, 0.9, plain=False)
    after = lrua.write(lrua.empty(random(B)), random(B, H, W), random(B, H, 1))
    assert after.written[0].nonzero().tolist() == [[0, 0], [1, 1], [2, 2]]


def test_ntm_read_weights(memory):
    keys, controls = random(B, Q, H, W), random(B, Q, H, 6)
    weights = Ntm(R, W, H, 0.9).locate(memory, keys, controls)
    for b, q, h in np.ndindex(B, Q, H):
        given = (memory.rows[b], memory.read[b, h], keys[b, q, h], controls[b, q, h])
        assert_allclose(weights[b, q, h], textbook.ntm_weights(*(x.numpy() for x in given)), 1e-6)


def test_ntm_erases_then_adds(memory):
    vectors, controls = random(B, H, W), random(B, H, 6 + 2 * W)
    after = Ntm(R, W, H, 0.9).write(memory, vectors, controls)
    for b in range(B):
        rows, own = memory.rows[b].numpy(), controls[b].numpy()
        weights = [
            textbook.ntm_weights(rows, memory.written[b, h].numpy(), own[h, 6 : 6 + W], own[h])
            for h in range(H)
        ]
        erases = textbook.sigmoid(own[:, 6 + W :])
        expected = textbook.ntm_write(rows, weights, erases, vectors[b].numpy())
        assert_allclose(after.rows[b], expected, atol=1e-6)


@pytest.mark.parametrize("name", ["ntm-mann", "ntm-mann:paper", "ntm-mann:ntm"])
def test_parameter_count_does_not_change_with_the_rows(name):
    few, many = (build(name, rows=rows) for rows in (8, 512))
    assert few.parameter_count() == many.parameter_count() > 0
    assert many.adapt(*episode(many.task)[:2]).memory.rows.shape[1] == 512


def test_the_hand_written_backward_of_a_length():
    vectors = random(3, 4).requires_grad_()
    assert torch.autograd.gradcheck(inverse_length, vectors)
    assert torch.autograd.gradgradcheck(inverse_length, vectors)
