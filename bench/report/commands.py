"""The command that runs an entry's cells again. Planning it gives the same keys."""

import json
import re
import shlex
from collections.abc import Iterator

from kshotbench.bench.report.entries import Entry
from kshotbench.bench.report.privacy import public
from kshotbench.bench.spec.suite import Suite
from kshotbench.bench.spec.tasks import NAME
from kshotbench.bench.store.records import Cell, Record
from kshotbench.bench.store.renamed import name_now

SUITE_DEFAULTS = {key: field.default for key, field in Suite.model_fields.items()}
SETTLED_BY_A_MODEL = {"method", "seed", "steps", "validations", "validation_episodes", "test_curve"}
"""What `--model` takes from the stored weights, along with all of the method's settings."""
Option = tuple[str, object]


def command(entry: Entry) -> str | None:
    """None for submitted answers, which no command of ours can give again."""
    cell, record = entry.cell, entry.first
    if record.submitted:
        return None
    inputs = record.inputs or [("dataset", cell.dataset.name)]
    options: list[Option] = [
        *((name, value if name == "set" else public(value)) for name, value in inputs),
        *([("protocol", cell.protocol)] if cell.protocol != "episodic" else []),
        ("method", name_now(record)),
        ("task", cell.task),
        *(("seed", seed.cell.seed) for seed in entry.records),
        *([("steps", cell.settings["steps"])] if _has_steps(cell) else []),
        ("episodes", cell.test.episodes),
        ("device", cell.compute.device),
    ]
    changes = list(_suite_changes(cell))
    if cell.model:
        options = [option for option in options if option[0] not in SETTLED_BY_A_MODEL]
        changes = [change for change in changes if change[0] not in SETTLED_BY_A_MODEL]
    else:
        changes += [(f"trials.{name_now(record)}", cell.trials)] if cell.trials else []
        changes += _method_changes(record)
    options += [("set", f"{key}={_typed(value)}") for key, value in changes]
    words = (word for name, value in options for word in (f"--{name}", str(value)))
    return shlex.join(["kshotbench", "run", *words])


def _has_steps(cell: Cell) -> bool:
    """They are always given, since the default suite has budgets of its own."""
    return isinstance(cell.settings.get("steps"), int)


def _suite_changes(cell: Cell) -> Iterator[Option]:
    """The keys of the suite that are not at their defaults, and that have an effect here."""
    values = {
        **({"queries": cell.test.queries} if cell.protocol == "episodic" else {}),
        "eval_seed": cell.test.seed,
        "traces": cell.test.traces,
        "by_class": bool(cell.test.by_class),
        "test_curve": cell.validation.test_curve,
        "validations": cell.validation.times,
        "validation_episodes": cell.validation.episodes,
        **cell.compute.model_dump(exclude={"device", "graphs", "pretrain_threads"}),
        **({"graphs": cell.compute.graphs} if cell.compute.device == "cuda" else {}),
    }
    if cell.settings.get("pretrain_steps") and not cell.model:  # The default suite has its own.
        yield "pretrain_threads", cell.compute.pretrain_threads or cell.compute.threads
    yield from ((key, value) for key, value in values.items() if value != SUITE_DEFAULTS[key])


def _method_changes(record: Record) -> Iterator[Option]:
    cell, keys = record.cell, list(record.changed)
    # The suite's `quarter_turns` reaches the methods too, unless they are given their own.
    of_suite = dict(value.split("=", 1) for name, value in record.inputs if name == "set")
    for key in of_suite.keys() & {"quarter_turns"} & cell.settings.keys() - keys:
        if of_suite[key] != _toml(cell.settings[key]):
            keys.append(key)
    # Dots divide scopes, so the cell's task is the scope where the method's name cannot be.
    plain = re.fullmatch(r"[^.=]+", cell.method) and not NAME.fullmatch(cell.method)
    scope = name_now(record) if plain and cell.method not in keys else cell.train_task or cell.task
    for key in keys:
        if key != "steps" or not _has_steps(cell):
            yield f"{scope}.{key}" if key in SUITE_DEFAULTS else key, public(cell.settings[key])


def _typed(value: object) -> str:
    """As `--set` reads it. A list there is a sweep, so one list is a sweep of one."""
    if isinstance(value, list | dict):
        return _toml([value])
    return value if isinstance(value, str) and _is_plain_text(value) else _toml(value)


def _is_plain_text(text: str) -> bool:
    """Whether it needs no quotes: it could be taken neither for a number nor for several values."""
    other_type = re.fullmatch(r"true|false|null|NaN|Infinity|[-+.\d][-+.\deE_]*", text)
    one_value = re.fullmatch(r'(?![ "[])[^,]*[^, ]', text)
    return bool(one_value) and text.isprintable() and not other_type


def _toml(value: object) -> str:
    if isinstance(value, list):
        return f"[{','.join(map(_toml, value))}]"
    if isinstance(value, dict):
        pairs = (f"{_toml(key)}={_toml(item)}" for key, item in value.items())
        return f"{{{','.join(pairs)}}}"
    return json.dumps(value, ensure_ascii=False).replace("\x7f", r"\u007f")
