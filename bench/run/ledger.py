"""The results folder's ledger of the user's files that each piece of code was seen to load.

A cell's key must be known before it runs, but which files it loads is known only afterwards. So a
cell notes them under its code's fingerprint, and when one of them has changed, the next plan
revises that fingerprint. Undoing the change leads back to the old results.
"""

import json
from collections import defaultdict
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from kshotbench.bench.run import source_digest
from kshotbench.bench.run.loaded_files import Files, locate
from kshotbench.files import digest


def _path(code: str, out: Path) -> Path:
    return out / "loaded" / f"{code}.jsonl"


def note(codes: Iterable[str], out: Path, files: Mapping[str, str | None]) -> bool:
    """Whether any of it was new. Workers may do this at once, so lines are only ever appended."""
    anything_new = False
    for code in codes:
        known = read(code, out)
        if new := {k: v for k, v in files.items() if v not in known.get(k, ())}:
            _path(code, out).parent.mkdir(parents=True, exist_ok=True)
            with _path(code, out).open("a") as ledger:
                ledger.write(f"\n{json.dumps(new)}")
            anything_new = True
    return anything_new


def read(code: str, out: Path) -> dict[str, set[str | None]]:
    """Every digest that each file was seen with."""
    seen = defaultdict(set)
    with suppress(FileNotFoundError, NotADirectoryError):
        for line in _path(code, out).read_text().splitlines():
            with suppress(ValueError):  # A killed worker may have left half a line.
                files: Files = json.loads(line)
                for name, content in files.items():
                    seen[name].add(content)
    return seen


def revised(code: str, out: Path) -> str:
    """The fingerprint under which the results for today's files are stored."""
    changed = {}
    for name, digests in read(code, out).items():
        if None not in digests and (path := locate(name)):
            now = source_digest.of_file(path)
            if digests != {now}:
                changed[name] = now
    return revised(digest(code, changed), out) if changed else code


def summary(codes: Iterable[str], out: Path) -> dict[str, str]:
    """The digest of each file that was read. One that changed in use gets a digest of them all."""
    return {
        name: str(min(seen, key=str)) if len(seen) == 1 else digest(sorted(map(str, seen)))
        for code in codes
        for name, seen in read(code, out).items()
        if None not in seen
    }
