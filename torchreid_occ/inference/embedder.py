"""One unit-length vector for each person crop."""

import copy
import math
import os
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cached_property
from itertools import islice
from operator import length_hint
from typing import Any, Protocol

import numpy as np
from PIL import Image
from torch import nn

from torchreid_occ.checkpoint import ModelCard, Weights, weights_path
from torchreid_occ.errors import UserError, unknown
from torchreid_occ.evaluation.distances import as_array
from torchreid_occ.evaluation.protocol import Encoder
from torchreid_occ.files import PathLike
from torchreid_occ.hardware import Hardware
from torchreid_occ.images import ImageSource, Pixels, read_ahead, read_batch, read_image
from torchreid_occ.inference.exported import SUFFIXES, Exported
from torchreid_occ.inference.network import PixelsToFeatures
from torchreid_occ.inference.torch_runtime import TorchRuntime
from torchreid_occ.models import ReidModel


class Runtime(Protocol):
    precision: str

    def __call__(self, pixels: Pixels) -> np.ndarray: ...


class Embedder:
    """Works on its own copy of `model`. `size` is (height, width), by default the model's own or 256x128."""

    def __init__(
        self,
        model: nn.Module | Weights | Exported,
        *,
        size: tuple[int, int] | None = None,
        device: str = "auto",
        precision: str = "auto",
        batch_size: int = 32,
    ) -> None:
        if batch_size < 1:
            raise UserError(f"batch_size must be 1 or more; got {batch_size}.")
        self.batch_size, self._on_gpu = batch_size, False
        self.runtime: Runtime
        if isinstance(model, Exported):
            if size and tuple(size) != (model.card.height, model.card.width):
                raise UserError(f"This model was exported for {model.card.height}x{model.card.width} alone.")
            self.card, self.trained_on, self.runtime = model.card, model.trained_on, model.runtime
            self.fingerprint = model.fingerprint
            return
        weights, network = (model, model.build()) if isinstance(model, Weights) else _copy_of(model)
        self.card = replace(weights.card, height=size[0], width=size[1]) if size else weights.card
        self.trained_on, self.fingerprint = weights.trained_on, replace(weights, card=self.card).fingerprint()
        pipeline = PixelsToFeatures(network, self.card, weights.projection)
        hardware = Hardware.choose(device, precision)
        self.runtime, self._on_gpu = TorchRuntime(pipeline, hardware), hardware.device.type == "cuda"

    @classmethod
    def load(cls, path: PathLike, model: str | None = None, **options: Any) -> "Embedder":
        """A weights file, a run's folder, an export or a checkpoint. `model` names the network of torchreid's own."""
        path = weights_path(path)
        if path.suffix.lower() in SUFFIXES:
            return cls(Exported.load(path, options.get("device", "auto"), options.get("precision", "auto")), **options)
        return cls(Weights.load(path, ModelCard(model) if model else None), **options)

    @property
    def threshold(self) -> float | None:
        """The similarity from which two crops count as one person, once `calibrate` has stored it."""
        return self.card.calibration["threshold"] if self.card.calibration else None

    @cached_property
    def dimension(self) -> int:
        return self.runtime(np.zeros((1, self.card.height, self.card.width, 3), np.uint8)).shape[1]

    @property
    def encoder(self) -> Encoder:
        card, precision = self.card, self.runtime.precision
        return Encoder(self.runtime, card.height, card.width, card.distance, precision, self.batch_size, self._on_gpu)

    def __call__(self, images: ImageSource | Iterable[ImageSource], colour: str = "rgb") -> np.ndarray:
        """(N, D) float32. `colour` is the channel order of arrays; files and PIL images know their own."""
        batches = list(self.stream(images, colour))
        return np.concatenate(batches) if batches else np.empty((0, self.dimension), np.float32)

    def stream(self, images: ImageSource | Iterable[ImageSource], colour: str = "rgb") -> Iterator[np.ndarray]:
        """The vectors a batch at a time, for more images than memory holds."""
        if colour not in ("rgb", "bgr"):
            raise unknown("colour order", colour, ["rgb", "bgr"])
        is_one = isinstance(images, str | os.PathLike | Image.Image) or getattr(images, "ndim", 4) in (2, 3)
        sources: Any = [images] if is_one or not isinstance(images, Iterable) else images
        batches = self._read(iter(sources), colour)
        if self._on_gpu and length_hint(sources) > self.batch_size:  # a live feed has no length, and must not wait
            batches = read_ahead(batches)
        for pixels in batches:
            features = self.runtime(pixels)
            if not np.isfinite(features).all():
                raise UserError(f"{self.card.name} gave NaN features in {self.runtime.precision}. Try precision fp32.")
            yield features / np.linalg.norm(features, axis=1, keepdims=True).clip(1e-12)

    def _read(self, sources: Iterator[ImageSource], colour: str) -> Iterator[Pixels]:
        while batch := list(islice(sources, self.batch_size)):
            pixels = read_batch(batch, self.card.height, self.card.width)
            for row, source in enumerate(batch):
                if colour == "bgr" and isinstance(source, np.ndarray):
                    pixels[row] = pixels[row, ..., ::-1]
            yield pixels

    def embed_boxes(self, frame: ImageSource, boxes: Any, colour: str) -> np.ndarray:
        """One vector for each (x1, y1, x2, y2) in pixels. Boxes are clipped to the frame."""
        pixels = frame if isinstance(frame, np.ndarray) else np.asarray(read_image(frame))
        if pixels.ndim not in (2, 3):
            raise UserError(f"A frame has shape (H, W, 3); got {pixels.shape}.")
        corners = as_array(boxes).astype(np.float64)
        if corners.size and (corners.ndim > 2 or corners.shape[-1] != 4 or not np.isfinite(corners).all()):
            raise UserError(f"Boxes are (N, 4) finite numbers, x1 y1 x2 y2; got shape {corners.shape}.")
        height, width = pixels.shape[:2]
        crops = []
        for number, box in enumerate(corners.reshape(-1, 4)):
            x1, y1, x2, y2 = box.clip(0, [width, height] * 2)
            if x2 <= x1 or y2 <= y1:
                raise UserError(f"Box {number}, {box.tolist()}, is empty in a frame {width} wide and {height} high.")
            crops.append(pixels[math.floor(y1) : math.ceil(y2), math.floor(x1) : math.ceil(x2)])
        if crops and corners.max() <= 1:
            raise UserError("Every box lies within one pixel, so they look normalised. Give them in pixels.")
        return self(crops, colour if isinstance(frame, np.ndarray) else "rgb")

    def get_features(self, boxes: Any, image: np.ndarray) -> np.ndarray:
        """What BoxMOT calls on its `reid_model`. Its frames are BGR."""
        return self.embed_boxes(image, boxes, colour="bgr")


def _copy_of(model: nn.Module) -> tuple[Weights, nn.Module]:
    if not isinstance(model, nn.Module):
        raise UserError(f"Embedder takes a model, not a {type(model).__name__}. For a file, use Embedder.load.")
    network = copy.deepcopy(model.module if isinstance(model, nn.DataParallel) else model)
    card = ModelCard.of(network) if isinstance(network, ReidModel) else ModelCard(type(network).__name__)
    return Weights.of(network, card), network
