"""Preparing a trained model for use: a shorter vector, a threshold, an export."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from torchreid_occ import build
from torchreid_occ.checkpoint import Weights
from torchreid_occ.config import Config
from torchreid_occ.console import progress
from torchreid_occ.data.checks import refuse_trained_on
from torchreid_occ.data.listing import images_in
from torchreid_occ.data.pairs import read_pairs
from torchreid_occ.data.splits import Record, Splits, labels_of
from torchreid_occ.errors import UserError
from torchreid_occ.evaluation import protocol
from torchreid_occ.evaluation.calibration import Similarities
from torchreid_occ.files import digest
from torchreid_occ.images import read_batch
from torchreid_occ.inference.embedder import Embedder
from torchreid_occ.inference.export import check_format, export
from torchreid_occ.workflows.evaluate import embedder_for, evaluate, open_targets
from torchreid_occ.workflows.train import training_records

MAX_FITTING_IMAGES = 20_000
CALIBRATION_IMAGES = 300
Scores = dict[str, dict[str, Any]]


def compact(weights: Weights, config: Config, dimension: int, output: Path) -> Scores:
    """Save `weights` with the projection that keeps most of the training vectors' energy. Gives both scores."""
    _check_weights_name(output)
    if weights.projection is not None:
        raise UserError("These weights are already compact. Start from the full ones.")
    embedder, records = embedder_for(weights, config), _sample(training_records(config), MAX_FITTING_IMAGES)
    if dimension >= embedder.dimension or dimension > len(records):
        raise UserError(
            f"--dim {dimension} must be under the model's {embedder.dimension} numbers, and at most the "
            f"{len(records):,} training images."
        )
    before = evaluate(embedder, config) if config.data.targets else {}
    moments = torch.zeros(embedder.dimension, embedder.dimension, dtype=torch.float64)
    for vectors in embedder.stream(progress([record.path for record in records], "Fitting")):
        batch = torch.from_numpy(vectors).double()
        moments.addmm_(batch.T, batch)
    shorter = Weights(
        replace(weights.card, distance="cosine", calibration=None),  # similarities change, and the threshold with them
        weights.state,
        weights.trained_on | {record.digest for record in records},
        torch.linalg.eigh(moments).eigenvectors[:, -dimension:].flip(1).T.float().contiguous(),
    )
    after = evaluate(embedder_for(shorter, config), config) if before else {}
    shorter.save(output)
    return _side_by_side({f"{embedder.dimension} numbers": before, f"{dimension} numbers": after})


def calibrate(weights: Weights, config: Config, rate: float, pairs_file: Path | None, output: Path) -> dict[str, Any]:
    """Save `weights` with a threshold from labelled pairs, or else from the config's targets."""
    _check_weights_name(output)
    if not 0 < rate < 1:
        raise UserError(f"--false-match-rate is a share between 0 and 1, such as 0.001; got {rate}.")
    embedder, counts = embedder_for(weights, config), Similarities()
    if pairs_file:
        pairs = read_pairs(pairs_file)
        rows = {path: row for row, path in enumerate(dict.fromkeys(path for pair in pairs for path in pair[:2]))}
        images = [Record(path, "", None, digest(Path(path).read_bytes())) for path in rows]
        refuse_trained_on(Splits(str(pairs_file), [], [], images), weights.trained_on)
        vectors, same = embedder(progress(list(rows), "Embedding")), np.array([pair[2] for pair in pairs])
        counts.add(np.array([vectors[rows[first]] @ vectors[rows[second]] for first, second, _ in pairs]), same, ~same)
    for target in [] if pairs_file else open_targets(config):
        refuse_trained_on(target, weights.trained_on)
        result = protocol.evaluate(embedder.encoder, target, protocol.Protocol())
        counts.add_test_set(result.query_features, result.gallery_features, labels_of(target))
    origin = [pairs_file.name] if pairs_file else [Path(name).name for name in config.data.targets]
    calibration = {**counts.calibration(rate), "data": origin, "precision": embedder.runtime.precision}
    replace(weights, card=replace(weights.card, calibration=calibration)).save(output)
    return calibration


def export_int8(weights: Weights, config: Config, images: Sequence[Path], output: Path) -> tuple[float, Scores]:
    """The mean cosine with PyTorch, and the scores of both on the config's targets."""
    check_format(output)
    pixels = read_batch(_sample(images_in(images), CALIBRATION_IMAGES), weights.card.height, weights.card.width)
    before = evaluate(Embedder(weights, device=str(build.hardware(config).device), precision="fp32"), config)
    agreement = export(weights, output, pixels)
    return agreement, _side_by_side({"PyTorch": before, "int8": evaluate(Embedder.load(output), config)})


def _sample(items: Sequence[Any], limit: int) -> list[Any]:
    return [items[index] for index in np.random.default_rng(0).permutation(len(items))[:limit]]


def _side_by_side(variants: dict[str, Scores]) -> Scores:
    targets = next(iter(variants.values()))
    return {f"{target}, {label}": scores[target] for target in targets for label, scores in variants.items()}


def _check_weights_name(path: Path) -> None:
    if path.suffix != ".safetensors":
        raise UserError(f"The result is a weights file, so give --output a name that ends in .safetensors; got {path}.")
