"""A bank that is trained on one dataset and tested on another."""

import logging
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from kshotbench.datasets.bank import Bank, Bytes
from kshotbench.datasets.io.cache import Classes, cached
from kshotbench.datasets.io.sources import fingerprint
from kshotbench.errors import InputError

log = logging.getLogger("kshotbench")


def _classes(bank: Bank) -> Iterator[tuple[str, str, Bytes]]:
    parts = np.split(bank.pixels.read(), np.cumsum(bank.pixels.counts)[:-1])
    return zip(bank.pixels.classes, bank.splits, parts, strict=True)


def crossed(source: Bank, target: Bank) -> Bank:
    """The training and validation classes of `source`, and the test classes of `target`."""

    def join() -> Classes:
        tested = {name: images for name, split, images in _classes(target) if split == "test"}
        names = {_plain(name) for name in tested}
        known = {fingerprint(image) for images in tested.values() for image in images}
        classes = {f"test/{name}": images for name, images in tested.items()}
        dropped, repeats = [], 0
        for name, split, images in (own for own in _classes(source) if own[1] != "test"):
            new = np.array([fingerprint(image) not in known for image in images])
            if _plain(name) in names or new.mean() < 0.5:
                dropped.append(name)
            else:
                classes[f"{split}/{name}"] = images[new]
                repeats += len(new) - new.sum()
        if len(classes) == len(tested):
            raise InputError(f"{source.name} has only the test classes. Train on another dataset.")
        if dropped:
            what = "Left %d classes out of training, as they are test classes too: %s"
            log.warning(what, len(dropped), ", ".join(dropped[:5]) + ", ..." * (len(dropped) > 5))
        if repeats:
            log.warning("Left %d images out of training, as they are test images too.", repeats)
        return classes

    name = f"{source.name} to {target.name}"
    pixels = cached(name, (source.digest, target.digest), join)
    origins = {
        f"{split}/{label}": (split, bank.groups[index] if bank.groups else "")
        for bank, tests in ((source, False), (target, True))
        for index, (label, split) in enumerate(zip(bank.pixels.classes, bank.splits, strict=True))
        if (split == "test") == tests
    }
    splits, groups = zip(*(origins[label] for label in pixels.classes), strict=True)
    turned = [s for s in source.turned if s != "test"] + [s for s in target.turned if s == "test"]
    return replace(
        source,
        name=name,
        pixels=pixels,
        splits=splits,
        groups=groups if any(groups) else (),
        turned=tuple(turned),
        synthetic=source.synthetic or target.synthetic,
    )


def _plain(name: str) -> str:
    return name.casefold().replace("_", " ")
