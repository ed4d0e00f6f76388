"""What `predict` does alike for a trained run and for a fitted classifier."""

from collections.abc import Mapping, Sequence

import pandas as pd
from torch import Tensor

from kshotbench.datasets.custom.examples import Examples
from kshotbench.errors import InputError


def check_top(top: int) -> None:
    if top < 1:
        raise InputError(f"Cannot give the top {top} labels. Ask for 1 or more.")


def require_kind(parts: Sequence[Examples], shape: tuple[int, ...]) -> None:
    """Refuse inputs that a model of inputs of this shape cannot take."""
    wanted = "images" if len(shape) == 3 else f"vectors of {shape[0]}"
    for part in parts:
        found = f"vectors of {len(part.arrays[0])}" if part.are_vectors else "images"
        if found != wanted:
            raise InputError(f"This model takes {wanted}, not {found} such as {part.names[0]}.")


def likeliest(
    paths: Sequence[str],
    classes: Sequence[str],
    probabilities: Tensor,
    choices: Tensor,
    verdict: Mapping[str, object] | None = None,
) -> pd.DataFrame:
    """From each input's top labels and their probabilities [n,top]. `verdict` follows the first."""
    columns: dict[str, object] = {"path": paths}
    for rank in range(choices.shape[1]):
        suffix = f"_{rank + 1}" if rank else ""
        columns[f"label{suffix}"] = [classes[index] for index in choices[:, rank].tolist()]
        columns[f"probability{suffix}"] = probabilities[:, rank].tolist()
        columns |= verdict or {}
    return pd.DataFrame(columns)
