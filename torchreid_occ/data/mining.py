"""Occluder banks that need no set-up: mined from training images, or drawn."""

from collections.abc import Sequence

import cv2
import numpy as np
from numpy.random import Generator

from torchreid_occ.data.occluders import OccluderBank
from torchreid_occ.data.transforms import anywhere
from torchreid_occ.images import Pixels, read_batch

MINED = 4000
_SIDE = 64
_MAX_IMAGES = 2000


def mine(training_images: Sequence[str], count: int = MINED, seed: int = 0) -> OccluderBank:
    """A quarter recoloured patches, a quarter scenery and half collages of those, each behind a random outline."""
    rng = np.random.default_rng(seed)
    chosen = rng.permutation(len(training_images))[: min(count, _MAX_IMAGES)]
    images = read_batch([training_images[index] for index in chosen], 2 * _SIDE, _SIDE)
    plain = [
        _behind_outline((_scenery if number % 2 else _recoloured_patch)(images[number % len(images)], rng), rng)
        for number in range(count - count // 2)
    ]
    collages = [_behind_outline(_collage(plain, rng), rng) for _ in range(count // 2)]
    return OccluderBank(plain + collages, "mined from the training split")


def draw_shapes(count: int = 200) -> OccluderBank:
    """Generated boards with stripes. Training never makes these, so they can test any model."""
    rng = np.random.default_rng(0)
    cutouts = []
    for _ in range(count):
        board = np.full((_SIDE, _SIDE, 3), rng.integers(30, 226, 3), np.uint8)
        for _ in range(rng.integers(2, 8)):
            start, end = rng.integers(_SIDE, size=(2, 2)).tolist()
            cv2.line(board, start, end, rng.integers(256, size=3).tolist(), int(rng.integers(1, 12)))
        cutouts.append(_behind_outline(board + rng.normal(0, 6, board.shape), rng))
    return OccluderBank(cutouts, "generated shapes")


def _square(patch: np.ndarray, rng: Generator) -> np.ndarray:
    return np.rot90(cv2.resize(patch, (_SIDE, _SIDE)), int(rng.integers(4)))


def _recoloured_patch(image: Pixels, rng: Generator) -> np.ndarray:
    """Recoloured, so that it shows nobody's clothes."""
    height, width = rng.integers(_SIDE // 4, _SIDE, 2).tolist()
    patch = _square(anywhere(2 * _SIDE, _SIDE, (height, width), rng).of(image), rng)[..., rng.permutation(3)]
    return (patch - patch.mean((0, 1))) * rng.uniform(0.5, 1.5) + rng.uniform(20, 220) + rng.normal(0, 30, 3)


def _scenery(image: Pixels, rng: Generator) -> np.ndarray:
    """From the crop's margin, where the person is not, mirrored to widen it."""
    height, width = int(rng.integers(24, 100)), int(rng.integers(12, 24))
    strip = anywhere(2 * _SIDE, width, (height, width), rng).of(image[:, :: rng.choice([1, -1])])
    return _square(np.hstack([strip, strip[:, ::-1], strip][: rng.integers(1, 4)]), rng)


def _collage(cutouts: Sequence[Pixels], rng: Generator) -> np.ndarray:
    """Real objects have finer detail and more edges than any one patch of a small crop."""
    repeats = int(rng.integers(1, 4))
    tiled = np.tile(cutouts[int(rng.integers(len(cutouts)))][..., :3], (repeats, repeats, 1))
    canvas = cv2.resize(tiled, (_SIDE, _SIDE), interpolation=cv2.INTER_AREA)
    for _ in range(rng.integers(1, 7)):
        height, width = rng.integers(3, 60, 2).tolist()
        piece = cv2.resize(cutouts[int(rng.integers(len(cutouts)))], (width, height))
        np.copyto(anywhere(_SIDE, _SIDE, (height, width), rng).of(canvas), piece[..., :3], where=piece[..., 3:] > 127)
    grey, warmth = canvas.mean(2, keepdims=True), np.array([1, 0, -1]) * rng.normal(8, 14)
    return grey + (canvas - grey) * rng.uniform(0.1, 1.2) + rng.normal(0, 20) + warmth


def _behind_outline(colours: np.ndarray, rng: Generator) -> Pixels:
    corners = rng.integers(5, 11)
    angles = (np.arange(corners) + rng.uniform(0, 1, corners)) * 2 * np.pi / corners
    points = np.stack([np.cos(angles), np.sin(angles)], 1) * rng.uniform(0.9, 1.6, (corners, 1))
    alpha = np.zeros(colours.shape[:2], np.uint8)
    cv2.fillPoly(alpha, [((points + 1) * _SIDE / 2).astype(np.int32)], (255,))
    return np.dstack([colours.clip(0, 255).astype(np.uint8), alpha])
