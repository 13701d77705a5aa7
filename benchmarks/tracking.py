"""Identities kept by BoxMOT, which you install yourself: `python -m benchmarks.tracking WEIGHTS`."""

import sys
from collections.abc import Iterator

import numpy as np
from boxmot import BotSort
from PIL import Image, ImageDraw

from torchreid_occ import Embedder
from torchreid_occ.data.generated import Pedestrian

CLIPS = 20


def clip(seed: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Two generated people walk in behind a board, wait there, and come out on each other's side."""
    rng = np.random.default_rng(seed)
    people = [Pedestrian.random(rng) for _ in range(2)]
    for step, offset in enumerate([*range(160, 0, -8), *[0] * int(rng.integers(12)), *range(0, -160, -8)]):
        frame, places = Image.new("RGB", (400, 170), (120, 125, 115)), (200 - offset, 200 + offset)
        for person, x in zip(people, places, strict=True):
            person.draw_on(frame, x, 26, step % 5)
        ImageDraw.Draw(frame).rectangle((165, 0, 235, 170), (90, 60, 40))
        boxes = [[x - 32, 20, x + 32, 148, 0.9, 0] for x in places if abs(offset) >= 55]
        yield np.array(boxes, np.float32).reshape(-1, 6), np.array(frame)[..., ::-1].copy()


def keeps_both(tracker: BotSort, seed: int) -> bool:
    pairs = {(int(track[7]), int(track[4])) for boxes, frame in clip(seed) for track in tracker.update(boxes, frame)}
    return len(pairs) == len({identity for _, identity in pairs}) == 2


if __name__ == "__main__":
    embedder = Embedder.load(sys.argv[1])
    for name, options in {
        "appearance off": {"use_embeddings": False},
        "our embedder": {"reid_model": embedder},
        "our embedder, proximity_thresh=1": {"reid_model": embedder, "proximity_thresh": 1.0},
    }.items():
        kept = sum(keeps_both(BotSort(use_cmc=False, **options), seed) for seed in range(CLIPS))
        print(f"{name}: both identities kept in {kept} of {CLIPS} clips")
