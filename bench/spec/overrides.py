"""The options of a command, which override its suite. None of them is dropped without a word."""

import json
import tomllib
from collections.abc import Iterable, Mapping

from pydantic import BaseModel, ValidationError

from kshotbench.errors import InputError


class Bare(str):
    """A value of `--set` without quotes. The setting's type decides whether it is text."""


def typed(config: type[BaseModel], key: str, value: object) -> object:
    """A bare number, `true`, `false` or `null` is just that, if the setting can take it."""
    if not isinstance(value, Bare):
        return value
    try:
        literal = json.loads(value)
        config.model_validate({key: literal})
    except ValidationError as error:
        if any(problem["loc"][:1] == (key,) for problem in error.errors()):
            return str(value)
    except ValueError:
        return str(value)
    return literal


def parse_changes(changes: Iterable[str] | None) -> dict[str, object]:
    """The values of `--set KEY=VALUE`. Commas make a sweep, unless the value is written in TOML."""
    parsed: dict[str, object] = {}
    for change in changes or ():
        key, equals, text = (part.strip() for part in change.partition("="))
        if not equals:
            raise InputError(f"--set {change} has no value. Write it as --set KEY=VALUE.")
        value = _value(text, change)
        if parsed.setdefault(key, value) != value:
            raise InputError(f"--set {key} is given twice. For a sweep, write --set {key}=A,B.")
    return parsed


def _value(text: str, change: str) -> object:
    if text.startswith(("[", '"')):
        try:
            return tomllib.loads(f"value = {text}")["value"]
        except tomllib.TOMLDecodeError:
            raise InputError(f"--set {change} is neither a TOML list nor a TOML string.") from None
    values = [Bare(value.strip()) for value in text.split(",")]
    return values if len(values) > 1 else values[0]


def combined(settings: Mapping[str, object] | None, **options: object) -> dict[str, object]:
    """`settings`, and those of the named options that were given."""
    given = {key: value for key, value in options.items() if value is not None}
    for key in sorted(given.keys() & set(settings or ())):
        raise InputError(f"{key} is given both as an option and as a setting. Give it once.")
    return {**given, **(settings or {})}
