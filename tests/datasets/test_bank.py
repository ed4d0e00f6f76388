"""Leaving classes out of a bank."""

import pickle

import numpy as np
import pytest

from helpers import noise_bank
from kshotbench import InputError
from kshotbench.datasets.episodes.keys import stream
from kshotbench.datasets.episodes.sampler import Sampler


@pytest.mark.parametrize("shots", [1, 2, 5])
def test_a_few_small_classes_do_not_set_the_queries_of_the_rest(shots):
    bank = noise_bank(counts=(3, 3, 3) + (8,) * 18)
    served = bank.serving(shots, 15)
    assert served.left_out == {0, 1, 2} and served.fewest_images("test") == 8
    assert bank.name_classes(served.left_out, 2) == "000 has 3, 001 has 3, and 1 more"
    assert Sampler(served, "test").flat(stream("a", start=0, count=500)).rows.min() >= 9
    assert {pickle.loads(pickle.dumps(served)), served.serving(shots, 15)} == {served}
    assert served.digest != bank.digest


def test_classes_that_are_all_small_stay():
    bank = noise_bank(counts=tuple(np.arange(30) % 4 + 8))
    assert bank.serving(5, 15) == bank.serving(20, 15) == bank.without([]) == bank


def test_a_small_class_stays_if_the_task_cannot_do_without_it():
    bank = noise_bank(counts=(3, 3, 3) + (8,) * 12)
    assert bank.serving(2, 15, ways=5) == bank
    with pytest.raises(InputError, match=r"allows 4 without those left out \(002 has 3\)"):
        bank.serving(2, 15).require("test", 5, 3)
