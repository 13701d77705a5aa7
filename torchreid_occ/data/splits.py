"""A dataset as three lists of labelled files, and the splits that we make where it has none."""

import hashlib
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple
from unicodedata import normalize

import numpy as np

from torchreid_occ.errors import UserError

SPLITS = ("train", "query", "gallery")
JUNK = "-1"
"""Market-1501's mark for boxes that count neither as right nor as wrong."""


class Record(NamedTuple):
    path: str
    identity: str
    camera: str | None = None
    digest: int = 0
    """Of the file's content, once `checks` has read it."""

    @property
    def view(self) -> str:
        """Two images of a person match only across views. Without cameras, each distinct image is its own view."""
        return self.camera if self.camera is not None else str(self.digest or self.path)


@dataclass(frozen=True)
class Splits:
    name: str
    train: list[Record]
    query: list[Record]
    gallery: list[Record]
    notes: list[str] = field(default_factory=list)
    """What the reader left out or found odd."""
    split_here: bool = False
    """Whether we chose the split."""
    distractors: tuple[str, ...] = ()
    """Labels that gather many people, and so must never be trained on."""

    def counts(self) -> dict[str, dict[str, int]]:
        return {
            split: {
                "images": len(records),
                "ids": len({record.identity for record in records}),
                "cameras": len({record.camera for record in records} - {None}),
            }
            for split, records in self.items()
        }

    def items(self) -> list[tuple[str, list[Record]]]:
        return [(split, getattr(self, split)) for split in SPLITS]


class Labels(NamedTuple):
    """In the order that `evaluate_rank` takes them."""

    query_ids: np.ndarray
    gallery_ids: np.ndarray
    query_views: np.ndarray
    gallery_views: np.ndarray


def numbered(names: Iterable[str]) -> np.ndarray:
    """0, 1, 2.. for the distinct names, with numbers in their natural order."""
    names = list(names)
    numbers = {name: number for number, name in enumerate(sorted(set(names), key=lambda name: (len(name), name)))}
    return np.array([numbers[name] for name in names], np.int64)


def labels_of(splits: Splits) -> Labels:
    records, queries = splits.query + splits.gallery, len(splits.query)
    ids, views = numbered(record.identity for record in records), numbered(record.view for record in records)
    return Labels(ids[:queries], ids[queries:], views[:queries], views[queries:])


def with_a_match(queries: Sequence[Record], gallery: Sequence[Record]) -> list[Record]:
    """The queries whose person the gallery shows in another view."""
    views = defaultdict(set)
    for record in gallery:
        views[record.identity].add(record.view)
    return [query for query in queries if len(views[query.identity]) > (query.view in views[query.identity])]


def split_by_identity(name: str, records: Sequence[Record], share: float, seed: int) -> Splits:
    """Test on a seeded `share` of the identities, each of their images against all the others."""
    if not share:
        return Splits(name, list(records), [], [])
    everyone = {record.identity for record in records}
    testable = {record.identity for record in with_a_match(records, records)}
    # By hash, so that the choice depends on neither the listing's order nor a library's generator.
    order = sorted(
        testable,
        key=lambda identity: hashlib.sha256(normalize("NFC", f"{seed}/{identity}").encode(errors="replace")).digest(),
    )
    tested = everyone if share == 1 else set(order[: max(2, round(share * len(everyone)))])
    gallery = [record for record in records if record.identity in tested]
    train = [record for record in records if record.identity not in tested]
    return Splits(name, train, with_a_match(gallery, gallery), gallery, split_here=True)


def combine_sources(sources: Sequence[Splits], with_test_images: bool) -> list[Record]:
    """One training list, in which each source keeps its own identities and cameras."""
    combined = []
    for number, source in enumerate(sources):
        if not source.train and not with_test_images:
            raise no_training_split(source.name)
        records = source.train
        if with_test_images:
            tested = dict.fromkeys(source.query + source.gallery)
            records = records + [record for record in tested if record.identity not in source.distractors]
        for record in records:
            camera = None if record.camera is None else f"{number}/{record.camera}"
            combined.append(record._replace(identity=f"{number}/{record.identity}", camera=camera))
    return combined


def no_training_split(name: str) -> UserError:
    return UserError(
        f"'{name}' has no training images: it is for testing only, so it cannot be a source. "
        "Train on another set, such as market1501, and give this one as a target."
    )


def without_junk(splits: Splits) -> Splits:
    kept = {split: [record for record in records if record.identity != JUNK] for split, records in splits.items()}
    return replace(splits, train=kept["train"], query=kept["query"], gallery=kept["gallery"])
