"""`fit`: the benchmark applied to one problem, and its winner as a classifier."""

import logging
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryFile
from typing import Annotated, NamedTuple

import numpy as np
import pandas as pd
import torch
from pydantic import Field
from torch import Tensor

from kshotbench.bench.cell.hardware import choose_device
from kshotbench.bench.commands.fit import encoding, report
from kshotbench.bench.commands.fit.calibration import exact_interval
from kshotbench.bench.commands.fit.classifier import Classifier, check_destination
from kshotbench.bench.commands.fit.decision import Decision, Scaling, decide
from kshotbench.bench.commands.fit.encoders import build, names_to_try, preparation_for
from kshotbench.bench.commands.fit.encoding import Part
from kshotbench.bench.commands.fit.progress import progress
from kshotbench.bench.commands.fit.selection import Answers, Labelled, Selection, select
from kshotbench.bench.spec.suite import validate
from kshotbench.bench.store import fitted
from kshotbench.bench.store.fitted import About, Summary, Tried
from kshotbench.bench.store.records import Confusions
from kshotbench.console import messages
from kshotbench.datasets.adjusting import IMAGE_OPTIONS
from kshotbench.datasets.custom import new_inputs
from kshotbench.datasets.custom.examples import Examples
from kshotbench.datasets.custom.listing import Listing
from kshotbench.datasets.episodes.render import to_unit
from kshotbench.datasets.io import depth
from kshotbench.datasets.options import Options
from kshotbench.errors import InputError
from kshotbench.methods.layers.encoders import HUB

log = logging.getLogger("kshotbench")

DOUBTFUL_ODDS = 20
"""A label is likely wrong if another class is this many times as probable."""
CHECKED_EXAMPLES = 4
MOST_FOR_BOTH_FRAMINGS = 100
"""So few images are quick to encode twice: whole, and cut down to their centres."""


class Settings(Options):
    false_rejections: Annotated[float, Field(gt=0, le=50)] = 5
    """The percentage of inputs of the classes themselves for which `known` is to be false."""
    resolution: Annotated[int, Field(ge=0, le=1024)] = 0
    crop: bool | Annotated[list[bool], Field(min_length=1)] | None = None
    """These two are as for the method `pretrained`. A list of values for `crop` is compared."""


class Fitted(NamedTuple):
    selection: Selection
    decision: Decision
    false_rejections: float
    """As a share."""


def fit(
    data: object,
    out: str | Path | Sequence[str | Path] = (),
    *,
    encoders: str | Sequence[str] = (),
    settings: Mapping[str, object] | None = None,
    device: str | None = None,
    quiet: bool = False,
) -> Classifier:
    """Compare encoders and heads on `data` by cross-validation, and return the best classifier.

    `data` is the path of a dataset, such as a folder with a folder for each class, or (input,
    label) pairs, or a mapping from "train" and "test" to such pairs. `out` names .safetensors or
    .onnx files to write, and a report is then written beside the first. `encoders` are `hub:NAME`
    and `pixels`, or for vectors `unit` and `standardised`.
    """
    paths = list(map(_destination, [out] if isinstance(out, str | Path) else out or ()))
    chosen, target = validate(Settings, settings or {}, "Settings"), choose_device(device)
    title = Path(data).expanduser().resolve().name if isinstance(data, str | Path) else "the data"
    with messages(quiet), ExitStack() as stack, torch.no_grad():
        listing = new_inputs.labelled(data, chosen, stack)
        encoding.require_enough_items(title, listing.items)
        wanted = [encoders] if isinstance(encoders, str) else encoders
        classifier, mistakes = _fit(title, listing, wanted, chosen, target)
        for path in sorted(paths, key=lambda path: path.suffix == ".onnx"):
            classifier.save(
                path, _prepared(listing, classifier) if path.suffix == ".onnx" else None
            )
        if paths:
            page = paths[0].with_suffix(".report.html")
            report.write_page(title, classifier, Examples(listing.only(mistakes)), page)
            log.info("The classifier is %s, and its report is %s", paths[0], page)
    return classifier


def _destination(given: str | Path) -> Path:
    """Refused now rather than after the work."""
    path = check_destination(given)
    if path.suffix == ".safetensors" and path.is_file() and not fitted.holds_classifier(path):
        raise InputError(f"{given} exists, and is no fitted classifier. Choose another name.")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        TemporaryFile(dir=path.parent).close()
    except OSError as error:
        raise InputError(f"Cannot write {given}: {error.strerror}. Choose another.") from None
    return path


def _fit(
    title: str, listing: Listing, wanted: Sequence[str], settings: Settings, device: torch.device
) -> tuple[Classifier, list[int]]:
    """The classifier, and the place in the listing of each of its mistakes."""
    examples = Examples(listing)
    names = names_to_try(wanted, examples)
    _refuse_idle(settings, names)
    value_range = None if examples.are_vectors else examples.value_range
    if not listing.tree:
        value_range = depth.widened(value_range)
    encoders = build(names, settings.resolution, _crops(settings, examples), device)
    features, thumbnails = encoding.encode(examples, [*encoders.values()], value_range, device)
    classes, train, test = encoding.divide(title, listing.items, thumbnails, settings, device)
    result = fit_features(
        {name: own[train.places] for name, own in features.items()},
        {name: encoder.spec.unit_length for name, encoder in encoders.items()},
        train.data,
        settings.false_rejections / 100,
    )
    best = result.selection.best.encoder
    answered = [(train, result.selection.answers)]
    if test:
        probabilities, _ = result.decision(features[best][test.places])
        answered.append((test, Answers.of(probabilities, test.data.labels)))
    about = About(
        classes=classes,
        encoder=encoders[best].spec,
        features=features[best].shape[1],
        value_range=value_range,
        columns=listing.features,
        summary=_summary(result, classes, train, *answered[-1]),
        version=version("kshotbench"),
    )
    classifier = Classifier(about, encoders[best], result.decision)
    mistakes = _mistakes(answered, classes, examples.shown_names)
    classifier.mistakes = mistakes.reset_index(drop=True)
    return classifier, mistakes.index.tolist()


def fit_features(
    features: Mapping[str, Tensor],
    unit_length: Mapping[str, bool],
    data: Labelled,
    false_rejections: float,
) -> Fitted:
    """All that follows the encoding, from each encoder's features [n,F] of the examples."""
    scalings = {name: Scaling.of(own, unit_length[name]) for name, own in features.items()}
    scaled = {name: scalings[name](own) for name, own in features.items()}
    with progress("Comparing heads") as report_share:
        selection = select(scaled, data, report_share)
        best = selection.best
        decision, rate = decide(
            best, scalings[best.encoder], scaled[best.encoder], data, false_rejections
        )
    return Fitted(selection, decision, rate)


def _refuse_idle(settings: Settings, encoders: Sequence[str]) -> None:
    for name in sorted(settings.model_fields_set.intersection(IMAGE_OPTIONS)):
        raise InputError(f"{name} has no effect on `fit`. For a model's size, set resolution.")
    if not any(name.startswith(HUB) for name in encoders):
        for name in sorted(settings.model_fields_set & {"resolution", "crop"}):
            raise InputError(f"{name} has no effect without an encoder from the hub. Leave it out.")


def _crops(settings: Settings, examples: Examples) -> list[bool]:
    """The values of `crop` to compare.

    Square images fill a model's input as they are. Others are cut down as the model's authors do,
    and are tried whole as well where that is quick.
    """
    if settings.crop is not None:
        return sorted(set(settings.crop)) if isinstance(settings.crop, list) else [settings.crop]
    if examples.are_vectors or examples.survey.all_square:
        return [False]
    return [True, False] if len(examples.names) <= MOST_FOR_BOTH_FRAMINGS else [True]


def _summary(
    result: Fitted, classes: list[str], train: Part, scored: Part, answers: Answers
) -> Summary:
    """`scored` is the user's test inputs if there are such, and else the examples again."""
    selection, data = result.selection, scored.data
    accuracy, (low, high) = data.accuracy(answers.choices), selection.interval
    if scored is not train:
        low, high = exact_interval(accuracy, float(data.sizes.sum()))
    pairs = Counter(zip(data.labels.tolist(), answers.choices.tolist(), strict=True))
    tried = [
        Tried(
            encoder=own.encoder,
            head=own.head.title,
            accuracy=100 * train.data.accuracy(own.answers.choices),
            loss=own.calibration.loss,
        )
        for own in sorted(selection.candidates, key=lambda own: own.calibration.loss)
    ]
    return Summary(
        accuracy=100 * accuracy,
        interval=(100 * low, 100 * high),
        examples=len(train.places),
        held_out=0 if scored is train else len(scored.places),
        folds=train.data.fold_count,
        head=selection.best.head.title,
        false_rejections=100 * result.false_rejections,
        confusions=Confusions(classes=classes, counts=sorted((*k, n) for k, n in pairs.items())),
        tried=tried,
        curve=[(shots, 100 * share) for shots, share in selection.curve],
    )


def _mistakes(
    answered: Sequence[tuple[Part, Answers]], classes: list[str], paths: list[str]
) -> pd.DataFrame:
    """The surest first, indexed by their places in the listing."""
    places = np.concatenate([part.places for part, _ in answered])
    columns = [(part.data.labels, *answers) for part, answers in answered]
    labels, choices, confidence, of_label = (
        torch.cat(own).cpu().numpy() for own in zip(*columns, strict=True)
    )
    names = np.array(classes, object)
    frame = pd.DataFrame(
        {
            "path": [paths[place] for place in places],
            **{"label": names[labels], "answer": names[choices], "probability": confidence},
            "probability_of_label": of_label,
            "likely_wrong_label": confidence > DOUBTFUL_ODDS * of_label,
        },
        places,
    )
    wrong: pd.DataFrame = frame[labels != choices]
    return wrong.sort_values(
        ["likely_wrong_label", "probability_of_label"], ascending=[False, True]
    )


def _prepared(listing: Listing, classifier: Classifier) -> Tensor:
    """A few of the user's inputs, as the classifier's `forward` takes them."""
    places = np.linspace(0, len(listing.items) - 1, CHECKED_EXAMPLES).astype(int).tolist()
    examples, about = Examples(listing.only(places)), classifier.about
    if examples.are_vectors:
        return torch.from_numpy(np.stack(examples.arrays))
    how = replace(preparation_for(about.encoder), value_range=about.value_range)
    return to_unit(torch.from_numpy(np.stack(examples.prepared(how))))
