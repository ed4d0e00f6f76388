"""Near copies stay out of opposite sides of an episode and of a split."""

from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scipy.stats import chisquare

from helpers import folder_of, noise_bank, save
from kshotbench import InputError, from_pairs
from kshotbench.datasets import catalog
from kshotbench.datasets.custom import copies
from kshotbench.datasets.episodes.keys import stream
from kshotbench.datasets.episodes.sampler import Sampler
from kshotbench.datasets.options import Options


def scene(*seed, side=32):
    coarse = np.random.default_rng(seed).integers(30, 200, (side // 4, side // 4, 3), "uint8")
    return Image.fromarray(coarse).resize((side, side), Image.Resampling.BICUBIC)


def video(*seed, frames=6):
    """A camera pans across a scene."""
    wide = scene(*seed, side=32).resize((128, 128), Image.Resampling.BICUBIC)
    return [
        wide.crop((step, 0, step + 64, 64)).resize((32, 32)) for step in range(0, 3 * frames, 3)
    ]


def with_sets(sizes):
    bank = noise_bank(counts=(sum(sizes),) * 9)
    return replace(bank, pixels=replace(bank.pixels, copies=(tuple(sizes),) * 9))


@given(st.lists(st.integers(1, 5), min_size=4, max_size=7))
def test_no_protocol_draws_twice_from_a_set(sizes):
    bank, keys = with_sets(sizes), stream("test", start=0, count=40)
    sampler, set_of = Sampler(bank, "test"), np.repeat(np.arange(9 * len(sizes)), sizes * 9)
    support, query = sampler.episodes(keys, 3, 2, len(sizes) - 2)
    episodic = [torch.cat(parts, 1) for parts in zip(support, query, strict=True)]
    for rows, _, labels in (episodic, sampler.rounds(keys, 3, 4), sampler.stream(keys, 3, 10)):
        for sets, own in zip(set_of[rows], labels.tolist(), strict=True):
            assert len(set(sets)) == len(sets)
            assert len(set(zip(sets // len(sizes), own, strict=True))) == len(set(own))


def test_every_image_is_drawn_and_large_sets_favour_neither_side():
    bank = with_sets([6, 1, 2, 1, 3])
    support, query = Sampler(bank, "test").episodes(stream("a", start=0, count=2000), 3, 1, 1)
    first, second = (np.bincount(draw.rows.flatten() % 13) for draw in (support, query))
    assert len(first) == 13 and first.min() > 300
    assert chisquare(first, second).pvalue > 1e-4


def test_a_jpeg_a_smaller_and_a_brighter_copy_are_one_set():
    for kind, index in np.ndindex(6, 4):
        image = scene(kind, index)
        save(image, f"d/{kind}/{index}.png")
        if index:
            save(image, f"d/{kind}/other name {9 - index}.jpg", quality=90)
            save(image.resize((28, 28), Image.Resampling.LANCZOS), f"d/{kind}/s{index}.png")
            save(np.asarray(image) // 2 + 90, f"d/{kind}/z{index}.png")
    bank = catalog.load("d")
    assert {tuple(sorted(sizes)) for sizes in bank.pixels.copies} == {(1, 4, 4, 4)}
    assert catalog.load("d", Options(image_size=16)).pixels.distinct == (4,) * 6
    assert catalog.load("d", Options(keep_duplicates=True)).fewest_images("test") == 13
    with pytest.raises(InputError, match="has 4 apart from near copies"):
        bank.require("test", 2, 5)


def test_images_that_all_look_alike_are_no_copies():
    assert not catalog.load(folder_of("d", dict.fromkeys("abc", 20))).pixels.copies


def test_the_frames_of_a_video_are_one_set():
    rows = [(frame, kind) for kind, shot in np.ndindex(3, 5) for frame in video(kind, shot)]
    assert from_pairs(rows).pixels.copies == ((6,) * 5,) * 3
    assert not from_pairs(rows, keep_duplicates=True).pixels.copies


def test_copies_are_found_in_a_class_too_large_to_compare_all_pairs(monkeypatch):
    monkeypatch.setattr(copies, "BLOCK", 32)
    images = [np.asarray(scene(index)) for index in range(200)]
    bank = from_pairs([(image, "a") for image in images + [image + 9 for image in images]])
    assert Counter(bank.pixels.copies[0]) == {2: 200}


def test_a_copy_of_a_test_image_is_not_trained_on(caplog):
    for kind, split in enumerate(["train", "train", "val", "test"]):
        for index in range(3):
            save(scene(kind, index), f"d/{split}/{kind}/{index}.png")
    save(scene(3, 0), "d/train/0/stray.jpg", quality=95)
    assert catalog.load("d").pixels.counts == (3, 3, 3, 3)
    assert "train/0/stray.jpg" in caplog.text


def test_groups_by_a_pattern_a_column_or_a_list():
    rows = [(f"d/{k}/{g}_{n}.png", k, g) for k, g, n in np.ndindex(6, 3, 2)]
    for number, (file, _, _) in enumerate(rows):
        save(scene(number), file)
    Path("t.csv").write_text("\n".join(["file,label,track", *(f"{f},{k},{g}" for f, k, g in rows)]))
    by_pattern = catalog.load("d", Options(group_pattern=r"^(\d+)_"))
    assert by_pattern.pixels.copies == ((2, 2, 2),) * 6 and not catalog.load("d").pixels.copies
    assert catalog.load("t.csv", Options(group_column="track")).digest == by_pattern.digest
    pairs = [(Image.open(file), label) for file, label, _ in rows]
    assert from_pairs(pairs, groups=[row[2] for row in rows]).pixels.distinct == (3,) * 6
    with pytest.raises(InputError, match=r"matches no file's name, such as 0_0\.png"):
        catalog.load("d", Options(group_pattern="video"))


def test_a_group_is_not_on_both_sides_of_a_split():
    splits = {"train": range(12), "val": range(12, 16), "test": range(16, 20)}
    data = {split: [(scene(n), n // 4) for n in own] for split, own in splits.items()}
    patients = {"train": [19, *range(1, 12)], "val": range(12, 16), "test": range(16, 20)}
    pixels = from_pairs(data, groups=patients).pixels
    assert (
        Counter(pixels.counts) == {4: 4, 3: 1}
        and pixels.classes[np.argmin(pixels.counts)] == "train/0"
    )
