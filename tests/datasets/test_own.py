"""Layouts, splits and leaks in a user's own dataset."""

import os
import shutil
from collections import Counter
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from helpers import command, folder_of
from kshotbench import InputError
from kshotbench.datasets import catalog, derived
from kshotbench.datasets.bank import SPLITS
from kshotbench.datasets.custom.splitting import deal
from kshotbench.datasets.options import Options

NAMES = ["007", "NA", "1e3", "a, b", "é", "null"]


def splits(bank):
    return dict(zip(bank.pixels.classes, bank.splits, strict=True))


@given(st.lists(st.integers(1, 30), min_size=3, max_size=12), st.randoms())
def test_groups_stay_together_whatever_the_order(sizes, random):
    groups = [(f"g{g}/c{c}", f"g{g}") for g, size in enumerate(sizes) for c in range(size)]
    dealt = deal(dict(groups))
    assert set(dealt.values()) == set(SPLITS)
    assert len({(group, dealt[name]) for name, group in groups}) == len(sizes)
    random.shuffle(groups)
    assert deal(dict(groups)) == dealt


@pytest.mark.parametrize("count,sizes", [(200, (128, 32, 40)), (15, (5, 5, 5)), (6, (2, 2, 2))])
def test_the_shares_of_the_splits(count, sizes):
    dealt = Counter(deal({str(index): "" for index in range(count)}).values())
    assert tuple(dealt[split] for split in SPLITS) == sizes


def test_nested_folders_are_groups():
    bank = catalog.load(str(folder_of("d", {f"{g}/{c}": 2 for g in "abcd" for c in "xyz"})))
    assert len(bank.splits) == 12 and not bank.turned
    assert len({(name[0], split) for name, split in splits(bank).items()}) == 4
    assert catalog.load("d", Options(quarter_turns=True)).turned == ("train",)


def test_given_splits_are_kept():
    folder_of("d", {"Train/train": 2, "Train/b": 3, "valid/c": 2, "test/d": 4})
    bank = catalog.load("d")
    assert splits(bank) == {"b": "train", "c": "val", "d": "test", "train": "train"}
    assert bank.pixels.counts == (3, 2, 4, 2)


def test_the_same_classes_in_train_and_test_are_pooled_on_request():
    folder_of("d/train", dict.fromkeys(NAMES, 4))
    for file in Path("d/train").glob("*/[23].png"):
        os.renames(file, Path("d/test", *file.parts[2:]))
    assert "(2w2s)" in command("data", "d").out
    outcome = command("data", "d", "--set", "pool_splits=true")
    assert "split by class instead" in outcome.err
    assert "6 classes, 24 images" in outcome.out and "(2w3s)" in outcome.out
    assert Path("results/local/data/d.png").stat().st_size


def test_an_unlabelled_test_folder_is_no_class(caplog):
    folder_of("d", {f"train/{name}": 2 for name in NAMES} | {"test": 3})
    assert catalog.load("d").pixels.classes == tuple(sorted(NAMES))
    assert "Left out 3 images in no class's folder" in caplog.text


def test_a_folder_beside_the_splits_is_refused():
    folder_of("d", {"train/a": 1, "test/a": 1, "extra/a": 1})
    with pytest.raises(InputError, match="extra beside the splits"):
        catalog.load("d")


def table(separator=",", split=False):
    folder_of("d", dict.fromkeys(NAMES, 2))
    rows = [["file", "label", "split"]]
    rows += [[f"d/{n}/{i}.png", n, SPLITS[k % 3]] for k, n in enumerate(NAMES) for i in range(2)]
    return [separator.join(f'"{x}"' if "," in x else x for x in row[: 2 + split]) for row in rows]


@pytest.mark.parametrize(
    "text",
    [
        lambda: "\n".join(table()),
        lambda: "\ufeff" + "\r\n;\r\n".join(table(";")).replace("/", "\\") + "\r\n\r\n",
        lambda: "\n".join(["Parts, March", "", "File Name\tClass", *table("\t")[:0:-1]]),
    ],
)
def test_a_csv_is_the_same_dataset_as_its_folder(text):
    Path("t.csv").write_bytes(text().encode())
    bank = catalog.load("t.csv")
    assert bank.pixels.classes == tuple(sorted(NAMES))
    assert bank.digest == catalog.load("d").digest


def test_a_split_column():
    Path("t.csv").write_text("\n".join(table(split=True)))
    assert splits(catalog.load("t.csv")) == dict(zip(NAMES, SPLITS * 2, strict=True))


@pytest.mark.parametrize(
    "text,words",
    [
        ("a.png,x", "no header"),
        ("file,label\n", "no rows"),
        ("file,label\n\na.png,", "line 3, lacks"),
        ("file,label\na.png,x,y", "more cells"),
        ("file,label,class\na.png,x,y", "label and class"),
        ("file,label,split\na.png,x,other", "line 2, has the split 'other'"),
        ('file,label\na.png,x\na.png,"y\na.png,z\n', "line 3, opens a quote"),
        ('file,label,note\na.png,x,"1\na.png,y,"2\na.png,z,3', "line 2, opens a quote"),
        ("photo,kind,owner\na.png,x,y", "columns photo, kind, owner.*label_column"),
        ("file,label\n" + "".join(f"a.png,{n}.5\n" for n in range(9)), "measurements"),
        ("file,label\nnone.png,x", r"none\.png: No such file"),
        ("file,label\na.png,\xe9", "CSV UTF-8"),
    ],
)
def test_mistakes_in_a_csv_are_named(text, words):
    Path("t.csv").write_bytes(text.encode("cp1252"))
    Path("a.png").touch()
    with pytest.raises(InputError, match=words):
        catalog.load("t.csv")


def test_identical_images_are_left_out_and_named_every_time():
    folder_of("d", {"a": 3, "b": 3, "c": 3})
    shutil.copy("d/a/0.png", "d/a/copy.png")
    shutil.copy("d/b/0.png", "d/c/stray.png")
    for _ in range(2):
        outcome = command("data", "d")
        assert "a/copy.png = a/0.png" in outcome.err and "c/stray.png = b/0.png" in outcome.err
    assert "Preparing" not in outcome.err
    assert catalog.load("d").pixels.counts == (3, 2, 3)
    assert catalog.load("d", Options(keep_duplicates=True)).pixels.counts == (4, 3, 4)


def test_small_classes_are_not_dealt_to_the_few_held_out_places():
    rare = {f"rare {index}": 3 for index in range(5)}
    bank = catalog.load(folder_of("d", {f"c{index}": 8 for index in range(15)} | rare))
    assert {splits(bank)[name] for name in rare} == {"train"}
    for split in SPLITS:
        bank.serving(5, 15).require(split, 5, 8)
    assert "(5w7s)" in command("data", "d").out


def test_classes_that_are_all_too_small_are_named_with_their_counts():
    folder_of("d", dict.fromkeys("abcdefghi", 3))
    outcome = command("run", "--dataset", "d", "--task", "2w5s")
    assert outcome.status == 2 and "has 3" in outcome.err


def test_training_on_one_dataset_and_testing_on_another(caplog):
    source = catalog.load(str(folder_of("source", dict.fromkeys("abcdefghi", 4))))
    first, second, third = (name for name, split in splits(source).items() if split == "train")
    folder_of("mine", {"w": 3, "x": 3, "y": 3, first.upper(): 3}, seed=1)
    shutil.copy(f"source/{second}/0.png", "mine/w/copy.png")
    target = catalog.load_for_testing("mine")
    bank = derived.without_overlap(source, target)
    counts = {bank.pixels.classes[i]: bank.pixels.counts[i] for i in bank.members("train")}
    assert counts == {second: 3, third: 4} and len(target.members("test")) == 4
    assert "Left 1 classes out" in caplog.text and "Left 1 images out" in caplog.text


def test_a_suite_finds_its_dataset_beside_itself():
    folder_of("project/photos", dict.fromkeys("abcdef", 2))
    Path("project/s.toml").write_text(
        "dataset = '.\\photos'\nmethods = ['nearest']\ntasks = ['2w1s']"
    )
    assert command("run", "project/s.toml", "--dry-run").status == 0
