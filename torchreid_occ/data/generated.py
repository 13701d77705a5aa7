"""Drawn pedestrians, for the demo and the tests. They show no real person."""

from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
from numpy.random import Generator
from PIL import Image, ImageDraw

from torchreid_occ.data.mining import draw_shapes
from torchreid_occ.data.pasting import Occlusion
from torchreid_occ.data.transforms import recoloured
from torchreid_occ.files import atomic_path
from torchreid_occ.images import Pixels

HEIGHT, WIDTH = 128, 64
Colour = tuple[int, ...]
_SKIN = ((240, 200, 170), (205, 155, 115), (150, 100, 70), (95, 65, 45))


def _colour(rng: Generator, low: int = 15, high: int = 240) -> Colour:
    return tuple(rng.integers(low, high, 3).tolist())


@dataclass(frozen=True)
class Pedestrian:
    skin: Colour
    hair: Colour
    shirt: Colour
    stripes: Colour | None
    trousers: Colour
    shorts: bool
    bag: Colour | None

    @classmethod
    def random(cls, rng: Generator) -> "Pedestrian":
        stripes, bag = (_colour(rng) if rng.random() < 0.4 else None for _ in range(2))
        skin = _SKIN[rng.integers(len(_SKIN))]
        return cls(skin, _colour(rng, 10, 110), _colour(rng), stripes, _colour(rng), rng.random() < 0.3, bag)

    def draw_on(self, canvas: Image.Image, x: float, top: float, stride: float) -> None:
        """A figure about 116 pixels tall, centred on `x`."""
        pen = ImageDraw.Draw(canvas)
        for side in (-1, 1):
            hip, knee, foot = ((x + side * (6 + stride * step), top + 64 + 25 * step) for step in range(3))
            pen.line([knee, foot], self.skin if self.shorts else self.trousers, 9)
            pen.line([hip, knee], self.trousers, 12)
            pen.line([(x + side * 15, top + 24), (x + side * (18 + stride), top + 60)], self.skin, 6)
        pen.rounded_rectangle((x - 15, top + 20, x + 15, top + 66), 6, self.shirt)
        for y in range(28, 62, 10) if self.stripes else ():
            pen.rectangle((x - 15, top + y, x + 15, top + y + 3), self.stripes)
        pen.ellipse((x - 8, top, x + 8, top + 20), self.skin)
        pen.chord((x - 9, top - 1, x + 9, top + 17), 180, 360, self.hair)
        if self.bag:
            pen.rectangle((x + 10, top + 46, x + 23, top + 68), self.bag)

    def photograph(self, rng: Generator) -> Pixels:
        scenery = rng.normal(rng.uniform(70, 180), 35, (5, 3, 3)).clip(0, 255).astype(np.uint8)
        canvas = Image.fromarray(cv2.resize(scenery, (WIDTH, HEIGHT)))
        self.draw_on(canvas, WIDTH / 2 + rng.uniform(-5, 5), rng.uniform(2, 10), rng.uniform(0, 5))
        lit = recoloured(np.array(canvas), rng, brightness=0.3, contrast=0.3, cast=0.08)
        pixels = lit[:, :: rng.choice([1, -1])]
        return (pixels + rng.normal(0, 4, pixels.shape)).clip(0, 255).astype(np.uint8)


def write_dataset(folder: Path, train_ids: int, test_ids: int, shots: int, seed: int = 0) -> None:
    """Occluded-Duke's layout, with `shots` images of each person and two occluded queries of each test person."""
    rng = np.random.default_rng(seed)
    occlusion = Occlusion(draw_shapes(), (0.25, 0.5), seed)
    for identity in range(1, train_ids + test_ids + 1):
        person = Pedestrian.random(rng)
        folders = ["bounding_box_train"] * shots
        if identity > train_ids:
            folders = ["bounding_box_test"] * shots + ["query"] * 2
        for shot, name in enumerate(folders):
            pixels = person.photograph(rng)
            if name == "query":
                occlusion.paste(pixels, identity * len(folders) + shot)
            with atomic_path(folder / name / f"{identity:04d}_c{shot % 4 + 1}_f{shot:07d}.jpg") as partial:
                Image.fromarray(pixels).save(partial, quality=92)
