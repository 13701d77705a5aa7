import json

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from torchreid_occ import UserError, build
from torchreid_occ.config_file import load_config
from torchreid_occ.data.augmentation import OUR_TRANSFORMS, STOCK_TRANSFORMS, Augmentation
from torchreid_occ.data.loader import ImageCache
from torchreid_occ.data.mining import draw_shapes
from torchreid_occ.data.obstacles import Obstacles
from torchreid_occ.data.occluders import OccluderBank
from torchreid_occ.data.odas import Odas
from torchreid_occ.data.pasting import Occlusion, parse_level
from torchreid_occ.images import read_batch
from torchreid_occ.workflows.train import training_records

SHAPES = draw_shapes(20)


def noise(count, height=64, width=32):
    return np.random.default_rng(0).integers(256, size=(count, height, width, 3), dtype=np.uint8)


@given(st.integers(64, 400), st.integers(32, 200), st.floats(0.2, 0.5), st.floats(0.3, 3.3), st.integers(0, 99))
def test_odas_boxes_keep_their_area_and_lie_on_the_edge_that_their_shape_says(height, width, area, aspect, seed):
    box = Odas(area=(area, area), aspect=(aspect, aspect)).draw_box(height, width, np.random.default_rng(seed))
    assert 0 <= box.top <= height - box.height and 0 <= box.left <= width - box.width
    assert box.height * box.width / (height * width) == pytest.approx(area, abs=0.03)
    if box.height / box.width < 2:
        assert box.top in (0, height - box.height)
    else:
        assert box.left in (0, width - box.width)


def test_every_identity_gets_the_same_k_occluders():
    batch = np.zeros((12, 64, 32, 3), np.uint8)
    Odas(instances=4, probability=1)(batch, SHAPES, np.random.default_rng(0))
    by_identity = batch.reshape(3, 4, -1)
    assert (by_identity == by_identity[0]).all()
    assert len(np.unique(by_identity[0], axis=0)) == 4
    assert by_identity.any(2).all()


def test_obstacles_come_from_the_bottom_or_a_side_and_people_are_other_people():
    batch = np.zeros((40, 64, 32, 3), np.uint8)
    Obstacles(probability=1, people=0)(batch, SHAPES, np.random.default_rng(0))
    covered = batch.any(3)
    assert ((covered.mean((1, 2)) > 0.1) & (covered.mean((1, 2)) < 0.65)).all()
    assert (covered[:, -1].any(1) | covered[:, :, 0].any(1) | covered[:, :, -1].any(1)).all()

    batch[:] = np.repeat([100, 200], 20)[:, None, None, None]
    Obstacles(instances=20, probability=1, people=1)(batch, SHAPES, np.random.default_rng(0))
    assert (batch[:20] == 200).any((1, 2, 3)).all() and (batch[20:] == 100).any((1, 2, 3)).all()


def test_views_are_base_erased_and_cropped():
    base = noise(8)
    views = Augmentation(["paired_views"])(base.copy(), np.random.default_rng(0))
    assert (views[:, 0] == base).all()
    erased = (views[:, 1] != base).any(3).mean((1, 2))
    assert ((erased > 0.015) & (erased < 0.35)).all()
    assert ((views[:, 2] != base).any(3).mean((1, 2)) > 0.9).all()


@pytest.mark.parametrize("name", sorted({*STOCK_TRANSFORMS, *OUR_TRANSFORMS} - {"paired_views"}))
def test_each_transform_changes_images_and_repeats_by_seed(name):
    augment = Augmentation([name], SHAPES)
    first, second = (augment(noise(16), np.random.default_rng(1)) for _ in range(2))
    assert first.shape == (16, 64, 32, 3) and first.dtype == np.uint8
    assert (first == second).all()
    assert (first != noise(16)).any()


def test_a_cache_too_small_for_the_set_gives_the_same_images(root):
    paths = sorted(map(str, root.glob("*/query/*")))
    cache, order = ImageCache(paths, 32, 16, budget_gb=3 * 32 * 16 * 3 / 2**30), np.array([7, 0, 2, 5])
    assert len(cache.pixels) == 3
    assert (cache[order] == read_batch(paths, 32, 16)[order]).all()


def test_workers_get_no_copy_of_the_cache(root, monkeypatch):
    copied = []
    monkeypatch.setattr(ImageCache, "__getstate__", lambda cache: copied.append(len(cache.pixels)) or vars(cache))
    config = load_config("quick_market", {"data.root": str(root), "data.sources": "occluded_duke", "data.targets": []})
    config.train.batch_size, batches = 16, []
    order, augment = build.sampler(config, training_records(config)), Augmentation(["random_flip"])
    for workers in (0, 1):
        config.data.workers = workers
        batches.append(list(build.feed(config, order, augment, torch.device("cpu"))))
    torch.testing.assert_close(*batches)
    assert not any(copied)


@given(st.floats(0.05, 0.8), st.integers(0, 999))
def test_pasting_hides_the_share_that_it_reports(share, number):
    white = OccluderBank([np.dstack([np.full_like(c[..., :3], 255), c[..., 3]]) for c in SHAPES.cutouts], "test")
    image = np.zeros((128, 64, 3), np.uint8)
    hidden = Occlusion(white, (share, share)).paste(image, number)
    assert hidden == pytest.approx(image.any(2).mean())
    assert hidden == pytest.approx(share, abs=0.01)


def test_levels():
    assert [parse_level(text) for text in ("0.4", "40%", "30-55%")] == [(0.4, 0.4), (0.4, 0.4), (0.3, 0.55)]
    with pytest.raises(UserError, match="'40'"):
        parse_level("40")


def test_a_bank_from_coco_polygons_and_both_kinds_of_rle(tmp_path, cli):
    from pycocotools import mask

    Image.new("RGB", (80, 60), "red").save(tmp_path / "scene.png")
    band = {"size": [60, 80], "counts": [0, 60 * 40, 60 * 40]}
    packed = {"size": [60, 80], "counts": mask.frPyObjects(band, 60, 80)["counts"].decode()}
    outlines = [(1, [[10, 10, 60, 10, 60, 50, 10, 50]]), (1, band), (1, packed), (2, band)]
    coco = {
        "images": [{"id": 5, "file_name": "scene.png", "height": 60, "width": 80}],
        "categories": [{"id": 1, "name": "car"}, {"id": 2, "name": "person"}],
        "annotations": [{"image_id": 5, "category_id": kind, "segmentation": shape} for kind, shape in outlines],
    }
    (tmp_path / "coco.json").write_text(json.dumps(coco))
    words = ["occluders", "build", "--coco", tmp_path / "coco.json", "--images", tmp_path, "--output", tmp_path / "b"]
    cli(*words)
    cutouts = OccluderBank.load(tmp_path / "b").cutouts
    assert [cutout.shape for cutout in cutouts] == [(40, 50, 4), (60, 40, 4), (60, 40, 4)]
    assert all((cutout == (255, 0, 0, 255)).all() for cutout in cutouts)
    assert "Saved 1 occluders" in cli(*words, "--categories", "Person")
    assert "Did you mean 'car'" in cli.error(*words, "--categories", "cars")


def test_a_bank_from_cutouts_is_cropped_to_what_is_opaque(tmp_path, cli):
    image = Image.new("RGBA", (30, 30))
    image.paste("blue", (5, 10, 25, 20))
    image.save(tmp_path / "SIGN.PNG")
    cli("occluders", "build", "--cutouts", tmp_path, "--output", tmp_path / "bank.safetensors")
    bank = OccluderBank.load(tmp_path / "bank.safetensors")
    assert bank.cutouts[0].shape == (10, 20, 4)
    assert bank.digests() == OccluderBank.load(tmp_path).digests()


def test_mining_reads_training_images_only_and_preview_draws_batches(root, tmp_path, cli, monkeypatch):
    seen = []
    monkeypatch.setattr("torchreid_occ.data.mining.read_batch", lambda *a: seen.extend(a[0]) or read_batch(*a))
    data = ["-s", "occluded_duke", "--root", root]
    cli("occluders", "build", *data, "--count", 50, "--output", tmp_path / "bank", "data.combineall", True)
    assert len(OccluderBank.load(tmp_path / "bank").cutouts) == 50
    assert seen and all("bounding_box_train" in path for path in seen)
    cli("occluders", "preview", *data, "--output", tmp_path / "p.png", "--batches", 2, "train.batch_size", 8)
    assert Image.open(tmp_path / "p.png").size == (8 * 132, 2 * 260)
