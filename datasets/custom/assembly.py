"""From a user's labelled examples to a bank, with no class or image on both sides of a test."""

import logging
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from kshotbench.datasets.bank import SPLITS, Bank, Pixels, Split
from kshotbench.datasets.custom import namesakes, splitting
from kshotbench.datasets.custom.copies import Copies, Rows, numbered
from kshotbench.datasets.custom.listing import Item
from kshotbench.datasets.custom.names import natural_order, some, spelling_key, unify_spellings
from kshotbench.datasets.io.cache import store
from kshotbench.datasets.io.sources import fingerprint, printable
from kshotbench.datasets.options import Options
from kshotbench.errors import InputError

log = logging.getLogger("kshotbench")

NAMED = 5
"""How many of the files that were left out are named."""
MOST_SHARED = 0.2
"""If groups tie more than this share of the examples to another split, they are only numbered
anew in each class, as in track 1 of this sign and track 1 of that one."""

Inputs = list[NDArray[Any]]
Mask = NDArray[np.bool_]


class Cleaned(NamedTuple):
    """The examples that are left once identical ones are out, in the order of their names."""

    items: list[Item]
    places: Rows
    """Where each was among the items that were given."""
    classes: dict[str, Rows]
    sets: dict[str, Rows]
    """For each class, a number for each of its rows, which near copies share."""
    copies: Copies | None


def clean(name: str, items: Sequence[Item], inputs: Inputs, keep_duplicates: bool) -> Cleaned:
    """`inputs` holds each item's image [C,H,W] or vector [F]. It is changed to match the result."""
    shape = max(own.shape for own in inputs)  # Grey images among colour ones get three planes.
    inputs[:] = (own if own.shape == shape else np.broadcast_to(own, shape) for own in inputs)
    items = _with_namesakes_merged(_with_one_spelling(items), inputs)
    rows = sorted(range(len(items)), key=lambda row: natural_order(items[row].name))
    if not keep_duplicates:
        rows = _without_duplicates(rows, items, inputs)
    if not rows:
        raise InputError(f"Every example in {name} is under several labels. Check the labels.")
    items, inputs[:] = [items[row] for row in rows], [inputs[row] for row in rows]
    classes = _rows_by(item.label for item in items)

    copies = Copies(inputs, classes) if inputs[0].ndim == 3 and not keep_duplicates else None
    sets = _named_sets(items, classes)
    if copies:
        sets = copies.sets(sets if any(item.group for item in items) else None)
    return Cleaned(items, np.array(rows), classes, sets, copies)


def split_by_image(cleaned: Cleaned) -> tuple[Mask, Mask] | None:
    """Which rows are the user's test images, and which of those must go, as they resemble an
    example. None if the user did not split the images of the same classes."""
    if not (held_out := splitting.held_out_images(_given_splits(cleaned.items))):
        return None
    tested = np.array([item.split == held_out for item in cleaned.items])
    seen = np.zeros_like(tested)
    for label, rows in cleaned.classes.items():
        numbers = cleaned.sets[label]
        seen[rows] = tested[rows] & np.isin(numbers, numbers[~tested[rows]])
    usable = sum((tested & ~seen)[rows].any() for rows in cleaned.classes.values())
    if 2 * usable <= len(cleaned.classes):
        log.warning("The held-out examples are near copies of training ones, so all are pooled.")
        return None
    if seen.any():
        log.warning(
            "Left out %d held-out examples that have a near copy or their group in training: %s.",
            *(seen.sum(), some(cleaned.items[row].name for row in np.flatnonzero(seen))),
        )
    return tested, seen


def assemble(
    name: str,
    items: Sequence[Item],
    inputs: Inputs,
    options: Options,
    for_testing: bool = False,
    by_content: bool = True,
) -> tuple[Bank, tuple[int, ...]]:
    """The bank, and for each of its rows the place of its item.

    `inputs` holds each item's image [C,H,W] or vector [F]. It is emptied, to save memory. With
    `by_content`, a class is stored in an order that its files' names have no say in.
    """
    cleaned = clean(name, items, inputs, options.keep_duplicates)
    items, places, classes, sets, copies = cleaned
    by_image = None if options.pool_splits else split_by_image(cleaned)
    is_query, leaking = by_image or np.zeros((2, len(items)), bool)
    sizes = {label: int(own.max()) + 1 for label, own in sets.items()}
    splits = _splits(items, sizes, for_testing, bool(by_image))
    if not for_testing:
        ranks = np.array([SPLITS.index(splits[item.label]) for item in items])
        leaking[_leaking_rows(items, ranks, copies)] = True

    def key(row: int) -> tuple[bool, bytes | int]:
        return is_query[row], inputs[row].tobytes() if by_content else row

    ordered = {}
    for label, own in sorted(classes.items()):
        kept = ~leaking[own]
        if kept.any():
            ordered[label] = _in_sets(own[kept], sets[label][kept], key)
    pixels = _store(ordered, inputs)
    if by_image:
        queries = (sum(bool(is_query[rows[0]]) for rows in own) for own in ordered.values())
        pixels = replace(pixels, queries=tuple(queries))
    stored = [row for own in ordered.values() for rows in own for row in rows]
    return _bank(name, pixels, splits, items), tuple(places[stored].tolist())


def outline(
    name: str,
    items: Sequence[Item],
    image_shape: tuple[int, ...],
    options: Options,
    for_testing: bool,
) -> Bank:
    """A bank for planning, from the labels alone. Copies are not found, so counts may be high."""
    items = _with_one_spelling(items)
    sizes = Counter(item.label for item in items)
    held_out = None if options.pool_splits else splitting.held_out_images(_given_splits(items))
    splits, classes = _splits(items, sizes, for_testing, bool(held_out)), tuple(sorted(sizes))
    pixels = Pixels(name, image_shape, classes, tuple(sizes[label] for label in classes))
    if held_out:
        queries = Counter(item.label for item in items if item.split == held_out)
        pixels = replace(pixels, queries=tuple(queries[label] for label in classes))
    return _bank(name, pixels.as_placeholder(image_shape), splits, items)


def _bank(name: str, pixels: Pixels, splits: Mapping[str, Split], items: Sequence[Item]) -> Bank:
    by_class = tuple(splits[label] for label in pixels.classes)
    dealt = not splitting.is_by_class(_given_splits(items))
    return Bank(name, pixels, by_class, users_own=True, dealt=dealt)


def _rows_by(keys: Iterable[str]) -> dict[str, Rows]:
    rows = defaultdict(list)
    for row, key in enumerate(keys):
        rows[key].append(row)
    return {key: np.array(own) for key, own in rows.items()}


def _with_one_spelling(items: Sequence[Item]) -> Sequence[Item]:
    homes: dict[str, set[Split | None]] = defaultdict(set)
    for item in items:
        homes[item.label].add(item.split)
    unified = unify_spellings(homes)
    if changed := [f"{old} is {new}" for old, new in unified.items() if old != new]:
        log.warning("Some classes are spelled differently in each split: %s.", some(changed, 3))
    splitting.warn_of_like_spellings({unified.get(label, label) for label in homes})
    return [
        item._replace(label=unified[item.label]) if item.label in unified else item
        for item in items
    ]


def _with_namesakes_merged(items: Sequence[Item], inputs: Inputs) -> Sequence[Item]:
    """Folders such as fold1/cat and fold2/cat are one class, whatever the outer ones are called."""
    if not any(item.family for item in items):
        return items
    classes = _rows_by(item.label for item in items)
    leaves = {label: label.rpartition("/")[2] for label in sorted(classes)}
    keys = {label: spelling_key(leaf) for label, leaf in leaves.items()}
    repeated = {key for key, count in Counter(keys.values()).items() if count > 1}
    twins = [leaf for label, leaf in leaves.items() if keys[label] in repeated]
    examples = {label: [inputs[row] for row in rows] for label, rows in classes.items()}
    if not twins or not namesakes.look_alike(examples, keys):
        if word := next(filter(str.isalpha, twins), None):
            log.warning(
                "Folders named %s are in several groups, and count as different classes.", word
            )
        return items
    log.warning("Folders of one name, such as %s, look alike, and count as one class.", twins[0])
    names = {keys[label]: leaf for label, leaf in leaves.items()}
    return [item._replace(label=names[keys[item.label]], family="") for item in items]


def _without_duplicates(rows: list[int], items: Sequence[Item], inputs: Inputs) -> list[int]:
    """One of the copies within a class is kept. An input under two labels has no right answer."""
    copies = defaultdict(list)
    for row in rows:
        copies[fingerprint(inputs[row])].append(row)
    kept, repeated, disputed = [], [], []
    for first, *others in copies.values():
        pairs = [printable(f"{items[other].name} = {items[first].name}") for other in others]
        if all(items[other].label == items[first].label for other in others):
            kept.append(first)
            repeated += pairs
        else:
            disputed += pairs
    for pairs, what in (
        (repeated, "Left out %d repeats of an example within its class:%s"),
        (disputed, "Left out both sides of %d identical pairs with different labels:%s"),
    ):
        if pairs:
            shown = [*pairs[:NAMED], *["..."] * (len(pairs) > NAMED)]
            log.warning(what, len(pairs), "".join(f"\n  {pair}" for pair in shown))
    return kept


def _named_sets(items: Sequence[Item], classes: Mapping[str, Rows]) -> dict[str, Rows]:
    """For each class, a number for each of its rows, which the rows of one group share."""
    return {
        label: numbered([items[row].group or row for row in rows.tolist()])
        for label, rows in classes.items()
    }


def _given_splits(items: Sequence[Item]) -> dict[str, set[Split]]:
    given: dict[str, set[Split]] = defaultdict(set)
    for item in items:
        given[item.label].update(filter(None, [item.split]))
    return given


def _splits(
    items: Sequence[Item], sizes: Mapping[str, int], for_testing: bool, by_image: bool
) -> dict[str, Split]:
    if by_image:
        log.warning(
            "The same classes are in more than one split, so a test episode takes its examples "
            "from your training split and its queries from your held-out one."
        )
    given = _given_splits(items)
    if for_testing:
        return splitting.for_testing(given)
    return splitting.settle(given, {item.label: item.family for item in items}, sizes, by_image)


def _leaking_rows(items: Sequence[Item], ranks: Rows, copies: Copies | None) -> list[int]:
    """Training rows with a near copy or a group in a held-out split, and so for validation."""
    highest: dict[str, int] = defaultdict(int)
    for item, rank in zip(items, ranks.tolist(), strict=True):
        highest[item.group] = max(highest[item.group], rank)
    rows = [
        row for row, item in enumerate(items) if item.group and ranks[row] < highest[item.group]
    ]
    if len(rows) > MOST_SHARED * len(items):
        log.warning("The same groups occur in many classes, so each class's are taken as its own.")
        rows = []
    if copies:
        rows = sorted({*rows, *copies.copied_from_higher(ranks).tolist()})
    if rows:
        log.warning(
            "Left out %d examples that have a near copy or their group in a held-out class: %s.",
            *(len(rows), some(items[row].name for row in rows)),
        )
    return rows


def _in_sets(rows: Rows, numbers: Rows, key: Callable[[int], Any]) -> list[list[int]]:
    """A class's rows, set by set. Both the sets and the rows within each are in order of `key`."""
    number_of, sets = dict(zip(rows.tolist(), numbers.tolist(), strict=True)), defaultdict(list)
    for row in sorted(number_of, key=key):
        sets[number_of[row]].append(row)
    return list(sets.values())


def _store(classes: Mapping[str, list[list[int]]], inputs: Inputs) -> Pixels:
    waiting = {label: [inputs[r] for rows in sets for r in rows] for label, sets in classes.items()}
    inputs.clear()
    pixels = store({label: np.stack(waiting.pop(label)) for label in classes})
    copies = tuple(tuple(map(len, classes[label])) for label in pixels.classes)
    related = [size for sizes in copies for size in sizes if size > 1]
    if not related:
        return pixels
    log.warning(
        "%d examples form %d sets of near copies. An episode takes at most one from each set.",
        *(sum(related), len(related)),
    )
    return replace(pixels, copies=copies)
