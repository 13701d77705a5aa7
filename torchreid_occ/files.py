"""Reading users' text files within a limit, and writing files atomically."""

import csv
import hashlib
import json
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from torchreid_occ.errors import UserError

PathLike = str | os.PathLike[str]
# What a spreadsheet would run as a formula, also behind the apostrophes that `write_csv` adds.
_FORMULA = re.compile(r"'*[=+\-@\t\r]")


def read_text(path: PathLike, limit_mb: int) -> str:
    try:
        if os.path.getsize(path) > limit_mb * 2**20:
            raise UserError(f"{path} is larger than the limit of {limit_mb} MB for this kind of file.")
        text = Path(path).read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        text = "\0"
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.") from None
    if "\0" in text:
        raise UserError(f"{path} is not UTF-8 text. Save it again with the UTF-8 encoding.")
    return text


def digest(content: bytes) -> int:
    """64 bits that tell one file's content from another's."""
    return int.from_bytes(hashlib.sha256(content).digest()[:8], signed=True)


@contextmanager
def atomic_path(path: PathLike) -> Iterator[Path]:
    """A temporary path that replaces `path` once the block has written it whole."""
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.stem}.{os.getpid()}.partial{path.suffix}")
    try:
        yield partial
        with partial.open("rb+") as file:
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_bytes(path: PathLike, data: bytes | memoryview) -> None:
    with atomic_path(path) as partial:
        partial.write_bytes(data)


def write_text(path: PathLike, text: str) -> None:
    write_bytes(path, text.encode(errors="replace"))


def write_json(path: PathLike, value: Any) -> None:
    write_text(path, json.dumps(value, indent=2) + "\n")


def write_csv_to(file: IO[str], rows: Iterable[Sequence[object]]) -> None:
    """Text that a spreadsheet would run goes behind an apostrophe, which `plain_cell` takes off again."""
    csv.writer(file, lineterminator="\n").writerows(
        [f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell for cell in row] for row in rows
    )


def write_csv(path: PathLike, rows: Iterable[Sequence[object]]) -> None:
    with atomic_path(path) as partial, partial.open("w", encoding="utf-8", newline="") as file:
        write_csv_to(file, rows)


def plain_cell(cell: str) -> str:
    return cell.removeprefix("'") if _FORMULA.match(cell) else cell
