"""What the names of folders, files and classes mean, however they are spelled."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Set
from unicodedata import normalize

from kshotbench.datasets.bank import Split
from kshotbench.datasets.io.sources import printable, suffix_of

SPLIT_WORDS: dict[str, Split] = {
    **dict.fromkeys(("train", "training", "base", "background"), "train"),
    **dict.fromkeys(("val", "valid", "validate", "validation", "dev", "development"), "val"),
    **dict.fromkeys(("test", "testing", "holdout", "heldout", "novel"), "test"),
    **dict.fromkeys(("eval", "evaluation"), "test"),
    "trainval": "train",
}
_AFFIXES = re.compile(r"^meta|(set|data|dataset|images|split)$")
_INVISIBLE = re.compile(r"\x1b\[[\d;]*m|[\x00-\x08\x0e-\x1f\x7f]")
"""Terminal colours and control characters."""


def text(name: str) -> str:
    """A name as a label. macOS stores an accent apart from its letter, and other systems do not."""
    return normalize("NFC", _INVISIBLE.sub("", printable(name)))


def words(name: str) -> list[str]:
    """The words and numbers of `seg_train`, `SegTrain` or `train2017`, in lower case."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", normalize("NFKC", name))
    return re.findall(r"[^\W\d_]+|\d+", spaced.casefold())


def split_word(name: str, exactly: bool = False) -> str | None:
    """The word in a name that makes it a split's, such as `train` in `seg_train`."""
    whole = "".join(words(name))
    if whole in SPLIT_WORDS or exactly:
        return whole if whole in SPLIT_WORDS else None
    found = SPLIT_WORDS.keys() & {_AFFIXES.sub("", word) for word in words(name)}
    return min(found) if len({SPLIT_WORDS[word] for word in found}) == 1 else None


def splits_of(names: Iterable[str]) -> dict[str, Split]:
    """Those names that are splits'. `eval` is the test split, or validation beside another."""
    found = {name: word for name in set(names) if (word := split_word(name))}
    others = {SPLIT_WORDS[word] for word in found.values() if not word.startswith("eval")}
    return {
        name: "val" if word.startswith("eval") and "test" in others else SPLIT_WORDS[word]
        for name, word in found.items()
    }


def spelling_key(name: str, plurals: bool = True) -> str:
    """The same for names that differ in case, accents, separators, leading zeros or a plural s."""
    key = re.sub("[\u0300-\u036f]", "", normalize("NFKD", name)).casefold()
    key = re.sub(r"(?<!\d)0+(?=\d)", "", key)
    key = re.sub(r"(?<=[^\W\d_])[\s_.-]+|[\s_.-]+(?=[^\W\d_])", "", key).strip()
    return re.sub(r"(?<=[a-z]{2}[a-rt-z])s$", "", key) if plurals else key


def usual_spellings(labels: Iterable[str]) -> dict[str, str]:
    """For each rarer way in which a label was typed, such as APPLE beside apple, the usual one.

    Short names are left alone, since the letters a and A may well be two classes.
    """
    usual: dict[str, str] = {}
    changes = {}
    for label, _ in sorted(Counter(labels).items(), key=lambda pair: (-pair[1], pair[0])):
        key = spelling_key(label, plurals=False)
        if re.search("[a-z]{3}", key) and usual.setdefault(key, label) != label:
            changes[label] = usual[key]
    return changes


def unify_spellings(splits: Mapping[str, Set[Split | None]]) -> dict[str, str]:
    """One name for each class that is spelled differently in different splits.

    Spellings that share a split, such as the letters a and A, are different classes.
    """
    alike = defaultdict(list)
    for name in sorted(splits):
        alike[spelling_key(name)].append(name)
    unified = {}
    for names in alike.values():
        homes = [split for name in names for split in splits[name]]
        if len(names) > 1 and len(homes) == len(set(homes)):
            usual = min(names, key=lambda name: "train" not in splits[name])
            unified.update(dict.fromkeys(names, usual))
    return unified


def natural_order(name: str) -> list[str | int]:
    """A sort key under which frame9 comes before frame10."""
    parts = re.split(r"([0-9]+)", name)
    return [int(part) if place % 2 else part for place, part in enumerate(parts)]


def some(names: Iterable[str], most: int = 5) -> str:
    """For messages: the first few names, and how many more there are."""
    shown = [printable(name) for name in names]
    return ", ".join(shown[:most]) + f" and {len(shown) - most:,} more" * (len(shown) > most)


def inventory(files: Iterable[str]) -> str:
    """For messages: how many files of each kind there are."""
    kinds = Counter(suffix_of(name) or "without a suffix" for name in files)
    return some(f"{count:,} {kind}" for kind, count in kinds.most_common()) or "no files"
