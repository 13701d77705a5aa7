"""k-reciprocal re-ranking (Zhong et al., CVPR 2017) with torchreid's result, on sparse matrices."""

from typing import Any

import numpy as np
import torch
from scipy import sparse

from torchreid_occ.errors import UserError
from torchreid_occ.evaluation.distances import as_features, distance_blocks

_GROUP = 64


def rerank(
    query_features: Any,
    gallery_features: Any,
    k1: int = 20,
    k2: int = 6,
    lambda_value: float = 0.3,
    metric: str = "euclidean",
) -> np.ndarray:
    """(queries, gallery) distances, as torchreid's `re_ranking` gives them from its `metric` distances."""
    queries, gallery = as_features(query_features, "query"), as_features(gallery_features, "gallery")
    if queries.shape[1] != gallery.shape[1]:
        raise UserError(f"Query features have {queries.shape[1]} numbers and gallery features {gallery.shape[1]}.")
    if min(k1, k2) < 1 or not 0 <= lambda_value <= 1:
        raise UserError(f"k1 and k2 are 1 or more and lambda_value is from 0 to 1; got {k1}, {k2}, {lambda_value}.")
    features = torch.cat([queries, gallery])
    result = torch.empty(len(queries), len(gallery))
    neighbours = torch.empty(len(features), min(max(k1 + 1, k2), len(features)), dtype=torch.int64)
    farthest = torch.empty(len(features))
    for rows, block in distance_blocks(features, features, metric):
        neighbours[rows], farthest[rows] = _nearest(block, neighbours.shape[1]), block.amax(1).clamp(min=1e-12)
        if own := len(result[rows]):
            torch.div(block[:own, len(queries) :], farthest[rows][:own, None], out=result[rows])
    result.square_().mul_(lambda_value)

    encoding = _encode(features, neighbours.numpy(), farthest, k1, metric)
    if k2 > 1:
        nearest = neighbours[:, :k2].numpy()
        encoding = _adjacency(nearest) @ encoding / np.float32(nearest.shape[1])
    _add_jaccard(result.numpy(), encoding[: len(queries)], encoding[len(queries) :].tocsc(), 1 - lambda_value)
    return result.numpy()


def _nearest(distances: torch.Tensor, count: int) -> torch.Tensor:
    """Each row's `count` nearest columns. They lie in the `count` groups with the least minima, or in the rest."""
    groups = distances.shape[1] // _GROUP
    if groups <= count:
        return distances.topk(count, largest=False).indices
    grouped = groups * _GROUP
    best = distances[:, :grouped].unflatten(1, (_GROUP, groups)).amin(1).topk(count, largest=False).indices
    rest = torch.arange(grouped, distances.shape[1]).expand(len(distances), -1)
    columns = torch.cat([(best[..., None] + torch.arange(0, grouped, groups)).flatten(1), rest], 1)
    return columns.gather(1, distances.gather(1, columns).topk(count, largest=False).indices)


def _adjacency(neighbours: np.ndarray) -> Any:
    size, count = neighbours.shape
    ones = np.ones(neighbours.size, np.float32)
    return sparse.csr_array((ones, neighbours.flatten(), np.arange(size + 1) * count), shape=(size, size))


def _reciprocal(neighbours: np.ndarray, k: int) -> Any:
    near = _adjacency(neighbours[:, : k + 1])
    return near.multiply(near.T).tocsr()


def _encode(features: torch.Tensor, neighbours: np.ndarray, farthest: torch.Tensor, k1: int, metric: str) -> Any:
    """Each image as weights on its reciprocal neighbours, and on theirs where two thirds of those are shared."""
    wide, narrow = _reciprocal(neighbours, k1), _reciprocal(neighbours, round(k1 / 2))
    shared = (wide @ narrow.T).multiply(wide).tocsr()
    shared.data = (shared.data > 2 / 3 * np.diff(narrow.indptr)[shared.indices]).astype(np.float32)
    shared.eliminate_zeros()
    encoding = (wide + shared @ narrow).tocsr()
    vectors = features.numpy()
    products = np.concatenate(
        [
            np.einsum("nd,d->n", vectors[columns], vector)
            for vector, columns in zip(vectors, np.split(encoding.indices, encoding.indptr[1:-1]), strict=True)
        ]
    )
    rows = np.repeat(np.arange(len(vectors)), np.diff(encoding.indptr))
    norms = torch.linalg.vector_norm(features, dim=1).clamp(min=1e-12).numpy()
    own, other = norms[rows], norms[encoding.indices]
    distances = 1 - products / (own * other) if metric == "cosine" else own**2 + other**2 - 2 * products
    weights = np.exp(-np.square(np.clip(distances / farthest.numpy()[rows], 0, 1)))
    encoding.data = (weights / np.bincount(rows, weights)[rows]).astype(np.float32)
    return encoding


def _add_jaccard(result: np.ndarray, queries: Any, gallery: Any, weight: float) -> None:
    for index, row in enumerate(result):
        own = slice(queries.indptr[index], queries.indptr[index + 1])
        starts, ends = gallery.indptr[queries.indices[own]], gallery.indptr[queries.indices[own] + 1]
        counts = ends - starts
        entries = np.arange(counts.sum()) + np.repeat(ends - counts.cumsum(), counts)
        overlaps = np.minimum(gallery.data[entries], np.repeat(queries.data[own], counts))
        overlap = np.bincount(gallery.indices[entries], overlaps, len(row)).astype(np.float32)
        row += weight * (1 - overlap / (2 - overlap))
