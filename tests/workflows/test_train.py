import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import torchreid
from safetensors.torch import load_file

from torchreid_occ.checkpoint import Weights
from torchreid_occ.training.engine import FastEngine

TINY = ["--config-file", "airhf_occduke", "model.name", "vit_tiny"]


def tensors(folder):
    return load_file(folder / "model.safetensors")


def metrics(folder):
    return json.loads((folder / "metrics.json").read_text())


def test_a_run_leaves_its_folder_and_evaluates_to_the_same_figures(run, cli):
    assert {"config.yaml", "metrics.json", "model.safetensors", "last.pth.tar"} <= set(os.listdir(run))
    assert list(run.glob("events.out.tfevents*"))
    assert cli.json("evaluate", run) == cli.json("evaluate", run / "last.pth.tar") == metrics(run)["targets"]
    model = torchreid.models.build_model("airhf_vit_tiny", 8, pretrained=False)
    assert torchreid.utils.resume_from_checkpoint(str(run / "last.pth.tar"), model) == 2
    images = torch.randn(2, 3, 64, 32)
    torch.testing.assert_close(model.eval()(images), Weights.load(run).build()(images))


@pytest.mark.parametrize("engine", ["fast", "stock"])
@pytest.mark.parametrize(("config", "model"), [("airhf_occduke", "airhf_vit_tiny"), ("dafe_occduke", "dafe_vit_tiny")])
def test_the_papers_configs_lower_the_loss_on_both_engines(cli, small, tmp_path, config, model, engine):
    keys = ["model.name", model, "engine", engine, "train.max_epoch", 3, "data.save_dir", tmp_path]
    assert "occluded_duke" in cli("train", "--config-file", config, *small, *keys)
    first, *_, last = metrics(tmp_path)["epochs"]
    assert last["loss_x"] < first["loss_x"]


@pytest.mark.parametrize("keys", [["model.name", "airhf_vit_tiny"], ["loss.name", "softmax", "train.fixbase_epoch", 1]])
def test_both_engines_take_the_same_steps_in_fp32(cli, small, tmp_path, keys):
    shared = [*TINY, *small, *keys, "precision", "fp32", "train.lr_scheduler", "cosine", "train.lr", 0.001]
    for name, extra in {"fast": [], "stock": ["engine", "stock"], "shorter": ["train.max_epoch", 1]}.items():
        cli("train", *shared, *extra, "data.targets", "[]", "data.save_dir", tmp_path / name)
    torch.testing.assert_close(tensors(tmp_path / "fast"), tensors(tmp_path / "stock"), atol=2e-5, rtol=1e-3)
    moved = tensors(tmp_path / "fast")["backbone.cls_token"] - tensors(tmp_path / "shorter")["backbone.cls_token"]
    assert moved.abs().max() > 1e-4 or "train.fixbase_epoch" in keys


def test_scores_equal_torchreids_engine_test(run, root, cli):
    ours = cli.json("evaluate", run, "precision", "fp32")["occluded_duke"]
    data = torchreid.data.ImageDataManager(str(root), "occluded_duke", height=64, width=32, workers=0)
    model = Weights.load(run).build()
    engine = torchreid.engine.ImageSoftmaxEngine(data, model, None, use_gpu=False)
    loaders = data.test_loader["occluded_duke"]
    with pytest.MonkeyPatch.context() as patch:  # its CMC is ragged for a gallery this small
        stock = torchreid.metrics.evaluate_rank
        patch.setattr(torchreid.metrics, "evaluate_rank", lambda *a, **k: stock(*a, max_rank=5, **k))
        rank1, mean_ap = engine._evaluate("", loaders["query"], loaders["gallery"], ranks=[1])
    assert (ours["rank1"], ours["mAP"]) == pytest.approx((100 * rank1, 100 * mean_ap), abs=0.01)


def test_validation_holds_identities_out_and_chooses_the_saved_epoch(cli, small, tmp_path):
    cli("train", *TINY, *small, "data.val_share", 0.4, "train.max_epoch", 3, "data.save_dir", tmp_path)
    result = metrics(tmp_path)
    scores = [epoch["scores"]["validation"]["mAP"] for epoch in result["epochs"]]
    assert scores[result["saved_epoch"] - 1] == max(scores)
    held_out = str(tmp_path / "splits" / "validation.csv")
    assert cli.json("data", "check", held_out)["gallery"]["ids"] == 3
    assert cli.json("evaluate", tmp_path, "-t", held_out)[held_out]["mAP"] == pytest.approx(max(scores))


def test_early_epochs_train_on_smaller_images(cli, small, tmp_path, monkeypatch):
    sizes, step = [], FastEngine.forward_backward
    monkeypatch.setattr(FastEngine, "forward_backward", lambda e, b: sizes.append(b["img"].shape[1:3]) or step(e, b))
    keys = ["model.name", "vit_tiny", "data.early_size", "[32, 16]", "data.early_share", 0.5, "data.save_dir", tmp_path]
    cli("train", "--config-file", "best_occduke", *small, *keys)
    assert sizes == [(32, 16)] * 2 + [(64, 32)] * 2


def test_own_data_trains_and_its_training_people_are_never_scored(cli, small, root, tmp_path):
    crops = str(root / "Occluded_Duke" / "bounding_box_train")
    cli("train", *TINY, *small, "-s", crops, "-t", crops, "test.rerank", True, "data.save_dir", tmp_path)
    result = metrics(tmp_path)["targets"][crops]
    assert (result["queries"], result["rerank"]) == (8, True)
    assert cli.json("evaluate", tmp_path, "-t", tmp_path / "splits/bounding_box_train.csv").popitem()[1] == result
    assert "also training images" in cli.error("evaluate", tmp_path, "data.test_share", 1)


def test_occlusion_levels_are_seeded_and_refuse_the_training_bank(run, root, cli, tmp_path):
    words = ["evaluate", run, "--occlusion", "0", "0.3-0.5"]
    result = cli.json(*words)["occluded_duke"]
    none, some = result["occluded"]
    assert none["mAP"] == pytest.approx(result["mAP"], abs=1)
    assert 0.3 < some["hidden"] < 0.5 and some["mAP"] != result["mAP"]
    assert cli.json(*words)["occluded_duke"] == result
    cli("occluders", "build", "-s", "occluded_duke", "--root", root, "--output", tmp_path / "b", "train.seed", 0)
    assert "trained with" in cli.error(*words, "--occluders", tmp_path / "b")


def test_a_torchreid_config_runs_unchanged_and_then_tests(cli, small, tmp_path):
    (tmp_path / "stock.yaml").write_text(
        "model:\n  name: 'osnet_x0_25'\ndata:\n  type: 'image'\n  sources: ['occluded_duke']\n"
        "  targets: ['occluded_duke']\n  transforms: ['random_flip', 'random_patch']\nloss:\n  name: 'softmax'\n"
        "train:\n  optim: 'amsgrad'\n  fixbase_epoch: 1\n  open_layers: ['classifier']\n  stepsize: [60]\n"
    )
    words = ["train", "--config-file", tmp_path / "stock.yaml", *small, "data.save_dir", tmp_path / "run"]
    trained = cli(*words)
    assert "euclidean" in trained
    testing = [*words, "test.evaluate", True, "model.load_weights", tmp_path / "run/last.pth.tar"]
    assert cli(*testing) == cli(*testing, "test.visrank", True) == trained[trained.index("target") :]
    assert (tmp_path / "run/visrank.html").exists()


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        (["train.max_epochs", 2], "Did you mean 'train.max_epoch'"),
        (["model.name", "vit_tny"], "Did you mean 'vit_tiny'"),
        (["--transforms", "oda"], "Did you mean 'odas'"),
        (["train.batch_size", 10], "multiple of sampler.num_instances"),
        (["sampler.train_sampler", "RandomSampler"], "triplet loss needs"),
        (["data.combineall", True], "cannot be a target"),
        (["model.name", "resnet18", "--transforms", "paired_views"], "takes one"),
        (["model.name", "hacnn"], "hacnn does not take"),
        (["model.load_weights", "missing.pth"], "no weights file at missing.pth"),
        (["train.staged_lr", True, "train.new_layers", "clasifier"], "Did you mean 'classifier'"),
        (["data.norm_mean", "[0.5, 0.5, 0.5]"], "Remove data.norm_mean"),
        (["device", "cuda:99"], "cannot be used"),
        (["--root", "nowhere"], "bounding_box_train/, query/, bounding_box_test/"),
        (["--root", "nowhere"], "configs/airhf_market.yaml"),
    ],
)
def test_mistakes_are_refused_before_anything_is_saved(cli, small, tmp_path, keys, message):
    assert message in cli.error("train", *TINY, *small, *keys, "data.save_dir", tmp_path)
    assert not [path for path in tmp_path.iterdir() if path.name != ".lock"]


def test_two_processes_share_the_work_and_agree(cli, small, tmp_path):
    probe = Path(__file__).with_name("ddp_probe.py")
    words = [*TINY, *small, "model.name", "airhf_vit_tiny", "train.batch_size", "8", "test.batch_size", "4"]
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", "2", "--master-addr", "127.0.0.1"]
    done = subprocess.run(
        [*launcher, "--master-port", str(20000 + os.getpid() % 9999), probe, tmp_path, *words, "precision", "fp32"],
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    first, second = (torch.load(tmp_path / f"rank{rank}.pt") for rank in range(2))
    assert len(first["images"]) == len(second["images"]) == 16
    assert not set(first["images"]) & set(second["images"])
    torch.testing.assert_close(first["state"], second["state"], atol=0, rtol=0)
    assert "metrics.json" in first["written"] and second["written"] == []
    assert len(list((tmp_path / "run").glob("events.*"))) == 1
    assert done.stdout.count("Rank-1 ") == 1
    assert cli.json("evaluate", tmp_path / "run", "precision", "fp32") == metrics(tmp_path / "run")["targets"]
