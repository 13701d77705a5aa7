"""Occlusion as streets have it: a new obstacle for each image, across its bottom or one side, or another person."""

from dataclasses import dataclass

import cv2
import numpy as np
from numpy.random import Generator

from torchreid_occ.data.occluders import OccluderBank
from torchreid_occ.data.transforms import Box
from torchreid_occ.images import Pixels

_DEPTH = 0.23, 0.63
_FROM_BELOW = 0.55


@dataclass(frozen=True)
class Obstacles:
    instances: int = 4
    probability: float = 0.6
    people: float = 0.15

    def __call__(self, batch: Pixels, bank: OccluderBank, rng: Generator) -> None:
        """Paste in place on (B, H, W, 3), in which each identity's K images lie together."""
        clean, (count, height, width, _) = batch.copy(), batch.shape
        for index in np.flatnonzero(rng.random(count) < self.probability):
            others = np.flatnonzero(np.arange(count) // self.instances != index // self.instances)
            if len(others) and rng.random() < self.people:
                cv2.copyTo(*_passer_by(clean[rng.choice(others)], rng), batch[index])
            else:
                box = _draw_box(height, width, rng)
                cv2.copyTo(*bank.draw(box.height, box.width, rng), box.of(batch[index]))


def _draw_box(height: int, width: int, rng: Generator) -> Box:
    depth = rng.uniform(*_DEPTH)
    if rng.random() < _FROM_BELOW:
        return Box(height - round(height * depth), 0, round(height * depth), width)
    return Box(0, int(rng.integers(2)) * (width - round(width * depth)), height, round(width * depth))


def _passer_by(image: np.ndarray, rng: Generator) -> tuple[np.ndarray, np.ndarray]:
    """The colours and the mask of a crop's person, cut along a rough figure, nearer and off to one side."""
    height, width = image.shape[:2]
    figure = np.zeros((height, width), np.uint8)
    cv2.ellipse(figure, (width // 2, int(height * 0.58)), (width // 3, int(height * 0.47)), 0, 0, 360, (1,), cv2.FILLED)
    cv2.circle(figure, (width // 2, height // 10), width // 7, (1,), cv2.FILLED)
    across = rng.choice([-1, 1]) * rng.uniform(0.35, 0.6) - 0.05
    move = np.array([[1.1, 0, across * width], [0, 1.1, rng.uniform(0, 0.3) * height]])
    return cv2.warpAffine(image, move, (width, height)), cv2.warpAffine(figure, move, (width, height))
