"""The features of a frozen model, kept on disk for all cells and later runs.

It is only a cache: what is damaged is computed again, and what cannot be stored is not.
"""

import hashlib
import sqlite3
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from kshotbench.files import cache_folder

PASSING_FAULTS = ("SQLITE_BUSY", "SQLITE_LOCKED", "SQLITE_FULL")
"""These say nothing against the file itself."""


def path() -> Path:
    return cache_folder() / "features" / "vectors.sqlite"


def read(keys: Iterable[bytes]) -> dict[bytes, bytes]:
    """The vectors that are stored whole under any of `keys`."""
    found = {}
    query = "SELECT CAST(vector AS BLOB), checksum FROM vectors WHERE key = ?"
    with _discarding_damage(), closing(_connect()) as database:
        for key in keys:
            for vector, checksum in database.execute(query, [key]):
                if vector and checksum == _checksum(key, vector):
                    found[key] = vector
    return found


def write(vectors: Mapping[bytes, bytes]) -> None:
    rows = [(key, vector, _checksum(key, vector)) for key, vector in vectors.items()]
    with _discarding_damage(), closing(_connect()) as database, database:
        database.executemany("INSERT OR REPLACE INTO vectors VALUES (?, ?, ?)", rows)


def _checksum(key: bytes, vector: bytes) -> bytes:
    return hashlib.sha256(key + vector).digest()[:8]


def _connect() -> sqlite3.Connection:
    path().parent.mkdir(parents=True, exist_ok=True)
    database = sqlite3.connect(path(), timeout=60)
    try:
        database.execute(
            "CREATE TABLE IF NOT EXISTS vectors (key BLOB PRIMARY KEY, vector BLOB, checksum BLOB)"
        )
    except BaseException:
        database.close()
        raise
    return database


@contextmanager
def _discarding_damage() -> Iterator[None]:
    try:
        yield
    except (sqlite3.Error, UnicodeDecodeError) as error:
        if not getattr(error, "sqlite_errorname", "").startswith(PASSING_FAULTS):
            with suppress(OSError):
                path().unlink()
