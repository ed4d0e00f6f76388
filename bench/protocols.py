"""Protocols: what a method is shown, and what it is scored on.

Everything that knows a query's label is here. A method is handed only new tensors, so it cannot
reach the rest of an episode through a view.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, one_hot

from kshotbench.datasets.keys import Keys, distinct, fold
from kshotbench.datasets.render import Renderer
from kshotbench.datasets.sampler import Draw, Sampler
from kshotbench.methods.base import LETTERS, Method, Task

STEP_WEIGHT = 10
"""A recurrent state and its waiting images count as this many images in sizing a batch."""


class Answers(NamedTuple):
    logits: Tensor
    """[B,T,letters,N]. A label that is not a string has one letter."""
    targets: Tensor
    """[B,T,letters]"""
    draws: tuple[Draw, ...]
    """The episodes. The last draw is what was asked."""

    def loss(self) -> Tensor:
        return cross_entropy(self.logits.float().flatten(0, 2), self.targets.flatten())

    def correct(self) -> Tensor:
        """[B,T]. An answer with a NaN in it, as from an inner loop that diverged, is wrong."""
        return ((self.logits.argmax(-1) == self.targets) & ~self.logits.isnan().any(-1)).all(-1)


@dataclass(frozen=True)
class Feed:
    """Episodes of one task from one split. Each function takes a key for each episode."""

    task: Task
    sampler: Sampler
    renderer: Renderer
    queries: int
    augment: float
    precision: torch.dtype

    @property
    def images_at_once(self) -> int:
        """The most images of one episode that a method is handed at once when it is scored."""
        return self.task.ways * max(self.task.shots, self.queries)

    def ask(self, model: Method, keys: Keys) -> Answers:
        raise NotImplementedError

    def _images(self, draw: Draw, keys: Keys) -> Tensor:
        return self.renderer(draw, fold(keys, [99]), self.augment)

    def _labels(self, draw: Draw) -> Tensor:
        return torch.tensor(draw.labels, device=self.renderer.device)

    def _autocast(self) -> torch.autocast:
        device = self.renderer.device.type
        return torch.autocast(device, torch.bfloat16, self.precision == torch.bfloat16)


class Episodic(Feed):
    """N-way K-shot: adapt to the support set, then answer each query on its own."""

    def ask(self, model: Method, keys: Keys) -> Answers:
        support, query = self.sampler.episodes(keys, self.task.ways, self.task.shots, self.queries)
        examples, questions = self._images(support, keys), self._images(query, keys)
        with self._autocast():
            logits = model.predict(model.adapt(examples, self._labels(support)), questions)
        _expect("predict", logits, (*query.labels.shape, self.task.ways), "[B,Q,N]")
        return Answers(logits[:, :, None], self._labels(query)[..., None], (support, query))


class Sequential(Feed):
    """CS330: K labelled rounds, then N queries with zero labels through the same state."""

    @property
    def images_at_once(self) -> int:
        return STEP_WEIGHT

    def ask(self, model: Method, keys: Keys) -> Answers:
        ways = self.task.ways
        draw = self.sampler.rounds(keys, ways, self.task.shots + 1)
        labels = self._labels(draw)
        shown = one_hot(labels, ways).float()
        shown[:, -ways:] = 0
        logits = self._unroll(model, self._images(draw, keys), shown)
        return Answers(logits[:, -ways:, None], labels[:, -ways:, None], (draw,))

    def _unroll(self, model: Method, images: Tensor, shown: Tensor) -> Tensor:
        """Scoring goes a step at a time, because later labels can hold earlier answers."""
        with self._autocast():
            if model.training and model.has("sequence"):
                return model.sequence(images, shown)
            return step_through(model, images, shown)


class Online(Sequential):
    """Santoro et al.: each image comes with the label of the one before, and each is scored."""

    def ask(self, model: Method, keys: Keys) -> Answers:
        task = self.task
        draw = self.sampler.stream(keys, task.ways, task.length)
        if task.strings:
            words = distinct(fold(keys, [5]), LETTERS**LETTERS, task.ways)
            spelt = np.take_along_axis(words, draw.labels, 1)[..., None]
            letters = spelt // LETTERS ** np.arange(LETTERS) % LETTERS
            targets, choices = torch.tensor(letters, device=self.renderer.device), LETTERS
        else:
            targets, choices = self._labels(draw)[..., None], task.ways
        shown = one_hot(targets, choices).flatten(2).float().roll(1, 1)
        shown[:, 0] = 0
        logits = self._unroll(model, self._images(draw, keys), shown)
        return Answers(logits.unflatten(2, (-1, choices)), targets, (draw,))


def step_through(model: Method, images: Tensor, labels: Tensor) -> Tensor:
    """images [B,T,C,H,W], labels [B,T,L] -> logits [B,T,L]"""
    state, outputs = None, []
    for image, label in zip(images.unbind(1), labels.unbind(1), strict=True):
        logits, state = model.step(state, image.clone(), label.clone())
        _expect("step", logits, label.shape, "[B,L]")
        outputs.append(logits)
    return torch.stack(outputs, 1)


class Flat(Feed):
    """Pretraining: single images, labelled with their training class."""

    def ask(self, model: Method, keys: Keys) -> Answers:
        draw = self.sampler.flat(keys)
        images = self._images(draw, keys)[:, 0]
        with self._autocast():
            logits = model.classify(images)
        _expect("classify", logits, (len(images), self.sampler.classes), "[B,task.train_classes]")
        return Answers(logits[:, None, None], self._labels(draw)[..., None], (draw,))


def _expect(function: str, logits: Tensor, shape: tuple[int, ...], names: str) -> None:
    found = list(logits.shape) if isinstance(logits, Tensor) else type(logits).__name__
    if found != list(shape):
        raise ValueError(f"{function} must return logits {names} = {list(shape)}, not {found}.")


PROTOCOLS: dict[str, type[Feed]] = {
    "episodic": Episodic,
    "sequential": Sequential,
    "online": Online,
}
