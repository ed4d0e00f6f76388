"""Datasets as they are really shipped are the same as their plain twins."""

import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest

from helpers import command, folder_of, save
from kshotbench import InputError
from kshotbench.datasets import catalog
from kshotbench.datasets.bank import SPLITS
from kshotbench.datasets.options import Options
from kshotbench.files import RESULTS_MARKER

CLASSES = [f"kind_{index}" for index in range(9)]
ROWS = [(name, index) for name in CLASSES for index in range(3)]
POOLED = Options(pool_splits=True)


@pytest.fixture
def plain():
    return catalog.load(folder_of("plain", dict.fromkeys(CLASSES, 3)))


def laid_out(place):
    """The plain dataset's files, each copied to d/ + place(class, number)."""
    for name, index in ROWS:
        (path := Path("d", place(name, index))).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(f"plain/{name}/{index}.png", path)


def write_table(path, header, row):
    Path(path).write_text("\n".join([header, *(row(*own) for own in ROWS)]))


def split_of(name):
    return SPLITS[CLASSES.index(name) % 3]


@pytest.mark.parametrize(
    "place",
    [
        lambda name, n: f"{name}/images/{n}.png",
        lambda name, n: f"{['train', 'eval', 'holdout'][n]}/{name}/{n}.png",
        lambda name, n: f"{'seg_train/seg_train' if n else 'seg_test/seg_test'}/{name}/{n}.png",
        lambda name, n: f"{'TrainSet' if n else 'val2017'}/{name}/{n}.png",
        lambda name, n: f"train/{name}/{n}.png" if n else f"test/Kind 0{name[-1]}/{n}.png",
        lambda name, n: f"{name}/{SPLITS[n]}/{n}.png",
        lambda name, n: f"{['monday', 'tuesday', 'friday'][n]}/{name}/{n}.png",
    ],
)
def test_no_class_is_on_both_sides(plain, place):
    laid_out(place)
    assert catalog.load("d", POOLED).digest == plain.digest
    assert catalog.load("d").splits == plain.splits


def test_masks_and_unlabelled_images_are_no_classes(plain):
    laid_out(lambda name, n: f"{'seg_train' if n else 'seg_test'}/{name}/images/{n}.png")
    folder_of("d", {"seg_train/kind_0/masks": 2, "seg_pred/seg_pred": 2}, seed=1)
    assert catalog.load("d", POOLED).digest == plain.digest


def test_letters_that_differ_in_case_stay_apart_but_in_one_split():
    names = [own for letter in "abcdefgh" for own in (f"{letter}/", f"{letter.upper()} /")]
    bank = catalog.load(folder_of("d", dict.fromkeys(names, 2)))
    homes = {
        (name[0].lower(), own) for name, own in zip(bank.pixels.classes, bank.splits, strict=True)
    }
    assert len(bank.splits) == 16 and len(homes) == 8


@pytest.mark.parametrize("title", ["split", "partition", "Usage"])
def test_a_split_column_of_any_title_is_kept(plain, title):
    words = {"train": "Training", "val": "eval", "test": "holdout"}
    write_table(
        "t.csv", f"file,label,{title}", lambda c, n: f"plain/{c}/{n}.png,{c},{words[split_of(c)]}"
    )
    assert catalog.load("t.csv").splits == SPLITS * 3


@pytest.mark.parametrize(
    "header,suffix,named",
    [
        ("image_id,label", "", {}),
        ("id,breed", "", {}),
        ("image_name,target", ".png", {}),
        ("photo,kind", ".png", {}),
        ("first,second", "", {"input_column": "first", "label_column": "second"}),
    ],
)
def test_a_competition_with_bare_ids(plain, header, suffix, named):
    laid_out(lambda name, n: f"train_images/{name}-{n}.png")
    folder_of("d", {"test_images": 2}, seed=1)
    write_table("d/train.csv", header, lambda name, n: f"{name}-{n}{suffix},{name}")
    Path("d/sample_submission.csv").write_text(f"{header}\n0,kind_0")
    for path in ("d/train.csv", "d", shutil.make_archive("d", "zip", "d")):
        assert catalog.load(path, Options(**named)).digest == plain.digest


def test_a_changed_image_of_a_table_is_read_again(plain):
    write_table("t.csv", "file,label", lambda name, n: f"plain/{name}/{n}.png,{name}")
    assert catalog.load("t.csv").digest == plain.digest
    save(np.zeros((20, 20, 3), "uint8"), "plain/kind_0/0.png")
    assert catalog.load("t.csv").digest == catalog.load("plain").digest != plain.digest


def test_meta_album(plain):
    laid_out(lambda name, n: f"images/{name}-{n}.png")
    write_table(
        "d/labels.csv", "FILE_NAME,CATEGORY,SUPER_CATEGORY", lambda c, n: f"{c}-{n}.png,{c},"
    )
    assert catalog.load("d").digest == plain.digest
    write_table("d/labels.csv", "shot,category,taxon", lambda c, n: f"{c}-{n}.png,insect,{c}")
    info = {"image_column_name": "shot", "category_column_name": "taxon"}
    Path("d/info.json").write_text(json.dumps(info))
    assert catalog.load("d").digest == plain.digest


@pytest.mark.parametrize("kind", ["tar", "gztar", "xztar"])
def test_a_tar_file(plain, kind):
    path = Path(shutil.make_archive("packed", kind, "plain"))
    bank = catalog.load(path)
    assert (bank.name, bank.digest) == ("packed", plain.digest)
    path.write_bytes(path.read_bytes()[:9000])
    with pytest.raises(InputError, match="not a whole tar file"):
        catalog.load(path)


def test_hugging_face_parquet(plain):
    pyarrow, parquet = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")
    notes = {"info": {"features": {"label": {"names": CLASSES, "_type": "ClassLabel"}}}}
    Path("d/data").mkdir(parents=True)
    for shard, number in (("train-00000-of-00002", 0), ("train-00001-of-00002", 1), ("test-0", 2)):
        images = [
            {"bytes": Path(f"plain/{c}/{number}.png").read_bytes(), "path": None} for c in CLASSES
        ]
        table = pyarrow.table(
            {"image": images, "label": range(9)}, metadata={"huggingface": json.dumps(notes)}
        )
        parquet.write_table(table, f"d/data/{shard}.parquet")
    assert catalog.load("d").pixels.queries == (1,) * 9
    assert catalog.load("d", POOLED).digest == plain.digest
    assert catalog.load("d/data/test-0.parquet").pixels.classes == tuple(CLASSES)


def test_images_in_an_npz_file(plain):
    images = plain.pixels.read().transpose(0, 2, 3, 1)
    labels = np.repeat(CLASSES, 3)[:, None]
    np.savez(
        "d.npz", x_train=images[::2], y_train=labels[::2], x_test=images[1::2], y_test=labels[1::2]
    )
    assert catalog.load("d.npz", POOLED).digest == plain.digest


def test_a_refusal_lists_what_was_found():
    Path("d/scans").mkdir(parents=True)
    for name in ("scans/a.dcm", "scans/b.dcm", "notes.txt"):
        Path("d", name).write_text("no image")
    with pytest.raises(InputError, match=r"holds 2 \.dcm, 1 \.txt, in scans"):
        catalog.load("d")


def test_a_dataset_does_not_read_its_own_results(plain, monkeypatch):
    monkeypatch.chdir("plain")
    folder_of(".", dict.fromkeys(["marked/plots", "runs/old/figures/traces", "figures"], 1), seed=1)
    for name in (f"marked/{RESULTS_MARKER}", "runs/old/leaderboard.md", "leaderboard.md"):
        Path(name).touch()
    outputs = [command("data", ".") for _ in range(2)]
    assert all(plain.digest in outcome.out and "Left out" not in outcome.err for outcome in outputs)


def test_a_latin_1_folder_name():
    folder_of(os.fsdecode(b"d\xe9"), {os.fsdecode(b"caf\xe9"): 2, "b": 2, "c": 2})
    for path in (os.fsdecode(b"d\xe9"), shutil.make_archive("d", "tar", os.fsdecode(b"d\xe9"))):
        assert "caf%E9 (2)" in command("data", path).out
