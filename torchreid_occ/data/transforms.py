"""Augmentations of one (H, W, 3) uint8 image. Each returns the result, and may work in place."""

import math
from typing import NamedTuple

import cv2
import numpy as np
from numpy.random import Generator

Image = np.ndarray
_LUMA = np.array([0.299, 0.587, 0.114])
_ERASED = (152, 142, 127)  # the colour that torchreid's random_erase comes to


class Box(NamedTuple):
    top: int
    left: int
    height: int
    width: int

    def of(self, image: Image) -> Image:
        return image[self.top : self.top + self.height, self.left : self.left + self.width]


def box_sides(height: int, width: int, area: float, aspect: float) -> tuple[int, int]:
    """Sides for a share `area` of the image. One that overflows is clipped, and the other grows to keep the area."""
    pixels = area * height * width
    tall = min(max(math.sqrt(pixels * aspect), pixels / width), height)
    return max(1, round(tall)), max(1, round(pixels / tall))


def anywhere(height: int, width: int, sides: tuple[int, int], rng: Generator) -> Box:
    return Box(int(rng.integers(height - sides[0] + 1)), int(rng.integers(width - sides[1] + 1)), *sides)


def random_box(image: Image, areas: tuple[float, float], aspects: tuple[float, float], rng: Generator) -> Box:
    height, width = image.shape[:2]
    aspect = math.exp(rng.uniform(math.log(aspects[0]), math.log(aspects[1])))
    return anywhere(height, width, box_sides(height, width, rng.uniform(*areas), aspect), rng)


def resized_like(part: Image, image: Image) -> Image:
    return cv2.resize(part, (image.shape[1], image.shape[0]))


def padded(image: Image, pixels_at_256: int) -> Image:
    margin = round(pixels_at_256 * image.shape[0] / 256)
    return cv2.copyMakeBorder(image, margin, margin, margin, margin, cv2.BORDER_CONSTANT)


def recoloured(image: Image, rng: Generator, brightness: float, contrast: float, cast: float = 0) -> Image:
    """Factors within 1 +- each strength, applied as one colour matrix. `cast` varies each channel alone."""
    factors = 1 + rng.uniform(-1, 1, 5) * (brightness, contrast, cast, cast, cast)
    grey = _LUMA @ cv2.mean(image[::4])[:3]
    matrix = np.column_stack([factors[1] * np.eye(3), np.full(3, (1 - factors[1]) * grey)])
    return cv2.transform(image, matrix * (factors[0] * factors[2:, None]))


def flip(image: Image, rng: Generator) -> Image:
    return cv2.flip(image, 1)


def zoom(image: Image, rng: Generator) -> Image:
    """torchreid's `random_crop`: a window that is 8/9 of each side."""
    height, width = image.shape[:2]
    return resized_like(anywhere(height, width, (round(height / 1.125), round(width / 1.125)), rng).of(image), image)


def shift(image: Image, rng: Generator) -> Image:
    """The papers' padding and cropping."""
    larger = padded(image, 10)
    return anywhere(larger.shape[0], larger.shape[1], (image.shape[0], image.shape[1]), rng).of(larger)


def jitter(image: Image, rng: Generator) -> Image:
    return recoloured(image, rng, brightness=0.2, contrast=0.15)


def partial(image: Image, rng: Generator) -> Image:
    """What a detector gives for a half-hidden person: the upper body, or less often one side, filling the box."""
    height, width = image.shape[:2]
    if rng.random() < 0.7:
        sides = round(height * rng.uniform(0.35, 0.8)), round(width * rng.uniform(0.7, 1))
        box = anywhere(sides[0] + height // 12, width, sides, rng)
    else:
        box = anywhere(height, width, (round(height * rng.uniform(0.7, 1)), round(width * rng.uniform(0.45, 0.7))), rng)
    return resized_like(box.of(image), image)


def erase(image: Image, rng: Generator, areas: tuple[float, float] = (0.02, 0.4)) -> Image:
    top, left, height, width = random_box(image, areas, (0.3, 3.3), rng)
    return cv2.rectangle(image, (left, top, width, height), _ERASED, cv2.FILLED)


def paired_views(image: Image, rng: Generator) -> tuple[Image, Image, Image]:
    """DAFE's eq. 1: the base, erased and cropped view."""
    larger = padded(image, 30)
    cropped = random_box(larger, (0.3, 0.6), (3 / 4, 4 / 3), rng).of(larger)
    return image, erase(image.copy(), rng, (0.02, 0.33)), resized_like(cropped, image)
