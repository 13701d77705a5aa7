"""The public benchmarks, in each layout that users have them in."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path, PureWindowsPath

from torchreid_occ.data.listing import child, list_images, plain, subfolders
from torchreid_occ.data.splits import Record, Splits, without_junk
from torchreid_occ.errors import UserError, first_few
from torchreid_occ.files import read_text

Layout = tuple[str | None, str, str]
_MARKET_LAYOUT: Layout = ("bounding_box_train", "query", "bounding_box_test")
_OCCLUDED_LAYOUT: Layout = (None, "occluded_body_images", "whole_body_images")
_PARTIAL_LAYOUT: Layout = (None, "partial_body_images", "whole_body_images")
_FLAT_LAYOUT: Layout = (None, "query", "gallery")
_PARTIAL_REID = ("Partial-REID_Dataset", "Partial_REID")
_ID_AND_CAMERA = re.compile(r"(-?\d+)_c(\d+)", re.IGNORECASE)
_ID = re.compile(r"(\d+)[_.]")


@dataclass(frozen=True)
class Benchmark:
    folders: tuple[str, ...]
    """Names that its folder goes by. They may nest."""
    layouts: tuple[Layout, ...]
    """Its train, query and gallery folders."""
    published: tuple[int, int, int]
    """Images in each of those."""
    example: str


BENCHMARKS = {
    "market1501": Benchmark(
        ("market1501", "Market-1501-v15.09.15"), (_MARKET_LAYOUT,), (12936, 3368, 15913), "0002_c1s1_000451_03.jpg"
    ),
    "dukemtmcreid": Benchmark(("DukeMTMC-reID",), (_MARKET_LAYOUT,), (16522, 2228, 17661), "0001_c2_f0046182.jpg"),
    "occluded_duke": Benchmark(
        ("Occluded_Duke", "Occluded-DukeMTMC", "Occluded-DukeMTMC-Dataset"),
        (_MARKET_LAYOUT,),
        (15618, 2210, 17661),
        "0001_c2_f0046182.jpg",
    ),
    "occluded_reid": Benchmark(
        ("Occluded_REID",),
        (_OCCLUDED_LAYOUT, _FLAT_LAYOUT, (None, "query", "bounding_box_test")),
        (0, 1000, 1000),
        "001_01.tif",
    ),
    "partial_reid": Benchmark(_PARTIAL_REID, (_PARTIAL_LAYOUT,), (0, 300, 300), "001_001.jpg"),
    "partial_reid_occluded": Benchmark(_PARTIAL_REID, (_OCCLUDED_LAYOUT,), (0, 300, 300), "001_001.jpg"),
    "partial_ilids": Benchmark(
        ("Partial_iLIDS",), ((None, "Probe", "Gallery"), _PARTIAL_LAYOUT, _FLAT_LAYOUT), (0, 119, 119), "1.jpg"
    ),
}


def read_benchmark(name: str, root: Path, market_distractors: bool = False) -> Splits:
    benchmark = BENCHMARKS[name]
    if folders := _find_layout(benchmark, root):
        files = [list_images(folder) if folder else [] for folder in folders]
    elif name == "occluded_duke" and (listed := _occluded_duke_from_lists(root)):
        files = listed
    else:
        raise _not_found(name, root)
    if benchmark.published[0]:
        train, query, gallery = ([_with_camera(path) for path in paths] for paths in files)
    else:
        # These sets have no cameras. Equal ones would discard every match, so queries get 0 and the gallery 1.
        train, query, gallery = [], _one_per_shot(files[1], "0"), _one_per_shot(files[2], "1")
    splits = without_junk(Splits(name, train, query, gallery, distractors=("0",) if name == "market1501" else ()))
    notes = [
        f"{split} has {len(records):,} images where {published:,} are published, so scores may not be comparable"
        for (split, records), published in zip(splits.items(), benchmark.published, strict=True)
        if len(records) != published
    ]
    if market_distractors and name == "market1501" and folders and folders[1]:
        if not (extra := child(folders[1].parent, "images")):
            raise UserError(f"market1501.use_500k_distractors needs the folder 'images' in {folders[1].parent}.")
        splits = without_junk(replace(splits, gallery=splits.gallery + list(map(_with_camera, list_images(extra)))))
    return replace(splits, notes=notes)


def _places(root: Path, names: tuple[str, ...]) -> Iterator[Path]:
    """Folders at or below `root` that go by one of `names`, the deepest first."""
    wanted = {plain(name) for name in names}
    if root.is_dir():
        for folder in subfolders(root):
            if plain(folder.name) in wanted:
                yield from _places(folder, names)
        if plain(root.name) in wanted:
            yield root


def _find_layout(benchmark: Benchmark, root: Path) -> list[Path | None] | None:
    for place in _places(root, benchmark.folders):
        for layout in benchmark.layouts:
            found = [child(place, name) if name else None for name in layout]
            if all(folder or not name for folder, name in zip(found, layout, strict=True)):
                return found
    return None


def _occluded_duke_from_lists(root: Path) -> list[list[str]] | None:
    """DukeMTMC-reID's images, split by the name lists. Some listed queries lie in its gallery."""
    duke = BENCHMARKS["dukemtmcreid"]
    places = [*_places(root, BENCHMARKS["occluded_duke"].folders + duke.folders), *[root] * root.is_dir()]
    lists = next((place for place in places if child(place, "train.list")), None)
    folders = next(filter(None, (_find_layout(duke, place) for place in places)), None)
    if not lists or not folders:
        return None
    train, query, gallery = (
        {os.path.basename(path).lower(): path for path in list_images(folder)} for folder in folders if folder
    )
    files = []
    for split, known in (("train", train), ("query", gallery | query), ("gallery", gallery)):
        list_file = child(lists, f"{split}.list") or lists / f"{split}.list"
        names = dict.fromkeys(PureWindowsPath(line).name.lower() for line in read_text(list_file, 16).split())
        if missing := [name for name in names if name not in known]:
            raise UserError(f"{list_file} names images that DukeMTMC-reID does not hold: {first_few(missing)}.")
        files.append([known[name] for name in names])
    return files


def _with_camera(path: str) -> Record:
    if not (parsed := _ID_AND_CAMERA.match(os.path.basename(path))):
        raise UserError(f"Cannot read an id and a camera from the name of {path}. Names start like 0001_c2.")
    return Record(path, str(int(parsed[1])), str(int(parsed[2])))


def _one_per_shot(paths: list[str], camera: str) -> list[Record]:
    """A shot that is there in two formats counts once, as the TIFF, which is the original."""
    shots: dict[tuple[str, str], Record] = {}
    for path in map(Path, paths):
        parsed = _ID.match(path.name)
        if not parsed and not path.parent.name.isdecimal():
            raise UserError(f"Cannot read an id from the name of {path}. Names start with it, like 001_01.jpg.")
        identity = str(int(path.parent.name if path.parent.name.isdecimal() or not parsed else parsed[1]))
        shot = identity, path.stem.lower()
        if shot not in shots or path.suffix.lower().startswith(".tif"):
            shots[shot] = Record(str(path), identity, camera)
    return list(shots.values())


def _not_found(name: str, root: Path) -> UserError:
    benchmark = BENCHMARKS[name]
    layouts = "; or ".join(", ".join(f"{folder}/" for folder in layout if folder) for layout in benchmark.layouts)
    lines = [
        f"Dataset '{name}' was not found under {root}{'' if root.is_dir() else ', which is not a folder'}.",
        f"Looked for {', '.join(str(root / folder) for folder in benchmark.folders)}, in any letter case.",
        f"It should hold {layouts} with images named like {benchmark.example}. Nothing is downloaded; set --root.",
    ]
    if name == "occluded_duke":
        lines += [
            "DukeMTMC-reID/ with Occluded-Duke's train.list, query.list and gallery.list beside it works too.",
            "If you have Market-1501, try configs/airhf_market.yaml or configs/dafe_market.yaml instead.",
        ]
    return UserError("\n".join([*lines, "With no data at all, try: torchreid-occ demo"]))
