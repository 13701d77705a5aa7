"""Vectors for folders of images: saved as they are, kept in a gallery, or looked up in one."""

import os
import zipfile
from collections.abc import Sequence
from decimal import Decimal
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock

from torchreid_occ.console import progress, say
from torchreid_occ.errors import UserError
from torchreid_occ.files import atomic_path, write_csv, write_json
from torchreid_occ.inference.embedder import Embedder
from torchreid_occ.inference.gallery import Gallery, Match
from torchreid_occ.report.pages import Strip, Tile, write_search_page
from torchreid_occ.report.tables import Rows

MAX_PAGE_PICTURES = 20_000
Results = dict[str, list[Match]]


def embed_to_file(embedder: Embedder, paths: Sequence[str], output: Path) -> None:
    """An .npz of `vectors` and `paths`, written as the vectors come."""
    if output.suffix.lower() != ".npz":
        raise UserError(f"The vectors are saved with their paths in an .npz file; got --output {output}.")
    header = {"descr": "<f4", "fortran_order": False, "shape": (len(paths), embedder.dimension)}
    with atomic_path(output) as partial, zipfile.ZipFile(partial, "w") as archive:
        with archive.open("vectors.npy", "w", force_zip64=True) as file:
            np.lib.format.write_array_header_1_0(file, header)
            for vectors in embedder.stream(progress(paths, "Embedding")):
                file.write(vectors.astype("<f4").tobytes())
        with archive.open("paths.npy", "w", force_zip64=True) as file:
            np.save(file, np.array(paths))


def update_index(
    embedder: Embedder, path: Path, add: Sequence[str], remove: Sequence[Path], approximate: bool
) -> Gallery:
    """Creates the file if it is not there. Two updates at once take turns, so that neither is lost."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(path.with_name(f".{path.name}.lock")):
        if path.exists() or not add:
            gallery = Gallery.load(path, embedder.fingerprint)
        else:
            gallery = Gallery(embedder.fingerprint, embedder.dimension)
        for place in map(os.path.abspath, remove):
            gallery.remove([name for name in gallery.names if name.startswith(os.path.join(place, ""))] or [place])
        names = iter(add)
        for vectors in embedder.stream(progress(add, "Embedding")):
            gallery.add(list(islice(names, len(vectors))), vectors)
        if approximate and not gallery.is_approximate:
            say(f"Approximate search finds {gallery.make_approximate():.1%} of a sample's ten nearest.")
        if add or remove or approximate:
            gallery.save(path)
    return gallery


def search(embedder: Embedder, index: Path, queries: Sequence[str], top: int, threshold: float | None) -> Results:
    gallery, found = Gallery.load(index, embedder.fingerprint), []
    if not len(gallery):
        raise UserError(f"{index} holds no images.")
    for vectors in embedder.stream(progress(queries, "Searching")):
        found += gallery.search(vectors, top)
    if threshold is None:
        say("These are the nearest images, whoever they show. Run `calibrate` to get a threshold.")
    elif embedder.card.calibration and threshold == embedder.threshold:
        expected = embedder.card.calibration["false_match_rate"] * len(gallery)
        say(f"Threshold {threshold:.3f}: expect {expected:.2g} false matches a query in this gallery.")
    return {
        query: [match for match in matches if threshold is None or match.similarity >= threshold]
        for query, matches in zip(queries, found, strict=True)
    }


def result_rows(results: Results) -> Rows:
    rows: list[Sequence[object]] = [["query", "rank", "match", "similarity"]]
    for query, matches in results.items():
        found = [[query, rank, name, Decimal(f"{score:.4f}")] for rank, (name, score) in enumerate(matches, 1)]
        rows += found or [[query, "", "nobody in the gallery", ""]]
    return rows


def result_records(results: Results) -> list[dict[str, Any]]:
    return [
        {"query": query, "matches": [{"path": name, "similarity": score} for name, score in matches]}
        for query, matches in results.items()
    ]


def check_results_file(path: Path, pictures: int) -> None:
    if path.suffix.lower() not in (".csv", ".json", ".html"):
        raise UserError(f"Results are saved as .csv, .json or .html; got --output {path}.")
    if path.suffix.lower() == ".html" and pictures > MAX_PAGE_PICTURES:
        raise UserError(
            f"A page holds up to {MAX_PAGE_PICTURES:,} pictures, not {pictures:,}. Use .csv or lower --top."
        )


def save_results(results: Results, path: Path, threshold: float | None) -> None:
    if path.suffix.lower() == ".csv":
        write_csv(path, result_rows(results))
    elif path.suffix.lower() == ".json":
        write_json(path, result_records(results))
    else:
        strips = [
            Strip(Tile(query, "query"), [Tile(name, f"{score:.3f} {Path(name).name}") for name, score in matches])
            for query, matches in results.items()
        ]
        write_search_page(path, strips, threshold)
