"""The files of a pretrained model: finding them by a name on the hub or a folder, and their digest.

A name may end in `@REVISION`, which pins a commit, tag or branch of the hub's repository.
"""

import hashlib
import re
from collections.abc import Iterator
from fnmatch import fnmatchcase
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

from kshotbench.errors import InputError
from kshotbench.files import cache_folder, is_writable

DESCRIPTIONS = ("config.json", "preprocessor_config.json", "processor_config.json")
WEIGHTS = (
    ("model.safetensors", "model-*.safetensors", "model.safetensors.index.json"),
    ("pytorch_model.bin", "pytorch_model-*.bin", "pytorch_model.bin.index.json"),
)
"""The files of each format, the preferred one first. Both are read as tensors alone."""
COMMIT = re.compile(r"[0-9a-f]{40}")


def unavailable() -> str:
    """Why no pretrained model can be loaded on this machine, and the remedy. Empty if one can."""
    remedy = 'Install the extra: pip install ".[hub]" in the checkout.'
    return "" if find_spec("transformers") else f"It needs transformers. {remedy}"


def is_folder(name: str) -> bool:
    return bool(name) and Path(name).expanduser().is_dir()


def short_name(name: str) -> str:
    """The name for a table, without the owner or the folders above, and with a short revision."""
    if is_folder(name):
        return Path(name).expanduser().resolve().name
    repository, at, revision = name.partition("@")
    return repository.rpartition("/")[2] + at + (revision[:7] if len(revision) == 40 else revision)


def locate(name: str) -> Path:
    """The model's folder, downloaded if `name` is that of one on the hub."""
    folder = Path(name).expanduser() if is_folder(name) else _download(name)
    if not (folder / "config.json").is_file():
        raise InputError(f"The model {name!r} has no config.json. Use an image model that has.")
    if not weights_in(folder):
        raise InputError(
            f"The model {name!r} has no model.safetensors or pytorch_model.bin. Use one that has."
        )
    return folder


def weights_in(folder: Path) -> list[Path]:
    formats = (list(_matching(folder, patterns)) for patterns in WEIGHTS)
    return next(filter(None, formats), [])


def files_of(name: str) -> list[Path]:
    """All that the model is loaded from."""
    folder = locate(name)
    return sorted([*_matching(folder, DESCRIPTIONS), *weights_in(folder)])


def is_model_file(name: str) -> bool:
    """Whether `files_of` could give a file of this bare name."""
    patterns = [*DESCRIPTIONS, *(pattern for own in WEIGHTS for pattern in own)]
    return bool(re.fullmatch(r"[\w.-]+", name)) and any(fnmatchcase(name, own) for own in patterns)


def pinned(name: str) -> str:
    """NAME@COMMIT, under which the hub gives the same files for good. Empty for a folder."""
    commit = locate(name).name
    on_the_hub = not is_folder(name) and COMMIT.fullmatch(commit)
    return f"{name.partition('@')[0]}@{commit}" if on_the_hub else ""


def digest_of(name: str) -> str:
    """A digest of the model's files, which changes whenever its features could."""
    paths = files_of(name)
    stamps = tuple((path.stat().st_size, path.stat().st_ctime_ns) for path in paths)
    return _digest(tuple(path.resolve() for path in paths), stamps)


@cache
def _digest(paths: tuple[Path, ...], stamps: object) -> str:
    """The stamps are there so that a file that has changed is read again."""
    checksum = hashlib.sha256()
    for path in paths:
        with path.open("rb") as file:
            hashlib.file_digest(file, lambda: checksum)
    return checksum.hexdigest()


def _matching(folder: Path, patterns: tuple[str, ...]) -> Iterator[Path]:
    return (path for pattern in patterns for path in folder.glob(pattern))


@cache
def _download(name: str) -> Path:
    if reason := unavailable():
        raise InputError(f"The model {name!r} cannot be loaded. {reason}")
    repository, _, revision = name.partition("@")
    if is_folder(repository):
        raise InputError(f"{repository} is a folder, which has no revisions. Leave {revision} out.")
    hub = import_module("huggingface_hub")
    import_module("huggingface_hub.utils").disable_progress_bars()
    usual = Path(hub.constants.HF_HUB_CACHE)
    # A read-only cache may hold the model already. If it does not, ours takes the download.
    places = [(usual, False)] if is_writable(usual) else [(usual, True), (_own_cache(), False)]
    if COMMIT.fullmatch(revision):  # Its files never change, so a copy here needs no network.
        places = [(usual, True), (_own_cache(), True), *places]
    failure = None
    for cache_dir, offline in places:
        try:
            for patterns in WEIGHTS:
                folder = hub.snapshot_download(
                    repository,
                    revision=revision or None,
                    allow_patterns=[*DESCRIPTIONS, *patterns],
                    cache_dir=cache_dir,
                    local_files_only=offline,
                )
                if weights_in(Path(folder)):
                    break
            if weights_in(Path(folder)) or not offline:
                return Path(folder)
        except Exception as error:
            failure = type(error).__name__
    raise InputError(
        f"The model {name!r} is no folder, and the hub did not give it ({failure}). "
        f"Check the name{' and the revision' if revision else ''}, or give a folder."
    )


def _own_cache() -> Path:
    return cache_folder() / "hub"
