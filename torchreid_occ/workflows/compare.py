"""Several models on the same targets by the same protocol, with intervals."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

from torchreid_occ import build
from torchreid_occ.checkpoint import Weights
from torchreid_occ.config import Config
from torchreid_occ.config_file import load_config, shipped_configs
from torchreid_occ.console import say
from torchreid_occ.data.checks import refuse_trained_on
from torchreid_occ.data.pasting import Level, Occlusion
from torchreid_occ.data.splits import Splits, labels_of
from torchreid_occ.errors import UserError, unknown
from torchreid_occ.evaluation import cost, protocol
from torchreid_occ.evaluation.ranking import QueryScores
from torchreid_occ.evaluation.statistics import bootstrap
from torchreid_occ.files import atomic_path, digest
from torchreid_occ.inference.embedder import Embedder
from torchreid_occ.models import MODEL_NAMES
from torchreid_occ.report.tables import Rows
from torchreid_occ.training.run_folder import RunFolder
from torchreid_occ.workflows.evaluate import embedder_for, held_out_occluders, open_targets
from torchreid_occ.workflows.sources import SavedModel
from torchreid_occ.workflows.train import is_finished, open_data, train


@dataclass(frozen=True)
class Entry:
    """One row of the table: a saved model, or one run of a config for each seed."""

    label: str
    models: list[SavedModel]
    needs_training: bool = False
    targets: Sequence[str] = ()


def plan(
    names: Sequence[str], overrides: Mapping[str, Any], output: Path, seeds: Sequence[int] = (), size: str | None = None
) -> list[Entry]:
    """`size` swaps tiny, small or base into every config that uses one of our models."""
    entries = []
    for name in names:
        if name.lower().endswith((".yaml", ".yml")) or (name in shipped_configs() and not Path(name).exists()):
            entries.append(_plan_config(name, dict(overrides), output, seeds, size))
        elif Path(name).expanduser().exists() or "=" in name:
            saved = SavedModel.find(name, {key: value for key, value in overrides.items() if key != "model.name"})
            entries.append(Entry(name, [saved], targets=saved.config.data.targets))
        else:
            raise unknown("config, run or weights file", name, shipped_configs())
    if len({entry.label for entry in entries}) < len(entries):
        raise UserError("Two entries have the same name. Give each once, and rename configs that share a file name.")
    return entries


def _plan_config(name: str, overrides: dict[str, Any], output: Path, seeds: Sequence[int], size: str | None) -> Entry:
    config, label = load_config(name, overrides), Path(name).stem
    if size and config.model.name in MODEL_NAMES:
        overrides["model.name"] = f"{config.model.name.rpartition('_')[0]}_{size}"
    models = []
    for seed in dict.fromkeys(seeds or [config.train.seed]):
        run = load_config(name, overrides | {"train.seed": seed})
        build.check_training(run)
        if not _is_own_finished_run(run):
            # With no targets of its own, the run serves a later comparison on any.
            here = {"train.seed": seed, "data.save_dir": str(output / label / f"seed{seed}"), "data.targets": []}
            run = load_config(name, overrides | here)
        models.append(SavedModel(RunFolder(run.data.save_dir).weights, run))
    return Entry(label, models, needs_training=True, targets=config.data.targets)


def _is_own_finished_run(config: Config) -> bool:
    with suppress(UserError):
        return is_finished(config)
    return False


def compare(entries: Sequence[Entry], output: Path, levels: Sequence[Level] = (), occluders: str | None = None) -> Rows:
    """The targets and the protocol are the first entry's, so a command's flags and overrides set them."""
    config = entries[0].models[0].config.model_copy(deep=True)
    config.data.targets, config.engine = list(entries[0].targets), "fast"
    if config.cuhk03.use_metric_cuhk03:
        raise UserError("compare scores every query against the whole gallery. Set cuhk03.use_metric_cuhk03 False.")
    targets = open_targets(config)
    for untrained in _check(entries, targets, occluders):
        train(untrained)

    scores, facts = [], []
    for entry in entries:
        by_seed = []
        for saved in entry.models:
            weights = saved.weights()
            embedder, bank = embedder_for(weights, config), held_out_occluders(occluders, weights.trained_on)
            say(f"Evaluating {saved.path}, {embedder.runtime}.")
            occlusions = [None, *(Occlusion(bank, level, config.data.split_id) for level in levels)]
            by_seed.append([each for t in targets for each in _scores(embedder, t, occlusions, config, output)])
        scores.append([np.array(seeds) for seeds in zip(*by_seed, strict=True)])
        facts.append([len(entry.models), _training_minutes(entry), *_facts(weights, embedder, config)])

    rows: list[Sequence[object]] = [_HEADER]
    hidden = ["", *(f", {'-'.join(dict.fromkeys(f'{share:.0%}' for share in level))} hidden" for level in levels)]
    for (target, suffix), results in zip(product(targets, hidden), zip(*scores, strict=True), strict=True):
        cells = zip(entries, _score_cells(results, labels_of(target).query_ids), facts, strict=True)
        rows += [[target.name + suffix, entry.label, *row, *fact] for entry, row, fact in cells]
    return rows


def _training_minutes(entry: Entry) -> float | str:
    """The mean of a seed, by the clock. Only a finished run's folder records it."""
    seconds = [run["train_seconds"] for saved in entry.models if (run := saved.run_metrics())]
    return float(np.mean(seconds)) / 60 if len(seconds) == len(entry.models) else ""


def _facts(weights: Weights, embedder: Embedder, config: Config) -> list[object]:
    model, card = weights.build(), weights.card
    return [
        ", ".join([card.distance, embedder.runtime.precision, *["re-ranked"] * config.test.rerank]),
        f"{card.height}x{card.width}",
        cost.parameter_count(model) / 1e6,
        f"{cost.gmacs(model, card.height, card.width):.2f}",
        cost.images_per_second(embedder.encoder),
    ]


def _check(entries: Sequence[Entry], targets: Sequence[Splits], occluders: str | None) -> list[Config]:
    """The runs still to train. Whatever can be refused is, before the first of them starts."""
    held_out_occluders(occluders, frozenset())
    untrained = []
    for entry in entries:
        for saved in entry.models:
            if entry.needs_training and not is_finished(saved.config):
                untrained.append(saved.config)
                data = open_data(saved.config)
                build.sampler(saved.config, data.train)
                trained_on = frozenset(record.digest for record in data.train)
            else:
                trained_on = embedder_for(saved.weights(), saved.config).trained_on
            for target in targets:
                refuse_trained_on(target, trained_on)
    return untrained


def _scores(
    embedder: Embedder, target: Splits, occlusions: Sequence[Occlusion | None], config: Config, output: Path
) -> Iterator[QueryScores]:
    """Kept on disk under a name made of everything that they depend on."""
    refuse_trained_on(target, embedder.trained_on)
    clean = cache(lambda: protocol.evaluate(embedder.encoder, target, build.protocol(config)))
    images = [[record[1:] for record in records] for records in (target.query, target.gallery)]
    for occlusion in occlusions:
        pasted = occlusion and (sorted(occlusion.bank.digests()), occlusion.level, occlusion.seed)
        key = embedder.fingerprint, embedder.runtime.precision, config.test.rerank, images, pasted
        file = output / "scores" / f"{digest(repr(key).encode()) % 2**64:016x}.npy"
        if not file.exists():
            result = clean().with_occlusion(occlusion) if occlusion else clean()
            with atomic_path(file) as partial:
                np.save(partial, np.array(result.scores))
        yield QueryScores(*np.load(file))


_HEADER = [
    *("target", "model", "Rank-1", "Rank-5", "Rank-10", "mAP", "mINP", "mAP 95%", "Rank-1 95%"),
    *("mAP gain", "mAP gain 95%", "Rank-1 gain", "Rank-1 gain 95%"),
    *("seeds", "training min", "ranked by", "input", "M params", "GMACs", "images/s"),
]


def _score_cells(rows: Sequence[np.ndarray], identities: np.ndarray) -> Iterator[list[object]]:
    """Each of `rows` is (seeds, 3, queries), as `QueryScores` stack."""
    matched = ~np.isnan(rows[0][0, 0])
    ranks, precisions, penalties = ([row[:, part, matched] for row in rows] for part in range(3))
    mean_aps = bootstrap([100 * row for row in precisions], identities[matched])
    firsts = bootstrap([100.0 * (row == 1) for row in ranks], identities[matched])
    for number, ((mean_ap, map_gain), (first, first_gain)) in enumerate(zip(mean_aps, firsts, strict=True)):
        cmc = [100 * float(np.mean(ranks[number] <= rank)) for rank in (1, 5, 10)]
        intervals = [f"[{each.low:.1f}, {each.high:.1f}]" for each in (mean_ap, first, map_gain, first_gain)]
        gains = [map_gain.value, intervals[2], first_gain.value, intervals[3]] if number else [""] * 4
        yield [*cmc, mean_ap.value, 100 * float(penalties[number].mean()), *intervals[:2], *gains]
