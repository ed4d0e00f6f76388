"""Loading, reporting and starting up."""

import subprocess
import sys
from itertools import count
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from helpers import KSHOTBENCH, folder_of, many_records, noise_bank, plan
from kshotbench.bench.report.api import Leaderboard
from kshotbench.datasets import catalog


@pytest.mark.parametrize("side", ["ours", "a loop over Pillow"])
@pytest.mark.parametrize("cache", ["cold", "warm"])
def test_loading_a_folder(timed, monkeypatch, cache, side):
    root, caches = folder_of("pictures", {f"class{i}": 40 for i in range(50)}), count()

    def ours():
        if cache == "cold":
            monkeypatch.setenv("XDG_CACHE_HOME", str(Path(f"cache{next(caches)}").resolve()))
        return catalog.load(str(root)).pixels.read()

    def plain():
        return np.stack([np.array(Image.open(path)) for path in root.rglob("*.png")])

    images = timed(f"loading 2,000 images, {cache}", side, ours if side == "ours" else plain, 1, 3)
    assert len(images) == 2000


@pytest.mark.parametrize("classes", [30_000, 3000])
def test_sampling_from_more_classes(timed, classes):
    cell = plan(noise_bank(counts=(4,) * classes), "nearest", "5w1s")[0].experiment
    feed, keys = cell.held_out("test", 1000)
    episodes = timed("drawing episodes", f"{classes:,} classes", lambda: feed.draw(keys))
    assert torch.equal(episodes.targets.unique(), torch.arange(5))


@pytest.mark.parametrize("records", [10_000, 1000])
def test_reporting(timed, records):
    many_records(Path("results"), records)

    def report():
        return Leaderboard.read([Path("results")]).render("md")

    assert "Test accuracy" in timed("a record in a report", f"{records:,}", report, records, 1)


@pytest.mark.parametrize("side", ["kshotbench --help", "import torch"])
def test_starting(timed, side):
    line = [KSHOTBENCH, "--help"] if "help" in side else [sys.executable, "-c", side]
    assert not timed(
        "starting", side, lambda: subprocess.run(line, capture_output=True), 1, 3
    ).stderr
