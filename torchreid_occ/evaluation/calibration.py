"""The similarity threshold for a chosen false-match rate."""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from torchreid_occ.data.splits import Labels
from torchreid_occ.errors import UserError
from torchreid_occ.evaluation.distances import as_features, distance_blocks

BINS = 2**16
MIN_FALSE_MATCHES = 3


@dataclass
class Similarities:
    """Counts of pairs by cosine, in fine bins from -1 to 1, so that any number of pairs fits in memory."""

    same: np.ndarray = field(default_factory=lambda: np.zeros(BINS, np.int64))
    different: np.ndarray = field(default_factory=lambda: np.zeros(BINS, np.int64))

    def add(self, cosines: np.ndarray, same: np.ndarray, different: np.ndarray) -> None:
        bins = ((cosines + 1) * (BINS / 2)).astype(np.int32).clip(0, BINS - 1)
        self.same += np.bincount(bins[same], minlength=BINS)
        self.different += np.bincount(bins[different], minlength=BINS)

    def add_test_set(self, queries: np.ndarray, gallery: np.ndarray, labels: Labels) -> None:
        """Every query against every gallery image, less those that the ranking protocol removes."""
        for rows, block in distance_blocks(as_features(queries, "query"), as_features(gallery, "gallery"), "cosine"):
            same = labels.query_ids[rows, None] == labels.gallery_ids
            self.add(1 - block.numpy(), same & (labels.query_views[rows, None] != labels.gallery_views), ~same)

    def calibration(self, rate: float) -> dict[str, Any]:
        """The lowest threshold that at most `rate` of the different-person pairs reach, and the ROC."""
        same, different = int(self.same.sum()), int(self.different.sum())
        if not same or rate * different < MIN_FALSE_MATCHES:
            raise UserError(
                f"A false-match rate of {rate:g} takes {math.ceil(MIN_FALSE_MATCHES / rate):,} pairs of different "
                f"people to measure, and some of the same; there are {different:,} and {same:,}. "
                "Give more data or a higher --false-match-rate."
            )
        false_matches = 1 - np.append(0, self.different.cumsum()) / different
        misses = np.append(0, self.same.cumsum()) / same

        def at(limit: float) -> dict[str, float]:
            edge = int(np.argmax(false_matches <= limit))
            return {
                "threshold": edge * 2 / BINS - 1,
                "false_match_rate": float(false_matches[edge]),
                "miss_rate": float(misses[edge]),
            }

        limits = [digit / 10**power for power in range(1, 10) for digit in (3, 1)]
        roc = [at(limit) for limit in limits if limit * different >= MIN_FALSE_MATCHES]
        return {**at(rate), "same_pairs": same, "different_pairs": different, "roc": roc}
