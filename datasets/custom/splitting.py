"""Dealing classes into splits, by their names alone, so that no order or machine has a say."""

import logging
from collections.abc import Mapping, Sequence

from kshotbench.datasets.bank import SPLIT_NAMES, Split
from kshotbench.files import digest

log = logging.getLogger("kshotbench")

SHARES: dict[Split, float] = {"test": 0.2, "val": 0.16}
ENOUGH = 5
"""A held-out split gets at least this many classes, if that is no more than a third of them."""


def deal(groups: Mapping[str, str], wanted: Sequence[Split] = ("test", "val")) -> dict[str, Split]:
    """The split of each class, from the group of each (or ""). The rest is for training."""
    hands: dict[str, list[str]] = {}
    for name, group in groups.items():
        hands.setdefault(group or name, []).append(name)
    if len(hands) <= len(wanted) and len(hands) < len(groups):
        log.warning("%d groups are too few to keep together, so they are split up.", len(hands))
        return deal(dict.fromkeys(groups, ""), wanted)
    order = sorted(hands, key=digest)
    order.remove(max(order, key=lambda hand: len(hands[hand])))  # The largest stays for training.
    splits: dict[str, Split] = dict.fromkeys(groups, "train")
    for index, split in enumerate(wanted):
        missing = max(round(SHARES[split] * len(groups)), min(ENOUGH, len(groups) // 3))
        while missing > 0 and len(order) > len(wanted) - index - 1:
            hand = hands[order.pop()]
            splits.update(dict.fromkeys(hand, split))
            missing -= len(hand)
    return splits


def settle(given: Mapping[str, set[Split]], groups: Mapping[str, str]) -> dict[str, Split]:
    """Keep the splits that each class was found in, unless they leak, and fill in missing ones."""
    if shared := sorted(name for name, splits in given.items() if len(splits) > 1):
        log.warning(
            "%d classes, such as %s, are in more than one split. Few-shot test classes must be "
            "new, so the images are pooled and split by class instead.",
            *(len(shared), shared[0]),
        )
        return deal(groups)
    splits = {name: min(own) for name, own in given.items() if own}
    if "train" not in splits.values():
        if splits:
            log.warning("There is no training split, so all the classes are dealt anew.")
        return deal(groups)
    if missing := [split for split in SHARES if split not in splits.values()]:
        names = " and ".join(SPLIT_NAMES[split] for split in missing)
        log.warning("The %s classes are taken from the training split.", names)
        splits |= deal({n: group for n, group in groups.items() if splits[n] == "train"}, missing)
    return splits
