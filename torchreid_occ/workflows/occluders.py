"""Building occluder banks, and seeing what training makes of them."""

from itertools import islice
from pathlib import Path

import numpy as np

from torchreid_occ import build
from torchreid_occ.config import Config
from torchreid_occ.data.mining import mine
from torchreid_occ.data.occluders import OccluderBank
from torchreid_occ.images import read_batch
from torchreid_occ.report.pictures import save_sheet
from torchreid_occ.workflows.train import training_records


def mine_sources(config: Config, count: int, seed: int) -> OccluderBank:
    return mine([record.path for record in training_records(config)], count, seed)


def preview(config: Config, output: Path, batches: int) -> None:
    """A row for each batch, or for each of its views."""
    records = training_records(config)
    paths = [record.path for record in records]
    augment, rng = build.augmentation(config, paths), np.random.default_rng(config.train.seed)
    rows: list[np.ndarray] = []
    for indices in islice(build.sampler(config, records).batches(0), batches):
        batch = augment(read_batch([paths[index] for index in indices], config.data.height, config.data.width), rng)
        rows.extend(batch.swapaxes(0, 1) if batch.ndim == 5 else [batch])
    save_sheet(np.stack(rows), output)
