"""Test episodes for another program, and its answers as a record."""

from pathlib import Path

import numpy as np
import pytest

import kshotbench
from helpers import command, folder_of
from kshotbench.bench.store import records


@pytest.fixture
def file(glyphs):
    given = ["--dataset=glyphs", "--task=4w2s", "--episodes=30", "--set=queries=3", "--out=e.npz"]
    assert command("episodes", *given).status == 0
    return dict(np.load("e.npz"))


def nearest_neighbours(file):
    vectors = file["inputs"].reshape(len(file["inputs"]), -1)
    vectors = vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
    best = (vectors[file["query"]] @ vectors[file["support"]].mT).argmax(-1)
    return np.take_along_axis(file["support_labels"], best, 1)


def test_another_programs_nearest_neighbour_ties_with_ours(file):
    np.save("answers.npy", nearest_neighbours(file))
    assert command("submit", "e.npz", "answers.npy", "--name=theirs", "--out=out").status == 0
    small = {"episodes": 30, "settings": {"queries": 3, "precision": "float32"}, "debug": True}
    kshotbench.run(dataset="glyphs", methods=["nearest"], tasks=["4w2s"], out="out", **small)
    ours, theirs = records.load_all([Path("out")])
    assert ours.scores == theirs.scores
    rows = kshotbench.report("out")[["method", "audit", "rank"]].values.tolist()
    assert rows == [["nearest", "passed", 1], ["theirs", "not audited", 1]]


def test_the_file_gives_no_answer_away():
    folder_of("d", {f"c{index}": 20 for index in range(50)})
    file = np.load(kshotbench.episodes("d", "5w1s", "e.npz", episodes=100))
    assert set(file) == {"inputs", "support", "support_labels", "query", "about"}
    assert len(np.unique(file["inputs"], axis=0)) == len(file["inputs"]) == 200
    # Each class has its own colour, so rows in the order of the classes would be alike.
    colours = file["inputs"].mean((2, 3))
    assert np.mean(np.abs(np.diff(colours, axis=0)).max(1) < 0.02) < 0.3


@pytest.mark.parametrize(
    "change,words",
    [
        (lambda answers: answers.T, "Give a label for each query: (30, 12)"),
        (lambda answers: answers + 1, "holds 4. A label is a whole number from 0 to 3"),
        (lambda answers: answers * np.nan, "holds nan"),
        (lambda answers: answers.astype(str), "no array of numbers"),
    ],
)
def test_answers_that_are_not_labels_are_refused(file, change, words):
    np.save("answers.npy", change(nearest_neighbours(file)))
    outcome = command("submit", "e.npz", "answers.npy", "--name=theirs")
    assert outcome.status == 2 and words in outcome.err and not Path("results").exists()


def test_other_answers_under_one_name_need_a_seed_or_force(file):
    np.save("good.npy", nearest_neighbours(file))
    np.save("bad.npy", np.zeros((30, 12)))
    given = ["submit", "e.npz", "--name=theirs"]
    assert [command(*given, name).status for name in ("good.npy", "good.npy", "bad.npy")] == [
        0,
        0,
        2,
    ]
    assert command(*given, "bad.npy", "--force").status == 0
    assert command(*given, "bad.npy", "--seed=1").status == 0
    assert kshotbench.report()[["seeds", "accuracy"]].values.tolist() == [[2, 25]]
    assert "built-in method" in command("submit", "e.npz", "good.npy", "--name=maml").err
