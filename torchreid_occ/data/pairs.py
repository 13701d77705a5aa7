"""A CSV of image pairs, each labelled as the same person or not."""

from pathlib import Path

from torchreid_occ.data.table import Columns, Table
from torchreid_occ.errors import UserError

_COLUMNS: Columns = {
    "first": ("first", "path1", "image1", "a", "left"),
    "second": ("second", "path2", "image2", "b", "right"),
    "same": ("same", "match", "issame"),
}
_ANSWERS = dict.fromkeys(("1", "1.0", "yes", "y", "true", "same"), True) | dict.fromkeys(
    ("0", "0.0", "no", "n", "false", "different"), False
)


def read_pairs(path: Path) -> list[tuple[str, str, bool]]:
    table = Table(path, _COLUMNS, tuple(_COLUMNS))
    pairs = []
    for row in table.rows():
        if row["same"].lower() not in _ANSWERS:
            raise table.error(f"'same' is 1 or 0, yes or no, true or false; got '{row['same']}'")
        pairs.append((table.image(row["first"]), table.image(row["second"]), _ANSWERS[row["same"].lower()]))
    if not pairs:
        raise UserError(f"{path} has no rows below its header.")
    return pairs
