"""Pictures made of person crops."""

import base64
import io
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
