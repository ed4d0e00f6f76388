"""The code that a grid's cells run: its fingerprints, and what a worker needs to load it."""

from pathlib import Path
from typing import Any

from kshotbench.bench.run import ledger
from kshotbench.bench.run.fingerprint import fingerprint, is_importable
from kshotbench.bench.run.worker_setup import PluginFile, Setup
from kshotbench.methods.contract.base import Method, Settings
from kshotbench.methods.contract.plugins import plugins_of
from kshotbench.methods.layers import hub


class Code:
    """A part is a method's class, an encoder's function or an augmentation."""

    def __init__(self, out: Path | None) -> None:
        """`out` is the results folder, whose ledger knows the files that each part loads."""
        self.out = out
        self._fingerprints: dict[object, tuple[str, str]] = {}
        self._hub_models: dict[str, str] = {}
        self._setups: dict[tuple[object, ...], Setup] = {}

    def of(self, *parts: object) -> list[str]:
        return [self._both(part)[1] for part in parts if part]

    def inputs(self, cls: type[Method], config: Settings) -> str:
        """A digest of what the method says that it reads, and of a model from the hub."""
        encoder = str(getattr(config, "encoder", ""))
        if encoder.startswith("hub:") and encoder not in self._hub_models:
            hub.check(name := encoder.removeprefix("hub:"))
            self._hub_models[encoder] = hub.digest_of(name)
        return cls.inputs(config) + self._hub_models.get(encoder, "")

    def setup(self, *given: Any) -> Setup:
        """The first part is the method's class."""
        if given not in self._setups:
            parts = list(dict.fromkeys(filter(None, given)))
            users = [part for part in parts if not part.__module__.startswith("kshotbench.")]
            self._setups[given] = Setup(
                plugins=list(map(PluginFile.of, plugins_of(*parts))),
                imported={
                    f"{part.__module__}:{part.__qualname__}": self._both(part)[0]
                    for part in parts
                    if is_importable(part) and not plugins_of(part)
                },
                ledgers=self.of(*(users or parts[:1])),
                package=users[0].__module__.partition(".")[0] if users else "",
            )
        return self._setups[given]

    def _both(self, part: object) -> tuple[str, str]:
        """The part's fingerprint, and the same as the ledger revises it."""
        if part not in self._fingerprints:
            plain = fingerprint(part)
            self._fingerprints[part] = plain, ledger.revised(plain, self.out) if self.out else plain
        return self._fingerprints[part]
