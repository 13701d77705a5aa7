"""A saved model as users name it: FILE, a run's folder, or MODEL[@HxW]=FILE for one that torchreid saved."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from torchreid_occ import build
from torchreid_occ.checkpoint import ModelCard, Weights, weights_path
from torchreid_occ.config import Config
from torchreid_occ.config_file import load_config
from torchreid_occ.errors import UserError
from torchreid_occ.inference.embedder import Embedder
from torchreid_occ.inference.exported import SUFFIXES
from torchreid_occ.training.run_folder import RunFolder
from torchreid_occ.workflows.evaluate import embedder_for

_NAMED = re.compile(r"(\w+)(?:@(\d+)x(\d+))?=(.+)")


@dataclass(frozen=True)
class SavedModel:
    path: Path
    config: Config
    """Its run's config where it has one, so that data and splits default to what it was trained with."""
    stock_card: ModelCard | None = None

    @classmethod
    def find(cls, text: str, overrides: Mapping[str, Any]) -> "SavedModel":
        named = None if Path(text).exists() else _NAMED.fullmatch(text)
        path = weights_path(named[4] if named else text)
        run = RunFolder(path.parent)
        if named:
            size = {"data.height": named[2], "data.width": named[3]} if named[2] else {}
            overrides = {**overrides, "model.name": named[1], **size}
        in_a_run = not named and run.config.is_file() and run.has_results()
        # The machine that trained it is not the one that runs it now.
        here = {"device": "auto", "precision": "auto", "engine": "fast"}
        config = load_config(run.config if in_a_run else None, here | dict(overrides))
        return cls(path, config, build.card(config) if "model.name" in overrides else None)

    @property
    def is_exported(self) -> bool:
        return self.path.suffix.lower() in SUFFIXES

    def run_metrics(self) -> dict[str, Any] | None:
        """What the finished run that saved these weights recorded, if one did."""
        run = RunFolder(self.path.parent)
        return run.read_metrics() if self.path == run.weights and run.metrics.exists() else None

    def weights(self) -> Weights:
        if self.is_exported:
            raise UserError(f"{self.path} is an export. This command needs the weights file that it was made from.")
        return Weights.load(self.path, self.stock_card)

    def embedder(self) -> Embedder:
        config = self.config
        if not self.is_exported:
            return embedder_for(self.weights(), config)
        return Embedder.load(
            self.path, device=config.device, precision=config.precision, batch_size=config.test.batch_size
        )
