"""AIRHF-Net's ODAS: K occluders at the image's edges, the same K for every identity of a batch."""

from dataclasses import dataclass

import cv2
import numpy as np
from numpy.random import Generator

from torchreid_occ.data.occluders import OccluderBank
from torchreid_occ.data.transforms import Box, anywhere, box_sides
from torchreid_occ.images import Pixels


@dataclass(frozen=True)
class Odas:
    instances: int = 4
    probability: float = 0.5
    placement: str = "edges"
    area: tuple[float, float] = (0.2, 0.5)
    aspect: tuple[float, float] = (0.3, 3.3)

    def draw_box(self, height: int, width: int, rng: Generator) -> Box:
        """Eq. 1: a box under twice as tall as wide lies on the top or bottom edge, and any other on a side."""
        box = anywhere(height, width, box_sides(height, width, rng.uniform(*self.area), rng.uniform(*self.aspect)), rng)
        if self.placement == "random":
            return box
        far = int(rng.integers(2))
        if self.placement == "horizontal" or (self.placement == "edges" and box.height < 2 * box.width):
            return box._replace(top=far * (height - box.height))
        return box._replace(left=far * (width - box.width))

    def __call__(self, batch: Pixels, bank: OccluderBank, rng: Generator) -> None:
        """Paste in place on (B, H, W, 3), in which each identity's K images lie together."""
        chosen = np.flatnonzero(rng.random(len(batch)) < self.probability)
        for slot in range(self.instances):
            box = self.draw_box(batch.shape[1], batch.shape[2], rng)
            colours, mask = bank.draw(box.height, box.width, rng)
            for index in chosen[chosen % self.instances == slot]:
                cv2.copyTo(colours, mask, box.of(batch[index]))
