"""Faults stay in their cell, and stored results come to no harm."""

import errno
import os
import subprocess
import time
from pathlib import Path

import pytest
import torch

import kshotbench
from helpers import KSHOTBENCH, command, scores_in
from kshotbench import register
from kshotbench.bench.store import records
from kshotbench.methods.protonet import ProtoNet

TINY = ["--dataset", "glyphs", "--task", "3w1s", "--steps", 3, "--episodes", 10]
TINY += ["--set", "validation_episodes=2", "--set", "validations=1"]


def test_each_kind_of_fault_fails_one_seed_and_the_next_run_retries_it(glyphs):
    @register("shaky")
    class Shaky(ProtoNet):
        def embed(self, images):
            fault = torch.initial_seed() if os.environ.get("SHAKY") else 0
            if fault == 1:
                return super().embed(images) * torch.nan
            if fault == 2:
                torch.empty(2**50)
            if fault == 3:
                time.sleep(1000)
            return super().embed(images)

    arguments = ["run", "--method", "shaky", *(f"--seed={seed}" for seed in range(4)), *TINY]
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SHAKY", "1")
        outcome = command(*arguments, "--set", "timeout=12")
    assert outcome.status == 1
    for text in (outcome.out, command("report").out):
        words = " ".join(text.split())
        for cause in ("loss is not finite", "allocate", "timeout of 12", "Some seeds failed"):
            assert cause in words
        tracebacks = [line.split()[1] for line in text.splitlines() if line.startswith("Traceback")]
        assert [Path(path).exists() for path in tracebacks] == [True] * 3
    assert kshotbench.report()[["seeds", "failed_seeds"]].values.tolist() == [[1, 3]]

    plan = command(*arguments, "--dry-run").out.splitlines()
    assert [line.split()[0] for line in plan] == ["done", "to", "to", "to", "About"]
    again = command(*arguments)
    assert again.status == 0 and "3 of 4 cells" in again.err
    assert kshotbench.report()[["seeds", "failed_seeds"]].values.tolist() == [[4, 0]]


def test_two_runs_share_a_folder_and_a_cache(glyphs):
    arguments = [
        KSHOTBENCH,
        "run",
        "--method",
        "ntm-mann:end-to-end",
        "--method",
        "nearest",
        *map(str, TINY),
    ]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    runs = [subprocess.Popen([*arguments, "--jobs", "1"], **pipes) for _ in range(2)]
    (first, said), (second, _) = (run.communicate() for run in runs)
    assert [run.returncode for run in runs] == [0, 0] and "different scores" not in said
    assert first.split("Speed")[0] == second.split("Speed")[0]
    assert len(scores_in(".")) == 2


@pytest.fixture
def record():
    return records.load_all([Path(__file__).with_name("stored")])[0]


def test_other_scores_for_a_cell_are_reported_kept_and_not_counted(record):
    scores = record.scores.model_copy(update={"correct": [0] * len(record.scores.correct)})
    records.save(record, Path("out"))
    assert records.save(record.model_copy(update={"scores": scores}), Path("out")) == record
    assert len(list(Path("out/records").iterdir())) == 2
    assert "give one cell different scores" in command("report", "out").err
    assert records.load_all([Path("out")]) == [record]


def test_a_full_disk_harms_nothing_stored(record, monkeypatch):
    records.save(record, Path("out"))
    Path("table.md").write_text("kept")

    def full(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(os, "fsync", full)
    outcome = command("report", "out", "--out", "table.md")
    assert outcome.status == 1 and "table.md: No space left on device" in outcome.err
    assert Path("table.md").read_text() == "kept"
    assert sorted(path.name for path in Path().iterdir()) == ["out", "table.md"]


def test_an_unwritable_folder_is_refused_before_training(glyphs):
    Path("file").touch()
    outcome = command("run", *TINY, "--out", "file/results")
    assert outcome.status == 2 and "Choose another folder" in outcome.err
