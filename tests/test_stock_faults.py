"""Inputs that torchreid gets wrong. Through our commands and names, each gives the right result or a clear error.

The others are tested beside the code that handles them:

- its own checkpoints; `k_tfm` and 1-based ids with two sources; `combineall`; unknown transforms: test_plugin.py
- a mistyped root; a root named like `exp7_c1`: data/test_benchmarks.py
- a missing weights file; the triplet loss with the default sampler; a batch that splits an identity: test_train.py
- a frozen parameter: training/test_optimisation.py
- the identity sampler's length and ranks: data/test_sampler.py
- queries with no match; NaN features: evaluation/test_ranking.py
- large fp16 features: losses/test_losses.py
- PIL, `Path`, `[]` and BGR input on a CPU: inference/test_embedder.py
- large sets: test_limits.py
"""

import json
import shutil

import numpy as np
import pytest
import torch
import torchreid

from torchreid_occ import Embedder, evaluate_rank, host
from torchreid_occ.evaluation.cost import gmacs

RESNET = ["--config-file", "airhf_occduke", "model.name", "resnet18", "train.max_epoch", 1]


@pytest.fixture
def train(small, tmp_path):
    return ["train", *small, *RESNET, "data.save_dir", tmp_path / "run"]


def test_weights_that_fit_only_in_part(cli, train, tmp_path):
    deeper = torchreid.models.build_model("resnet34", 5, pretrained=False).state_dict()
    for state, cause in (({"conv1.weight": deeper["conv1.weight"]}, "are missing"), (deeper, "has no place for")):
        torch.save(state, tmp_path / "w.pth")
        assert cause in cli.error(*train, "model.load_weights", tmp_path / "w.pth")


def test_a_truncated_jpeg(cli, train, root, tmp_path):
    image = next(shutil.copytree(root, tmp_path / "data").glob("*/bounding_box_train/*"))
    image.write_bytes(image.read_bytes()[:900])
    assert image.name in cli.error(*train, "--root", tmp_path / "data")


def test_norm_mean_without_norm_std(cli, train, tmp_path):
    cli(*train, "data.norm_mean", "[0.1, 0.2, 0.3]", "data.targets", "[]")
    card = Embedder.load(tmp_path / "run").card
    assert (card.mean, card.std) == ([0.1, 0.2, 0.3], [0.229, 0.224, 0.225])


def test_a_second_source_with_path_entries_and_ids_from_one(cli, train, tmp_path, touch_images, monkeypatch):
    folder = touch_images(tmp_path / "mine", [f"{person}_{shot}.png" for person in range(1, 6) for shot in range(2)])
    items = [(path, int(path.stem[0]), int(path.stem[2])) for path in sorted(folder.iterdir())]

    class Mine(torchreid.data.ImageDataset):
        def __init__(self, **options):
            super().__init__(items[:6], items[6:], items[6:], **options)

    monkeypatch.setitem(host.DATASETS, "mine", Mine)
    cli(*train, "-s", "occluded_duke", "mine", "data.targets", "[]")
    assert "on 38 images of 11 people" in cli.err


def test_an_empty_training_split_and_a_batch_larger_than_the_set(cli, train, tmp_path, touch_images):
    touch_images(tmp_path, [f"Partial_iLIDS/{side}/{person}.jpg" for side in ("Probe", "Gallery") for person in (1, 2)])
    assert "for testing only" in cli.error(*train, "--root", tmp_path, "-s", "partial_ilids", "data.targets", "[]")
    assert "takes 64 images and the training set has 32" in cli.error(*train, "train.batch_size", 64)


@pytest.mark.parametrize("name", ["vit_tiny", "airhf_vit_tiny", "dafe_vit_tiny"])
def test_staged_lr_and_fixbase_reach_every_parameter(name):
    model = torchreid.models.build_model(name, pretrained=False)
    optimizer = torchreid.optim.build_optimizer(model, staged_lr=True, new_layers="classifier")
    assert {id(p) for group in optimizer.param_groups for p in group["params"]} == set(map(id, model.parameters()))
    torchreid.utils.open_specified_layers(model, ["classifier"])
    assert {key.partition(".")[0] for key, p in model.named_parameters() if p.requires_grad} == {"classifier"}


def test_no_scheduler(root, tmp_path):
    data = torchreid.data.ImageDataManager(str(root), "occluded_duke", height=32, width=16, workers=0)
    data.test_loader["occluded_duke"]["gallery"].dataset.data *= 3  # torchreid's ranking needs 50
    model = torchreid.models.build_model("vit_tiny", 8, pretrained=False)
    optimizer = torchreid.optim.build_optimizer(model, lr=0.01)
    torchreid.engine.ImageSoftmaxEngine(data, model, optimizer, use_gpu=False).run(str(tmp_path), max_epoch=2)
    assert torch.load(tmp_path / "model/model.pth.tar-2")["optimizer"]["param_groups"][0]["lr"] == 0.01


def test_rerank_in_a_training_run(cli, train, tmp_path):
    cli(*train, "test.rerank", True, "engine", "stock")
    found = json.loads((tmp_path / "run/metrics.json").read_text())["targets"]["occluded_duke"]["mAP"]
    reranked, plain = (
        cli.json("evaluate", tmp_path / "run", "precision", "fp32", "test.rerank", flag)["occluded_duke"]["mAP"]
        for flag in (True, False)
    )
    assert found == reranked != plain


@pytest.mark.parametrize("gallery", [15, 30])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_small_gallery_and_bf16_distances(gallery, dtype):
    """The first query loses its nearest image to the same-camera rule, and the second finds its match last."""
    ids, cameras = np.array([0, 0, *[9] * (gallery - 3), 1]), np.array([0, *[1] * (gallery - 1)])
    distances = torch.arange(gallery, dtype=dtype).expand(2, -1)
    cmc, mean_ap = evaluate_rank(distances, np.array([0, 1]), ids, np.array([0, 0]), cameras)
    assert cmc.tolist() == [0.5] * (gallery - 1) + [1]
    assert mean_ap == pytest.approx((1 + 1 / gallery) / 2)


def test_features_under_bf16_autocast_reach_torchreids_evaluator_as_fp32(lively):
    with torch.autocast("cpu", torch.bfloat16):
        assert lively("airhf_vit_tiny")(torch.randn(1, 3, 32, 16)).dtype == torch.float32


def test_operation_counts_hold_attention_and_embeddings(lively):
    tokens, width = 129, 192
    embedding, block = 128 * 768 * width, 12 * tokens * width**2 + 2 * tokens**2 * width
    class_token_alone = (2 * tokens + 10) * width**2 + 2 * tokens * width
    assert 1e9 * gmacs(lively("vit_tiny"), 256, 128) == pytest.approx(embedding + 11 * block + class_token_alone)
