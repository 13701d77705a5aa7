"""Gathering what a model's report shows."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from torchreid_occ import build
from torchreid_occ.checkpoint import Weights
from torchreid_occ.config import Config
from torchreid_occ.data.checks import refuse_trained_on
from torchreid_occ.data.mining import draw_shapes
from torchreid_occ.data.pasting import Occlusion
from torchreid_occ.evaluation.protocol import Evaluation, evaluate
from torchreid_occ.images import Normalise, read_batch
from torchreid_occ.models import ReidModel
from torchreid_occ.report.pages import Strip, TargetReport, Tile, write_report_page
from torchreid_occ.workflows.evaluate import embedder_for, open_targets

CURVE_QUERIES = 200
CURVE_LEVELS = (0.2, 0.4, 0.6)
WORST_QUERIES, OTHER_QUERIES = 8, 4


def report(path: Path, weights: Weights, config: Config, history: Sequence[dict[str, Any]] = ()) -> dict[str, Any]:
    """Evaluate, write the page, and give each target's metrics."""
    targets, encoder = open_targets(config), embedder_for(weights, config).encoder
    for target in targets:
        refuse_trained_on(target, weights.trained_on)
    results = [evaluate(encoder, target, build.protocol(config)) for target in targets]
    write_report(path, weights, results, history, config)
    return {result.splits.name: result.metrics() for result in results}


def write_report(
    path: Path, weights: Weights, results: Sequence[Evaluation], history: Sequence[dict[str, Any]], config: Config
) -> None:
    model = weights.build() if results else None
    targets = [
        TargetReport(
            result.splits.name,
            result.metrics(),
            result.cmc[:20],
            _occlusion_curve(result),
            _ranked_results(result, model, config.test.visrank_topk),
        )
        for result in results
    ]
    write_report_page(path, weights.card, history, targets)


def _occlusion_curve(result: Evaluation) -> list[dict[str, Any]]:
    matched = np.flatnonzero(result.scores.matched)
    clean, bank = result.of_queries(np.random.default_rng(0).permutation(matched)[:CURVE_QUERIES]), draw_shapes()
    return [clean.metrics(), *(clean.with_occlusion(Occlusion(bank, (s, s))).metrics() for s in CURVE_LEVELS)]


def _ranked_results(result: Evaluation, model: Any, top: int) -> list[Strip]:
    """The worst queries, then a few spread evenly up to the best."""
    order = np.argsort(result.scores.average_precision)[: np.count_nonzero(result.scores.matched)]
    spread = np.linspace(0, len(order) - 1, OTHER_QUERIES + 1).astype(int)
    shown = result.of_queries(order[np.union1d(np.arange(min(WORST_QUERIES, len(order))), spread)])
    attention: Any = [None] * len(shown.splits.query)
    if isinstance(model, ReidModel):
        pixels = read_batch([record.path for record in shown.splits.query], shown.encoder.height, shown.encoder.width)
        with torch.inference_mode():
            attention = model.attention(Normalise()(torch.from_numpy(pixels))).numpy()
    rows = zip(shown.splits.query, shown.scores.average_precision, shown.best_matches(top), attention, strict=True)
    return [
        Strip(
            Tile(query.path, f"id {query.identity} AP\xa0{100 * precision:.0f}"),
            [Tile(record.path, f"id {record.identity}", right) for record, right in matches],
            weights,
        )
        for query, precision, matches, weights in rows
    ]
