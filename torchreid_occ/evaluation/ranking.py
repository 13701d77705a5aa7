"""CMC, mAP and mINP from the ranks of the true matches alone. Ties break by gallery index."""

import warnings
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np
import torch

from torchreid_occ import host
from torchreid_occ.errors import UserError
from torchreid_occ.evaluation.distances import as_array, as_features, distance_blocks

_ROWS_AT_ONCE = 128


class QueryScores(NamedTuple):
    """One value for each query; NaN for a query with no match."""

    first_rank: np.ndarray
    """Of the best match, from 1."""
    average_precision: np.ndarray
    inverse_negative_penalty: np.ndarray

    @property
    def matched(self) -> np.ndarray:
        return ~np.isnan(self.first_rank)

    def cmc(self, max_rank: int) -> np.ndarray:
        ranks = self.first_rank[self.matched].astype(np.int64)
        return np.bincount(ranks, minlength=max_rank + 1)[1 : max_rank + 1].cumsum() / len(ranks)


def evaluate_rank(
    distmat: Any,
    q_pids: Any,
    g_pids: Any,
    q_camids: Any,
    g_camids: Any,
    max_rank: int = 50,
    use_metric_cuhk03: bool = False,
    use_cython: bool = True,
) -> tuple[np.ndarray, float]:
    """torchreid's `evaluate_rank`: the CMC curve and the mAP, as fractions. `use_cython` changes nothing."""
    labels = [as_array(values) for values in (q_pids, g_pids, q_camids, g_camids)]
    distances = as_array(distmat)
    scores = score_distances(distances, labels)
    if unmatched := np.count_nonzero(~scores.matched):
        warnings.warn(f"{unmatched} of {len(distances)} queries have no match and are not scored.", stacklevel=2)
    if use_metric_cuhk03:  # drawn at random, one image of each identity at a time
        max_rank = min(max_rank, len(np.unique(labels[1])))
        return host.metrics.evaluate_rank(distances, *labels, max_rank, use_metric_cuhk03=True, use_cython=False)
    return scores.cmc(min(max_rank, distances.shape[1])).astype(np.float32), float(np.nanmean(scores.average_precision))


def score_distances(distances: np.ndarray, labels: Sequence[np.ndarray]) -> QueryScores:
    """`labels` are the query ids, gallery ids, query cameras and gallery cameras."""
    return _score_blocks([(slice(None), distances)], distances.shape, labels)


def score_features(queries: Any, gallery: Any, labels: Sequence[np.ndarray], metric: str) -> QueryScores:
    """As `score_distances`, with only a block of the distance matrix in memory."""
    queries, gallery = as_features(queries, "query"), as_features(gallery, "gallery")
    blocks = ((rows, block.numpy()) for rows, block in distance_blocks(queries, gallery, metric))
    return _score_blocks(blocks, (len(queries), len(gallery)), labels)


def _score_blocks(
    blocks: Iterable[tuple[slice, np.ndarray]], shape: tuple[int, ...], labels: Sequence[np.ndarray]
) -> QueryScores:
    query_ids, gallery_ids, query_cameras, gallery_cameras = labels
    if len(shape) != 2 or [values.shape for values in labels] != [shape[:1], shape[1:]] * 2:
        raise UserError(f"Distances of shape {shape} do not fit labels of shapes {[v.shape for v in labels]}.")
    by_id = np.argsort(gallery_ids, kind="stable")
    starts, ends = (gallery_ids[by_id].searchsorted(query_ids, side) for side in ("left", "right"))
    scores = np.full((3, shape[0]), np.nan)

    def score(queries: np.ndarray, distances: np.ndarray) -> None:
        counts = ends[queries] - starts[queries]
        rows = np.repeat(np.arange(len(queries)), counts)
        columns = by_id[np.arange(len(rows)) + np.repeat(ends[queries] - counts.cumsum(), counts)]
        true = gallery_cameras[columns] != query_cameras[queries][rows]
        scores[:, queries] = _summarise(rows, _ranks(distances, rows, columns, true), true, len(queries))

    threads = torch.get_num_threads()
    with ThreadPoolExecutor(threads) as pool:
        for block_rows, block in blocks:
            pieces = max(threads, len(block) // _ROWS_AT_ONCE)
            queries = np.array_split(np.arange(shape[0])[block_rows], pieces)
            list(pool.map(score, queries, np.array_split(block, pieces)))
    if np.isnan(scores[0]).all():
        raise UserError("No query has a match: the gallery must show its identity from another camera.")
    return QueryScores(*scores)


def _ranks(distances: np.ndarray, rows: np.ndarray, columns: np.ndarray, true: np.ndarray) -> np.ndarray:
    """How many gallery images precede each (row, column), exact up to the row's last true match."""
    if distances.size and np.isnan(distances.min()):
        raise UserError("The distances hold NaN, so they cannot be ranked.")
    values = distances[rows, columns]
    bounds = rows.searchsorted(np.arange(len(distances) + 1)).tolist()
    before, through = np.zeros((2, len(rows)), np.int64)
    scored, firsts = np.unique(rows[true], return_index=True)
    limits = np.maximum.reduceat(values[true], firsts)
    for index, limit in zip(scored.tolist(), limits, strict=True):
        row, pairs = distances[index], slice(bounds[index], bounds[index + 1])
        near = row <= limit
        # Picking out many values costs more than sorting them all.
        candidates = row.compress(near) if np.count_nonzero(near) * 2 < len(row) else row.copy()
        candidates.sort()
        before[pairs] = candidates.searchsorted(values[pairs])
        through[pairs] = candidates.searchsorted(values[pairs], "right")
    for pair in np.flatnonzero(through - before > 1):
        before[pair] += np.count_nonzero(distances[rows[pair], : columns[pair]] == values[pair])
    return before


def _summarise(rows: np.ndarray, ranks: np.ndarray, true: np.ndarray, count: int) -> np.ndarray:
    """(3, count) scores. Pairs that are not `true` share the query's camera, and leave the ranking."""
    order = np.lexsort((ranks, rows))
    ranks, true = ranks[order], true[order]
    row_start = rows.searchsorted(rows)
    true_before = true.cumsum() - true
    found = true_before - true_before[row_start] + 1
    removed = np.arange(len(rows)) - row_start - (found - 1)
    rows, positions, found = rows[true], (ranks - removed + 1)[true], found[true]
    scored, firsts, totals = np.unique(rows, return_index=True, return_counts=True)
    precision = found / positions
    scores = np.full((3, count), np.nan)
    scores[:, scored] = positions[firsts], np.add.reduceat(precision, firsts) / totals, precision[firsts + totals - 1]
    return scores
