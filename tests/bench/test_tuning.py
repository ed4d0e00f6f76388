import json
import tomllib
from pathlib import Path
from typing import Annotated

import numpy as np
import pytest

import kshotbench
from helpers import command, folder_of
from kshotbench import Among, Between, Method
from kshotbench.bench.commands.tuning.search import Search
from kshotbench.bench.commands.tuning.subjects import Subject
from kshotbench.bench.run.runner import prepare
from kshotbench.datasets import catalog
from kshotbench.methods.contract.registry import Registration

SMALL = [
    "--steps",
    4,
    "--set",
    "validations=1",
    "--set",
    "validation_episodes=10",
    "--set",
    "filters=4",
]
SPY = """
import os
from typing import Annotated
from kshotbench import Among, register
from kshotbench.methods.protonet import ProtoNet

@register("spy")
class Spy(ProtoNet):
    class Config(ProtoNet.Config):
        mood: Annotated[str, Among("calm", "wild")] = "wild"

    def embed(self, images):
        with open(f"seen.{os.getpid()}", "ab") as file:
            file.write((images * 255).round().byte().numpy().tobytes())
        return super().embed(images) * (1 if self.config.mood == "calm" else float("nan"))
"""


def test_tuning_never_touches_a_test_class(monkeypatch):
    # Where memory is short, a method is first measured on noise, which is of no class.
    monkeypatch.setattr("kshotbench.bench.run.memory_plan.free_bytes", lambda _: 2**50)
    Path("spy.py").write_text(SPY)
    bank = catalog.load(str(folder_of("pictures", {f"c{index}": 6 for index in range(20)})))
    given = ["--plugin", "spy.py", "--method", "spy", "--dataset", "pictures", "--task", "2w1s"]
    outcome = command(
        "tune", *given, *SMALL, "--trials", 8, "--set", "augment=0", "--set", "test_curve=true"
    )
    images = bank.pixels.read()
    homes = dict(zip(map(bytes, images), np.repeat(bank.splits, bank.pixels.counts), strict=True))
    seen = np.frombuffer(b"".join(path.read_bytes() for path in Path().glob("seen.*")), "uint8")
    assert {homes[bytes(image)] for image in seen.reshape(-1, images[0].size)} == {"train", "val"}

    file = Path(outcome.out.splitlines()[-1])
    settings = tomllib.loads(file.read_text())["settings"]["spy"]
    assert "diverged" in outcome.out and (settings["mood"], settings["augment"]) == ("calm", 0)
    assert len(prepare(file, {}, None, ["spy.py"], "cpu", 1, None).cells) == 1  # Its path holds.


def test_each_method_gets_its_trials_and_run_takes_the_suite(glyphs):
    def tune(trials, out, *more):
        methods = [
            word
            for name in ("maml:end-to-end", "finetune:end-to-end", "nearest")
            for word in ("--method", name)
        ]
        given = [*methods, "--dataset", "glyphs", "--task", "2w1s", "--task", "3w1s", *SMALL]
        return command("tune", *given, "--trials", trials, "--out", out, *more)

    assert tune(2, "resumed").status == 0
    early = {path: path.stat().st_mtime_ns for path in Path("resumed/trials").iterdir()}
    assert tune(6, "resumed").out.replace("resumed", "whole") == tune(6, "whole", "--jobs", 1).out
    assert early == {path: path.stat().st_mtime_ns for path in early}
    stored = [json.loads(path.read_text()) for path in Path("resumed/trials").iterdir()]
    assert (
        sorted(own["cell"]["method"] for own in stored)
        == ["finetune:end-to-end"] * 12 + ["maml:end-to-end"] * 12
    )

    outcome = command("run", "resumed/quick-tuned.toml", "--episodes", 10, "--out", "resumed")
    assert "Tuning trials: finetune:end-to-end (tuned) 6, maml:end-to-end (tuned) 6." in outcome.out
    assert kshotbench.report("resumed")["trials"].tolist() == [6, 6, 0] * 2
    weights = {json.loads(p.read_text())["weights"] for p in Path("resumed/records").iterdir()}
    assert weights - {None} < {path.name for path in Path("whole/weights").iterdir()}


def test_the_search_finds_a_known_best_and_keeps_to_the_space():
    class Toy(Method):
        class Config(Method.Config):
            lr: float = 1e-3
            units: Annotated[int, Between(2, 9)] = 3
            kind: Annotated[str, Among("a", "b")] = "a"

    search = Search(
        Subject(Registration("toy", Toy, ()), {"5w1s": {"augment": 0, "weight_decay": 0}})
    )
    while len(search.trials) < 30:
        search.learn([90 - abs(np.log(v.get("lr", 1) / 0.01)) for v in search.propose(30)])
    tried = [trial.values for trial in search.trials]
    assert (
        len(tried) == 30 and tried[0] == {} and search.best.values["lr"] == pytest.approx(0.01, 0.2)
    )
    assert all(set(v) == {"lr", "units", "kind"} and v["units"] in range(2, 10) for v in tried[1:])


@pytest.mark.parametrize(
    "given,words",
    [
        (["--trials", 0], "Give from 1"),
        (["--method", "nearest"], "left to tune"),
        (["--set", "lr=0.1,0.2"], "leave out the sweep"),
        (["--out", "mine.toml"], "left alone"),
    ],
)
def test_bad_input_is_refused_before_any_trial(glyphs, given, words):
    Path("mine.toml").write_text("# mine")
    outcome = command("tune", "--dataset", "glyphs", *given)
    assert (outcome.status, words in outcome.err) == (2, True)
    assert Path("mine.toml").read_text() == "# mine" and not Path("results").exists()
