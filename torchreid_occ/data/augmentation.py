"""The one function that augments a batch, for our loader and for torchreid's."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.random import Generator

from torchreid_occ.data import transforms
from torchreid_occ.data.obstacles import Obstacles
from torchreid_occ.data.occluders import OccluderBank
from torchreid_occ.data.odas import Odas
from torchreid_occ.errors import unknown
from torchreid_occ.images import Pixels

STOCK_TRANSFORMS = ("random_flip", "random_crop", "random_patch", "color_jitter", "random_erase")
OUR_TRANSFORMS = ("pad_crop", "partial_crop", "paired_views", "odas", "obstacles")

# In the order that they run, each with the share of images that it changes.
_PER_IMAGE: dict[str, tuple[Callable[[np.ndarray, Generator], np.ndarray], float]] = {
    "random_flip": (transforms.flip, 0.5),
    "random_crop": (transforms.zoom, 0.5),
    "color_jitter": (transforms.jitter, 1.0),
    "pad_crop": (transforms.shift, 1.0),
    "partial_crop": (transforms.partial, 0.25),
    "random_erase": (transforms.erase, 0.5),
}


def known_transforms(names: Iterable[str]) -> list[str]:
    names = [name.lower() for name in names]
    for name in names:
        if name not in STOCK_TRANSFORMS + OUR_TRANSFORMS:
            raise unknown("transform", name, STOCK_TRANSFORMS + OUR_TRANSFORMS)
    return names


def needs_bank(names: Sequence[str]) -> bool:
    return "odas" in names or "obstacles" in names


@dataclass(frozen=True)
class Augmentation:
    names: Sequence[str]
    """As `known_transforms` gives them."""
    bank: OccluderBank | None = None
    odas: Odas = field(default_factory=Odas)
    obstacles: Obstacles = field(default_factory=Obstacles)

    def __call__(self, batch: Pixels, rng: Generator) -> Pixels:
        """(B, H, W, 3), which it overwrites, to the same shape, or to (B, 3, H, W, 3) with `paired_views`."""
        for name, (transform, share) in _PER_IMAGE.items():
            if name in self.names:
                for index in np.flatnonzero(rng.random(len(batch)) < share):
                    batch[index] = transform(batch[index], rng)
        if "random_patch" in self.names:
            _swap_patches(batch, rng)
        if "paired_views" in self.names:
            batch = np.array([transforms.paired_views(image, rng) for image in batch])
        for name, paste in (("odas", self.odas), ("obstacles", self.obstacles)):
            if name in self.names:
                assert self.bank is not None
                # The erased and cropped views already hide part of the person.
                paste(batch[:, 0] if batch.ndim == 5 else batch, self.bank, rng)
        return batch


def _swap_patches(batch: Pixels, rng: Generator) -> None:
    """torchreid's `random_patch`, with the batch as the pool of patches."""
    for index in np.flatnonzero(rng.random(len(batch)) < 0.5):
        donor = batch[rng.integers(len(batch))]
        box = transforms.random_box(donor, (0.01, 0.5), (0.1, 10), rng)
        place = transforms.anywhere(donor.shape[0], donor.shape[1], (box.height, box.width), rng)
        place.of(batch[index])[:] = box.of(donor)
