"""A benchmark on a few classes of one's own: which classes, which images, and how sure."""

import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

import kshotbench
from helpers import command, noise_bank, plan, save, store_all
from kshotbench import InputError
from kshotbench.bench.cell.image_sampling import variance_over_images
from kshotbench.bench.report import commands
from kshotbench.bench.report.api import Leaderboard
from kshotbench.bench.run.jobs import score_cell
from kshotbench.bench.run.runner import prepare
from kshotbench.datasets import catalog
from kshotbench.datasets.episodes.keys import stream
from kshotbench.datasets.episodes.sampler import Sampler


def noise_folder(root, count, classes="abcdef", brightest=255):
    random = np.random.default_rng([count, brightest])
    for name in classes:
        for index in range(count):
            save(random.integers(0, brightest, (16, 16), "uint8"), f"{root}/{name}/{index}.png")


def cells(dataset, methods=("nearest",), task="2w1s", **options):
    options = {"methods": list(methods), "tasks": [task], "episodes": 20} | options
    return prepare("quick", options, dataset, [], "cpu", 1, "out").cells


def classes_tested(planned):
    return len(planned.experiment.test_bank.members("test"))


def scored(planned):
    return score_cell(planned, Path("out"), lambda _: None)


def test_methods_that_train_nothing_get_all_the_classes_unless_one_that_trains_shares_the_run():
    noise_folder("d", 3)
    (alone,), (shared, _) = cells("d", task="6w2s"), cells("d", ["nearest", "protonet"])
    (only_tested,) = cells(None, test_dataset="d")
    assert list(map(classes_tested, [alone, shared, only_tested])) == [6, 2, 6]
    assert only_tested.cell.dataset == alone.cell.dataset
    for planned in (alone, shared, only_tested):
        words = shlex.split(commands.command(Leaderboard.of([scored(planned)]).entries[0]))
        store_all([scored(planned)], "again")
        outcome = command(*words[1:], "--out", "again", "--dry-run")
        assert "done" in outcome.out, outcome
    with pytest.raises(InputError, match="no classes to train on"):
        cells("d", ["protonet"], all_classes=True)


def test_a_users_own_split_by_class_is_kept():
    for split, classes in {"train": "ab", "val": "cd", "test": "ef"}.items():
        noise_folder(f"d/{split}", 3, classes, brightest=200 + ord(classes[0]) % 50)
    assert (classes_tested(cells("d")[0]), classes_tested(cells("d", all_classes=True)[0])) == (
        2,
        6,
    )


@pytest.mark.parametrize("protocol", ["episodic", "sequential"])
@pytest.mark.parametrize("copies", [False, True])
def test_examples_come_from_train_and_queries_from_test(protocol, copies):
    noise_folder("d/train", 3, brightest=100)
    noise_folder("d/test", 4)
    if copies:
        for source in ("d/train/a/0.png", "d/test/b/0.png"):
            copy = np.array(Image.open(source)).clip(2, 255)
            save(copy, Path("d/test", Path(source).parent.name, "copy.png"))
    (planned,) = cells("d", task="6w3s", protocol=protocol)
    feed, keys = planned.experiment.held_out("test", 30)
    places = torch.cat([part.places for part in feed.draw(keys).parts], 1)
    from_test = feed.renderer(places).flatten(2).amax(2) > 0.5
    assert not from_test[:, :18].any() and from_test[:, 18:].all()
    assert len(places.unique()) == 42 + copies
    with pytest.raises(InputError, match="3 for examples and 4 for queries"):
        cells("d", task="6w4s", protocol=protocol)


def test_a_test_folder_of_the_training_images_is_no_split():
    noise_folder("d/train", 3)
    shutil.copytree("d/train", "d/test")
    assert not catalog.load("d").pixels.queries and classes_tested(cells("d")[0]) == 6


def test_the_variance_over_images_is_that_of_new_samples():
    """Class means on 5 classes of 10 points, against how their accuracy really varies."""
    bank, random = noise_bank((10,) * 5).all_tested(), np.random.default_rng(0)
    support, query = Sampler(bank, "test").episodes(stream("", start=0, count=150), 3, 3, 7)
    examples = support.take(support.labels.argsort(stable=True)).rows.numpy()
    means, classes = random.normal(0, 0.8, (5, 6)), np.arange(5).repeat(10)
    accuracies, variances = [], []
    for _ in range(200):
        points = means[classes] + random.normal(size=(50, 6))
        centres = points[examples].reshape(150, 3, 3, 6).mean(2)
        nearness = points[query.rows] @ centres.swapaxes(1, 2) - (centres**2).sum(2)[:, None] / 2
        correct = nearness.argmax(2) == query.labels.numpy()
        accuracies.append(correct.mean())
        variances.append(variance_over_images(examples, query.rows.numpy(), correct, classes))
    errors = np.abs(accuracies - np.mean(accuracies))
    assert np.mean(errors < 1.96 * np.sqrt(variances)) >= 0.93
    assert 0.9 < np.sqrt(np.mean(variances)) / np.std(accuracies) < 1.5


def test_only_a_users_own_images_count_as_a_sample():
    noise_folder("d", 6)
    record = scored(cells("d", episodes=400)[0])
    board = Leaderboard.of([record])
    sample = board.entries[0].sample
    assert board.frame["ci95"][0] > 3 * sample.half_width_on_these_images
    assert "which 36 test inputs one has" in board.render("md")
    assert scored(plan(noise_bank(), "nearest", episodes=2)[0]).image_sampling is None


@pytest.mark.parametrize("protocol,task", [("episodic", "3w1s"), ("online", "3w9t:strings")])
def test_confusions_add_up_to_the_score_and_name_the_right_classes(protocol, task):
    """Two classes are drawn around one point, and the third lies far from it."""
    random, means = np.random.default_rng(0), {"twin": 0, "other twin": 0, "apart": 1}
    pairs = [
        (np.eye(4)[at] + random.normal(0, 0.05, 4), name)
        for name, at in means.items()
        for _ in range(9)
    ]
    (planned,) = cells(pairs, task=task, protocol=protocol, by_class=True)
    store_all([record := scored(planned)])
    frame = kshotbench.confusions()
    right = frame[frame["class"] == frame["answer"]]
    assert right["count"].sum() == sum(record.scores.correct)
    assert frame["count"].sum() == 20 * record.scores.asked
    if protocol == "episodic":
        wrong = frame.drop(right.index)
        assert sorted(wrong["answer"]) == ["/other twin", "/twin"] and (wrong["percent"] > 20).all()
    assert "Accuracy by class" in command("report").out
    assert scored(cells(pairs, task=task, protocol=protocol)[0]).confusions is None
