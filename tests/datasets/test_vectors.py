"""Every way to store labelled vectors gives one dataset."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

from helpers import command
from kshotbench import InputError, from_pairs
from kshotbench.datasets import catalog
from kshotbench.datasets.bank import SPLITS
from kshotbench.datasets.options import Options

VECTORS = np.random.default_rng(0).normal(size=(36, 5)).astype("f4")
LABELS = np.repeat(["007", "NA", *"abcdefg"], 4)
FRAME = pd.DataFrame(VECTORS).add_prefix("f").assign(label=LABELS)


@pytest.fixture
def plain():
    np.savez("plain.npz", inputs=VECTORS, labels=LABELS)
    return catalog.load("plain.npz")


def test_vectors_are_stored_as_they_are(plain):
    stored = plain.pixels.read()
    assert plain.pixels.image_shape == (5,) and stored.dtype == np.float32
    assert sorted(stored[:4].tolist()) == sorted(VECTORS[:4].tolist())
    bank = from_pairs(list(zip(torch.tensor(VECTORS), LABELS, strict=True)))
    assert np.array_equal(bank.pixels.read(), VECTORS)
    assert "9 classes, 36 vectors\n5 numbers each" in command("data", "plain.npz").out


def npy_files():
    Path("d").mkdir()
    np.save("d/X_train.npy", VECTORS.astype("f8"))
    np.save("d/y_train.npy", LABELS)
    return "d", "d/X_train.npy"


def folders_of_npy_files():
    for index, (vector, label) in enumerate(zip(VECTORS, LABELS, strict=True)):
        Path("d", label).mkdir(parents=True, exist_ok=True)
        np.save(f"d/{label}/{index}.npy", vector)
    return ("d",)


def csv_files():
    FRAME.to_csv("index.csv")
    FRAME.assign(id=range(36), class_id=np.arange(36) // 4, text="a, b").to_csv("more.csv")
    FRAME.to_csv("german.csv", sep=";", decimal=",", index=False)
    pd.DataFrame({"embedding": VECTORS.tolist(), "intent": LABELS}).to_csv("lists.csv")
    return "index.csv", "more.csv", "german.csv", "lists.csv"


def parquet_files():
    pytest.importorskip("pyarrow")
    FRAME[::-1].to_parquet("wide.parquet")
    pd.DataFrame({"embedding": list(VECTORS), "label": LABELS}).to_parquet("lists.parquet")
    return "wide.parquet", "lists.parquet"


@pytest.mark.parametrize("write", [npy_files, folders_of_npy_files, csv_files, parquet_files])
def test_each_format(plain, write):
    assert {catalog.load(path).digest for path in write()} == {plain.digest}


def test_named_columns_splits_and_groups(plain):
    frame = FRAME.rename(columns={"label": "kind"}).assign(age=3, speaker=np.arange(36) // 2)
    frame.assign(split=np.repeat(SPLITS, 12)).to_csv("t.csv", index=False)
    options = Options(input_column="f*", label_column="kind", group_column="speaker")
    bank = catalog.load("t.csv", options)
    assert bank.pixels.image_shape == (5,) and bank.pixels.distinct == (2,) * 9
    assert bank.splits == tuple(np.repeat(SPLITS, 3))


@pytest.mark.parametrize(
    "cell,words", [("", "line 4, has '' under f1"), ("nan", "line 4, holds NaN"), ("5%", "'5%'")]
)
def test_a_bad_number_is_named(cell, words):
    frame = FRAME.astype(str)
    frame.loc[2, "f1"] = cell
    frame.to_csv("t.csv", index=False)
    with pytest.raises(InputError, match=words):
        catalog.load("t.csv")


@pytest.mark.parametrize("cells", ["-1,234.5;0.25", "-1.234,5;0,25", "\u22121\xa0234,5;2,5e-1"])
def test_numbers_and_labels_as_they_are_typed(cells):
    Path("t.csv").write_text(f"a;b;label\n1;1;fig\n{cells};FIG.\n2;2;fig", "utf-8")
    pixels = catalog.load("t.csv").pixels
    assert pixels.classes == ("fig",) and [-1234.5, 0.25] in pixels.read().tolist()


def test_bad_arrays_are_named():
    np.savez("objects.npz", inputs=VECTORS, labels=LABELS.astype(object))
    np.savez("short.npz", inputs=VECTORS, labels=LABELS[1:])
    np.savez("two.npz", clip=VECTORS, dino=VECTORS, labels=LABELS)
    np.save("alone.npy", VECTORS)
    for name, words in [
        ("objects.npz", "dtype=str"),
        ("short.npz", "one label for each row"),
        ("two.npz", "clip and dino could each be the input"),
        ("alone.npy", r"labels\.npy"),
    ]:
        with pytest.raises(InputError, match=words):
            catalog.load(name)
