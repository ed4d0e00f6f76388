import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import chisquare

from helpers import noise_bank
from kshotbench import HomeworkSampler, InputError
from kshotbench.datasets.bank import SPLITS
from kshotbench.datasets.episodes.keys import below, distinct, fold, permutation, spread, stream
from kshotbench.datasets.episodes.render import Renderer
from kshotbench.datasets.episodes.sampler import Draw, Sampler


@pytest.fixture(scope="module")
def bank(served):
    return noise_bank(counts=tuple(8 + index % 5 for index in range(18)), turned=SPLITS)


def keys(count, start=0):
    return stream("test", start=start, count=count)


def arrays(*draws):
    return [Draw(*(part.numpy() for part in draw)) for draw in draws]


def owners(bank, rows):
    return np.repeat(np.arange(len(bank.splits)), bank.pixels.counts)[rows]


@given(st.sampled_from(SPLITS), st.integers(2, 24), st.integers(1, 4), st.integers(1, 4))
def test_an_episode_is_well_formed(bank, split, ways, shots, queries):
    support, query = arrays(*Sampler(bank, split).episodes(keys(5), ways, shots, queries))
    for b in range(5):
        assert not set(support.rows[b]) & set(query.rows[b])  # Under no quarter turn, either.
        assert np.bincount(support.labels[b]).tolist() == [shots] * ways
        assert np.bincount(query.labels[b]).tolist() == [queries] * ways
        rows, turns, labels = (np.r_[s[b], q[b]] for s, q in zip(support, query, strict=True))
        classes = owners(bank, rows)
        assert {bank.splits[own] for own in classes} == {split}
        assert len(set(zip(rows, turns, strict=True))) == len(rows)
        assert len(set(zip(classes, turns, strict=True))) == ways
        assert len(set(zip(classes, turns, labels, strict=True))) == ways


@given(st.integers(0, 30), st.integers(1, 10))
def test_an_episode_does_not_depend_on_its_batch(bank, start, count):
    sampler = Sampler(bank, "test")
    whole, part = (
        arrays(*sampler.episodes(own, 3, 2, 2)) for own in (keys(40), keys(count, start))
    )
    assert np.array_equal(np.array(whole)[:, :, start : start + count], np.array(part))


@given(st.integers(0, 2**64 - 1), st.integers(0, 2**40), st.integers(1, 2**40))
def test_keys_follow_unsigned_splitmix64(bits, value, limit):
    z = (bits + (value + 1) * 0x9E3779B97F4A7C15) % 2**64
    z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9 % 2**64
    z = (z ^ z >> 27) * 0x94D049BB133111EB % 2**64
    key = torch.from_numpy(np.array([bits], np.uint64).view(np.int64))
    for found in (fold(key, value), fold(key, torch.tensor([value]))):
        assert found.item() % 2**64 == z ^ z >> 31
    assert below(key, limit).item() == bits % limit
    order = spread(key, 9).numpy().view(np.uint64).argsort()
    assert permutation(key, 9).tolist() == order.tolist()


def test_distinct_is_uniform_over_ordered_choices():
    choices, counts = np.unique(distinct(keys(12_000), 5, 3), axis=0, return_counts=True)
    assert len(choices) == 60
    assert all(len(set(choice)) == 3 for choice in choices)
    assert chisquare(counts).pvalue > 0.01


def test_positions_and_classes_say_nothing_about_labels(bank):
    sampler = Sampler(bank, "train")
    support, query = arrays(*sampler.episodes(keys(3000), 3, 2, 2))
    (rounds,) = arrays(sampler.rounds(keys(3000), 3, 2))
    pairs = [
        (support.labels[:, 0], query.labels[:, 0]),
        (rounds.labels[:, 0], rounds.labels[:, 3]),
        (support.labels[:, 0], owners(bank, support.rows[:, 0])),
    ]
    for first, second in pairs:
        _, counts = np.unique([first, second], axis=1, return_counts=True)
        assert len(counts) == 3 * len(set(second))
        assert chisquare(counts).pvalue > 0.001


def test_an_online_episode_repeats_no_image(bank):
    (draw,) = arrays(Sampler(bank, "test", turn=False).stream(keys(50), 5, 30))
    assert all(len(set(rows)) == 30 for rows in draw.rows)
    assert len({tuple(np.bincount(labels, minlength=5)) for labels in draw.labels}) > 10


def test_episodes_stay_within_a_group():
    groups = tuple("a" if index < 12 else "b" if index < 24 else "c" for index in range(30))
    bank = noise_bank(groups=groups)
    support, _ = Sampler(bank, "test").episodes(keys(100), 3, 1, 1)
    found = {"".join({groups[own] for own in row}) for row in owners(bank, support.rows)}
    assert found == {"a", "b"}  # The third has only two test classes.


def test_rendering_turns_and_scales(bank):
    draw = Sampler(bank, "test").flat(keys(20))
    images = Renderer(bank, torch.device("cpu")).plain(draw)
    for image, (row,), (turn,) in zip(images, draw.rows.tolist(), draw.turns.tolist(), strict=True):
        assert np.allclose(image[0], np.rot90(bank.pixels.read()[row], turn, (1, 2)) / 255)


def test_the_handout_shapes(glyphs):
    sampler = HomeworkSampler(4, 2, "glyphs")
    for split in SPLITS:
        images, labels = sampler.sample(split, 6)
        assert images.shape == (6, 3, 4, 784)
        assert labels.shape == (6, 3, 4, 4)
        assert (labels.sum(2) == 1).all()
        assert not torch.equal(images, sampler.sample(split, 6)[0])
    with pytest.raises(InputError, match="21 images"):
        HomeworkSampler(4, 20, "glyphs").sample("train", 1)
