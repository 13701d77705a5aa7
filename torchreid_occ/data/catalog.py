"""From what a user types (a benchmark's name, a folder or a CSV) to `Splits`."""

import re
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from torchreid_occ import host
from torchreid_occ.data.benchmarks import BENCHMARKS, read_benchmark
from torchreid_occ.data.folders import read_folder
from torchreid_occ.data.manifest import read_manifest
from torchreid_occ.data.splits import JUNK, Record, Splits, split_by_identity, with_a_match
from torchreid_occ.errors import UserError, first_line, unknown


@dataclass(frozen=True)
class Catalog:
    root: str = "reid-data"
    split_id: int = 0
    test_share: float = 0.3
    stock_options: dict[str, Any] = field(default_factory=dict)
    """Keyword arguments of torchreid's datasets, such as `market1501_500k`."""

    def open(self, name: str, as_source: bool = False) -> Splits:
        root = Path(self.root).expanduser().absolute()
        if name.lower() in BENCHMARKS:
            return read_benchmark(name.lower(), root, self.stock_options.get("market1501_500k", False))
        if name in host.DATASETS:
            return self._open_registered(name, root)
        for path in (Path(name).expanduser(), root / name):
            if path.exists():
                return self._open_own(name, path.absolute(), as_source)
        if name in host.VIDEO_DATASETS:
            raise UserError(f"'{name}' is a video dataset, and torchreid_occ handles images only.")
        raise unknown("dataset, folder or CSV file", name, host.DATASETS.keys() | BENCHMARKS.keys())

    def _open_own(self, name: str, path: Path, as_source: bool) -> Splits:
        groups, notes = read_folder(path) if path.is_dir() else read_manifest(path, Path(self.root).absolute())
        everything = [record for records in groups.values() for record in records]
        _refuse_two_spellings(name, "id", {record.identity for record in everything})
        _refuse_two_spellings(name, "camera", {record.camera for record in everything if record.camera})
        if len({record.camera is None for record in everything}) > 1:
            raise UserError(f"In {name}, the file names of some splits give cameras and others do not.")
        if junk := sum(record.identity == JUNK for record in everything):
            notes.append(f"{junk:,} images with id {JUNK} were left out as junk")
            groups = {split: [r for r in records if r.identity != JUNK] for split, records in groups.items()}
        if list(groups) == [None]:
            share = self.test_share if as_source else self.test_share or 1
            return replace(split_by_identity(name, groups[None], share, self.split_id), notes=notes)
        gallery = groups.get("gallery", [])
        query = groups["query"] if "query" in groups else with_a_match(gallery, gallery)
        return Splits(name, groups.get("train", []), query, gallery, notes)

    def _open_registered(self, name: str, root: Path) -> Splits:
        kind = host.DATASETS[name]
        # torchreid would create a missing folder and download into it.
        if getattr(kind, "dataset_url", None) and not (folder := root / kind.dataset_dir).is_dir():
            raise UserError(f"Dataset '{name}' was not found at {folder}. Nothing is downloaded; set --root.")
        try:
            dataset = kind(root=str(root), split_id=self.split_id, verbose=False, **self.stock_options)
        except (RuntimeError, OSError, ValueError, IndexError) as error:
            raise UserError(f"torchreid cannot read '{name}' under {root}: {first_line(error)}") from None
        # torchreid numbers the training identities anew, so they are not the test identities of the same number.
        train, query, gallery = (
            [Record(str(path), f"{prefix}{identity}", str(camera)) for path, identity, camera, _ in items]
            for prefix, items in (("train-", dataset.train), ("", dataset.query), ("", dataset.gallery))
        )
        return Splits(name, train, query, gallery, distractors=tuple(map(str, host.junk_identities(dataset))))


def _refuse_two_spellings(name: str, kind: str, labels: Iterable[str]) -> None:
    """`007` beside `7`, or `Ann` beside `ann`, may be one or two, and either guess would give a plausible score."""
    spellings: dict[str, str] = {}
    for label in sorted(labels):
        key = " ".join(unicodedata.normalize("NFKC", label).casefold().split())
        if number := re.fullmatch(r"0*(\d+)(?:[.,]0+)?", key):
            key = number[1]
        if (other := spellings.setdefault(key, label)) != label:
            raise UserError(f"{name} has both '{other}' and '{label}' as {kind}s. Spell them alike, or clearly apart.")
