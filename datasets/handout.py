"""Batches in the shapes of the CS330 handout."""

from collections import Counter
from pathlib import Path

import torch
from torch import Tensor
from torch.nn.functional import one_hot

from kshotbench.datasets import catalog
from kshotbench.datasets.bank import SPLITS, Split
from kshotbench.datasets.episodes.keys import stream
from kshotbench.datasets.episodes.render import Renderer
from kshotbench.datasets.episodes.sampler import Sampler
from kshotbench.errors import unknown


class HomeworkSampler:
    """`dataset` is a dataset's name, or the path of the students' `omniglot_resized`."""

    def __init__(
        self, ways: int, shots: int, dataset: str | Path = "omniglot:homework", seed: int = 0
    ) -> None:
        self.ways, self.shots, self.seed = ways, shots, seed
        self.bank = catalog.load(str(dataset))
        self.render = Renderer(self.bank, torch.device("cpu"))
        self.samplers = {split: Sampler(self.bank, split, turn=False) for split in SPLITS}
        self.drawn: Counter[Split] = Counter()

    def sample(self, split: Split, batch: int) -> tuple[Tensor, Tensor]:
        """The split's next episodes: images [B,K+1,N,784] and one-hot labels [B,K+1,N,N].

        Each round is shuffled. The last holds the queries, whose labels a model must not see.
        """
        if split not in SPLITS:
            raise unknown("split", split, SPLITS)
        self.bank.require(split, self.ways, self.shots + 1, turn=False)
        keys = stream("handout", split, self.seed, start=self.drawn[split], count=batch)
        self.drawn[split] += batch
        draw = self.samplers[split].rounds(keys, self.ways, self.shots + 1)
        shape = (batch, self.shots + 1, self.ways, -1)
        labels = one_hot(draw.labels, self.ways).float()
        return self.render.plain(draw).view(shape), labels.view(shape)
