"""Banks of RGBA cut-outs to paste over people."""

from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
import torch
from PIL import Image, ImageOps

from torchreid_occ import tensor_file
from torchreid_occ.console import progress
from torchreid_occ.data.listing import list_images
from torchreid_occ.data.transforms import recoloured
from torchreid_occ.errors import UserError
from torchreid_occ.files import PathLike, digest
from torchreid_occ.images import Pixels, decode

MAX_SIDE = 192
_KIND = "occluder bank"


@dataclass(frozen=True)
class OccluderBank:
    cutouts: list[Pixels]
    """Each (H, W, 4), cropped to what is opaque."""
    origin: str

    def digests(self) -> set[int]:
        return {digest(cutout.tobytes()) for cutout in self.cutouts}

    def draw(self, height: int, width: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """The colours and the mask of a flipped, jittered cut-out, stretched to this size."""
        cutout = cv2.resize(self.cutouts[rng.integers(len(self.cutouts))], (width, height))
        if rng.random() < 0.5:
            cutout = cv2.flip(cutout, 1)
        colours = recoloured(cv2.cvtColor(cutout, cv2.COLOR_RGBA2RGB), rng, brightness=0.3, contrast=0.3, cast=0.1)
        return colours, (cutout[..., 3] > 127).view(np.uint8)

    def save(self, path: PathLike) -> None:
        tensors = {str(number): torch.tensor(cutout) for number, cutout in enumerate(self.cutouts)}
        tensor_file.write(path, _KIND, {"origin": self.origin}, tensors)

    @classmethod
    def load(cls, path: PathLike) -> "OccluderBank":
        """A bank file, or a folder of PNG cut-outs."""
        path = Path(path).expanduser()
        if path.is_dir():
            return _from_folder(path)
        header, tensors = tensor_file.read(path, _KIND)
        return cls([tensors[str(number)].numpy() for number in range(len(tensors))], header["origin"])


def trim(image: Image.Image) -> Pixels | None:
    """An RGBA image cropped to its opaque part and shrunk to `MAX_SIDE`, or None where nothing is opaque."""
    image = image.crop(image.getchannel("A").point(lambda alpha: alpha > 127).getbbox() or (0, 0, 1, 1))
    image.thumbnail((MAX_SIDE, MAX_SIDE))
    cutout = np.array(image)
    return cutout if (cutout[..., 3] > 127).any() else None


def _from_folder(folder: Path) -> OccluderBank:
    paths = [path for path in list_images(folder) if path.lower().endswith(".png")]
    if not paths:
        raise UserError(f"{folder} holds no PNG cut-outs.")
    cutouts = []
    for path in progress(paths, "Reading cut-outs"):
        if (cutout := trim(ImageOps.exif_transpose(decode(path)).convert("RGBA"))) is None:
            raise UserError(f"The cut-out {path} is wholly transparent.")
        cutouts.append(cutout)
    return OccluderBank(cutouts, f"cut-outs in {folder.absolute().name}")
