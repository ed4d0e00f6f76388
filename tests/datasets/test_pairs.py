import numpy as np
import pytest
import torch
from PIL import Image
from torch.utils.data import TensorDataset

import kshotbench
from helpers import needs_learn2learn
from kshotbench import InputError, from_pairs
from kshotbench.datasets import catalog
from kshotbench.datasets.options import Options
from kshotbench.methods.l2l import algorithms

IMAGES = np.random.default_rng(0).integers(0, 256, (100, 16, 16, 3), "uint8")
PLANES = torch.tensor(IMAGES).permute(0, 3, 1, 2)
LABELS = torch.arange(100) // 4


def test_every_form_of_an_image_gives_one_dataset():
    forms = [IMAGES, map(Image.fromarray, IMAGES), PLANES, PLANES / 255, PLANES.float()]
    banks = [from_pairs(list(zip(form, LABELS, strict=True))) for form in forms]
    assert len({bank.digest for bank in banks}) == 1
    assert [banks[0].splits.count(split) for split in ("train", "val", "test")] == [15, 5, 5]


def test_normalised_images_are_not_clipped():
    bank = from_pairs(TensorDataset((PLANES / 255 - 0.5) / 0.25, LABELS))
    assert bank.digest == from_pairs(TensorDataset(PLANES, LABELS)).digest


def test_given_splits_are_kept_unless_they_share_a_class():
    parts = {"train": slice(60), "val": slice(60, 80), "test": slice(80, 100)}
    data = {name: TensorDataset(PLANES[own], LABELS[own] % 15) for name, own in parts.items()}
    assert from_pairs(data).splits.count("train") == 15
    with pytest.raises(InputError, match="another split"):
        from_pairs(data | {"test": data["train"]})


def test_mixed_sizes_need_a_size():
    data = [(Image.new("L", (20 + n, 30), n), n) for n in range(10)]
    with pytest.raises(InputError, match="`size`"):
        from_pairs(data)
    assert from_pairs(data, size=16).pixels.image_shape == (1, 16, 16)


@needs_learn2learn
def test_learn2learn_runs_on_a_meta_dataset():
    algorithms()
    from learn2learn.data import MetaDataset

    data = MetaDataset(TensorDataset(PLANES, LABELS))
    methods = ["l2l-maml", "l2l-metasgd"]
    small = {"steps": 2, "episodes": 10, "validation_episodes": 2, "validations": 1}
    frame = kshotbench.run(dataset=data, methods=methods, tasks=["2w1s"], settings=small, jobs=1)
    assert frame["method"].tolist() == methods
    assert frame["transductive"].all() and (frame["audit"] == "passed").all()


def test_rows_may_be_dicts():
    rows = [{"image": x, "id": 0, "label": y} for x, y in zip(IMAGES, LABELS, strict=True)]
    assert from_pairs(rows).digest == from_pairs(TensorDataset(PLANES, LABELS)).digest
    rows = [{"photo": row["image"], "kind": row["label"]} for row in rows]
    with pytest.raises(InputError, match="'photo', 'kind'"):
        from_pairs(rows)
    bank = catalog.load(rows, Options(input_column="photo", label_column="kind"))
    assert len(bank.splits) == 25


@pytest.mark.parametrize("targets", [LABELS + 0.5, torch.eye(100), LABELS / 0])
def test_targets_that_name_no_class_are_refused(targets):
    with pytest.raises(InputError, match=r"row 0 has the label .* names no class"):
        from_pairs(TensorDataset(PLANES, targets))


def test_splits_of_the_same_classes_are_refused():
    noise = torch.rand(2, *PLANES.shape, generator=torch.Generator().manual_seed(0)) / 4
    first, second = (TensorDataset(PLANES[LABELS * 4] / 400 + own, LABELS) for own in noise)
    with pytest.raises(InputError, match="look alike in different splits"):
        from_pairs({"train": first, "test": second})
    named = {"train": [(IMAGES[0], "cat"), (IMAGES[1], "dog")], "test": [(IMAGES[2], "Cat")]}
    with pytest.raises(InputError, match="The class Cat is in test"):
        from_pairs(named)
