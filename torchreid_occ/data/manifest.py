"""A user's own data as a CSV of path and id, with optional camera and split."""

import re
from pathlib import Path

from torchreid_occ.data.folders import SPLIT_NAMES
from torchreid_occ.data.listing import plain
from torchreid_occ.data.splits import Record, Splits
from torchreid_occ.data.table import Columns, Table
from torchreid_occ.errors import UserError, first_few
from torchreid_occ.files import PathLike, write_csv

_COLUMNS: Columns = {
    "path": ("path", "file", "filename", "filepath", "image", "imagepath", "img", "imgpath"),
    "id": ("id", "pid", "personid", "person", "identity", "label"),
    "camera": ("camera", "cam", "camid", "cameraid"),
    "split": ("split", "set", "subset"),
}
_SPLIT_OF = {plain(name): split for split, names in SPLIT_NAMES.items() for name in names}
_ROUNDED_BY_SPREADSHEET = re.compile(r"\d([.,]\d+)?E\+\d+")


def read_manifest(path: Path, root: Path) -> tuple[dict[str | None, list[Record]], list[str]]:
    """The records of each split, or under None where there is no split column, and notes on what was left out."""
    table = Table(path, _COLUMNS, ("path", "id"), root)
    groups: dict[str | None, list[Record]] = {}
    by_path: dict[str, Record] = {}
    listed, repeated = set(), []
    for row in table.rows():
        split = _SPLIT_OF.get(plain(row.get("split", "")))
        if "split" in row and not split:
            raise table.error(f"unknown split '{row['split']}'. Use train, query, gallery or test")
        if _ROUNDED_BY_SPREADSHEET.fullmatch(row["id"]):
            raise table.error(f"a spreadsheet has rounded the id to '{row['id']}'. Format that column as text")
        record = Record(table.image(row["path"]), row["id"], row.get("camera"))
        if by_path.setdefault(record.path, record) != record:
            raise table.error(f"'{row['path']}' is listed earlier with another id or camera")
        if (split, record.path) in listed:
            repeated.append(row["path"])
        else:
            listed.add((split, record.path))
            groups.setdefault(split, []).append(record)
    if not groups:
        raise UserError(f"{path} has no rows below its header.")
    notes = [f"columns that were not read: {first_few(table.ignored)}"] if table.ignored else []
    return groups, notes + ([f"repeated rows count once: {first_few(repeated)}"] if repeated else [])


def write_manifest(path: PathLike, splits: Splits) -> None:
    """A CSV that `read_manifest` reads back as the same splits."""
    with_cameras = all(record.camera is not None for _, records in splits.items() for record in records)
    rows = [(record.path, record.identity, split, record.camera) for split, part in splits.items() for record in part]
    write_csv(path, [row[: 3 + with_cameras] for row in [("path", "id", "split", "camera"), *rows]])
