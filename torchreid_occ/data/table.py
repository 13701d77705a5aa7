"""A CSV file as people and spreadsheets save it: any separator, a title above the header, Windows paths."""

import csv
import io
import os
import re
from collections.abc import Iterator
from difflib import get_close_matches
from functools import cache
from itertools import islice
from pathlib import Path, PureWindowsPath
from typing import Any

from torchreid_occ.console import progress
from torchreid_occ.data.listing import plain
from torchreid_occ.errors import UserError
from torchreid_occ.files import plain_cell, read_text

MAX_CSV_MB = 256
Columns = dict[str, tuple[str, ...]]
"""The titles that each role goes by."""
_NO_VALUE = {"", "n/a", "nan", "null", "none", "?", "-"}
_SPREADSHEET_ERROR = re.compile(r"#N/A|#[A-Z/0]+[!?]")


class Table:
    """The rows below the header, each a dict from column role to text. `line` is the row last given."""

    def __init__(self, path: Path, columns: Columns, required: tuple[str, ...], root: Path | None = None) -> None:
        self.path, self.line = path, 0
        self._bases = [str(path.absolute().parent), *([str(root)] if root else [])]
        self._names_in = cache(_names_by_lower_case)
        text = read_text(path, MAX_CSV_MB)
        self._role_of = {name: role for role, names in columns.items() for name in names}
        try:
            self.header, self._reader = self._find_header(text, required)
        except csv.Error as error:
            raise UserError(f"{path} is not a CSV file: {error}.") from None
        self.positions: dict[str, int] = {}
        self.ignored = []
        for position, title in enumerate(self.header):
            if (role := self._role_of.get(plain(title))) in self.positions:
                raise self.error(f"columns '{self.header[self.positions[role]]}' and '{title}' both mean {role}")
            if role:
                self.positions[role] = position
            elif title:
                self.ignored.append(title)
        for role in columns.keys() - self.positions.keys():
            for title in self.ignored:
                if role in plain(title) or get_close_matches(plain(title), [role], cutoff=0.75):
                    raise self.error(f"column '{title}' may mean {role}. Name it '{role}', or something unlike it")

    def _find_header(self, text: str, required: tuple[str, ...]) -> tuple[list[str], Any]:
        for delimiter in ",;\t|":
            reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
            for row in islice(reader, 50):
                if {self._role_of.get(plain(cell)) for cell in row} >= set(required):
                    self.line = reader.line_num
                    return [cell.strip() for cell in row], reader
        raise UserError(f"{self.path} has no header row with the columns {', '.join(required)}.")

    def rows(self) -> Iterator[dict[str, str]]:
        try:
            for row in progress(self._reader, f"Reading {self.path.name}", "row"):
                self.line = self._reader.line_num
                cells = [cell.strip() for cell in row]
                if not any(cells) or cells == self.header:
                    continue
                if any(cells[len(self.header) :]):
                    raise self.error("the row has more cells than the header. Quote a cell that holds the separator")
                cells += [""] * len(self.header)
                values = {role: plain_cell(cells[position]) for role, position in self.positions.items()}
                for role, value in values.items():
                    if value.lower() in _NO_VALUE or _SPREADSHEET_ERROR.fullmatch(value):
                        raise self.error(f"column '{self.header[self.positions[role]]}' has no value ('{value}')")
                yield values
        except csv.Error as error:
            raise self.error(str(error)) from None

    def image(self, cell: str) -> str:
        """The file that a cell names, relative to the CSV or to the data root, perhaps written on Windows."""
        candidates = [os.path.normpath(os.path.join(base, cell.replace("\\", "/"))) for base in self._bases]
        for find in (str, self._in_any_case):
            for candidate in candidates:
                if os.path.isfile(found := find(candidate)):
                    return found
        hint = ". Write paths relative to the CSV file" if PureWindowsPath(cell).drive else f" (tried {candidates[0]})"
        raise self.error(f"there is no file '{cell}'{hint}")

    def _in_any_case(self, path: str) -> str:
        parent, name = os.path.split(path)
        if os.path.exists(path) or not name:
            return path
        parent = self._in_any_case(parent)
        matches = self._names_in(parent).get(name.lower(), [])
        return os.path.join(parent, matches[0] if len(matches) == 1 else name)

    def error(self, cause: str) -> UserError:
        return UserError(f"{self.path}, line {self.line}: {cause}.")


def _names_by_lower_case(folder: str) -> dict[str, list[str]]:
    names: dict[str, list[str]] = {}
    for name in os.listdir(folder) if os.path.isdir(folder) else []:
        names.setdefault(name.lower(), []).append(name)
    return names
