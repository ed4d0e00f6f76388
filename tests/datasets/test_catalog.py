"""Options on every kind of dataset, registered datasets, planning, and the cache."""

import os

import numpy as np
import pytest
import torch

from helpers import folder_of, noise_bank
from kshotbench import InputError, files, from_pairs
from kshotbench.datasets import catalog, resampling
from kshotbench.datasets.custom import own
from kshotbench.datasets.episodes.render import Renderer
from kshotbench.datasets.io import decoding
from kshotbench.datasets.options import Options

IMAGES = np.random.default_rng(0).integers(0, 256, (18, 16, 16, 3), "uint8")
PAIRS = [(image, index // 2) for index, image in enumerate(IMAGES)]


@pytest.fixture
def folder(mirror):
    """A small dataset, and an empty cache."""
    return folder_of("d", dict.fromkeys("abcdef", 2))


@pytest.fixture(autouse=True)
def built_in(monkeypatch):
    monkeypatch.setattr(catalog, "DATASETS", dict(catalog.DATASETS))
    for names in (catalog.BUILT_IN, catalog.DATASETS):
        monkeypatch.setitem(names, "cifar-fs", lambda: noise_bank(shape=(3, 16, 16), photos=True))


@pytest.mark.parametrize("kind", ["folder", "pairs", "bank", "built-in"])
def test_image_options_take_effect_on_every_kind_of_dataset(folder, kind):
    kinds = {"folder": folder, "pairs": PAIRS, "bank": from_pairs(PAIRS), "built-in": "cifar-fs"}
    bank = catalog.load(
        kinds[kind], Options(mirror=True, quarter_turns=True, image_size=24, channels=1)
    )
    assert bank.photos and bank.turns("train") == 4 and bank.turns("test") == 1
    assert bank.pixels.read().shape[1:] == (1, 24, 24)
    assert not catalog.load(kinds[kind], Options(mirror=False)).photos
    assert catalog.load(kinds[kind]).photos == (kind == "built-in")


def test_an_option_that_can_do_nothing_is_refused(folder):
    for dataset, option, value in [
        ("cifar-fs", "keep_duplicates", True),
        ("cifar-fs", "label_column", "kind"),
        (from_pairs(PAIRS), "group_pattern", "a"),
        (PAIRS, "group_pattern", "a"),
        (PAIRS, "split_column", "a"),
        (folder, "group_column", "video"),
        (noise_bank(shape=(1, 16, 20)), "quarter_turns", True),
        (from_pairs([(np.full(3, n), n) for n in range(9)]), "mirror", True),
    ]:
        with pytest.raises(InputError, match=option):
            catalog.load(dataset, Options(**{option: value}))


def test_an_option_may_be_for_another_dataset_of_the_run(folder):
    options = Options(group_pattern="png")
    assert catalog.load("cifar-fs", options, beside=[folder]) == catalog.load("cifar-fs")
    with pytest.raises(InputError, match="label_column does nothing"):
        catalog.load("cifar-fs", Options(label_column="kind"), beside=[folder])


def test_a_registered_dataset(folder):
    splits = {"train": PAIRS[:10], "validation": PAIRS[10:14], "test": PAIRS[14:]}
    like = resampling.preparation(noise_bank(shape=(1, 20, 20), inverted=True))
    for result, tested in ((PAIRS, 9), (splits, 2), (from_pairs(PAIRS), 3), (folder, 6)):
        catalog.register_dataset("mine")(lambda result=result: result)
        bank = catalog.load("mine")
        assert (bank.name, bank.digest) == ("mine", catalog.load(result).digest)
        bank = catalog.load_for_testing("mine", like=like)
        assert resampling.preparation(bank) == like and len(bank.members("test")) == tested
    with pytest.raises(InputError, match="built in"):
        catalog.register_dataset("omniglot")


@pytest.mark.parametrize("dataset", ["d", "cifar-fs"])
def test_planning_decodes_nothing_large(folder, monkeypatch, dataset):
    for module in (own, resampling):
        monkeypatch.setattr(module, "PLANNING_BYTES", 1000)
    options = Options(image_size=32)
    with monkeypatch.context() as patch:
        for module in (decoding, resampling):
            patch.delattr(module, "prepare")
        planned = catalog.load(dataset, options, planning=True)
    assert Renderer(planned, torch.device("cpu"))(torch.tensor([0, 11])).shape == (2, 3, 32, 32)
    real = catalog.load(dataset, options)
    assert (planned.splits, planned.pixels.counts) == (real.splits, real.pixels.counts)
    assert planned.digest != real.digest and catalog.load(dataset, options, planning=True) == real


@pytest.mark.parametrize("suffix", [".json", ".npy"])
@pytest.mark.parametrize(
    "damage",
    [
        lambda data: b"",
        lambda data: b"[1, 2]",
        lambda data: data[: len(data) // 2],
        lambda data: data.replace(b"2", b"3"),
        lambda data: data[:-200] + bytes(200),
    ],
)
def test_a_damaged_cache_is_rebuilt(folder, suffix, damage):
    bank = catalog.load(folder)
    images, (path,) = bank.pixels.read().copy(), bank.pixels.path.parent.glob(f"*{suffix}")
    path.write_bytes(damage(path.read_bytes()))
    os.utime(path, (0, 0))
    again = catalog.load(folder)
    assert again == bank and np.array_equal(again.pixels.read(), images)


def test_a_read_only_cache_is_still_read(folder, monkeypatch, tmp_path):
    bank = catalog.load(folder)
    before = sorted(files.usual_cache_folder().rglob("*"))
    monkeypatch.setattr(files, "is_writable", lambda _: False)
    monkeypatch.setattr(files, "gettempdir", lambda: str(tmp_path))
    with monkeypatch.context() as patch:
        patch.delattr(decoding, "prepare")
        assert catalog.load(folder).pixels.read().shape == (12, 3, 20, 20)
    assert catalog.load(folder, Options(image_size=16)).pixels.read().shape == (12, 3, 16, 16)
    assert sorted(files.usual_cache_folder().rglob("*")) == before and bank.pixels.path.exists()
