"""Banks of RGBA cut-outs to paste over people."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
import torch
from PIL import Image, ImageOps

from torchreid_occ import tensor_file
from torchreid_occ.console import progress
from torchreid_occ.data.listing import list_images
from torchreid_occ.errors import UserError
from torchreid_occ.files import PathLike, digest
from torchreid_occ.images import Pixels, decode, read_batch

MAX_SIDE = 192
_KIND = "occluder bank"
_MADE_SIDE = 64


@dataclass(frozen=True)
class OccluderBank:
    cutouts: list[Pixels]
    """Each (H, W, 4), cropped to what is opaque."""
    origin: str

    def digests(self) -> set[int]:
        return {digest(cutout.tobytes()) for cutout in self.cutouts}

    def save(self, path: PathLike) -> None:
        tensors = {str(number): torch.tensor(cutout) for number, cutout in enumerate(self.cutouts)}
        tensor_file.write(path, _KIND, {"origin": self.origin}, tensors)

    @classmethod
    def load(cls, path: PathLike) -> "OccluderBank":
        """A bank file, or a folder of PNG cut-outs."""
        path = Path(path).expanduser()
        if path.is_dir():
            return _from_folder(path)
        header, tensors = tensor_file.read(path, _KIND)
        return cls([tensors[str(number)].numpy() for number in range(len(tensors))], header["origin"])


def trim(image: Image.Image) -> Pixels | None:
    """An RGBA image cropped to its opaque part and shrunk to `MAX_SIDE`, or None where nothing is opaque."""
    image = image.crop(image.getchannel("A").point(lambda alpha: alpha > 127).getbbox() or (0, 0, 1, 1))
    image.thumbnail((MAX_SIDE, MAX_SIDE))
    cutout = np.array(image)
    return cutout if (cutout[..., 3] > 127).any() else None


def _from_folder(folder: Path) -> OccluderBank:
    paths = [path for path in list_images(folder) if path.lower().endswith(".png")]
    if not paths:
        raise UserError(f"{folder} holds no PNG cut-outs.")
    cutouts = []
    for path in progress(paths, "Reading cut-outs"):
        if (cutout := trim(ImageOps.exif_transpose(decode(path)).convert("RGBA"))) is None:
            raise UserError(f"The cut-out {path} is wholly transparent.")
        cutouts.append(cutout)
    return OccluderBank(cutouts, f"cut-outs in {folder.absolute().name}")


def mine(training_images: Sequence[str], count: int = 1000, seed: int = 0) -> OccluderBank:
    """Patches of training images, recoloured so that they show nobody's clothes, behind random outlines."""
    rng = np.random.default_rng(seed)
    chosen = rng.permutation(len(training_images))[:count]
    images = read_batch([training_images[index] for index in chosen], 2 * _MADE_SIDE, _MADE_SIDE)
    cutouts = []
    for number in range(count):
        height, width = rng.integers(_MADE_SIDE // 4, _MADE_SIDE, 2)
        top, left = rng.integers(2 * _MADE_SIDE - height), rng.integers(_MADE_SIDE - width)
        patch = images[number % len(images), top : top + height, left : left + width]
        patch = np.rot90(cv2.resize(patch, (_MADE_SIDE, _MADE_SIDE)), int(rng.integers(4)))[..., rng.permutation(3)]
        tint = rng.uniform(20, 220) + rng.normal(0, 30, 3)
        cutouts.append(_behind_outline((patch - patch.mean((0, 1))) * rng.uniform(0.5, 1.5) + tint, rng))
    return OccluderBank(cutouts, "mined from the training split")


def draw_shapes(count: int = 200) -> OccluderBank:
    """Generated boards with stripes and blots. Training never makes these, so they can test any model."""
    rng = np.random.default_rng(0)
    cutouts = []
    for _ in range(count):
        board = np.full((_MADE_SIDE, _MADE_SIDE, 3), rng.integers(30, 226, 3), np.uint8)
        for _ in range(rng.integers(2, 8)):
            start, end = rng.integers(_MADE_SIDE, size=(2, 2)).tolist()
            cv2.line(board, start, end, rng.integers(256, size=3).tolist(), int(rng.integers(1, 12)))
        cutouts.append(_behind_outline(board + rng.normal(0, 6, board.shape), rng))
    return OccluderBank(cutouts, "generated shapes")


def _behind_outline(colours: np.ndarray, rng: np.random.Generator) -> Pixels:
    corners = rng.integers(5, 11)
    angles = (np.arange(corners) + rng.uniform(0, 1, corners)) * 2 * np.pi / corners
    points = np.stack([np.cos(angles), np.sin(angles)], 1) * rng.uniform(0.9, 1.6, (corners, 1))
    alpha = np.zeros(colours.shape[:2], np.uint8)
    cv2.fillPoly(alpha, [((points + 1) * _MADE_SIDE / 2).astype(np.int32)], (255,))
    return np.dstack([colours.clip(0, 255).astype(np.uint8), alpha])
