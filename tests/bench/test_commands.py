"""The command that a report prints for a cell is planned again, and must give the same key."""

import json
import shlex
from pathlib import Path
from typing import Any

import pytest
from pydantic import create_model

from helpers import command, folder_of, record
from kshotbench import register
from kshotbench.bench.report.api import Leaderboard
from kshotbench.bench.run import runner
from kshotbench.bench.spec.suite import Suite
from kshotbench.methods.protonet import ProtoNet

SUITE_KEYS = sorted(Suite.model_fields.keys() - ProtoNet.Config.model_fields.keys())


@pytest.fixture
def planned(glyphs, monkeypatch):
    """The cells that the arguments of `run` stand for. None of them runs."""
    found = []

    def keep(run, *_, **__):
        found[:] = run.cells
        return Leaderboard.of([])

    def plan(*arguments):
        outcome = command(*arguments)
        assert outcome.status == 0, (outcome.err, arguments)
        return list(found)

    monkeypatch.setattr(runner.Run, "execute", keep)
    return plan


def assert_commands_lead_back(planned, suite, *options):
    Path("suite.toml").write_text(suite)
    cells = planned("run", "suite.toml", *options)
    found = [
        record().model_copy(update={"cell": p.cell, "changed": p.changed, "inputs": p.inputs})
        for p in cells
    ]
    board = Leaderboard.of(found)
    for entry, row in zip(board.entries, json.loads(board.render("json")), strict=True):
        again = planned(*shlex.split(row["command"])[1:])
        assert [p.cell for p in again] == [seed.cell for seed in entry.records], row["command"]
    return len(board.entries)


def add_method(name, **fields):
    config = create_model("Config", __base__=ProtoNet.Config, **fields)
    register(name)(type("Mine", (ProtoNet,), {"Config": config}))
    return f'dataset = "glyphs"\nmethods = ["{name}"]\ntasks = ["3w1s"]\n[settings."{name}"]\n'


@pytest.mark.parametrize("name", ["mine", "mine.v2", "a=b", "channels", "size"])
def test_settings_that_are_named_like_keys_of_a_suite(planned, name):
    keys = [*SUITE_KEYS, "size", "device"]
    suite = add_method(name, **dict.fromkeys(keys, (int, 1))) + "".join(f"{k} = 3\n" for k in keys)
    assert assert_commands_lead_back(planned, suite) == 1


@pytest.mark.parametrize(
    "keys",
    [
        "seeds = [4, 1]\nepisodes = 7\nqueries = 2\neval_seed = 3\nsteps = 0\ntraces = true",
        "validations = 2\nvalidation_episodes = 9\ntest_curve = true\nthreads = 2",
        'precision = "float32"\ncompile = "off"\ngraphs = false\ntimeout = 5',
        'protocol = "sequential"\nqueries = 3',
        'protocol = "online"',
        "quarter_turns = false\nmirror = true",
        "quarter_turns = false\nsettings.quarter_turns = true",
        "settings = { lr = [1e-5, 0.1], last_relu = true, quarter_turns = false }",
    ],
)
def test_every_key_of_a_suite(planned, keys):
    suite = 'format = 2\ndataset = "glyphs"\nmethods = ["lstm-mann", "nearest"]\n'
    suite += 'tasks = ["3w1s", "5w2s"]\n'
    assert assert_commands_lead_back(planned, suite + keys) >= 4


def test_a_users_datasets(planned):
    for seed, name in enumerate(["my pictures, $x", "glyphs"]):
        folder_of(name, {f"{seed}-{index}": 4 for index in range(15)}, seed)
    suite = 'methods = ["protonet:end-to-end"]\ntasks = ["2w1s"]\nimage_size = 16\nchannels = 1\n'
    data = ["--dataset", "my pictures, $x", "--test-dataset", "./glyphs"]
    assert assert_commands_lead_back(planned, suite + "keep_duplicates = true", *data) == 1


def test_values_of_every_kind(planned):
    texts = ["a,b", " a ", "", "3", "1e3", "true", "[a", '"', "a=b", "it's", "é\t字", "a\\b"]
    fields = {"text": (str, "usual"), "sizes": (list[int], [1]), "table": (list[Any], [])}
    suite = add_method("mine", **fields) + f"text = {json.dumps(texts)}\n"
    suite += 'sizes = [[3, 4]]\ntable = [[[], "a,b", { key = 0.5, "a b" = true }]]'
    assert assert_commands_lead_back(planned, suite) == len(texts)


def test_values_that_their_type_does_not_settle(planned):
    suite = add_method("mine", either=(int | str, "auto")) + 'either = [3, "3"]'
    assert assert_commands_lead_back(planned, suite) == 2


def test_a_tuned_cell(planned):
    suite = add_method("mine.v2") + 'lr = 0.00123456789\n[trials]\n"mine.v2" = 20'
    assert assert_commands_lead_back(planned, suite) == 1


def test_a_fixed_training_task_and_several_datasets(planned):
    suite = add_method("mine.v2", channels=(int, 1)) + "channels = 3"
    data = folder_of("birds", {f"c{index}": 20 for index in range(25)})
    options = ["--train-task", "4w2s", "--dataset", "glyphs", "--dataset", data]
    assert assert_commands_lead_back(planned, suite, *options) == 2
