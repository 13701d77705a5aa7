"""Distances between feature sets in fp32, a block of rows at a time."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

from torchreid_occ.errors import UserError, unknown
from torchreid_occ.kernels import linear

BLOCK_BYTES = 2**26
MIN_BLOCK_ROWS = 128


def as_array(values: Any) -> np.ndarray:
    if isinstance(values, torch.Tensor):
        values = values.detach().cpu()
        values = values.float() if values.dtype == torch.bfloat16 else values
    return np.asarray(values)


def as_features(values: Any, name: str) -> torch.Tensor:
    features = np.require(as_array(values), np.float32, ["C", "W"])
    if features.ndim != 2 or not features.size:
        raise UserError(f"The {name} features must be a non-empty (N, D) array; got shape {features.shape}.")
    if not np.isfinite([features.min(), features.max()]).all():
        raise UserError(f"The {name} features hold NaN or infinite values, so they cannot be ranked.")
    return torch.from_numpy(features)


def distance_blocks(queries: torch.Tensor, gallery: torch.Tensor, metric: str) -> Iterator[tuple[slice, torch.Tensor]]:
    """torchreid's distances, in which `euclidean` is squared. The gallery is never copied."""
    if metric not in ("euclidean", "cosine"):
        raise unknown("distance", metric, ["euclidean", "cosine"])
    if queries.shape[1] != gallery.shape[1]:
        raise UserError(f"Query features have {queries.shape[1]} numbers and gallery features {gallery.shape[1]}.")
    norms = torch.linalg.vector_norm(gallery, dim=1)
    step = max(MIN_BLOCK_ROWS, BLOCK_BYTES // (4 * len(gallery)))
    for start in range(0, len(queries), step):
        rows = slice(start, start + step)
        block = queries[rows]
        if metric == "cosine":
            yield rows, linear(-torch.nn.functional.normalize(block), gallery).div_(norms.clamp(min=1e-12)).add_(1)
        else:
            yield rows, linear(-2 * block, gallery, norms.square()).add_(block.square().sum(1, keepdim=True))
