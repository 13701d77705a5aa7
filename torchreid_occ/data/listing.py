"""Finding folders and images whatever their letter case, past the clutter that systems leave."""

import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from torchreid_occ.console import progress
from torchreid_occ.errors import UserError
from torchreid_occ.images import EXTENSIONS

_CLUTTER = {"__macosx", "@eadir", "$recycle.bin", "system volume information", "__pycache__"}


def plain(name: str) -> str:
    """A name without its case and punctuation: `Partial-REID` and `partial_reid` are the same."""
    return re.sub(r"[\W_]", "", name.casefold())


def _entries(folder: Path | str) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(folder) as entries:
            kept = [entry for entry in entries if entry.name[0] != "." and entry.name.lower() not in _CLUTTER]
    except OSError as error:
        raise UserError(f"Cannot list {folder}: {error.strerror}.") from None
    return sorted(kept, key=lambda entry: entry.name)


def subfolders(folder: Path) -> list[Path]:
    return [Path(entry) for entry in _entries(folder) if entry.is_dir()]


def child(folder: Path, *names: str) -> Path | None:
    """The file or folder in `folder` that has one of `names`."""
    wanted = {plain(name) for name in names}
    found = [Path(entry) for entry in _entries(folder) if plain(entry.name) in wanted]
    if len(found) > 1:
        raise UserError(f"{folder} holds both '{found[0].name}' and '{found[1].name}'. Keep the one that is meant.")
    return found[0] if found else None


def walk_images(folder: Path | str, above: tuple[str, ...] = ()) -> Iterator[str]:
    """Every image below `folder`, in order of name."""
    real = os.path.realpath(folder)
    if real in above:  # a link to a parent
        return
    for entry in _entries(folder):
        if entry.is_dir():
            yield from walk_images(entry.path, (*above, real))
        elif entry.name.lower().endswith(EXTENSIONS):
            yield entry.path


def list_images(folder: Path) -> list[str]:
    return list(progress(walk_images(folder), f"Listing {folder.name}"))


def images_in(places: Sequence[Path]) -> list[str]:
    """The given files, and every image below the given folders, as absolute paths."""
    paths = []
    for place in places:
        if not place.exists():
            raise UserError(f"There is no file or folder at {place}.")
        place = Path(os.path.abspath(place))
        if not (found := list_images(place) if place.is_dir() else [str(place)]):
            raise UserError(f"{place} holds no images ({' '.join(EXTENSIONS)}).")
        paths += found
    return list(dict.fromkeys(paths))
