"""Occluders cut out along the masks of a COCO-format annotation file."""

import json
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from torchreid_occ.console import progress
from torchreid_occ.data.occluders import OccluderBank, trim
from torchreid_occ.errors import UserError, first_line, unknown
from torchreid_occ.extras import require
from torchreid_occ.files import read_text
from torchreid_occ.images import Pixels, read_image

MAX_ANNOTATIONS_MB = 1024
MIN_AREA = 32 * 32


def from_coco(
    annotation_file: Path, image_folder: Path, categories: Sequence[str], count: int, seed: int
) -> OccluderBank:
    """Up to `count` objects of `categories`; by default, of every category but `person`."""
    text = read_text(annotation_file, MAX_ANNOTATIONS_MB)
    try:
        coco = json.loads(text)
        names = {category["id"]: category["name"].lower() for category in coco["categories"]}
        images = {image["id"]: image for image in coco["images"]}
        wanted = {name.lower() for name in categories} or set(names.values()) - {"person"}
        if strange := sorted(wanted - set(names.values())):
            raise unknown("category", strange[0], names.values())
        objects = [
            annotation
            for annotation in coco["annotations"]
            if names[annotation["category_id"]] in wanted
            and annotation.get("segmentation")
            and annotation.get("area", MIN_AREA) >= MIN_AREA
        ]
        outlines = defaultdict(list)
        for index in sorted(np.random.default_rng(seed).permutation(len(objects))[:count]):
            outlines[objects[index]["image_id"]].append(objects[index]["segmentation"])
        cutouts = [
            cutout
            for image_id, group in progress(outlines.items(), "Cutting out")
            for cutout in _cut_out(image_folder, images[image_id], group)
        ]
    except (json.JSONDecodeError, KeyError, TypeError, AttributeError) as error:
        raise UserError(f"{annotation_file} is not a COCO instance annotation file: {error!r}.") from None
    if not cutouts:
        raise UserError(f"{annotation_file} has no mask of {MIN_AREA} pixels or more in the chosen categories.")
    return OccluderBank(cutouts, f"{', '.join(categories) or 'objects'} from {annotation_file.name}")


def _cut_out(folder: Path, entry: dict[str, Any], outlines: list[Any]) -> list[Pixels]:
    masks = require("pycocotools.mask", "coco")
    path = folder / entry["file_name"].replace("\\", "/")
    image = read_image(path)
    cutouts = []
    for outline in outlines:
        if isinstance(outline, list):
            polygons = [polygon for polygon in outline if len(polygon) >= 6]
            if not polygons:
                continue
            size = [entry.get("height", image.height), entry.get("width", image.width)]
            outline = masks.merge(masks.frPyObjects(polygons, *size))
        elif isinstance(outline["counts"], list):
            outline = masks.frPyObjects(outline, *outline["size"])
        if tuple(outline["size"]) != (image.height, image.width):
            raise UserError(f"{path} is {image.height}x{image.width}, but its masks are for {outline['size']}.")
        try:
            alpha = masks.decode(outline) * 255
        except ValueError as error:
            raise UserError(f"A mask of {path} is damaged: {first_line(error)}") from None
        if (cutout := trim(Image.fromarray(np.dstack([np.asarray(image), alpha])))) is not None:
            cutouts.append(cutout)
    return cutouts
