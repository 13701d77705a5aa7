"""Training batches: decoded once within a memory budget, and augmented as whole uint8 batches."""

import multiprocessing.util
import os
import signal
import sys
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import cv2
import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset

from torchreid_occ.console import progress
from torchreid_occ.data.augmentation import Augmentation
from torchreid_occ.data.sampler import EpochSampler
from torchreid_occ.images import Pixels, read_batch

Batch = dict[str, torch.Tensor]
Ticket = tuple[int, int, np.ndarray]
"""A batch's epoch, step and images."""
FORKED_WORKERS = sys.platform == "linux"
"""Workers started in any other way, Python's default included, would each get a copy of the image cache."""


class ImageCache:
    """Filled before any worker starts, so that forked workers share the one copy."""

    def __init__(self, paths: Sequence[str], height: int, width: int, budget_gb: float) -> None:
        self.paths, self.size = paths, (height, width)
        count = min(len(paths), int(budget_gb * 2**30 / (height * width * 3)))
        self.pixels = np.empty((count, height, width, 3), np.uint8)
        for start in progress(range(0, count, 256), "Decoding", unit_scale=256):
            self.pixels[start : start + 256] = read_batch(paths[start : min(start + 256, count)], height, width)

    def __getitem__(self, indices: np.ndarray) -> Pixels:
        cached = indices < len(self.pixels)
        if cached.all():
            return self.pixels[indices]
        batch = np.empty((len(indices), *self.size, 3), np.uint8)
        batch[cached] = self.pixels[indices[cached]]
        batch[~cached] = read_batch([self.paths[index] for index in indices[~cached]], *self.size)
        return batch


class TrainingBatches(Dataset[Batch]):
    """A batch depends on the seed, the epoch and the step alone, not on workers or on where a run resumed."""

    def __init__(
        self,
        images: ImageCache,
        sampler: EpochSampler,
        augmentation: Augmentation,
        sizes: Mapping[int, tuple[int, int]],
    ) -> None:
        """`sizes` gives the height and width of those epochs that differ from the cache's."""
        self.images, self.sampler, self.augmentation, self.sizes = images, sampler, augmentation, sizes
        self.identities = torch.tensor([item[1] for item in sampler.items])

    def __getitem__(self, ticket: Ticket) -> Batch:
        epoch, step, indices = ticket
        pixels = self.images[indices]
        if epoch in self.sizes:
            pixels = np.stack([cv2.resize(image, self.sizes[epoch][::-1]) for image in pixels])
        rng = np.random.default_rng([self.sampler.seed, epoch, step, self.sampler.rank, 1])
        return {"img": torch.from_numpy(self.augmentation(pixels, rng)), "pid": self.identities[indices]}


class BatchLoader:
    """Its workers last from epoch to epoch, since a GPU's epoch can be as short as their start."""

    def __init__(self, batches: TrainingBatches, workers: int, pin: bool) -> None:
        self.sampler = batches.sampler
        self._tickets: list[Ticket] = []
        exiting = multiprocessing.RawValue("b")
        multiprocessing.util.Finalize(None, setattr, (exiting, "value", 1), exitpriority=0)
        self._loader = DataLoader(
            batches,
            batch_size=None,
            sampler=self._tickets,
            num_workers=workers,
            pin_memory=pin,
            worker_init_fn=partial(_start_worker, exiting),
            persistent_workers=workers > 0,
            multiprocessing_context="fork" if workers and FORKED_WORKERS else None,
        )

    def steps(self, epoch: int) -> int:
        return len(self.sampler.batches(epoch))

    def epoch(self, epoch: int, first_step: int = 0) -> Iterator[Batch]:
        """Batches whose `img` is uint8, (B, H, W, 3) or (B, views, H, W, 3)."""
        self._tickets[:] = [(epoch, step, rows) for step, rows in enumerate(self.sampler.batches(epoch))][first_step:]
        yield from self._loader


def _start_worker(exiting: Any, worker: int) -> None:
    """Ctrl-C and job schedulers signal every process. A worker must last until the run has saved and is `exiting`."""
    cv2.setNumThreads(0)
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, lambda number, frame: os._exit(0) if exiting.value else None)
