"""Building occluder banks, and seeing what training makes of them."""

from itertools import islice
from pathlib import Path

import numpy as np

from torchreid_occ import build
from torchreid_occ.config import Config
from torchreid_occ.data.occluders import OccluderBank, mine
from torchreid_occ.images import read_batch
from torchreid_occ.report.pictures import save_sheet
from torchreid_occ.workflows.train import open_data


def mine_sources(config: Config, count: int, seed: int) -> OccluderBank:
    """From the training split alone, whatever `data.combineall` says."""
    return mine([record.path for record in open_data(_sources_only(config)).train], count, seed)


def preview(config: Config, output: Path, batches: int) -> None:
    """A row for each batch, or for each of its views."""
    records = open_data(_sources_only(config)).train
    paths = [record.path for record in records]
    augment, rng = build.augmentation(config, paths), np.random.default_rng(config.train.seed)
    rows: list[np.ndarray] = []
    for indices in islice(build.sampler(config, records).batches(0), batches):
        batch = augment(read_batch([paths[index] for index in indices], config.data.height, config.data.width), rng)
        rows.extend(batch.swapaxes(0, 1) if batch.ndim == 5 else [batch])
    save_sheet(np.stack(rows), output)


def _sources_only(config: Config) -> Config:
    return config.model_copy(update={"data": config.data.model_copy(update={"targets": [], "combineall": False})})
