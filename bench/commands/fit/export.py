"""A classifier as one ONNX file, which is written only once onnxruntime gives the same answers."""

import json
import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from kshotbench.bench.store.fitted import About
from kshotbench.errors import InputError
from kshotbench.files import replacing

log = logging.getLogger("kshotbench")

OUTPUTS = ("probabilities", "known", "novelty")
TOLERANCE = 5e-3


def require_onnx() -> None:
    if not all(map(find_spec, ("onnx", "onnxscript", "onnxruntime"))):
        raise InputError('ONNX needs an extra. Install it: pip install ".[onnx]" in the checkout.')


@torch.no_grad()
def export(
    classifier: nn.Module, about: About, shape: tuple[int, ...], examples: Tensor | None, path: Path
) -> None:
    """The graph takes prepared inputs [B,*shape], for any B. It is checked on noise too."""
    log.info("Exporting %s.", path)
    device = next(classifier.buffers()).device
    noise = torch.rand(3, *shape, generator=torch.Generator().manual_seed(0))
    inputs = noise if examples is None else torch.cat([examples.cpu(), noise[:1]])
    try:
        with _silenced():
            program = torch.onnx.export(
                classifier,
                (noise[:2].to(device),),
                input_names=["inputs"],
                output_names=OUTPUTS,
                dynamic_shapes=({0: "batch"},),
                verbose=False,
            )
            assert program
            # The exporter notes the source line of each operation, with this machine's paths.
            import_module("onnx_ir.passes.common").ClearMetadataAndDocStringPass()(program.model)
            program.model.metadata_props.update(_metadata(about))
            content = program.model_proto.SerializeToString()
        session = import_module("onnxruntime").InferenceSession(
            content, providers=["CPUExecutionProvider"]
        )
        found = session.run(None, {"inputs": inputs.numpy()})
    except Exception as error:  # The libraries raise errors of every kind.
        raise InputError(
            f"{about.encoder.name} cannot be exported to ONNX ({type(error).__name__}). "
            "Write a .safetensors file, or try another encoder."
        ) from error
    for name, theirs, ours in zip(OUTPUTS, found, classifier(inputs.to(device)), strict=True):
        if name != "known" and not np.allclose(theirs, ours.cpu().numpy(), TOLERANCE, TOLERANCE):
            raise InputError(
                f"onnxruntime gives other {name} than PyTorch, so {path} was not written. "
                "Write a .safetensors file, or try another encoder."
            )
    with replacing(path) as file:
        file.write(content)


def _metadata(about: About) -> dict[str, str]:
    spec, summary = about.encoder, about.summary
    values: dict[str, object] = {"classes": about.classes, "encoder": spec.model or spec.name}
    if spec.kind == "vectors":
        values["columns"] = about.columns
    else:
        values |= {"side": spec.side, "framing": "crop" if spec.crop else "pad"}
        values["value_range"] = about.value_range
    values |= summary.model_dump(include={"accuracy", "interval", "false_rejections"})
    return {key: json.dumps(value) for key, value in values.items()}


@contextmanager
def _silenced() -> Iterator[None]:
    """The exporter warns of optional libraries and of its own deprecations."""
    logger = logging.getLogger("torch.onnx")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logger.setLevel(level)
