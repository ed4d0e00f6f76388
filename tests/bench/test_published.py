"""The committed results, and all that quotes them."""

import json
import shlex
import shutil
from pathlib import Path

import pytest

from helpers import ROOT, command
from kshotbench.bench.commands import publish, publish_rules
from kshotbench.bench.report import glossary
from kshotbench.bench.report.published import matching
from kshotbench.bench.report.verification import Verification
from kshotbench.bench.spec import suite_files
from kshotbench.bench.store import records
from kshotbench.methods.contract.discovery import entries

SUITES = sorted(path.parent for path in (ROOT / publish.PUBLISHED).glob("*/records"))
QUICK = publish.PUBLISHED / "quick"


@pytest.fixture
def checkout():
    """The files that `make publish` reads, in the test's own folder."""
    shutil.copytree(ROOT / QUICK / "records", QUICK / "records")
    Path("docs").mkdir()
    for name in ("README.md", "docs/published.md"):
        shutil.copy(ROOT / name, name)


def test_the_tables_and_the_readme_are_what_the_records_give(monkeypatch):
    monkeypatch.chdir(ROOT)
    texts = publish.texts()
    assert {Path("README.md"), QUICK / "leaderboard.md"} < texts.keys()
    stale = [str(path) for path, text in texts.items() if path.read_text("utf-8") != text]
    assert not stale, "Run `make publish`."


@pytest.mark.parametrize("folder", SUITES, ids=lambda folder: folder.name)
def test_every_published_record_is_admissible(folder):
    assert list(publish_rules.faults(folder)) == []


@pytest.mark.parametrize("name", ["standard", "photos", "full"])
def test_every_method_is_in_the_reference_suites(name):
    bare = {own for own in entries() if ":" not in own and not own.startswith("l2l-")}
    wired = {own for own in entries() if own.endswith(":wired") and name == "standard"}
    assert set(suite_files.read(name).methods) == (bare | wired) - {"pretrained", "gp-posterior"}


def test_the_page_explains_every_method():
    assert glossary.METHODS.keys() == {n for n in entries() if ":" not in n and "l2l" not in n}


@pytest.mark.parametrize("name", ["quick", "standard", "end-to-end"])
def test_a_leaderboard_has_every_method_on_every_task(name):
    found, wanted = records.load_all([ROOT / publish.PUBLISHED / name]), suite_files.read(name)
    cells = {(method, task) for method in wanted.methods for task in wanted.tasks}
    assert {(own.cell.method, str(own.cell.task)) for own in found} == cells


def rewrite(change, keep=False):
    """Change every seed of one row, and store each under its new cell's name."""
    for path in sorted(QUICK.glob("records/ntm-mann.5w5s.*")):
        values = json.loads(path.read_bytes())
        change(values)
        if not keep:
            path.unlink()
        own = records.Record.model_validate(values)
        records.path_of(own.cell, QUICK).write_text(own.model_dump_json())


def tuned(values):
    values["cell"]["settings"]["lr"] = 0.1
    values["changed"].append("lr")


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda v: v["cell"]["settings"].update(steps=10**6), "not a cell of the suite"),
        (lambda v: v["cell"]["test"].update(seed=1), "not a cell of the suite"),
        (tuned, "not a cell of the suite"),
        (lambda v: v["cell"].update(seed=77), "skips a seed"),
        (lambda v: v["cell"]["dataset"].update(digest="0"), "several versions"),
        (lambda v: v["cell"]["dataset"].update(synthetic=True), "synthetic"),
        (lambda v: v["scores"].update(fingerprint="0"), "different test episodes"),
        (lambda v: v.update(audit=["It peeks."]), "failed the audit"),
        (lambda v: v.update(speed=None), "not timed"),
        (lambda v: v.update(submitted=True), "submitted answers"),
    ],
)
def test_what_is_no_fair_cell_of_the_suite_is_refused(checkout, change, words):
    rewrite(change)
    with pytest.raises(SystemExit, match=words):
        publish.main()
    assert not (QUICK / "leaderboard.md").exists()


def test_old_and_stray_records_are_refused(checkout):
    rewrite(lambda values: values["cell"].update(code="0" * 16), keep=True)
    first = min(QUICK.glob("records/finetune*"))
    shutil.copy(first, first.with_suffix(".abcdef.json"))
    text = " ".join(publish_rules.faults(QUICK))
    assert "Delete the old records" in text and "not named after its cell" in text


def test_a_changed_score_changes_the_readme(checkout):
    def worse(values):
        values["scores"]["correct"] = [count // 2 for count in values["scores"]["correct"]]

    readme = Path("README.md")
    assert publish.texts()[readme] == readme.read_text("utf-8")
    rewrite(worse)
    assert publish.texts()[readme] != readme.read_text("utf-8")


def test_a_run_and_a_report_never_take_published_records(checkout, real_data):
    assert "no folder results/local" in command("report").err
    (row,) = (
        row
        for row in json.loads((ROOT / QUICK / "leaderboard.json").read_bytes())
        if (row["method"], row["task"]) == ("nearest", "5w1s")
    )
    cell = ["run", "quick", "--method", "nearest", "--task", "5w1s", "--seed", 0]
    assert "1 of 1 cells to run" in command(*cell).err
    assert command(*shlex.split(row["command"])[1:], "--out", "by-command").status == 0
    assert command("report", "--format", "csv").out.count("\n") == 2
    for folder in ("results/local/quick", "by-command"):
        assert Verification(folder, QUICK).passed


def test_a_row_has_traces_for_one_seed_and_dropping_them_changes_nothing_else(checkout):
    assert [path for folder in SUITES for path in publish_rules.spare_traces(folder)] == []
    before = records.load_all([QUICK])
    trace = {"title": "t", "x": "x", "y": "y", "columns": [[1]]}
    rewrite(lambda values: values.update(traces=[trace]))
    for path in publish_rules.spare_traces(QUICK):
        publish.drop_traces(path)
    after = records.load_all([QUICK])
    assert [own.cell.seed for own in after if own.traces] == [0]
    assert [own.model_copy(update={"traces": []}) for own in after] == before


def test_times_say_that_the_pretraining_had_more_threads_than_the_cells(checkout):
    text = publish.texts()[QUICK / "leaderboard.md"]
    assert "1 thread, float32" in text and text.count("The pretraining ran on 2 threads.") == 2


def test_a_longer_pretraining_is_a_budget_and_keeps_the_papers_row():
    cell = ("omniglot:shifted", "online", "5w50t")
    assert [own.name for own in matching(*cell, "ntm-mann pretrain_steps=2000")] == ["MANN"]
    assert matching(*cell, "ntm-mann pretrain_steps=2000 rows=8") == []
