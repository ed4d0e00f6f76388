"""A run that is stopped at any moment carries on to the same scores."""

import hashlib
import io
import os
import pickle
import random
import signal
import subprocess
import sys
import time
from collections import Counter, deque
from pathlib import Path
from types import SimpleNamespace
from zipfile import ZipFile

import numpy as np
import psutil
import pytest
import torch
from PIL import Image

from helpers import noise_bank, plan, scores_in
from kshotbench import register
from kshotbench.bench.cell import hardware
from kshotbench.bench.cell.checkpoints import Checkpoint, position_of
from kshotbench.bench.run.jobs import score_cell
from kshotbench.bench.store.weights import write_tensors
from kshotbench.datasets.builtin import omniglot
from kshotbench.methods.protonet import ProtoNet

KILLS = int(os.environ.get("KILLS", 6))
# Keeps each write open for long enough that a kill can land in it.
SLOW_DISK = "import os, time; os.fsync = lambda file, sync=os.fsync: (time.sleep(0.1), sync(file))"


class Stop(Exception):
    pass


COUNTS = {"steps": 0}


class Stateful(ProtoNet):
    """It keeps state in every plain way, and its loss depends on all of it."""

    in_the_class = 0

    def __init__(self, task, config):
        super().__init__(task, config)
        COUNTS["steps"] = Stateful.in_the_class = self.calls = 0
        self.recent, self.average = deque(maxlen=3), torch.zeros(())
        self.helper = SimpleNamespace(random=np.random.default_rng(0), of=self.encoder)

    def training_loss(self, batch):
        loss = super().training_loss(batch)
        self.calls += 1
        COUNTS["steps"] += 1
        Stateful.in_the_class += 1
        self.recent.append(loss.detach())
        self.average.lerp_(loss.detach(), 0.5)
        self.late = getattr(self, "late", 0) + random.random() + np.random.rand()
        assert self.helper.of is self.encoder
        counts = self.calls + COUNTS["steps"] + self.in_the_class + self.late
        return loss * (counts + sum(self.recent) + self.average + self.helper.random.random())


class Generating(ProtoNet):
    """A generator cannot be stored, so its training starts again."""

    def __init__(self, task, config):
        super().__init__(task, config)
        self.weights = (1 / n for n in range(1, 99))

    def training_loss(self, batch):
        return next(self.weights) * super().training_loss(batch)


class Dropout(ProtoNet):
    def embed(self, images):
        return torch.dropout(super().embed(images), 0.5, self.training)

    def make_optimizer(self):
        return torch.optim.Adafactor(self.parameters())


@pytest.mark.parametrize(
    "name,optimizer",
    [
        ("ntm-mann:end-to-end", "adamw"),
        ("meta-lstm:end-to-end", "sgd"),
        ("finetune:end-to-end", "muon"),
    ]
    + [(name, "adamw") for name in ("Dropout", "Stateful", "Generating")],
)
def test_a_resumed_training_ends_with_the_same_bits(glyphs, name, optimizer, monkeypatch):
    monkeypatch.setattr("kshotbench.bench.cell.training.EARLIEST_STEP", 1)
    for cls in (Dropout, Stateful, Generating):
        register(cls.__name__, {"train_ways": 5})(cls)
    options = {"validations": 3, "validation_episodes": 4}
    changes = {"steps": 12, "optimizer": optimizer}
    experiment = plan(glyphs, name, changes=changes, **options)[0].experiment.source()
    assert not experiment.acceleration.compiled
    whole = experiment.build()
    expected = experiment.train(whole, id)

    monkeypatch.setattr("kshotbench.bench.cell.training.REPORT_SECONDS", 1e-9)
    for stop in (2, 5, 10, None):

        def report(share, stop=stop):
            if round(share * 12) == stop:
                raise Stop

        model = experiment.build()
        try:
            history = experiment.train(model, report, Checkpoint(Path("saved"), 0))
        except Stop:
            assert position_of(Path("saved")).step == (0 if name == "Generating" else stop - 1)
    torch.testing.assert_close(model.state_dict(), whole.state_dict(), rtol=0, atol=0)
    assert [(p.loss, p.validation) for p in history.curve] == [
        (p.loss, p.validation) for p in expected.curve
    ]


def test_a_training_that_moves_names_both_processors(monkeypatch, tmp_path):
    monkeypatch.setattr("kshotbench.bench.cell.training.REPORT_SECONDS", 1e-9)
    changes = {"pretrain_steps": 6, "pretrain_batch": 12, "steps": 2, "train_ways": 3, "filters": 4}
    short = {"episodes": 4, "validations": 1, "validation_episodes": 4}
    planned = plan(noise_bank(), "protonet", changes=changes, checkpoint_seconds=0, **short)[0]

    def stop_half_way(share):
        if share > 0.5:
            raise Stop

    monkeypatch.setattr(hardware, "processor_name", lambda: "A")
    with pytest.raises(Stop):
        score_cell(planned, tmp_path, stop_half_way)
    monkeypatch.setattr(hardware, "processor_name", lambda: "B")
    record = score_cell(planned, tmp_path, id)
    assert (record.pretraining.chips, record.history.chips) == (["A", "B"], ["B"])
    assert record.provenance["hardware"].startswith("A and B, 1 thread")


def test_a_checkpoint_runs_no_code(glyphs):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, ("made",)

    structure = torch.tensor(list(pickle.dumps(MakesAFolder())), dtype=torch.uint8)
    write_tensors({"structure": structure}, {"position": '{"step": 1}'}, Path("saved"))
    experiment = plan(glyphs, "protonet:end-to-end")[0].experiment
    trainer = experiment.trainer(experiment.build())
    _, position = Checkpoint(Path("saved"), 0).restore(trainer.model, trainer.optimizer)
    assert position.step == 0 and not Path("made").exists()


@pytest.fixture(scope="module")
def pictures(glyphs):
    """Read while the cache is still the shared one."""
    return glyphs.pixels.read()


def serve_omniglot(mirror, pictures):
    """Sixty characters in Omniglot's layout, and a script that takes them for the whole."""
    images, sums = iter(pictures), {}
    for name, alphabets in zip(omniglot.MD5, (["Greek", "Hebrew"], ["Tibetan"]), strict=True):
        with ZipFile(mirror / f"{name}.zip", "w") as archive:
            archive.writestr("padding.txt", bytes(30_000_000))  # So that downloading takes a while.
            for alphabet, index in ((a, index) for a in alphabets for index in range(400)):
                file = io.BytesIO()
                Image.fromarray(255 - next(images)[0]).save(file, "png")
                path = f"{name}/{alphabet}/character{index // 20:02}/{index}.png"
                archive.writestr(path, file.getvalue())
        sums[name] = hashlib.md5((mirror / f"{name}.zip").read_bytes()).hexdigest()
    return (
        # A background job inherits a Ctrl-C that is ignored.
        "import signal; signal.signal(signal.SIGINT, signal.default_int_handler);"
        "from kshotbench.datasets.builtin import omniglot; from kshotbench.bench.cli import main;"
        "from kshotbench.datasets.io import decoding;"
        f"omniglot.CHARACTERS, omniglot.MD5, decoding.WORTH_WORKERS = 60, {sums}, 0; main()"
    )


def test_kills_in_every_phase_lose_nothing(pictures, mirror, tmp_path):
    """KILLS=50 makes this the long form."""
    script, chance = serve_omniglot(mirror, pictures), random.Random(0)
    Path("s.toml").write_text(
        'dataset = "omniglot"\ntasks = ["3w1s"]\n'
        'methods = ["nearest", "ntm-mann:end-to-end", "finetune:end-to-end"]\n'
        f"steps = {60 + 20 * KILLS}\nepisodes = 50\nvalidation_episodes = 5\n"
        "checkpoint_seconds = 0.1\ntimed = false\nsettings.filters = 8\n"
        "settings.'finetune:end-to-end'.batch = 128"
    )

    Path("sitecustomize.py").write_text(SLOW_DISK)

    def start(out):
        with Path("log").open("w") as log:
            environment = os.environ | {"XDG_CACHE_HOME": str(tmp_path / f"cache-{out}")}
            environment["PYTHONPATH"] = str(tmp_path)
            arguments = [sys.executable, "-c", script, "run", "s.toml", "--out", out]
            return psutil.Popen(arguments, stdout=subprocess.DEVNULL, stderr=log, env=environment)

    def checkpoints():
        return {position_of(path).step for path in Path("hit/checkpoints").glob("*.safetensors")}

    phases = {
        "download": (lambda _: "Downloading" in Path("log").read_text(), 0.01),
        "decoding": (lambda _: "Preparing" in Path("log").read_text(), 0.4),
        "training": (lambda before: checkpoints() - before, 0.2),
        "writing": (lambda _: any(Path("hit").glob("*/.*.partial")), 0),
    }
    early = max(1, KILLS // 6)
    order = ["download"] * early + ["decoding"] * early
    order += [("training", "writing")[index % 2] for index in range(KILLS - len(order))]
    landed, kept = Counter(), {}
    for index, phase in enumerate(order):
        reached, spread = phases[phase]
        for leftover in Path("hit").rglob(".*.partial"):
            leftover.rename(leftover.with_suffix(".left"))
        for archive in (tmp_path / "cache-hit").rglob("*.zip"):  # In case a kill came too late.
            if phase == "download":
                archive.unlink()
            elif phase == "decoding":
                archive.touch()
        before, run = checkpoints(), start("hit")
        while run.poll() is None and not reached(before):
            time.sleep(0.02 if phase == "training" else 0.004)
        time.sleep(chance.random() * spread)
        if run.poll() is None:
            children = run.children(recursive=True)
            run.send_signal(signal.SIGINT if index % 3 == 2 else signal.SIGKILL)
            run.wait()
            landed[phase] += 1
            assert_gone(children)
        assert kept.items() <= (kept := scores_in("hit")).items()
    assert start("hit").wait() == 0
    assert "damaged" not in Path("log").read_text()
    assert start("calm").wait() == 0
    assert scores_in("hit") == scores_in("calm") and len(scores_in("calm")) == 3
    assert not list(Path("hit/checkpoints").glob("*.safetensors"))
    assert landed.keys() == phases.keys()
    print(dict(landed))


def assert_gone(processes):
    def alive(process):
        try:
            return process.status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    for _ in range(600):
        if not any(map(alive, processes)):
            return
        time.sleep(0.05)
    raise AssertionError("A worker outlived its parent.")
