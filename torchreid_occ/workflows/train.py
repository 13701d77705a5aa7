"""A whole run: check, train, save, evaluate."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from torchreid_occ import build
from torchreid_occ.checkpoint import Weights
from torchreid_occ.config import Config
from torchreid_occ.config_file import dump_config, flatten, load_config
from torchreid_occ.console import say
from torchreid_occ.data.checks import checked, refuse_trained_on
from torchreid_occ.data.manifest import write_manifest
from torchreid_occ.data.splits import Record, Splits, combine_sources, no_training_split, split_by_identity
from torchreid_occ.errors import UserError, first_few
from torchreid_occ.evaluation.protocol import Evaluation, Protocol, evaluate
from torchreid_occ.files import write_json, write_text
from torchreid_occ.hardware import Hardware, gather, keep_freed_memory, process_group, rank, world_size
from torchreid_occ.training.run_folder import RunFolder
from torchreid_occ.training.trainer import VALIDATION, Scores, Trainer
from torchreid_occ.workflows.evaluate import embedder_for, require_test_split
from torchreid_occ.workflows.report import write_report

# Keys that may change when a run goes on, since they change no result.
_FREE_KEYS = {"data.save_dir", "data.root", "data.workers", "data.cache_gb", "train.print_freq", "test.batch_size"}


@dataclass(frozen=True)
class RunData:
    train: list[Record]
    validation: Splits | None
    targets: list[Splits]
    split_here: list[Splits]


def train(config: Config) -> dict[str, Any]:
    """The run's metrics. A stopped run goes on, and a finished one is left as it is."""
    build.check_training(config)
    folder, hardware = RunFolder(config.data.save_dir), build.hardware(config)
    if is_finished(config):
        say(f"{folder.path} is already finished. For a new run, set another data.save_dir.")
        return folder.read_metrics()
    with process_group(hardware.device):
        data = open_data(config)
        with folder.held():
            # Another process may have finished while this one read the data.
            return folder.read_metrics() if is_finished(config) else _run(config, data, folder, hardware)


def is_finished(config: Config) -> bool:
    """Raises where the folder holds the results of another config."""
    folder = RunFolder(config.data.save_dir)
    if not folder.has_results():
        return False
    if not folder.config.exists() or not (folder.checkpoint.exists() or folder.metrics.exists()):
        raise UserError(f"{folder.path} holds results that no run can go on from. Set another data.save_dir.")
    saved, given = (dict(flatten(each.model_dump(mode="json"))) for each in (load_config(folder.config), config))
    for values, each in ((saved, load_config(folder.config)), (given, config)):
        values.update(flatten(build.card(each).options, "model.options."))
    keys = sorted(key for key in (saved.keys() | given.keys()) - _FREE_KEYS if saved.get(key) != given.get(key))
    if changes := [f"{key} was {saved.get(key)}, now {given.get(key)}" for key in keys]:
        raise UserError(
            f"{folder.path} holds a run of another config ({first_few(changes)}). Set another data.save_dir."
        )
    return folder.metrics.exists()


def open_data(config: Config) -> RunData:
    data, catalog = config.data, build.catalog(config)
    listed = {name: catalog.open(name, name in data.sources) for name in dict.fromkeys(data.sources + data.targets)}
    for name in data.sources:
        if not listed[name].train and not data.combineall:
            raise no_training_split(name)
    for name in data.targets:
        require_test_split(listed[name])
    opened = {name: checked(splits, with_train=name in data.sources) for name, splits in listed.items()}
    records = combine_sources([opened[name] for name in data.sources], data.combineall)
    validation = None
    if data.val_share:
        validation = split_by_identity(VALIDATION, records, data.val_share, data.split_id)
        if not validation.query or not validation.train:
            raise UserError(f"data.val_share {data.val_share} leaves no one to train on, or no query with a match.")
        records = validation.train
    made = [splits for splits in (*opened.values(), validation) if splits and splits.split_here]
    return RunData(records, validation, [opened[name] for name in dict.fromkeys(data.targets)], made)


def training_records(config: Config) -> list[Record]:
    """The sources' training splits alone, whatever `data.combineall` says."""
    data = config.data.model_copy(update={"targets": [], "combineall": False})
    return open_data(config.model_copy(update={"data": data})).train


def _run(config: Config, data: RunData, folder: RunFolder, hardware: Hardware) -> dict[str, Any]:
    trainer = _prepare(config, data, folder, hardware)

    def test(weights: Callable[[], Weights], sets: list[Splits]) -> list[Evaluation]:
        if not sets:
            return []
        encoder = embedder_for(weights(), config).encoder
        return [evaluate(encoder, s, Protocol() if s is data.validation else build.protocol(config)) for s in sets]

    def score(weights: Callable[[], Weights], epoch: int) -> Scores:
        every, sets = config.test.eval_freq, [data.validation] if data.validation else []
        if every > 0 and epoch % every == 0 and config.test.start_eval <= epoch < config.train.max_epoch:
            sets += data.targets
        return {result.splits.name: result.metrics() for result in test(weights, sets)}

    if hardware.device.type == "cpu":
        keep_freed_memory()
    settings = config.train
    trainer.fit(settings.max_epoch, score, settings.print_freq, settings.fixbase_epoch, settings.open_layers)
    weights = trainer.chosen_weights()
    if rank() == 0:
        weights.save(folder.weights)
    results = test(lambda: weights, data.targets)
    metrics = {
        "model": config.model.name,
        "engine": config.engine,
        "hardware": str(hardware),
        "processes": world_size(),
        "train_seconds": trainer.seconds,
        "saved_epoch": trainer.best["epoch"] if trainer.best else trainer.feed.epoch,
        "targets": {result.splits.name: result.metrics() for result in results},
        "epochs": trainer.history,
    }
    if rank() == 0:
        write_report(folder.report, weights, results, trainer.history, config)
        write_json(folder.metrics, metrics)
    say(f"Saved the run in {folder.path}.")
    return metrics


def _prepare(config: Config, data: RunData, folder: RunFolder, hardware: Hardware) -> Trainer:
    """Everything that can still be refused comes before anything is written."""
    resume = folder.checkpoint if folder.checkpoint.exists() else config.model.resume
    sampler = build.sampler(config, data.train)
    people = len({record.identity for record in data.train})
    network, inherited = build.model(config, people, resuming=bool(resume))
    augmentation = build.augmentation(config, [record.path for record in data.train])
    trained_on = inherited | {record.digest for record in data.train}
    if augmentation.bank:
        trained_on |= augmentation.bank.digests()
    for target in data.targets:
        refuse_trained_on(target, trained_on)
    say(f"Training {config.model.name} on {len(data.train):,} images of {people:,} people, on {hardware}.")
    feed = build.feed(config, sampler, augmentation, hardware.device)
    trainer = Trainer(build.engine(config, feed, network, hardware), folder, build.card(config), trained_on)
    if resume:
        trainer.resume(resume)
    gather(None)  # every process has now seen the folder as it was
    if rank() == 0:
        write_text(folder.config, dump_config(config))
        _save_splits(data.split_here, folder.splits)
    return trainer


def _save_splits(made: list[Splits], folder: Path) -> None:
    taken: set[str] = set()
    for splits in made:
        name = re.sub(r"\W", "_", Path(splits.name).absolute().stem)
        while name in taken:
            name += "_"
        taken.add(name)
        write_manifest(folder / f"{name}.csv", splits)
