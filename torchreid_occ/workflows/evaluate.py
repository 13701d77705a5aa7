"""Scoring saved weights on test sets, clean or with occlusion pasted on the queries."""

from collections.abc import Sequence
from typing import Any

from torchreid_occ import build
from torchreid_occ.checkpoint import Weights
from torchreid_occ.config import Config
from torchreid_occ.console import say
from torchreid_occ.data.checks import checked, refuse_trained_on
from torchreid_occ.data.mining import draw_shapes
from torchreid_occ.data.occluders import OccluderBank
from torchreid_occ.data.pasting import Level, Occlusion
from torchreid_occ.data.splits import Splits
from torchreid_occ.errors import UserError
from torchreid_occ.evaluation import protocol
from torchreid_occ.hardware import process_group
from torchreid_occ.inference.embedder import Embedder


def embedder_for(weights: Weights, config: Config) -> Embedder:
    hardware = build.hardware(config)
    return Embedder(
        weights, device=str(hardware.device), precision=hardware.precision, batch_size=config.test.batch_size
    )


def require_test_split(splits: Splits) -> Splits:
    if not splits.gallery and not splits.query and not splits.split_here:
        raise UserError(f"'{splits.name}' has no query or gallery images, so it cannot be a target.")
    return splits


def open_targets(config: Config) -> list[Splits]:
    if not config.data.targets:
        raise UserError("There is nothing to test on. Give a dataset with -t.")
    catalog = build.catalog(config)
    listed = [require_test_split(catalog.open(name)) for name in dict.fromkeys(config.data.targets)]
    return [checked(splits, with_train=False) for splits in listed]


def held_out_occluders(path: str | None, trained_on: frozenset[int]) -> OccluderBank:
    bank = OccluderBank.load(path) if path else draw_shapes()
    if shared := len(bank.digests() & trained_on):
        raise UserError(f"The model was trained with {shared} of the occluders in {path}. Test with another bank.")
    return bank


def evaluate(
    embedder: Embedder, config: Config, levels: Sequence[Level] = (), occluders: str | None = None
) -> dict[str, dict[str, Any]]:
    """Each target's metrics, with those of each occlusion level under `occluded`."""
    bank = held_out_occluders(occluders, embedder.trained_on)
    with process_group(build.hardware(config).device):
        targets = open_targets(config)
        for target in targets:
            refuse_trained_on(target, embedder.trained_on)
        say(f"Evaluating {embedder.card.name} at {embedder.card.height}x{embedder.card.width}, {embedder.runtime}.")
        results = {}
        for target in targets:
            clean = protocol.evaluate(embedder.encoder, target, build.protocol(config))
            results[target.name] = clean.metrics()
            if levels:
                occluded = [clean.with_occlusion(Occlusion(bank, level, config.data.split_id)) for level in levels]
                results[target.name] |= {"occluders": bank.origin, "occluded": [each.metrics() for each in occluded]}
        return results
