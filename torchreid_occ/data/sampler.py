"""Which images make up each batch."""

import random
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from torch.utils.data import Sampler

from torchreid_occ import host
from torchreid_occ.errors import UserError
from torchreid_occ.hardware import rank, world_size

IDENTITY_SAMPLERS = ("RandomIdentitySampler", "MultiBranchSampler")
Items = Sequence[Sequence[Any]]
"""torchreid's list of (path, identity, camera, dataset)."""


class EpochSampler(Sampler[int]):
    """Whole batches that depend on the seed and the epoch alone, dealt evenly to the distributed ranks.

    Each pass moves on to the next epoch, since torchreid's engine never calls `set_epoch`.
    """

    def __init__(self, items: Items, batch_size: int, seed: int) -> None:
        self.items, self.batch_size, self.seed, self.epoch = items, batch_size, seed, 0
        self.rank, self.world_size = rank(), world_size()
        if len(items) < batch_size * self.world_size:
            raise UserError(
                f"A step takes {batch_size * self.world_size} images and the training set has {len(items)}. "
                "Lower train.batch_size."
            )

    def draw(self, rng: np.random.Generator) -> np.ndarray:
        """One epoch's indices for all ranks, batch after batch."""
        return rng.permutation(len(self.items))

    def batches(self, epoch: int) -> np.ndarray:
        """This rank's (steps, batch_size) indices."""
        order = self.draw(np.random.default_rng([self.seed, epoch])).ravel()
        step = self.batch_size * self.world_size
        return order[: len(order) // step * step].reshape(-1, self.world_size, self.batch_size)[:, self.rank]

    def set_epoch(self, epoch: int) -> None:
        self.epoch = epoch

    def __iter__(self) -> Iterator[int]:
        yield from self.batches(self.epoch).ravel().tolist()
        self.epoch += 1

    def __len__(self) -> int:
        return self.batches(self.epoch).size


class MultiBranchSampler(EpochSampler):
    """P identities x K images, each identity's images together. An image's views travel in its one tensor."""

    def __init__(
        self, items: Items, batch_size: int, num_instances: int, seed: int = 0, spread_cameras: bool = False
    ) -> None:
        super().__init__(items, batch_size, seed)
        if batch_size % num_instances or batch_size < 2 * num_instances:
            raise UserError(
                f"train.batch_size {batch_size} must be a multiple of sampler.num_instances {num_instances}, "
                "and hold two identities or more."
            )
        self.instances, self.identities = num_instances, batch_size // num_instances
        self.cameras = np.array([item[2] for item in items]) if spread_cameras else None
        images: dict[Any, list[int]] = {}
        for index, item in enumerate(items):
            images.setdefault(item[1], []).append(index)
        self.images = [np.array(indices) for indices in images.values()]
        groups = np.array([max(1, len(indices) // num_instances) for indices in self.images])
        # The most batches that can be filled with no identity twice in one.
        self.steps = bisect_left(
            range(1, len(items) + 1), True, key=lambda steps: np.minimum(groups, steps).sum() < steps * self.identities
        )
        if self.steps < self.world_size:
            raise UserError(
                f"A step takes {self.identities * self.world_size} identities and the training set has "
                f"{len(images)}. Lower train.batch_size or raise sampler.num_instances."
            )
        self.groups = np.minimum(groups, self.steps)

    def draw(self, rng: np.random.Generator) -> np.ndarray:
        order = rng.permutation(len(self.images))
        owners: np.ndarray = np.repeat(order, self.groups[order])
        groups = np.concatenate([self._groups_of(identity, rng) for identity in order])
        kept = np.sort(rng.permutation(len(owners))[: self.steps * self.identities])
        owners, groups = owners[kept].reshape(-1, self.steps), groups[kept].reshape(-1, self.steps, self.instances)
        # Each row of groups fills one slot of every batch. Only an identity that runs on from
        # the row before could meet itself, so it takes the batches that it is not yet in.
        batches = np.empty((self.steps, self.identities, self.instances), np.int64)
        occupant = np.full(self.steps, -1)
        for slot, row in enumerate(owners):
            shuffled = rng.permutation(self.steps)
            first = shuffled[occupant[shuffled] != row[0]][: np.count_nonzero(row == row[0])]
            places = np.concatenate([first, rng.permutation(np.setdiff1d(shuffled, first))])
            batches[places, slot], occupant[places] = groups[slot], row
        return batches

    def _groups_of(self, identity: int, rng: np.random.Generator) -> np.ndarray:
        """An identity with fewer than K images repeats them."""
        shape = self.groups[identity], self.instances
        groups = np.resize(rng.permutation(self.images[identity]), shape)
        if self.cameras is None:
            return groups
        # Sorted by camera, then dealt to the groups in turn.
        return groups.ravel()[np.argsort(self.cameras[groups.ravel()], kind="stable")].reshape(shape, order="F")


class StockOrder(EpochSampler):
    """One of torchreid's other samplers, seeded and dealt like ours."""

    def __init__(self, items: Items, batch_size: int, seed: int, name: str, **options: int) -> None:
        super().__init__(items, batch_size, seed)
        try:
            self.stock = host.datamanager.build_train_sampler(items, name, batch_size=batch_size, **options)
        except (AssertionError, ValueError):
            raise UserError(f"{name} cannot fill batches of {batch_size} from this data with {options}.") from None

    def draw(self, rng: np.random.Generator) -> np.ndarray:
        random.seed(int(rng.integers(2**32)))
        return np.array(list(self.stock))


def build_sampler(
    name: str, items: Items, batch_size: int, instances: int, seed: int, spread_cameras: bool = False, **options: int
) -> EpochSampler:
    if name in IDENTITY_SAMPLERS:
        return MultiBranchSampler(items, batch_size, instances, seed, spread_cameras)
    if name == "RandomSampler":
        return EpochSampler(items, batch_size, seed)
    return StockOrder(items, batch_size, seed, name, **options)
