from dataclasses import replace
from pathlib import Path

import pytest

from helpers import command, plan
from kshotbench import InputError
from kshotbench.bench.run.runner import prepare
from kshotbench.bench.spec import suite_files

SUITE = """\
dataset = "glyphs"
format = 2
methods = ["ntm-mann", "lstm-mann"]
tasks = ["3w1s", "3w5s"]
steps = 1

[settings]
3w5s.steps = 2
lstm-mann.steps = 3
lstm-mann.3w5s.steps = 4
"""


def cells(text=SUITE, encoding="utf-8", **options):
    Path("s.toml").write_bytes(text.encode(encoding))
    return [planned.cell for planned in prepare("s.toml", options, None, [], None, 1, None).cells]


def test_the_narrowest_setting_wins_and_a_flag_beats_all(glyphs):
    assert [cell.settings["steps"] for cell in cells()] == [1, 3, 2, 4]
    assert [cell.settings["steps"] for cell in cells(steps=9)] == [9] * 4


def test_a_suite_saved_on_windows(glyphs):
    assert cells(SUITE.replace("\n", "\r\n"), "utf-8-sig") == cells()
    with pytest.raises(InputError, match="Save it as UTF-8"):
        cells(encoding="utf-16")


@pytest.mark.parametrize(
    "text,words",
    [
        ("seed = 1\n" + SUITE, "Did you mean 'seeds'"),
        (SUITE + "hiden = 3", "Did you mean 'hidden'"),
        (SUITE + "lstm-man.steps = 3", "Did you mean 'lstm-mann'"),
        (SUITE + "hidden = []", "no value"),
        (SUITE + "[[also]]\ntask = ['5w1s']", "Did you mean 'tasks'"),
        ("tasks = ['5w1s']", "'methods' is missing"),
        ("methods = [ntm-mann]", "line 1"),
    ],
)
def test_mistakes_in_a_suite_are_named(glyphs, text, words):
    with pytest.raises(InputError, match=words):
        cells(text)


@pytest.mark.parametrize("name", suite_files.built_in())
def test_built_in_suites_are_valid(glyphs, name):
    assert prepare(name, {}, "glyphs", [], None, 1, None).cells


def test_quick_is_five_methods_on_four_tasks_with_one_pretraining(glyphs):
    planned = prepare("quick", {}, "glyphs", [], None, 1, None).cells
    assert len(planned) == 20
    assert {own.cell.test.episodes for own in planned} == {1000}
    assert {own.cell.settings.get("encoder") for own in planned} == {"resnet", None}
    assert len({own.pretrained for own in planned if own.cell.method != "nearest"}) == 1


def test_the_two_baselines_of_ravi_share_a_pretraining(glyphs):
    first, second = (plan(glyphs, name)[0] for name in ("finetune:paper", "nearest:pretrained"))
    assert first.weights == second.weights != plan(glyphs, "finetune")[0].weights


def test_the_key_holds_all_that_decides_a_result(glyphs):
    def key(bank=glyphs, task="3w1s", changes=None, **options):
        return plan(bank, "ntm-mann", task, changes, **options)[0].cell.key

    keys = [
        key(),
        key(replace(glyphs, splits=glyphs.splits[::-1])),
        key(task="3w2s"),
        key(changes={"lr": 0.1}),
        key(seeds=[1]),
        key(eval_seed=1),
        key(episodes=10),
        key(queries=3),
        key(validations=2),
        key(protocol="sequential"),
        key(threads=2),
        key(pretrain_threads=2),
    ]
    assert len(set(keys)) == len(keys)
    assert key(changes={"lr": "1e-2", "augment": 0.7}) == key()  # The defaults, spelt out.


def test_an_empty_dataset_is_not_the_suites_own_folder():
    Path("empty.toml").write_text('dataset = ""\nmethods = ["nearest"]\ntasks = ["2w1s"]')
    outcome = command("run", "empty.toml")
    assert (outcome.status, "Unknown dataset or folder ''" in outcome.err) == (2, True)
