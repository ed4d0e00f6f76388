"""The command that runs an entry's cells again."""

import json
import shlex

from kshotbench.bench.report.entries import Entry
from kshotbench.bench.spec.suite import Suite

USUAL = {key: field.default for key, field in Suite.model_fields.items()}
"""What need not be said."""


def command(entry: Entry) -> str:
    cell, first = entry.cell, entry.first
    test, validation, compute = cell.test, cell.validation, cell.compute
    suite = {
        "queries": test.queries if cell.protocol == "episodic" else USUAL["queries"],
        **{"eval_seed": test.seed, "traces": test.traces, "test_curve": validation.test_curve},
        **{"validations": validation.times, "validation_episodes": validation.episodes},
        **compute.model_dump(exclude={"device", "graphs"}),
        "graphs": compute.graphs if compute.device == "cuda" else USUAL["graphs"],
    }
    changes = {key: value for key, value in suite.items() if value != USUAL[key]}
    for key in first.changed:
        # A suite has a key of this name too, which is about the data.
        changes[f"{cell.method}.{key}" if key == "quarter_turns" else key] = cell.settings[key]
    changes.pop("steps", None)
    options: list[tuple[str, object]] = [
        *(first.inputs or [("dataset", cell.dataset.name)]),
        *[("protocol", cell.protocol)] * (cell.protocol != "episodic"),
        *[("method", cell.method), ("task", cell.task)],
        *(("seed", record.cell.seed) for record in entry.records),
        *[("steps", cell.settings.get("steps"))] * ("steps" in cell.settings),
        *[("episodes", test.episodes), ("device", compute.device)],
        *(("set", f"{key}={_typed(value)}") for key, value in changes.items()),
    ]
    words = (word for name, value in options for word in (f"--{name}", str(value)))
    return shlex.join(["kshotbench", "run", *words])


def _typed(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value)
