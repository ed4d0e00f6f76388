import csv
import io
import shutil
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

from helpers import command
from kshotbench.bench import records
from kshotbench.bench.records import Record
from kshotbench.bench.report import curves
from kshotbench.bench.report.api import Leaderboard
from kshotbench.bench.report.statistics import estimate

STORED = Path(__file__).with_name("stored")


def record(correct=(4, 5, 3), changed=(), **cell):
    """The stored record, with other scores and another cell."""
    values = records.load(next(STORED.glob("records/*"))).model_dump()
    for key, value in cell.items():
        values["cell"][key] = values["cell"][key] | value if isinstance(value, dict) else value
    values["scores"] |= {"correct": correct, "asked": 5}
    return Record.model_validate(values | {"changed": changed})


def test_one_seed_gives_the_t_interval_over_episodes():
    correct = np.random.default_rng(0).binomial(15, 0.8, 50)
    low, high = stats.ttest_1samp(correct / 15, 0).confidence_interval()
    assert estimate([correct], 15) == pytest.approx((50 * (high + low), 50 * (high - low)))


def test_with_several_seeds_the_interval_covers_their_spread():
    random = np.random.default_rng(0)
    chances = 0.7 + random.normal(0, 0.03, (400, 3, 1)) + random.normal(0, 0.05, (400, 1, 200))
    found = [estimate(correct, 25) for correct in random.binomial(25, chances.clip(0, 1))]
    assert 0.92 < np.mean([abs(mean - 70) < half for mean, half in found]) < 0.99


def test_only_seeds_are_pooled():
    frame = Leaderboard(
        [
            record(seed=0),
            record(seed=1, correct=(5, 5, 5)),
            record(settings={"lr": 0.5}, changed=["lr"]),
            record(code="abcdef0123456789"),
            record(dataset={"digest": "0" * 16}),
        ]
    ).frame
    assert sorted(frame["seeds"]) == [1, 1, 1, 2]
    assert frame.loc[frame["seeds"] == 2, "accuracy"].item() == pytest.approx(90)
    assert not frame.duplicated(["dataset", "method"]).any()
    assert {"protonet lr=0.5", "protonet code=abcdef"} < set(frame["method"])


def test_protocols_and_transductive_methods_are_ranked_apart():
    other = record(method="other").model_copy(update={"transductive": True})
    text = Leaderboard([record(), other, record(method="third", protocol="sequential")]).render(
        "md"
    )
    ranked = [table for table in text.split("### ") if table.startswith("Test accuracy")]
    assert [sum(name in table for name in ("protonet", "other", "third")) for table in ranked] == [
        1
    ] * 3


def test_a_published_figure_needs_the_same_dataset_protocol_and_task():
    def text(**cell):
        same = {"dataset": {"name": "omniglot"}, "task": {"ways": 5, "shots": 1}}
        return Leaderboard([record(**same | cell)]).render("md")

    assert "98.8" in text() and "Snell" in text() and "small-4 / conv4" in text()
    for cell in (
        {"dataset": {"name": "omniglot:lake"}},
        {"protocol": "sequential"},
        {"task": {"ways": 4}},
    ):
        assert "published" not in text(**cell)


def test_names_stay_text(tmp_path):
    name = "=A1|<b>[red]$x^$"
    board = Leaderboard([record(method=name)])
    assert name in board.render("table")
    assert r"=A1\|\<b\>\[red\]\$x^\$" in board.render("md")
    assert next(csv.DictReader(io.StringIO(board.render("csv"))))["method"] == f"'{name}"
    board.write(tmp_path)
    assert (tmp_path / "leaderboard.png").exists()


def test_a_sweep_gets_a_panel_with_a_curve_for_each_value():
    swept = [record(settings={"lr": lr}, changed=["lr"]) for lr in (0.1, 0.2)]
    panels = curves._arrange(Leaderboard([record(), *swept]).entries)
    assert [name for name, _ in panels["protonet, 3w1s: lr"]] == ["lr=0.005", "lr=0.1", "lr=0.2"]


def test_copies_count_once_and_unreadable_records_are_named():
    records.save(record(), Path("a"))
    shutil.copytree("a", "b")
    Path(f"b/cut.{'0' * 16}.json").write_text('{"format": 1, "ce')
    Path(f"b/newer.{'1' * 16}.json").write_text('{"format": 2}')
    outcome = command("report", "a", "b", "--format", "csv")
    assert [row["seeds"] for row in csv.DictReader(io.StringIO(outcome.out))] == ["1"]
    assert "cut.0" in outcome.err and "newer format" in outcome.err


def test_a_report_of_nothing_is_an_error():
    assert command("report").status == command("report", ".").status == 2
