"""A short run of every family gives the pinned scores, unless its cell's key has changed too.

After a change to a method or to `SCORING_VERSION`, pin them again:

    PIN=1 make test ARGS=tests/bench/test_pinned_scores.py
"""

import json
import os
from pathlib import Path

import numpy as np
import pytest
import torch

from kshotbench.bench.run.jobs import score_cell
from kshotbench.bench.run.runner import prepare
from kshotbench.datasets.bank import SPLITS, Bank
from kshotbench.datasets.episodes import augmentation
from kshotbench.datasets.io.cache import store

PINS = Path(__file__).with_name("pinned_scores.json")
SHARED = {"pretrain_steps": 3, "pretrain_batch": 12, "encoder": "resnet", "filters": 8}
DRAWN = SHARED | {"pretrain_loss": "contrastive", "recentre": True}
PLAIN = ("protonet", "matchingnet", "r2d2", "maml", "meta-lstm", "ntm-mann", "snail")
CELLS = {
    **{name: (f"{name}:end-to-end", {}) for name in PLAIN},
    "nearest": ("nearest", {}),
    "lstm-mann": ("lstm-mann:end-to-end", {"hidden": 24}),
    "finetune": ("finetune:end-to-end", {"batch": 16}),
    "sequential": ("lstm-mann:paper", {"protocol": "sequential", "batch": 4}),
    "online": ("ntm-mann:end-to-end-ntm", {"protocol": "online", "tasks": ["3w8t:strings"]}),
    "frozen": ("ntm-mann", DRAWN),
    "pretrained": ("protonet:end-to-end", SHARED | {"optimizer": "sgd", "schedule": "cosine"}),
    "augmented": ("r2d2:end-to-end", {"crop": 0.3, "warp": 1, "jitter": 0.2, "train_task": "4w1s"}),
}


@pytest.fixture
def float64(monkeypatch):
    """Everywhere, so that rounding is too small to differ between processors."""
    monkeypatch.setattr(torch.Tensor, "float", torch.Tensor.double)
    monkeypatch.setattr(torch, "float32", torch.float64)
    augmentation._bases.cache_clear()
    torch.set_default_dtype(torch.float64)
    yield
    monkeypatch.undo()
    torch.set_default_dtype(torch.float32)
    augmentation._bases.cache_clear()


def bank():
    random = np.random.RandomState(0)  # NumPy keeps this generator's stream fixed.
    pictures = random.randint(0, 70, (18, 1, 3, 4, 4)).repeat(4, 3).repeat(4, 4)
    images = (pictures + random.randint(0, 180, (18, 8, 3, 16, 16))).astype("uint8")
    pixels = store({f"{index:02}": own for index, own in enumerate(images)})
    return Bank("pinned", pixels, SPLITS * 6, turned=SPLITS, photos=True)


@pytest.mark.parametrize("name", CELLS)
def test_no_score_moves_under_an_old_key(name, float64):
    method, changes = CELLS[name]
    options = {"methods": [method], "tasks": ["3w2s"], "steps": 4, "episodes": 8}
    options |= {"validations": 2, "validation_episodes": 4, "precision": "float32", **changes}
    (planned,) = prepare("quick", options, bank(), [], "cpu", 1, "out").cells
    record = score_cell(planned, Path("out"), lambda _: None)
    curve = [*(record.pretraining.curve if record.pretraining else []), *record.history.curve]
    scores = {
        "episodes": record.scores.fingerprint,
        "correct": record.scores.correct,
        "curve": [[round(point.loss, 4), round(point.validation, 2)] for point in curve],
    }
    pins = json.loads(PINS.read_text())
    pinned = pins.get(name, {"key": None})
    if pinned["key"] == planned.cell.key:
        assert scores == pinned["scores"], "Old records would be reused. Raise SCORING_VERSION."
    elif os.environ.get("PIN"):
        pins[name] = {"key": planned.cell.key, "scores": scores}
        lines = (f"{json.dumps(key)}: {json.dumps(pin)}" for key, pin in sorted(pins.items()))
        PINS.write_text("{\n" + ",\n".join(lines) + "\n}\n")
    else:
        pytest.fail("The cell has a new key, so pin its scores again with PIN=1.")
