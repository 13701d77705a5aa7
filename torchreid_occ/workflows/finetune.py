"""Adapting saved weights to a user's own people."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from torchreid_occ import build
from torchreid_occ.checkpoint import Weights
from torchreid_occ.config import Config
from torchreid_occ.config_file import flatten, load_config
from torchreid_occ.console import say
from torchreid_occ.errors import UserError
from torchreid_occ.hardware import process_group, world_size
from torchreid_occ.workflows.evaluate import embedder_for, evaluate
from torchreid_occ.workflows.sources import SavedModel
from torchreid_occ.workflows.train import is_finished, open_data, train


def finetune(weights_name: str, folder: Path, overrides: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
    """Each target's metrics before and after. With no target, some of the sources' people are held out as one."""
    if "data.sources" not in overrides:
        raise UserError("Give the people to train on with -s, as a folder or a CSV file.")
    saved = SavedModel.find(weights_name, {})
    weights = saved.weights()
    if weights.projection is not None or weights.card.calibration:
        say("The new weights will have no threshold and full-length vectors. Run compact and calibrate on them again.")
    keys = _keys_of(weights) | {"model.load_weights": str(saved.path), "data.save_dir": str(folder)}
    config = _fitted_config(keys, overrides)
    is_finished(config)  # refuses a folder that holds another run, before the first evaluation
    with process_group(build.hardware(config).device):
        before = evaluate(embedder_for(weights, config), config) if config.data.targets else {}
        after = train(config)["targets"]
    for name in after:
        if after[name]["mAP"] < before[name]["mAP"]:
            say(f"On {name}, the weights that you started from score better. Keep them, or add more people.")
    return {f"{name}, {when}": at[name] for name in after for when, at in (("before", before), ("after", after))}


def _keys_of(weights: Weights) -> dict[str, Any]:
    card = weights.card
    options = {key: value for key, value in card.options.items() if key not in ("height", "width")}
    data = {"height": card.height, "width": card.width, "norm_mean": card.mean, "norm_std": card.std}
    model = {"name": card.name, "options": options}
    return dict(flatten({"model": model, "data": data, "test": {"dist_metric": card.distance}}))


def _fitted_config(keys: dict[str, Any], overrides: Mapping[str, Any]) -> Config:
    """The shipped recipe, with a split and a batch that suit this data."""
    given = load_config("finetune", {"data.targets": overrides["data.sources"], **overrides}).data
    keys = keys | {"data.targets": given.targets}
    if not set(given.sources) & set(given.targets):
        keys["data.test_share"] = 0
    config = load_config("finetune", keys | dict(overrides))
    build.check_training(config)
    people = len({record.identity for record in open_data(config).train}) // world_size()
    if people < 2:
        raise UserError("Fine-tuning needs two people or more to train on, besides any that are held out for testing.")
    keys["train.batch_size"] = min(config.train.batch_size, people * config.sampler.num_instances)
    return load_config("finetune", keys | dict(overrides))
