"""Pictures made of person crops."""

import base64
import io
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from torchreid_occ.errors import UserError
from torchreid_occ.files import atomic_path
from torchreid_occ.images import EXTENSIONS, Pixels


def save_sheet(grid: Pixels, path: Path) -> None:
    """(rows, columns, H, W, 3) as one picture."""
    if path.suffix.lower() not in EXTENSIONS:
        raise UserError(f"A picture's name ends in one of {' '.join(EXTENSIONS)}; got {path}.")
    framed = np.pad(grid, [(0, 0), (0, 0), (2, 2), (2, 2), (0, 0)], constant_values=255)
    with atomic_path(path) as partial:
        Image.fromarray(np.vstack([np.hstack(list(row)) for row in framed])).save(partial)


def data_url(pixels: Pixels) -> str:
    buffer = io.BytesIO()
    Image.fromarray(pixels).save(buffer, "JPEG", quality=85)
    return "data:image/jpeg;base64," + base64.b64encode(buffer.getvalue()).decode()


def attention_overlays(pixels: Pixels, attention: np.ndarray) -> tuple[Pixels, Pixels]:
    """The image with dropped patches (NaN in `attention`) dimmed, and with the attention as heat."""
    size = pixels.shape[1], pixels.shape[0]
    kept = np.asarray(Image.fromarray(~np.isnan(attention)).resize(size, Image.Resampling.NEAREST))
    heat = np.asarray(Image.fromarray(np.nan_to_num(attention / np.nanmax(attention))).resize(size)).clip(0, 1)[
        ..., None
    ]
    heated = pixels.mean(2, keepdims=True) * 0.7 * (1 - heat) + heat * (255, 190, 0)
    return np.where(kept[..., None], pixels, pixels // 6), heated.astype(np.uint8)


def chart(lines: Mapping[str, tuple[Sequence[float], Sequence[float]]], x_label: str, y_label: str) -> str:
    """A line chart as a data URL. The names of `lines` are ours, never a user's text."""
    from matplotlib.figure import Figure  # slow to import, and only reports need it

    figure = Figure((3.6, 2.5), dpi=160, layout="constrained")
    axes = figure.subplots(subplot_kw={"xlabel": x_label, "ylabel": y_label})
    for name, (x, y) in lines.items():
        axes.plot(x, y, marker="o", markersize=3, label=name)
    axes.locator_params("x", integer=True)
    axes.grid(alpha=0.25)
    axes.spines[["top", "right"]].set_visible(False)
    if len(lines) > 1:
        axes.legend(frameon=False)
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png")
    return "data:image/png;base64," + base64.b64encode(buffer.getvalue()).decode()
