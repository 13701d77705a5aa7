"""Scoring a model on a test set: the one protocol behind every figure that the commands print."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch

from torchreid_occ.console import progress
from torchreid_occ.data.pasting import Occlusion
from torchreid_occ.data.splits import Record, Splits, labels_of
from torchreid_occ.evaluation.distances import as_features, distance_blocks
from torchreid_occ.evaluation.ranking import QueryScores, evaluate_rank, score_distances, score_features
from torchreid_occ.evaluation.reranking import rerank
from torchreid_occ.hardware import gather, rank, world_size
from torchreid_occ.images import Pixels, read_ahead, read_batch


@dataclass(frozen=True)
class Encoder:
    """A model as the protocol sees it."""

    features: Callable[[Pixels], np.ndarray]
    height: int
    width: int
    distance: str
    precision: str
    batch_size: int
    on_gpu: bool = False
    shared: bool = True
    """Whether distributed processes each take some batches, in which case all of them must call `encode`."""

    def encode(self, paths: Sequence[str], occlusion: Occlusion | None = None) -> tuple[np.ndarray, float]:
        """(N, D) features and the mean share hidden."""
        starts = range(0, len(paths), self.batch_size)
        me, everyone = (rank(), world_size()) if self.shared else (0, 1)
        features, hidden = np.empty((0, 0), np.float32), 0.0
        batches = (self._read(paths, start, occlusion) for start in starts[me::everyone])
        mine = read_ahead(batches) if self.on_gpu else batches
        with progress(None, "Embedding", total=len(paths)) as bar:
            for turn in range(0, len(starts), everyone):
                own, pasted = features[:0], 0.0
                if turn + me < len(starts):
                    pixels, pasted = next(mine)
                    own = self.features(pixels)
                parts = gather((own, pasted)) if self.shared else [(own, pasted)]
                for start, (part, share) in zip(starts[turn:], parts, strict=False):
                    if not start:
                        features = np.empty((len(paths), part.shape[1]), np.float32)
                    features[start : start + len(part)] = part
                    hidden += share
                    bar.update(len(part))
        return features, hidden / len(paths)

    def _read(self, paths: Sequence[str], start: int, occlusion: Occlusion | None) -> tuple[Pixels, float]:
        """One batch, and the sum of its shares hidden."""
        pixels = read_batch(paths[start : start + self.batch_size], self.height, self.width)
        if not occlusion:
            return pixels, 0.0
        return pixels, sum(occlusion.paste(image, number) for number, image in enumerate(pixels, start))


@dataclass(frozen=True)
class Protocol:
    ranks: Sequence[int] = (1, 5, 10, 20)
    rerank: bool = False
    single_gallery_shot: bool = False


@dataclass(frozen=True)
class Evaluation:
    splits: Splits
    encoder: Encoder
    protocol: Protocol
    query_features: np.ndarray
    gallery_features: np.ndarray
    hidden: float = 0.0
    scores: QueryScores = field(init=False)
    cmc: np.ndarray = field(init=False)

    def __post_init__(self) -> None:
        features, labels = (self.query_features, self.gallery_features), labels_of(self.splits)
        metric, longest = self.encoder.distance, max(50, *self.protocol.ranks)
        distances = rerank(*features, metric=metric) if self.protocol.rerank else None
        scores = score_features(*features, labels, metric) if distances is None else score_distances(distances, labels)
        cmc = scores.cmc(longest)
        if self.protocol.single_gallery_shot:
            if distances is None:
                blocks = distance_blocks(as_features(features[0], "query"), as_features(features[1], "gallery"), metric)
                distances = torch.cat([block for _, block in blocks]).numpy()
            np.random.seed(0)  # noqa: NPY002 (torchreid draws from the global generator)
            drawn, _ = evaluate_rank(distances, *labels, max_rank=longest, use_metric_cuhk03=True)
            cmc = np.pad(drawn, (0, longest - len(drawn)), constant_values=1)
        object.__setattr__(self, "scores", scores)
        object.__setattr__(self, "cmc", cmc)

    def with_occlusion(self, occlusion: Occlusion) -> "Evaluation":
        """The same gallery, against occluded queries."""
        features, hidden = self.encoder.encode([record.path for record in self.splits.query], occlusion)
        return replace(self, query_features=features, hidden=hidden)

    def of_queries(self, rows: np.ndarray) -> "Evaluation":
        """Only these queries, with no re-ranking, and for this process alone."""
        splits = replace(self.splits, query=[self.splits.query[row] for row in rows])
        encoder = replace(self.encoder, shared=False)
        return Evaluation(splits, encoder, Protocol(), self.query_features[rows], self.gallery_features)

    def best_matches(self, top: int) -> list[list[tuple[Record, bool]]]:
        """Each query's nearest gallery images that count, and whether each shows its person."""
        features = as_features(self.query_features, "query"), as_features(self.gallery_features, "gallery")
        labels, results = labels_of(self.splits), []
        for rows, block in distance_blocks(*features, self.encoder.distance):
            for distances, person, view in zip(
                block.numpy(), labels.query_ids[rows], labels.query_views[rows], strict=True
            ):
                same = labels.gallery_ids == person
                order = np.argsort(distances, kind="stable")
                counted = order[~(same & (labels.gallery_views == view))[order]]
                results.append([(self.splits.gallery[index], bool(same[index])) for index in counted[:top]])
        return results

    def metrics(self) -> dict[str, Any]:
        """Scores in percent, and what they were measured under."""
        return {
            "mAP": 100 * float(np.nanmean(self.scores.average_precision)),
            **{f"rank{rank}": 100 * float(self.cmc[rank - 1]) for rank in self.protocol.ranks},
            "mINP": 100 * float(np.nanmean(self.scores.inverse_negative_penalty)),
            "queries": int(self.scores.matched.sum()),
            "queries_without_match": int((~self.scores.matched).sum()),
            "gallery": len(self.splits.gallery),
            "distance": self.encoder.distance,
            "precision": self.encoder.precision,
            "rerank": self.protocol.rerank,
            "single_gallery_shot": self.protocol.single_gallery_shot,
            "hidden": self.hidden,
        }


def evaluate(encoder: Encoder, splits: Splits, protocol: Protocol) -> Evaluation:
    """A file that is both a query and in the gallery is embedded once."""
    paths = [record.path for record in splits.gallery]
    rows = {path: row for row, path in enumerate(paths)}
    others = list(dict.fromkeys(record.path for record in splits.query if record.path not in rows))
    rows |= {path: row for row, path in enumerate(others, len(paths))}
    features, _ = encoder.encode(paths + others)
    queries = features[[rows[record.path] for record in splits.query]]
    return Evaluation(splits, encoder, protocol, queries, features[: len(paths)])
