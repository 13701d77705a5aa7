"""The one image reader, for training and inference alike."""

import os
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image, ImageOps

from torchreid_occ.errors import UserError, first_line
from torchreid_occ.files import PathLike

Pixels = NDArray[np.uint8]
ImageSource = PathLike | Image.Image | np.ndarray

EXTENSIONS = (".jpg", ".jpeg", ".png", ".bmp", ".webp", ".tif", ".tiff")
MAX_PIXELS = 64_000_000
IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)
# Pillow picks a decoder by content, and some of its others call outside programs.
_FORMATS = ("JPEG", "PNG", "BMP", "WEBP", "TIFF", "GIF", "PPM")
_BACKDROP = (128, 128, 128, 255)


def decode(path: PathLike) -> Image.Image:
    """The pixels as the file stores them."""
    try:
        with Image.open(path, formats=_FORMATS) as image:
            if image.width * image.height > MAX_PIXELS:
                raise ValueError(f"{image.width}x{image.height} is over the limit of {MAX_PIXELS:,} pixels")
            image.load()
            return image
    except (OSError, ValueError, SyntaxError, EOFError, Image.DecompressionBombError) as error:
        raise UserError(f"Cannot read image {path}: {first_line(error)}.") from None


def read_image(source: ImageSource) -> Image.Image:
    """An upright 8-bit RGB image. Transparent pixels become grey; arrays are taken as RGB."""
    if isinstance(source, np.ndarray):
        image = _from_array(source)
    elif isinstance(source, str | os.PathLike):
        image = decode(source)
    elif isinstance(source, Image.Image):
        image = source
    else:
        raise UserError(f"An image is a path, a PIL image or a numpy array, not a {type(source).__name__}.")
    if not image.width or not image.height:
        raise UserError(f"An image is empty: {image.width}x{image.height} pixels.")
    image = ImageOps.exif_transpose(image)
    if image.mode.startswith("I"):  # Pillow's own conversion clips 16-bit values at 255
        image = Image.fromarray((np.asarray(image).clip(0, 65535) >> 8).astype(np.uint8))
    elif image.mode == "F":
        raise UserError(f"Cannot read image {source}: floating-point pixels have no fixed range. Use 8 or 16 bits.")
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, _BACKDROP), image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")


def _from_array(array: np.ndarray) -> Image.Image:
    if array.ndim == 3 and array.shape[2] == 1:
        array = array[..., 0]
    if array.dtype != np.uint8 or not (array.ndim == 2 or (array.ndim == 3 and array.shape[2] in (3, 4))):
        raise UserError(
            f"An image array is uint8 with shape (H, W), (H, W, 3) or (H, W, 4); got {array.dtype} {array.shape}."
        )
    return Image.fromarray(array)


def read_batch(sources: Sequence[ImageSource], height: int, width: int) -> Pixels:
    """(N, H, W, 3), resized exactly as torchreid's test transform does."""
    batch = np.empty((len(sources), height, width, 3), np.uint8)

    def fill(rows: range) -> None:
        for row in rows:
            batch[row] = np.asarray(read_image(sources[row]).resize((width, height), Image.Resampling.BILINEAR))

    threads = min(torch.get_num_threads(), len(sources) // 8)
    if threads < 2:
        fill(range(len(sources)))
    else:
        with ThreadPoolExecutor(threads) as pool:
            list(pool.map(fill, [range(start, len(sources), threads) for start in range(threads)]))
    return batch


def read_ahead[T](batches: Iterator[T]) -> Iterator[T]:
    """Reads the next batch on another thread, while a GPU works on this one."""
    with ThreadPoolExecutor(1) as pool:
        coming = pool.submit(next, batches, None)
        while (batch := coming.result()) is not None:
            coming = pool.submit(next, batches, None)
            yield batch


class Normalise(torch.nn.Module):
    """(..., H, W, 3) pixels in 0-255 to the (..., 3, H, W) floats that models take."""

    scale: torch.Tensor
    shift: torch.Tensor

    def __init__(self, mean: Sequence[float] = IMAGENET_MEAN, std: Sequence[float] = IMAGENET_STD) -> None:
        super().__init__()
        centre, spread = torch.tensor([mean, std]).view(2, 3, 1, 1)
        self.register_buffer("scale", 1 / (255 * spread), persistent=False)
        self.register_buffer("shift", -centre / spread, persistent=False)

    def forward(self, pixels: torch.Tensor) -> torch.Tensor:
        planes = pixels.movedim(-1, -3).to(torch.float32, memory_format=torch.contiguous_format, copy=True)
        return planes.mul_(self.scale).add_(self.shift)

    def undo(self, images: torch.Tensor) -> torch.Tensor:
        return ((images - self.shift) / self.scale).round().clamp(0, 255).byte().movedim(-3, -1).contiguous()
