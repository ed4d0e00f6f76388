"""Tasks whose episodes are uneven, noisy or of many modes, and the online protocol's variants."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import kshotbench
from helpers import build, command, episode, folder_of, noise_bank, plan
from kshotbench import InputError, Method, register
from kshotbench.bench.cell.control import control_of
from kshotbench.bench.cell.scoring import score
from kshotbench.bench.run.runner import prepare
from kshotbench.bench.spec.tasks import Shape
from kshotbench.datasets import catalog
from kshotbench.datasets.episodes import variations
from kshotbench.datasets.episodes.keys import stream
from kshotbench.datasets.grouping import labelled_by_group
from kshotbench.methods.contract.discovery import entries

VARIED = ["2-6w1-4s", "5w3s:uneven", "5w2s:unbalanced", "5w5s:noise40", "3-5w3s:uneven:noise20"]
IMAGES = 40


@pytest.fixture(scope="module")
def bank():
    return noise_bank(counts=(IMAGES,) * 24, shape=(1, 4, 4))


def exam(bank, task, count=200, method="nearest", **suite):
    return plan(bank, method, task, **suite)[0].experiment.held_out("test", count)


def counts(labels, ways):
    return torch.nn.functional.one_hot(labels, ways).sum(1)


@pytest.mark.parametrize(
    "name", [*VARIED, "5w1s", "5w50t:strings:kept", "4w5s:ordered", "5s", "20t"]
)
def test_a_task_is_written_as_it_is_read(name):
    assert str(Shape.parse(f" {name.upper()} ")) == name


def test_a_plain_task_is_stored_as_in_format_1():
    assert Shape.parse("5w1s").model_dump() == {
        "ways": 5,
        "shots": 1,
        "length": 0,
        "strings": False,
    }


@pytest.mark.parametrize(
    "arguments,words",
    [
        ("--task 5w5s:noise140", "percentage from 1 to 100"),
        ("--task 5w5s:noise=1.5", "percentage from 1 to 100"),
        ("--task 2w1s:noise10", "less than one"),
        ("--task 5w1s:uneven", "at least 2 shots"),
        ("--task 9-5w1s", "from fewer to more"),
        ("--task 5w5s:even", "unknown ending"),
        ("--task 5w5s:kept", "for the online protocol"),
        ("--task 5w5s:ordered", "--protocol sequential"),
        ("--task 5w5s:ordered --protocol online --method nearest", "--protocol sequential"),
        ("--task 5w5s:ordered:uneven", "only a plain task"),
        ("--task 5w15s:unbalanced", "needs 21 images of each class"),
        ("--task 5w11s:uneven", "needs 22 images of each class"),
        ("--task 5w5s:noise40 --protocol online --method nearest", "episodic protocol"),
        ("--task 2-5w1s --protocol sequential --method nearest", "only plain tasks"),
        ("--task 5s --method protonet", "protonet cannot do 5s"),
        ("--task 5s --method r2d2", "glyphs has classes"),
        ("--task 5w1s --method gp-posterior", "cannot do 5w1s"),
        ("--task 5w1s --method ntm-mann --set curriculum=3", "only online"),
        ("--task 5w1s --method ntm-mann --protocol online --set curriculum=5", "fewer than 5"),
    ],
)
def test_an_impossible_request_gets_one_line_before_any_training(glyphs, arguments, words):
    outcome = command("run", "--dataset=glyphs", *arguments.split())
    assert outcome.status == 2 and words in outcome.err and outcome.err.count("\n") == 1
    assert not Path("results").exists()


@pytest.mark.parametrize("task", VARIED)
def test_an_episode_is_a_function_of_its_key_and_no_query_is_an_example(bank, task):
    feed, keys = exam(bank, task, 40)
    for alike in feed.alike(keys):
        together, alone = feed.draw(alike), feed.draw(alike[-1:])
        for whole, last in zip(together.parts, alone.parts, strict=True):
            assert all(torch.equal(a[-1:], b) for a, b in zip(whole.draw, last.draw, strict=True))
        for rows in torch.cat([part.draw.rows for part in together.parts], 1):
            assert len(rows.unique()) == len(rows)


def test_every_size_in_the_range_is_drawn(bank):
    feed, keys = exam(bank, "2-6w1-4s", 500)
    drawn = [feed.draw(alike) for alike in feed.alike(keys)]
    sizes = {(own.ways, own.parts[0].places.shape[1] // own.ways) for own in drawn}
    assert sizes == {(ways, shots) for ways in range(2, 7) for shots in range(1, 5)}


@given(st.integers(2, 12), st.integers(2, 9))
def test_uneven_classes_have_from_one_example_up_and_the_usual_total(ways, shots):
    positions = variations.uneven_positions(stream("a", start=0, count=20), ways, shots)
    found = counts(positions % ways, ways)
    assert (found.amin(1) == 1).all() and (found.amax(1) == 2 * shots - 1).all()
    assert (found.sum(1) == ways * shots).all() and len(found.argmax(1).unique()) > 1


def test_unbalanced_queries_follow_a_dirichlet_distribution(bank):
    positions = variations.unbalanced_positions(stream("a", start=0, count=4000), 5, 15, 71)
    shares = counts(positions % 5, 5) / 75
    expected = np.random.default_rng(0).dirichlet([2] * 5, 4000)
    assert shares.std().item() == pytest.approx(expected.std(), abs=0.005) and shares.min() > 0
    feed, keys = exam(bank, "5w2s:unbalanced")
    assert feed.queries == (IMAGES - 2) // 3
    assert counts(feed.draw(keys).targets[..., 0], 5).max() > 2 * feed.queries


def test_exactly_the_share_of_labels_is_wrong_and_no_query_label_is(bank):
    feed, keys = exam(bank, "5w5s:noise40")
    support, query = (part.draw for part in feed.draw(keys).parts)
    same_class = support.rows[:, :, None] // IMAGES == query.rows[:, None] // IMAGES
    true_labels = query.labels.gather(1, same_class.long().argmax(-1))
    assert ((support.labels != true_labels).sum(1) == 10).all()
    assert (counts(query.labels, 5) == feed.queries).all()


@pytest.mark.parametrize("task,expected", [("4w2s:unbalanced", 25), ("2-6w1-4s", 0)])
def test_always_giving_one_answer_scores_exactly_chance(bank, task, expected):
    @register("stubborn")
    class Stubborn(Method):
        def adapt(self, images, labels):
            return None

        def predict(self, state, images):
            return -torch.arange(self.task.ways).float().expand(*images.shape[:2], -1)

    experiment = plan(bank, "stubborn", task, {"steps": 0})[0].experiment
    scores = score(experiment.build(), *experiment.held_out("test", 50))
    assert scores.values == pytest.approx([expected] * 50, abs=1e-3) and scores.correct == []


@pytest.mark.parametrize(
    "name",
    [
        n
        for n, e in entries().items()
        if ":" not in n and e.cls.classifies and not n.startswith(("l2l", "pretrained"))
    ],
)
def test_every_method_answers_when_classes_are_absent_or_uneven(name):
    model = build(name, **{"penalty": 1} if name in ("frn", "logistic") else {}).eval()
    images, _, queries, _ = episode(model.task)
    labels = torch.tensor([[0, 0, 0, 0, 0, 1], [0, 1, 0, 1, 0, 1]])
    with torch.no_grad():
        assert model.predict(model.adapt(images, labels), queries)[..., :2].isfinite().all()


@pytest.mark.parametrize("task", VARIED)
def test_the_control_and_class_means_get_the_same_scores(glyphs, task):
    changes = {"encoder": "pixels", "steps": 0}
    experiment = plan(glyphs, "meta-baseline:end-to-end", task, changes, episodes=20)[0].experiment
    model = experiment.build()
    model.embed = lambda images: torch.nn.functional.normalize(model.encode(images), dim=-1)
    assert control_of(experiment, model).scores == experiment.test(model)


def test_learners_train_on_varied_tasks_and_the_table_names_each_measure(glyphs):
    frame = kshotbench.run(
        dataset="glyphs", methods=["lstm-mann", "meta-lstm", "transformer", "r2d2"], out="out",
        tasks=["2-4w1-3s", "3w2s:uneven:unbalanced:noise20"], steps=2, episodes=6, debug=True,
        settings={"validations": 1, "validation_episodes": 2, "timed": False, "encoder": "pixels"},
        quiet=True,
    )  # fmt: skip
    assert set(frame["measure"]) == {"accuracy above chance", "balanced accuracy"}
    assert len(frame) == 8 and frame[["accuracy", "control_accuracy"]].notna().all(axis=None)
    assert "At 2-4w1-3s it is balanced accuracy above" in Path("out/leaderboard.md").read_text()


def test_groups_become_labels_and_queries_are_of_the_examples_own_modes(glyphs):
    grouped = labelled_by_group(glyphs, "alphabets")
    assert [len(grouped.members(split)) for split in ("train", "val", "test")] == [34, 6, 14]
    feed, keys = exam(grouped, "5w10s", 30)
    support, query = (part.draw for part in feed.draw(keys).parts)
    for at in range(30):
        for label in range(5):
            shown, asked = (own.rows[at, own.labels[at] == label] for own in (support, query))
            assert len((shown // 20).unique()) == 10 and len((shown // 600).unique()) == 1
            assert torch.isin(asked // 20, shown // 20).all() and not torch.isin(asked, shown).any()
    pretraining = plan(grouped, "finetune", "5w10s")[0].experiment.pretraining()
    assert pretraining.task.train_classes == 4 * len(glyphs.members("train"))


def test_a_users_folders_of_folders_can_be_labelled_by_group_and_flat_ones_cannot():
    nested = folder_of("nested", {f"g{group}/c{at}": 4 for group in range(9) for at in range(2)})
    bank = catalog.load(nested, catalog.Options(label_groups=True))
    assert bank.pixels.classes == tuple(f"g{at}" for at in range(9))
    assert [bank.splits.count(split) for split in ("train", "val", "test")] == [3, 3, 3]
    assert bank.finer.splits[::2] == bank.finer.splits[1::2] == bank.splits
    with pytest.raises(InputError, match="not in groups"):
        catalog.load(folder_of("flat", {"a": 3, "b": 3}), catalog.Options(label_groups=True))


def test_a_curriculum_adds_classes_evenly(glyphs):
    changes = {"curriculum": 2, "steps": 256, "batch": 2}
    planned = plan(glyphs, "lstm-mann:paper", "5w30t:strings", changes, protocol="online")[0]
    trainer = planned.experiment.trainer(
        planned.experiment.build(), planned.experiment.acceleration
    )
    ways = [trainer.episodes(step).parts[0].draw.labels.max() + 1 for step in (0, 63, 64, 128, 255)]
    assert ways == [2, 2, 3, 4, 5]


def test_a_kept_state_meets_an_earlier_episode_that_is_not_scored(glyphs):
    shown = []
    experiment = plan(glyphs, "nearest", "3w9t:kept", protocol="online", episodes=3)[0].experiment
    model = experiment.build()
    step = model.step
    model.step = lambda state, images, labels: shown.append(labels) or step(state, images, labels)
    kept = experiment.test(model)
    assert [at for at, labels in enumerate(shown[:18]) if not labels.any()] == [0, 9]
    feed, keys = experiment.held_out("test", 1)
    earlier, scored = (part.draw.rows for part in feed.draw(keys).parts)
    assert kept.asked == 9 and sum(kept.asked_by_instance[0]) == 9
    assert not torch.isin(earlier, scored).any()


def test_an_ordered_task_sorts_the_examples_and_still_shuffles_the_queries(glyphs):
    def planned(task):
        experiment = plan(glyphs, "lstm-mann:paper", task, protocol="sequential")[0].experiment
        feed, keys = experiment.held_out("test", 100)
        return feed.draw(keys).parts[0].draw.labels.view(100, 3, 3), experiment.config.start

    labels, start = planned("3w2s:ordered")
    assert (labels[:, :2] == torch.arange(3)).all() and start == "starter"
    assert len(labels[:, 2].unique(dim=0)) == 6
    labels, start = planned("3w2s")
    assert len(labels[:, 0].unique(dim=0)) == 6 and start == "keras"


PARTS = """
dataset = "glyphs"
methods = ["nearest", "r2d2"]
tasks = ["3w1s"]
settings = { steps = 7, r2d2.lr = 0.5, 3w1s.weight_decay = 0.1 }
[[part]]
tasks = ["3w2s:noise20"]
settings.r2d2.steps = 9
[[part]]
dataset = "sinusoid"
methods = ["r2d2", "maml"]
tasks = ["5s"]
"""


@pytest.mark.parametrize(
    "options,expected",
    [
        ({}, "nearest 3w1s, r2d2 3w1s, nearest 3w2s:noise20, r2d2 3w2s:noise20, r2d2 5s, maml 5s"),
        ({"methods": ["snail"]}, "snail 3w1s, snail 3w2s:noise20"),
        ({"methods": ["r2d2"], "tasks": ["5S", "4w1s"]}, "r2d2 5s, r2d2 4w1s"),
        ({"tasks": ["5s"], "maml.updates": 2}, "r2d2 5s, maml 5s"),
    ],
)
def test_options_choose_among_the_parts_of_a_suite(glyphs, options, expected):
    Path("s.toml").write_text(PARTS)
    cells = [own.cell for own in prepare("s.toml", options, None, [], "cpu", 1, None).cells]
    assert ", ".join(f"{cell.method} {cell.task}" for cell in cells) == expected
    for cell in (cell for cell in cells if cell.method == "r2d2"):
        assert (cell.settings["steps"], cell.settings["lr"]) == (9 if cell.task.noise else 7, 0.5)


@pytest.mark.parametrize(
    "dataset,options,expected",
    [
        ("sinusoid", {}, "r2d2 5s, maml 5s"),
        ("sinusoid", {"tasks": ["7s"], "methods": ["maml"]}, "maml 7s"),
        (["glyphs"], {"methods": ["nearest"]}, "nearest 3w1s, nearest 3w2s:noise20"),
        ("glyphs", {"protocol": "episodic"}, "nearest 3w1s, r2d2 3w1s"),
        ("gp", {"methods": ["r2d2"], "tasks": ["5s"]}, "r2d2 5s"),
    ],
)
def test_a_dataset_keeps_the_parts_that_list_it(glyphs, dataset, options, expected, caplog):
    Path("s.toml").write_text(PARTS)
    cells = [own.cell for own in prepare("s.toml", options, dataset, [], "cpu", 1, None).cells]
    assert ", ".join(f"{cell.method} {cell.task}" for cell in cells) == expected
    assert all(cell.dataset.name in dataset for cell in cells)
    assert "no effect" not in caplog.text


def test_a_varied_cells_command_plans_the_same_cell(glyphs):
    arguments = ["--dataset=glyphs", "--method=nearest", "--task=2-4w2s:noise50", "--episodes=5"]
    assert command("run", *arguments, "--out=a", "--debug").status == 0
    (row,) = json.loads(command("report", "a", "--format=json").out)
    assert "0 of 1 cells" in command(*row["command"].split()[1:], "--out=a").err
