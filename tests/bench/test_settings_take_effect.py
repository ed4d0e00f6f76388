"""Every setting that is accepted changes what runs, and the record tells what did."""

from itertools import count
from pathlib import Path

import numpy as np
import pytest

from helpers import command, noise_bank, plan
from kshotbench import InputError
from kshotbench.bench.run import forecast, memory_plan
from kshotbench.bench.run.runner import prepare
from kshotbench.bench.spec.overrides import parse_changes


def cells(suite="quick", **options):
    return [planned.cell for planned in prepare(suite, options, "glyphs", [], "cpu", 1, None).cells]


@pytest.mark.parametrize(
    "arguments,words",
    [
        ("--method nearest --set lr=0.1", "lr would have no effect: it reaches none of nearest"),
        ("--method maml --set ntm-mann.rows=64", "ntm-mann.rows would have no effect"),
        ("--task 5w1s --set 5w5s.lr=0.1", "5w5s.lr would have no effect"),
        ("--method ntm-mann:paper --set filters=8", "the encoder pixels does not take it"),
        ("--method maml --set optimizer=sgd --set beta2=0.9", "the optimiser is sgd"),
        ("--method maml:end-to-end --set pretrain_lr=0.1", "pretrain_steps is 0"),
        ("--method lstm-mann --set cell=gru --set slot_lr=0.1", "does not start with slots"),
        ("--method ntm-mann --protocol online --set queries=3", "has no query set"),
        ("--method finetune --set train_queries=5", "train_queries would have no effect"),
        ("--method maml:end-to-end --set freeze_encoder=true", "would keep random weights"),
        ("--method maml --set augmentation=cutout", "Give its --plugin"),
        ("--method maml --set encoder=resnet13", "Did you mean 'resnet12'"),
        ("--method nearest --set pretrain_threads=2", "no method has a shared pretraining"),
        ("--steps 1 --steps 2", "--steps is given 2 times"),
        ("--set lr=0.1 --set lr=0.2", "given twice"),
        ("--steps 1 --set steps=2", "both as an option and as a setting"),
    ],
)
def test_a_setting_without_effect_is_refused(glyphs, arguments, words):
    outcome = command("run", "--dataset=glyphs", *arguments.split())
    assert outcome.status == 2 and words in outcome.err and not Path("results").exists()


def test_a_task_written_with_shots_names_its_online_form(glyphs):
    given = {"methods": ["ntm-mann"], "tasks": ["5w1s"], "protocol": "online", "5w1s.lr": 0.5}
    assert [cell.settings["lr"] for cell in cells(**given)] == [0.5]


def test_a_methods_table_reaches_its_variants_only_if_it_does_not_run_itself(glyphs):
    def rows(*methods):
        found = cells(methods=methods, tasks=["5w1s"], **{"ntm-mann.rows": 64})
        return [cell.settings["rows"] for cell in found]

    assert rows("ntm-mann:paper") == [64]
    assert rows("ntm-mann:paper", "ntm-mann") == [128, 64]


def test_a_cell_keeps_the_default_of_a_setting_that_it_ignores(glyphs):
    found = cells(
        methods=["lstm-mann:end-to-end"],
        tasks=["5w1s"],
        start=["slots", "labels"],
        slot_lr=[0.1, 0.2],
    )
    pairs = [(cell.settings["start"], cell.settings["slot_lr"]) for cell in found]
    assert pairs == [("slots", 0.1), ("slots", 0.2), ("labels", 0.05)]


def test_a_suite_with_a_setting_for_no_cell_opens_and_says_so(glyphs, caplog):
    Path("s.toml").write_text(
        'format = 2\nmethods = ["maml"]\ntasks = ["5w1s"]\nsettings.snail.lr = 0.1'
    )
    assert len(cells("s.toml")) == 1 and "snail.lr has no effect" in caplog.text


def test_values_in_toml_are_not_split_at_commas():
    given = ['a="x,y"', "b=[[1,2]]", "c=1, 2"]
    assert parse_changes(given) == {"a": "x,y", "b": [[1, 2]], "c": ["1", "2"]}


def test_more_training_ways_never_leave_out_a_small_group_of_classes():
    bank = noise_bank(counts=(6,) * 60, groups=("small",) * 12 + ("large",) * 48)
    (planned,) = plan(bank, "protonet:end-to-end", changes={"train_ways": 60})
    trainer = planned.experiment.trainer(planned.experiment.build())
    rows = [trainer.episodes(step).parts[0].draw.rows for step in range(100)]
    assert set(np.concatenate(rows).ravel() // 6) == set(bank.members("train"))
    assert planned.cell.settings["train_ways"] == trainer.feed.task.ways == 4


def test_small_classes_are_left_out_and_named_and_the_rest_keep_their_queries(caplog):
    bank = noise_bank(counts=(3,) * 3 + (8,) * 27)
    for task, queries in (("5w5s", 3), ("5w2s", 6)):
        caplog.clear()
        (planned,) = plan(bank, "protonet:end-to-end", task, {"steps": 1}, episodes=50)
        assert (
            f"{task} leaves out test classes of noise that are too small: 002 has 3" in caplog.text
        )
        assert planned.experiment.test(planned.experiment.build()).asked == 5 * queries
        planned.experiment.train(planned.experiment.build(), lambda _: None)
    assert (
        plan(bank, "nearest", "5w2s", queries=1)[0]
        .experiment.held_out("test", 1)[0]
        .sampler.classes
        == 10
    )


def test_a_dry_run_times_one_cell_of_a_long_sweep(glyphs, monkeypatch):
    probed = []
    monkeypatch.setattr(
        forecast, "_probe", lambda own: probed.append(own) or forecast.Cost(0, 1e-3)
    )
    changes = {"lr": [n / 1000 for n in range(1, 101)], "steps": [100, 200]}
    lines = list(
        forecast.forecast(plan(glyphs, "maml:end-to-end", changes=changes), Path("out"), 1)
    )
    assert len(lines) == 201 and len(probed) == 1
    assert [line.split()[2] for line in lines[:2]] == ["0:00:11", "0:00:22"]


def test_a_dry_run_of_many_methods_estimates_them_all(glyphs, monkeypatch):
    monkeypatch.setattr(forecast, "monotonic", count(step=2).__next__)
    monkeypatch.setattr(forecast, "_probe", lambda _: forecast.Cost(1e-3, 1e-3))
    run = prepare("standard", {"seeds": [0], "tasks": ["5w1s"]}, "glyphs", [], "cpu", 1, None)
    *lines, total = forecast.forecast(run.cells, None, 1)
    assert len(lines) > 20 and total.startswith("About")


def test_what_cannot_fit_in_memory_is_refused_and_jobs_are_chosen_by_it(glyphs, monkeypatch):
    def jobs(gibibytes, batch):
        monkeypatch.setattr(memory_plan, "free_bytes", lambda _: gibibytes * 2**30)
        options = {
            "methods": ["protonet:end-to-end"],
            "tasks": ["5w1s"],
            "encoder": "conv4",
            "batch": batch,
        }
        run = prepare("quick", options, "glyphs", [], "cpu", None, None)
        with run.connect() as executor:
            return executor.jobs

    monkeypatch.setattr("kshotbench.bench.run.runner.usual_jobs", lambda *_: 8)
    assert 1 <= jobs(8, batch=10) <= 4
    with pytest.raises(
        InputError, match=r"protonet:end-to-end .* needs about [\d.]+ GiB .* 8.0 are free"
    ):
        jobs(8, batch=500)
