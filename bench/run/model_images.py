"""Which images a cell gets. A pretrained model gets its own, whatever the other methods get."""

import logging
from dataclasses import replace

from kshotbench.bench.run.data_plan import Data, learns_from_other_classes
from kshotbench.datasets import catalog
from kshotbench.datasets.bank import SPLITS, Bank, Split
from kshotbench.datasets.custom import originals
from kshotbench.datasets.options import Options
from kshotbench.datasets.resampling import preparation
from kshotbench.errors import InputError
from kshotbench.files import digest
from kshotbench.methods.contract.base import Method, Settings
from kshotbench.methods.layers import hub
from kshotbench.methods.layers.encoders import HUB
from kshotbench.methods.pretrained import Pretrained

log = logging.getLogger("kshotbench")

TESTED: tuple[Split, ...] = ("test",)


class ModelImages:
    """It remembers what it has read, so that a sweep of many cells costs little."""

    def __init__(self, options: Options) -> None:
        self.options = options
        self._known: dict[tuple[object, ...], Data] = {}

    def of(self, data: Data, cls: type[Method], config: Settings) -> Data:
        """`data` as this method is to see it."""
        if data.bank.holds_vectors or not (wanted := _wanted(config)):
            return data
        learns = learns_from_other_classes(cls)
        key = (data.dataset, wanted, learns)
        if key not in self._known:
            change = _for_training if learns else self._for_testing
            self._known[key] = change(data, *wanted)
            self._warn_of_idle_options(self._known[key])
        return self._known[key]

    def _for_testing(self, data: Data, side: int, crop: bool) -> Data:
        bank = data.test_bank or data.bank
        if bank.originals:
            how = originals.suited(bank, side, crop, TESTED)
            if not originals.has_lost_nothing(bank, how):
                bank = originals.read_again(bank, how, TESTED, data.planning)
        elif data.test_bank:
            bank = self._as_published(bank, data)
        if not data.test_bank:
            return replace(data, bank=bank)
        if bank is data.test_bank:
            return data
        # Nothing is trained, so the training bank only has to tell the model the images' shape.
        shape, like = bank.pixels.image_shape, preparation(bank)
        assert like
        unused = data.bank.showing(data.bank.pixels.as_placeholder(shape), like)
        return replace(data, bank=unused, test_bank=bank)

    def _as_published(self, bank: Bank, data: Data) -> Bank:
        """A test dataset without files, as it was before it was made like the training images."""
        options = self.options.model_copy(update={"image_size": None, "channels": None})
        try:
            own = catalog.load_for_testing(
                data.sources["test_dataset"], options, planning=data.planning
            )
        except InputError:  # Tensors of many sizes have no size of their own.
            return bank
        how = preparation(own)
        same_rows = (own.pixels.classes, own.pixels.counts) == (
            bank.pixels.classes,
            bank.pixels.counts,
        )
        return bank.showing(own.pixels, how) if how and same_rows and own != bank else bank

    def _warn_of_idle_options(self, data: Data) -> None:
        bank = data.test_bank or data.bank
        channels, side, _ = bank.pixels.image_shape
        for name, value in {"image_size": side, "channels": channels}.items():
            if getattr(self.options, name) not in (None, value):
                log.warning(
                    "%s does not apply to a pretrained model, which gets the images of %s in their "
                    "own colours at %d pixels.",
                    *(name, bank.name, side),
                )


def _for_training(data: Data, side: int, crop: bool) -> Data:
    """The training images and the test images must be alike, so both need files."""
    banks = [data.bank, *filter(None, [data.test_bank])]
    if not all(bank.originals for bank in banks):
        if any(bank.originals for bank in banks):
            log.warning(
                "An encoder from the hub gets the images of %s at %d pixels, like the others.",
                *(data.dataset.name, data.bank.pixels.image_shape[-1]),
            )
        return data
    how = originals.suited(data.bank, side, crop)
    if all(originals.has_lost_nothing(bank, how) for bank in banks):
        return data
    bank, *tested = (originals.read_again(own, how, SPLITS, data.planning) for own in banks)
    return replace(data, bank=bank, test_bank=next(iter(tested), None))


def _wanted(config: Settings) -> tuple[int, bool] | None:
    """The side that a pretrained model takes, and whether it crops. None if there is no model."""
    if isinstance(config, Pretrained.Config):
        return config.side(), config.crop
    encoder = str(getattr(config, "encoder", ""))
    return (hub.side_of(encoder.removeprefix(HUB)), False) if encoder.startswith(HUB) else None


def images_of(data: Data) -> str | None:
    """For a cell's key: a digest of any images that stand in for the dataset's usual ones."""
    banks = [bank for bank in (data.bank, data.test_bank) if bank and bank.stands_for]
    return digest(*(bank.pixels.digest for bank in banks)) if banks else None
