"""The main job, through the command line and the Python API."""

import io
import json
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

import kshotbench
from helpers import ROOT, command

TINY = ["--steps", 4, "--episodes", 20, "--set", "validation_episodes=4", "--set", "validations=2"]
GLYPHS = ["--dataset", "glyphs", *TINY]


def records(folder):
    return {
        path.name: json.loads(path.read_text()) for path in Path(folder).rglob("records/*.json")
    }


def test_quick_without_omniglot_runs_on_glyphs_and_says_so(glyphs):
    outcome = command("run", "--task", "3w1s", "--task", "5w5s", *TINY)
    assert outcome.status == 0
    assert "instead of Omniglot" in outcome.err
    out = Path("results/local/quick")
    for text, count in ((outcome.out, 3), ((out / "leaderboard.md").read_text(), 6)):
        titles = [line for line in text.splitlines() if ": glyphs" in line]
        assert len(titles) == count and all("SYNTHETIC" in title for title in titles)
    assert max(map(len, outcome.out.splitlines())) <= 80
    assert (out / "leaderboard.png").stat().st_size and (out / "curves.png").stat().st_size

    frame = pd.read_csv(out / "leaderboard.csv")
    assert len(frame) == 10 and frame["synthetic"].all() and (frame["audit"] == "passed").all()
    assert (frame["eval_episodes_per_s"] > 0).all()
    untrained = frame["method"].isin(["nearest", "finetune"])
    assert ((frame["train_episodes_per_s"] > 0) != untrained).all()
    assert command("report", "--format", "csv").out == (out / "leaderboard.csv").read_text()

    stored = records(out).values()
    assert len({(r["cell"]["task"]["ways"], r["scores"]["fingerprint"]) for r in stored}) == 2
    assert len({r["weights"] for r in stored if r["cell"]["method"] == "finetune"}) == 1
    assert len(list(out.glob("weights/*"))) == 3 * 2 + 2  # The pretraining, and finetune's.

    again = command("run", "--task", "3w1s", "--task", "5w5s", *TINY)
    assert "0 of 10 cells to run" in again.err
    assert again.out == outcome.out


def test_scores_do_not_depend_on_jobs_neighbours_or_stored_weights(glyphs):
    def run(out, *methods, jobs):
        small = {"validation_episodes": 4, "filters": 8, "timed": False}
        options = {"dataset": "glyphs", "tasks": ["3w1s"], "steps": 20, "episodes": 50}
        frame = kshotbench.run(methods=methods, jobs=jobs, out=out, settings=small, **options)
        assert isinstance(frame, pd.DataFrame) and len(frame) == len(methods)
        return {name: r["scores"] for name, r in records(out).items() if "ntm" in name}

    first = run("a", "lstm-mann:end-to-end", "ntm-mann:end-to-end", "meta-lstm:end-to-end", jobs=2)
    assert run("b", "ntm-mann:end-to-end", jobs=1) == first
    (weights,) = Path("b/weights").iterdir()
    written = weights.stat().st_mtime_ns
    next(Path("b/records").iterdir()).write_text("{")
    assert run("b", "ntm-mann:end-to-end", jobs=1) == first
    assert weights.stat().st_mtime_ns == written


def test_a_sweep_in_the_sequential_protocol(glyphs):
    outcome = command("run", "homework", "--task", "3w1s", "--set", "hidden=32,128", *GLYPHS)
    assert outcome.status == 0
    assert "sequential, transductive" in outcome.out
    assert "hidden=32" in outcome.out and "hidden=128" in outcome.out
    assert "published" not in outcome.out  # The dataset is not the homework's.
    for record in records(".").values():
        assert record["scores"]["asked"] == 3
        assert [point["test"] is not None for point in record["history"]["curve"]] == [True] * 2


def test_the_online_protocol(glyphs):
    cells = ["--method", "ntm-mann:end-to-end", "--method", "nearest", "--task", "5w50t:strings"]
    assert command("run", "santoro", *cells, *GLYPHS).status == 0
    frame = pd.read_csv(io.StringIO(command("report", "--format", "csv").out))
    nearest = frame[frame["method"] == "nearest"].set_index("instance")["accuracy"]
    assert list(nearest.index) == list(range(1, 11))
    assert nearest[1] < 2 and 20 < nearest[2] < nearest[10]
    (traces,) = filter(None, (record["traces"] for record in records(".").values()))
    assert [trace["title"] for trace in traces] == ["write weights", "read weights", "usage"]
    assert sum(traces[1]["columns"][49]) == pytest.approx(1, abs=0.01)
    assert len(list(Path().rglob("traces/*.png"))) == 1


@pytest.mark.parametrize(
    "arguments,words",
    [
        (["--method", "ntm-man"], "Did you mean 'ntm-mann'"),
        (["--task", "3w1s", "--task", "2000w1s"], "Use fewer ways"),
        (["--task", "5w20s"], "character00 has 20"),
        (["--task", "five"], "5w1s"),
        (["--task", "1w1s"], "at least 2 ways"),
        (["--task", "5w50t"], "--protocol online"),
        (["--protocol", "online"], "meta-lstm has no `step`"),
        (["--protocol", "offline"], "'online'"),
        (["--dataset", "omniglott"], "Did you mean 'omniglot'"),
        (["--dataset", "no/such.zip"], "Check the path"),
        (["--set", "hiden=3"], "Did you mean 'hidden'"),
        (["--set", "hidden=many"], "valid integer"),
        (["--set", "hidden"], "KEY=VALUE"),
        (["--set", "lr=nan"], "finite"),
        (["--set", "nearest.rows=3"], "setting of nearest"),
        (["--set", "heads=99"], "rows must be at least heads"),
        (["--episodes", "0"], "episodes"),
        (["--seed", "-1"], "seeds"),
        (["--jobs", "0"], "1 or more"),
        (["--device", "tpu"], "Choose from: cpu"),
        (["--plugin", "none.py"], "no plugin file"),
        (["quik"], "Did you mean 'quick'"),
    ],
)
def test_bad_input_gets_one_line_before_any_training(glyphs, arguments, words):
    outcome = command("run", "--dataset", "glyphs", *arguments)
    assert (outcome.status, outcome.out) == (2, "")
    assert len(outcome.err.splitlines()) == 1 and words in outcome.err
    assert not Path("results").exists()


def test_a_dataset_named_in_a_suite_is_never_replaced():
    Path("s.toml").write_text('dataset = "omniglot"\nmethods = ["nearest"]\ntasks = ["5w1s"]')
    outcome = command("run", "s.toml")
    assert outcome.status == 2 and "glyphs" not in outcome.err


@pytest.mark.parametrize(
    "module,heavy", [("bench.cli", ["torch", "pandas"]), ("bench.report.api", ["torch"])]
)
def test_start_up_stays_light(module, heavy):
    script = f"import sys, kshotbench.{module}; print([m for m in {heavy} if m in sys.modules])"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "[]"


def test_list_names_everything():
    out = command("list").out
    for name in ("maml:anil", "usage_decay=0.99", "online", "omniglot:lake", "santoro"):
        assert name in out


def test_the_help_fits_a_terminal_and_the_version_is_the_changelogs():
    lines = command("--help").out.splitlines()
    assert [line for line in lines if line.endswith("...")] == lines[:1]
    assert max(map(len, lines)) <= 80
    newest = (ROOT / "CHANGELOG.md").read_text("utf-8").split("## ")[1].split()[0]
    assert command("--version").out == f"{newest}\n"
