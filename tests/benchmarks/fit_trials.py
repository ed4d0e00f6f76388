"""Check what `fit` states against held-out inputs, over many random draws of its examples.

    python tests/benchmarks/fit_trials.py DATA --shots 5 16 [--strangers 4] [--draws 100]

DATA is a folder of images or a file of vectors. Its inputs are encoded once, and each draw then
goes through `fit_features`, which is all of `fit` that follows the encoding.
"""

import argparse
from contextlib import ExitStack

import numpy as np
import pandas as pd
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from torch.nn.functional import normalize

from kshotbench.bench.commands.fit import api, encoders, encoding
from kshotbench.bench.commands.fit.selection import Labelled
from kshotbench.datasets.custom import new_inputs
from kshotbench.datasets.custom.examples import Examples

CPU = torch.device("cpu")
BINS = 10


def encoded(path):
    """The features under each of the default encoders, their scalings, and the labels."""
    settings = api.Settings()
    with ExitStack() as stack:
        listing = new_inputs.labelled(path, settings, stack)
        examples = Examples(listing)
        is_oblong = not examples.are_vectors and not examples.survey.all_square
        names = encoders.names_to_try([], examples)
        built = encoders.build(names, 0, [True, False] if is_oblong else [False], CPU)
        features, thumbnails = encoding.encode(examples, [*built.values()], None, CPU)
        _, part, _ = encoding.divide(path, listing.items, thumbnails, settings, CPU)
    distinct = np.unique(part.data.sets, return_index=True)[1]
    return (
        {name: own[part.places[distinct]] for name, own in features.items()},
        {name: own.spec.unit_length for name, own in built.items()},
        part.data.labels[distinct].numpy(),
    )


def offered(features, count):
    """`fit` tries oblong images whole only if they are few."""
    if count <= api.MOST_FOR_BOTH_FRAMINGS:
        return list(features)
    return [name for name in features if f"{name} (centre)" not in features]


def calibration_error(confidence, correct):
    bins = np.minimum(confidence * BINS, BINS - 1).astype(int)
    return np.abs(np.bincount(bins, confidence - correct)).sum() / len(correct)


def trial(features, unit_length, labels, shots, strangers, seed):
    random = np.random.default_rng(seed)
    classes = random.permutation(labels.max() + 1)
    labels, count = classes.argsort()[labels], len(classes) - strangers
    train = np.concatenate(
        [random.permutation(np.flatnonzero(labels == own))[:shots] for own in range(count)]
    )
    held_out = np.setdiff1d(np.flatnonzero(labels < count), train)
    data = Labelled(torch.from_numpy(labels[train]), torch.arange(len(train)), count)
    examples = {name: features[name][train] for name in offered(features, len(train))}
    selection, decision, stated_rate = api.fit_features(examples, unit_length, data, 0.05)
    probabilities, novelty = decision(features[selection.best.encoder])
    confidence, answers = (own.numpy() for own in probabilities[held_out].max(1))
    correct, (low, high) = answers == labels[held_out], selection.interval
    result = {
        "fit": correct.mean(),
        "stated": selection.curve[-1][1],
        "covered": low <= correct.mean() <= high,
        "calibration error": calibration_error(confidence, correct),
        "stated rejections": stated_rate,
        "false rejections": (novelty[held_out] > 0).float().mean().item(),
    }
    plain = next(iter(features.values()))
    for name, inputs, c in [("sklearn", plain, 1), ("sklearn, unit", normalize(plain), 100)]:
        theirs = LogisticRegression(C=c, max_iter=1000).fit(inputs[train].numpy(), labels[train])
        result[name] = theirs.score(inputs[held_out].numpy(), labels[held_out])
    if strangers:
        unseen = np.setdiff1d(np.arange(len(labels)), train)
        result["AUROC"] = roc_auc_score(labels[unseen] >= count, novelty[unseen])
    return result, confidence, correct


@torch.no_grad()
def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data")
    parser.add_argument("--shots", type=int, nargs="+", default=[5, 16])
    parser.add_argument("--strangers", type=int, default=0, help="classes to hold out whole")
    parser.add_argument("--draws", type=int, default=100)
    options = parser.parse_args()
    data = encoded(options.data)
    print(
        f"{len(data[2]):,} inputs of {data[2].max() + 1} classes. Means of the draws, in percent:"
    )
    for shots in options.shots:
        draws = [trial(*data, shots, options.strangers, seed) for seed in range(options.draws)]
        results, confidence, correct = zip(*draws, strict=True)
        means = pd.DataFrame(results).mean()
        means["pooled calibration error"] = calibration_error(
            np.concatenate(confidence), np.concatenate(correct)
        )
        print(f"\n{shots} shots\n{(100 * means).round(1).to_string()}", flush=True)


if __name__ == "__main__":
    main()
