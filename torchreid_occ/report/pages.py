"""Self-contained HTML pages: a model's report, and search results."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from jinja2 import Environment, PackageLoader

from torchreid_occ.checkpoint import ModelCard
from torchreid_occ.errors import UserError
from torchreid_occ.files import write_text
from torchreid_occ.images import Pixels, read_batch
from torchreid_occ.report.pictures import attention_overlays, chart, data_url
from torchreid_occ.report.tables import formatted, score_rows

_THUMBNAIL = 128, 64
_LOSSES = {"loss_x": "identity", "loss_t": "metric", "loss": "total"}


@dataclass(frozen=True)
class Tile:
    path: str
    caption: str
    right: bool | None = None
    """Whether it shows the query's person, where that is known."""

    @property
    def name(self) -> str:
        return os.path.basename(self.path)

    def pixels(self) -> Pixels:
        try:
            return read_batch([self.path], *_THUMBNAIL)[0]
        except UserError:  # an index outlives the files that it was made from
            return np.full((*_THUMBNAIL, 3), 200, np.uint8)

    def picture(self) -> str:
        return data_url(self.pixels())


@dataclass(frozen=True)
class Strip:
    """A query and what was found for it."""

    query: Tile
    found: list[Tile]
    attention: np.ndarray | None = None

    def overlays(self) -> dict[str, str]:
        if self.attention is None:
            return {}
        kept, heat = attention_overlays(self.query.pixels(), self.attention)
        return {"tokens kept": data_url(kept), "attention": data_url(heat)}


@dataclass(frozen=True)
class TargetReport:
    name: str
    metrics: dict[str, Any]
    cmc: np.ndarray
    occluded: list[dict[str, Any]]
    strips: list[Strip]

    def charts(self) -> dict[str, str]:
        cmc = range(1, len(self.cmc) + 1), (100 * self.cmc).tolist()
        hidden = [100 * level["hidden"] for level in self.occluded], [level["mAP"] for level in self.occluded]
        sample = self.occluded[0]["queries"]
        return {
            "CMC": chart({"CMC": cmc}, "rank", "queries matched, %"),
            f"mAP with generated shapes pasted on {sample} queries": chart({"mAP": hidden}, "share hidden, %", "mAP"),
        }


def write_report_page(
    path: Path, card: ModelCard, history: Sequence[dict[str, Any]], targets: Sequence[TargetReport]
) -> None:
    table = formatted(score_rows({target.name: target.metrics for target in targets}))
    _write("report.html", path, card=card, table=table, charts=_training_charts(history), targets=targets)


def write_search_page(path: Path, strips: Sequence[Strip], threshold: float | None) -> None:
    _write("search.html", path, strips=strips, threshold=threshold)


def _training_charts(history: Sequence[dict[str, Any]]) -> dict[str, str]:
    if not history:
        return {}
    epochs = [entry["epoch"] for entry in history]
    losses = {
        name: (epochs, [entry.get(key, np.nan) for entry in history])
        for key, name in _LOSSES.items()
        if key in history[0]
    }
    accuracy = {"training accuracy": (epochs, [entry.get("acc", np.nan) for entry in history])}
    if all("validation" in entry["scores"] for entry in history):
        accuracy["held-out mAP"] = epochs, [entry["scores"]["validation"]["mAP"] for entry in history]
    return {
        "Loss": chart(losses, "epoch", "loss"),
        "Accuracy": chart(accuracy, "epoch", "%" if len(accuracy) > 1 else "training accuracy, %"),
    }


def _write(template: str, path: Path, **values: Any) -> None:
    environment = Environment(loader=PackageLoader("torchreid_occ.report", "."), autoescape=True, trim_blocks=True)
    write_text(path, environment.get_template(template).render(**values))
