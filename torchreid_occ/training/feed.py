"""Our training batches, in the shape of the data manager that an engine takes."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch

from torchreid_occ.data.loader import Batch, BatchLoader
from torchreid_occ.images import Normalise


class Stopped(Exception):
    """Raised between two steps, once `Feed.stopping` is set."""


@dataclass
class Feed:
    batches: BatchLoader
    num_train_pids: int
    normalise: Normalise | None = None
    """For the stock engine. Ours normalises on the device."""
    epoch: int = 0
    first_step: int = 0
    stopping: bool = False
    test_loader: dict[str, Any] = field(default_factory=dict)

    @property
    def train_loader(self) -> "Feed":
        return self

    def __len__(self) -> int:
        return self.batches.steps(self.epoch)

    def __iter__(self) -> Iterator[Batch]:
        sampler = self.batches.sampler
        for step, batch in enumerate(self.batches.epoch(self.epoch, self.first_step), self.first_step):
            if self.stopping:
                self.first_step = step
                raise Stopped
            # Seeding every step lets a resumed run draw what an unbroken one would have.
            torch.manual_seed(
                np.random.SeedSequence([sampler.seed, self.epoch, step, sampler.rank]).generate_state(1)[0]
            )
            yield batch if self.normalise is None else {**batch, "img": self.normalise(batch["img"])}
        self.first_step = 0
