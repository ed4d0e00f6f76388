"""`list`: all that can be named in a suite or on the command line."""

import re
import textwrap
from collections.abc import Iterator, Mapping

from kshotbench.bench.cell.protocols import PROTOCOLS
from kshotbench.bench.spec.suite_files import built_in
from kshotbench.datasets.catalog import DATASETS
from kshotbench.methods.contract.base import Task, Training
from kshotbench.methods.contract.discovery import entries
from kshotbench.methods.contract.search import space

EXAMPLE = Task(ways=5, shots=1, image_shape=(1, 28, 28))


def listing() -> Iterator[str]:
    common = Training().model_dump()
    yield "Settings of every trained method"
    yield _line("", _pairs(common, {}))
    yield _line("", f"`tune` varies {', '.join(space(Training))}, and the settings marked ~.")
    yield "\nMethods, with their own settings at 5w1s. A variant shows what it changes."
    resolved: dict[str, dict[str, object]] = {}
    for name, entry in entries().items():
        fields = entry.cls.Config.model_fields
        values = resolved[name] = {k: f.default for k, f in fields.items()} | entry.defaults(
            EXAMPLE
        )
        parent = name.partition(":")[0]
        text = _pairs(values, resolved.get(parent, common) if parent != name else common)
        for key in space(entry.cls.Config).keys() - common.keys():
            text = re.sub(rf"\b{key}=", f"~{key}=", text)
        if parent == name and entry.cls.has("step"):
            text = f"(all protocols) {text}"
        yield _line(name, f"{text} {entry.cls.unavailable()}")
    for title, names in (("Protocols", PROTOCOLS), ("Datasets", DATASETS), ("Suites", built_in())):
        yield f"\n{title}"
        yield _line("", " ".join(names))


def _pairs(values: Mapping[str, object], usual: Mapping[str, object]) -> str:
    return " ".join(f"{k}={v}" for k, v in values.items() if k not in usual or usual[k] != v)


def _line(name: str, text: str) -> str:
    head = f"  {name:<25} " if name else "  "
    lines = textwrap.wrap(
        text, 80, initial_indent=head, subsequent_indent=" " * len(head), break_on_hyphens=False
    )
    return "\n".join(lines) or head.rstrip()
