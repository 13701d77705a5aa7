"""Seeded occlusion of test queries, hiding a chosen share of each."""

import re
from dataclasses import dataclass

import cv2
import numpy as np

from torchreid_occ.data.occluders import OccluderBank
from torchreid_occ.errors import UserError
from torchreid_occ.images import Pixels

Level = tuple[float, float]
MAX_HIDDEN = 0.9


def parse_level(text: str) -> Level:
    """`0.4`, `40%`, or a range such as `0.3-0.55`."""
    if parsed := re.fullmatch(r"(\d*\.?\d+)%?(?:-(\d*\.?\d+)%?)?", text):
        low, high = (float(part) / (100 if "%" in text else 1) for part in (parsed[1], parsed[2] or parsed[1]))
        if 0 <= low <= high <= MAX_HIDDEN:
            return low, high
    raise UserError(f"An occlusion level is a share from 0 to {MAX_HIDDEN}, like 0.4, 40% or 0.3-0.55; got '{text}'.")


@dataclass(frozen=True)
class Occlusion:
    bank: OccluderBank
    level: Level
    seed: int = 0

    def paste(self, image: Pixels, number: int) -> float:
        """Slide an occluder in over query `number`, in place, from the bottom or a side. Gives the share hidden."""
        rng = np.random.default_rng([self.seed, number])
        share = self.level[0] + rng.random() * (self.level[1] - self.level[0])
        turns = int(rng.choice([0, 0, 1, 3]))
        # Turned so that the occluder always rises from the bottom.
        view = np.rot90(image, turns)
        height, width = view.shape[:2]
        for choice in rng.permutation(len(self.bank.cutouts)) if share else []:
            cutout = np.ascontiguousarray(np.rot90(self.bank.cutouts[choice], turns))
            for scale in (1.1, 1.5, 2.2):  # a thin object has to come closer to hide as much
                sides = round(width * scale), round(height * scale * (0.65 if turns == 0 else 1))
                margin = (sides[0] - width) // 2
                front = cv2.resize(cutout, sides)[:height, margin : margin + width]
                mask = front[..., 3] > 127
                hidden = mask.sum(1).cumsum() / (height * width)
                if hidden[-1] >= share:
                    depth = int(np.abs(hidden - share).argmin()) + 1
                    np.copyto(view[-depth:], front[:depth, :, :3], where=mask[:depth, :, None])
                    return float(hidden[depth - 1])
        if share:
            raise UserError(f"No occluder in the bank ({self.bank.origin}) is solid enough to hide {share:.0%}.")
        return 0.0
