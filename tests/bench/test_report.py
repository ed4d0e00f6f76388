import csv
import io
import shutil
from pathlib import Path

import pytest

from helpers import command, record
from kshotbench.bench.report.api import Leaderboard
from kshotbench.bench.report.figures import curves
from kshotbench.bench.store import records


def test_only_seeds_are_pooled():
    frame = Leaderboard.of(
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
    text = Leaderboard.of([record(), other, record(method="third", protocol="sequential")]).render(
        "md"
    )
    ranked = [table for table in text.split("### ") if table.startswith("Test accuracy")]
    assert [sum(name in table for name in ("protonet", "other", "third")) for table in ranked] == [
        1
    ] * 3


def test_a_published_figure_needs_the_same_dataset_protocol_and_task():
    def text(**cell):
        same = {"dataset": {"name": "omniglot"}, "task": {"ways": 5, "shots": 1}}
        return Leaderboard.of([record(**same | cell)]).render("md")

    assert "98.8" in text() and "Snell" in text() and "small-4 / conv4" in text()
    for cell in (
        {"dataset": {"name": "omniglot:lake"}},
        {"protocol": "sequential"},
        {"task": {"ways": 4}},
    ):
        assert "published" not in text(**cell)


def test_a_sweep_gets_a_panel_with_a_curve_for_each_value():
    swept = [record(settings={"lr": lr}, changed=["lr"]) for lr in (0.1, 0.2)]
    panels = curves._arrange(Leaderboard.of([record(), *swept]).entries)
    assert [name for name, _ in panels["protonet, 3w1s: lr"]] == ["lr=0.005", "lr=0.1", "lr=0.2"]


def test_copies_count_once_and_unreadable_records_are_named():
    records.save(record(), Path("a"))
    shutil.copytree("a", "b")
    Path(f"b/cut.{'0' * 16}.json").write_text('{"format": 1, "ce')
    Path(f"b/newer.{'1' * 16}.json").write_text('{"format": 99}')
    outcome = command("report", "a", "b", "--format", "csv")
    assert [row["seeds"] for row in csv.DictReader(io.StringIO(outcome.out))] == ["1"]
    assert "cut.0" in outcome.err and "newer format" in outcome.err


def test_a_report_of_nothing_is_an_error():
    assert command("report").status == command("report", ".").status == 2
