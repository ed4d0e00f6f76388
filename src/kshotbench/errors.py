"""The errors that users are meant to read: one line, with the cause and the remedy."""

from collections.abc import Iterable
from difflib import get_close_matches


class InputError(Exception):
    """Something that the user gave cannot be used. The command line exits with status 2."""


class DataUnavailable(InputError):
    """A dataset is not on this machine and could not be downloaded."""


class RunFailed(Exception):
    """Some cells failed; the others are stored. The command line exits with status 1."""


def unknown(kind: str, name: str, known: Iterable[str]) -> InputError:
    """The error for a name that is not among `known`, with the nearest one if there is any."""
    names = sorted(set(known))
    close = get_close_matches(name.lower(), names, n=1)
    remedy = f"Did you mean {close[0]!r}?" if close else f"Choose from: {', '.join(names)}."
    return InputError(f"Unknown {kind} {name!r}. {remedy}")
