"""Our data in the shapes that torchreid's data manager takes."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch.utils.data import default_collate

from torchreid_occ import host
from torchreid_occ.data.augmentation import Augmentation
from torchreid_occ.data.splits import Record, Splits, labels_of, numbered
from torchreid_occ.images import Normalise, read_image

Item = tuple[str, int, int, int]


def training_items(records: Sequence[Record], datasets: Sequence[int] | None = None) -> list[Item]:
    """torchreid's (path, identity, camera, dataset), each numbered from 0 with no gaps."""
    identities = numbered(record.identity for record in records).tolist()
    cameras = numbered(record.camera or "" for record in records).tolist()
    paths = [record.path for record in records]
    return list(zip(paths, identities, cameras, datasets or [0] * len(records), strict=True))


def stock_lists(splits: Splits) -> tuple[list[Item], list[Item], list[Item]]:
    """Test identities keep their own numbers where they have them, as in torchreid's readers."""
    labels = labels_of(splits)
    records = splits.query + splits.gallery
    identities = [*labels.query_ids.tolist(), *labels.gallery_ids.tolist()]
    if all(record.identity.isdecimal() and len(record.identity) < 10 for record in records):
        identities = [int(record.identity) for record in records]
    views = [*labels.query_views.tolist(), *labels.gallery_views.tolist()]
    items = [(record.path, pid, view, 0) for record, pid, view in zip(records, identities, views, strict=True)]
    return training_items(splits.train), items[: len(splits.query)], items[len(splits.query) :]


class ListedImages(host.data.ImageDataset):
    """A torchreid dataset that may lack a split, and reads images as the rest of this package does."""

    def __init__(self, train: list[Item], query: list[Item], gallery: list[Item], **options: Any) -> None:
        super().__init__(*map(_Split, (train, query, gallery)), **options)

    def __getitem__(self, index: int) -> dict[str, Any]:
        path, pid, camid, dsetid = self.data[index]
        image: Any = read_image(path)
        if self.transform is not None:
            copies = [self.transform(image) for _ in range(self.k_tfm)]
            image = copies if self.k_tfm > 1 else copies[0]
        return {"img": image, "pid": pid, "camid": camid, "impath": path, "dsetid": dsetid}


class _Split(list[Item]):
    """torchreid measures the first item of every split, even an empty one."""

    def __getitem__(self, index: Any) -> Any:
        return () if index == 0 and not self else super().__getitem__(index)


class AugmentingCollate:
    """Runs our augmentations on a batch that torchreid's transforms have already normalised."""

    def __init__(self, augmentation: Augmentation, normalise: Normalise) -> None:
        self.augmentation, self.normalise = augmentation, normalise

    def __call__(self, samples: list[dict[str, Any]]) -> dict[str, Any]:
        batch = default_collate(samples)
        images = batch["img"]
        batch["img"] = list(map(self._augment, images)) if isinstance(images, list) else self._augment(images)
        return batch

    def _augment(self, images: torch.Tensor) -> torch.Tensor:
        rng = np.random.default_rng(int(torch.randint(2**62, ())))  # torch seeds each worker apart
        return self.normalise(torch.from_numpy(self.augmentation(self.normalise.undo(images).numpy(), rng)))
