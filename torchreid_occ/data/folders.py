"""A user's own folder: one subfolder per identity, or Market-style names, with or without split folders."""

import os
import re
from pathlib import Path

from torchreid_occ.data.listing import child, list_images, plain, subfolders
from torchreid_occ.data.splits import Record
from torchreid_occ.errors import UserError, first_few
from torchreid_occ.images import EXTENSIONS

SPLIT_NAMES = {
    "train": ("train", "training", "bounding_box_train"),
    "query": ("query", "probe"),
    "gallery": ("gallery", "test", "bounding_box_test"),
}
_ID_AND_CAMERA = re.compile(r"(.+?)_c(\d+)(?:s\d+)?[_.]", re.IGNORECASE)


def read_folder(folder: Path) -> tuple[dict[str | None, list[Record]], list[str]]:
    """The records of each split, or under None where there are no split folders, and notes on what was left out."""
    inside = subfolders(folder)
    if any(plain(path.name).endswith("bodyimages") for path in inside):
        raise UserError(f"{folder} is laid out like a benchmark. Give that benchmark's name, and --root above it.")
    found = {split: path for split, names in SPLIT_NAMES.items() if (path := child(folder, *names))}
    if found:
        others = [path.name for path in inside if path not in found.values()]
        notes = [f"folders that are not a split were left out: {first_few(others)}"] if others else []
        return {split: _labelled_images(path) for split, path in found.items()}, notes
    if len(inside) == 1 and not any(name.lower().endswith(EXTENSIONS) for name in os.listdir(folder)):
        return read_folder(inside[0])  # as an archive unpacks
    return {None: _labelled_images(folder)}, []


def _labelled_images(folder: Path) -> list[Record]:
    paths = list_images(folder)
    if not paths:
        raise UserError(f"{folder} holds no images ({' '.join(EXTENSIONS)}).")
    start = len(os.path.join(folder, ""))
    owners = [path[start:].partition(os.sep)[0] if os.sep in path[start:] else None for path in paths]
    names = [_ID_AND_CAMERA.match(os.path.basename(path)) for path in paths]
    if None not in owners:
        return _by_folder(paths, [str(owner) for owner in owners], names)
    if any(owners):
        raise UserError(f"{paths[owners.index(None)]} lies beside the identities' folders. Move it into one, or out.")
    if None in names:
        raise UserError(
            f"Cannot tell who is in {paths[names.index(None)]}. Use a folder per person, names like "
            "0001_c2_001.jpg (id, camera), or a CSV with path and id columns."
        )
    return [Record(path, name[1], str(int(name[2]))) for path, name in zip(paths, names, strict=True) if name]


def _by_folder(paths: list[str], owners: list[str], names: list[re.Match[str] | None]) -> list[Record]:
    """The folder is the identity. Names give the cameras only where every one of them does."""
    with_cameras = all(names)
    named: dict[str, str] = {}
    records = []
    for path, owner, name in zip(paths, owners, names, strict=True):
        if with_cameras and name and name[1].isdecimal() and named.setdefault(owner, name[1]) != name[1]:
            raise UserError(
                f"The folder '{owner}' should be one person, but its file names give ids {named[owner]} and "
                f"{name[1]} ({path}). Put Market-style files in one folder, or list them in a CSV."
            )
        records.append(Record(path, owner, str(int(name[2])) if with_cameras and name else None))
    return records
