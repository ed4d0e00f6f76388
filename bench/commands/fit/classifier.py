"""The classifier that `fit` makes and `load` opens."""

from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from kshotbench.bench.commands.fit import encoders
from kshotbench.bench.commands.fit.decision import Decision
from kshotbench.bench.commands.fit.encoders import Encoder, preparation_for
from kshotbench.bench.commands.fit.export import export, require_onnx
from kshotbench.bench.commands.fit.progress import progress
from kshotbench.bench.commands.labels import check_top, likeliest, require_kind
from kshotbench.bench.store import fitted
from kshotbench.bench.store.fitted import About, Summary
from kshotbench.datasets.custom import new_inputs
from kshotbench.datasets.custom.examples import Examples
from kshotbench.datasets.episodes.render import to_unit
from kshotbench.datasets.io import depth
from kshotbench.errors import InputError

VECTORS_AT_ONCE = 4096
MODEL_FILES = "model/"
"""In a fitted file, the tensors with this prefix are the bytes of a model's own files."""


class Classifier(nn.Module):
    """Labels images or vectors. Keep it between calls of `predict`: the model stays loaded."""

    def __init__(self, about: About, encoder: Encoder, decision: Decision) -> None:
        super().__init__()
        self.about, self.network, self.decision = about, encoder.network, decision
        self._model_files = encoder.files
        self.mistakes: pd.DataFrame | None = None
        """The examples that `fit` got wrong, with their paths. A file does not keep them."""
        self.eval()

    @property
    def classes(self) -> list[str]:
        return self.about.classes

    @property
    def summary(self) -> Summary:
        return self.about.summary

    @property
    def input_shape(self) -> tuple[int, ...]:
        spec = self.about.encoder
        return (self.about.features,) if spec.kind == "vectors" else (3, spec.side, spec.side)

    def confusion_matrix(self) -> pd.DataFrame:
        """How often an input of the row's class was given the column's."""
        counts = np.zeros((len(self.classes),) * 2, np.int64)
        for own, answer, count in self.summary.confusions.counts:
            counts[own, answer] = count
        return pd.DataFrame(counts, self.classes, self.classes)

    def forward(self, inputs: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Prepared inputs [B,*input_shape] -> probabilities [B,N], known [B] and novelty [B]"""
        probabilities, novelty = self.decision(self.network(inputs))
        return probabilities, novelty <= 0, novelty

    @torch.inference_mode()
    def predict(self, images: object, *, top: int = 1, novelty: bool = False) -> pd.DataFrame:
        """The `path`, `label` and `probability` of each input, and whether it is `known`.

        `images` is a file, a folder, a PIL image, an array or a tensor, or a list of those. `top`
        adds the next likeliest labels, as `label_2`, `probability_2` and so on. `novelty` adds the
        column that decides `known`, which is above 0 for an input of none of the classes.
        """
        check_top(top)
        results, device = [], self.decision.weight.device
        with ExitStack() as stack:
            parts = new_inputs.queries(images, len(self.input_shape), stack)
            require_kind(parts, self.input_shape)
            paths, done = [path for part in parts for path in part.shown_names], 0
            report = stack.enter_context(progress("Labelling")) if len(paths) > 1 else None
            for batch in (batch for part in parts for batch in self._batches(part)):
                probabilities, *verdicts = self(to_unit(batch.to(device)))
                results.append([*probabilities.topk(min(top, len(self.classes))), *verdicts])
                done += len(batch)
                if report:
                    report(done / len(paths))
        best, choices, known, scores = (torch.cat(own) for own in zip(*results, strict=True))
        verdict = {"known": known.tolist()} | ({"novelty": scores.tolist()} if novelty else {})
        return likeliest(paths, self.classes, best, choices, verdict)

    def _batches(self, part: Examples) -> Iterator[Tensor]:
        if part.are_vectors:
            vectors = torch.from_numpy(np.stack(part.vectors(self.about.columns)))
            yield from vectors.split(VECTORS_AT_ONCE)
            return
        value_range = self.about.value_range or depth.widened(part.value_range)
        how = replace(preparation_for(self.about.encoder), value_range=value_range)
        yield from map(torch.from_numpy, part.batches(how))

    def save(self, path: str | Path, examples: Tensor | None = None) -> None:
        """As .safetensors, or as .onnx. The latter is first checked on prepared `examples`."""
        path = check_destination(path)
        if path.suffix == ".onnx":
            export(self, self.about, self.input_shape, examples, path)
            return
        files = {MODEL_FILES + name: content for name, content in self._model_files().items()}
        fitted.save(self.about, self.decision.state_dict() | files, path)

    @classmethod
    def open(cls, path: Path, device: torch.device) -> Self:
        about, tensors = fitted.load(path)
        names = [name for name in tensors if name.startswith(MODEL_FILES)]
        files = {name.removeprefix(MODEL_FILES): tensors.pop(name) for name in names}
        try:
            decision = Decision(tensors, about.encoder.unit_length)
            (probabilities,), _ = decision(decision.centre[None])
        except (KeyError, RuntimeError):
            raise fitted.damaged(path) from None
        if (len(decision.centre), len(probabilities)) != (about.features, len(about.classes)):
            raise fitted.damaged(path)
        return cls(about, encoders.restore(about.encoder, files), decision).to(device)


def check_destination(given: str | Path) -> Path:
    path = Path(given).expanduser()
    if path.suffix not in (".safetensors", ".onnx") or path.is_dir():
        raise InputError(
            f"Cannot write a classifier to {given}. Name a .safetensors or .onnx file."
        )
    if path.suffix == ".onnx":
        require_onnx()
    return path
