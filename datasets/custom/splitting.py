"""Dealing classes into splits by a hash of their names, so that no order or machine has a say."""

import logging
from collections import defaultdict
from collections.abc import Mapping, Sequence, Set
from statistics import median

from kshotbench.datasets.bank import SPLIT_NAMES, Split
from kshotbench.datasets.custom.names import some, spelling_key
from kshotbench.files import digest

log = logging.getLogger("kshotbench")

SHARES: dict[Split, float] = {"test": 0.2, "val": 0.16}
ENOUGH = 5
"""A held-out split gets at least this many classes, if that is no more than a third of them."""
LEAST_IMAGES, AMPLE_IMAGES = 6, 20
"""What five shots need of a class with one query, and with fifteen."""


def deal(
    families: Mapping[str, str],
    wanted: Sequence[Split] = ("test", "val"),
    small: Set[str] = frozenset(),
) -> dict[str, Split]:
    """The split of each class, from the family of each (or ""). The rest is for training.

    The `small` classes are held out only if the others are too few.
    """
    alike = defaultdict(list)
    for name in sorted(families):
        alike[spelling_key(name)].append(name)
    hands: dict[str, list[str]] = defaultdict(list)
    for names in alike.values():
        hands[families[names[0]] or names[0]] += names
    if len(hands) <= len(wanted) and any(families.values()) and len(hands) < len(alike):
        log.warning("%d groups are too few to keep together, so they are split up.", len(hands))
        return deal(dict.fromkeys(families, ""), wanted, small)
    order = sorted(hands, key=lambda hand: (not small >= set(hands[hand]), digest(hand)))
    order.remove(max(order, key=lambda hand: len(hands[hand])))  # The largest stays for training.
    splits: dict[str, Split] = dict.fromkeys(families, "train")
    for index, split in enumerate(wanted):
        missing = max(round(SHARES[split] * len(families)), min(ENOUGH, len(families) // 3))
        while missing > 0 and len(order) > len(wanted) - index - 1:
            hand = hands[order.pop()]
            splits.update(dict.fromkeys(hand, split))
            missing -= len(hand)
    return splits


def settle(
    given: Mapping[str, set[Split]],
    families: Mapping[str, str],
    sizes: Mapping[str, int],
    by_image: bool = False,
) -> dict[str, Split]:
    """Keep the splits that each class was found in, unless they leak, and fill in missing ones."""
    small = _small_classes(sizes)
    if by_image:
        return deal(families, small=small)
    if shared := sorted(name for name, splits in given.items() if len(splits) > 1):
        log.warning(
            "%d classes, such as %s, are in more than one split. Few-shot test classes must be "
            "new, so the images are pooled and split by class instead.",
            *(len(shared), shared[0]),
        )
        return deal(families, small=small)
    splits = {name: min(own) for name, own in given.items() if own}
    if "train" not in splits.values():
        if splits:
            log.warning("There is no training split, so all the classes are dealt anew.")
        return deal(families, small=small)
    if missing := [split for split in SHARES if split not in splits.values()]:
        names = " and ".join(SPLIT_NAMES[split] for split in missing)
        log.warning("The %s classes are taken from the training split.", names)
        training = {name: family for name, family in families.items() if splits[name] == "train"}
        splits |= deal(training, missing, small)
    return splits


def is_by_class(given: Mapping[str, set[Split]]) -> bool:
    """Whether the splits that each class was found in are ones that `settle` keeps."""
    return all(len(own) < 2 for own in given.values()) and {"train"} in given.values()


def held_out_images(given: Mapping[str, set[Split]]) -> Split | None:
    """The split of the user's test images, if most classes are both in it and in training."""
    held_out: Split = "test" if any("test" in own for own in given.values()) else "val"
    in_both = sum({"train", held_out} <= own for own in given.values())
    return held_out if 2 * in_both > len(given) else None


def for_testing(given: Mapping[str, set[Split]]) -> dict[str, Split]:
    """The classes of the test split if there is one, and else all of them."""
    tested = {name for name, splits in given.items() if "test" in splits} or given.keys()
    return {name: "test" if name in tested else "train" for name in given}


def warn_of_like_spellings(classes: Set[str]) -> None:
    alike = defaultdict(list)
    for name in sorted(classes):
        alike[spelling_key(name)].append(name)
    if pairs := [" and ".join(names) for names in alike.values() if len(names) > 1]:
        log.warning("These count as different classes, though they look alike: %s.", some(pairs, 3))


def _small_classes(sizes: Mapping[str, int]) -> set[str]:
    """A task may leave these out, which a held-out split of few classes could not bear."""
    typical = median(sizes.values())
    limit = max(0.75 * min(typical, AMPLE_IMAGES), min(typical, LEAST_IMAGES))
    return {name for name, size in sizes.items() if size < limit}
