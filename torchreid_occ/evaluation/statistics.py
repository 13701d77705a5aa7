"""Bootstrap intervals over identities, and over seeds where there are several."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

RESAMPLES = 2000


class Estimate(NamedTuple):
    value: float
    low: float
    high: float
    """With `low`, a 95% interval."""


def bootstrap(rows: Sequence[np.ndarray], identities: np.ndarray) -> list[tuple[Estimate, Estimate]]:
    """For each row of (seeds, queries) scores: its mean, and its difference from the first row's.

    A person's queries succeed and fail together, so people are what is resampled. All rows share each resample,
    which pairs the differences.
    """
    rng = np.random.default_rng(0)
    _, people = np.unique(identities, return_inverse=True)
    sizes = np.bincount(people)
    draws = rng.multinomial(len(sizes), np.full(len(sizes), 1 / len(sizes)), RESAMPLES).astype(np.float64)
    samples = []
    for scores in rows:
        by_seed = draws @ np.stack([np.bincount(people, seed) for seed in scores], 1) / (draws @ sizes)[:, None]
        seeds = rng.integers(len(scores), size=by_seed.shape)
        samples.append(np.take_along_axis(by_seed, seeds, 1).mean(1))
    return [
        (_estimate(scores.mean(), sample), _estimate(scores.mean() - rows[0].mean(), sample - samples[0]))
        for scores, sample in zip(rows, samples, strict=True)
    ]


def _estimate(value: float, sample: np.ndarray) -> Estimate:
    return Estimate(float(value), *np.percentile(sample, [2.5, 97.5]).tolist())
