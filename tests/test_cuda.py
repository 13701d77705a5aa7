"""What only a GPU runs: fp16's scaler, and a step that never waits."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

from torchreid_occ import Embedder
from torchreid_occ.checkpoint import Weights
from torchreid_occ.training.engine import FastEngine

pytestmark = pytest.mark.cuda
FAMILIES = [("airhf_occduke", "airhf_vit_tiny"), ("dafe_occduke", "dafe_vit_tiny"), ("quick_market", "vit_tiny")]


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
@pytest.mark.parametrize(("config", "model"), FAMILIES)
def test_a_gpu_trains_without_waiting_for_the_host(cli, small, root, tmp_path, monkeypatch, config, model, precision):
    step = FastEngine.forward_backward

    def strict_step(engine, data):
        torch.cuda.set_sync_debug_mode("error" if engine.epoch else "default")
        try:
            return step(engine, data)
        finally:
            torch.cuda.set_sync_debug_mode("default")

    monkeypatch.setattr(FastEngine, "forward_backward", strict_step)
    keys = f"model.name {model} device cuda precision {precision} data.early_share 0 data.workers 2".split()
    cli(
        "train",
        "--config-file",
        config,
        *small,
        "-s",
        "occluded_duke",
        "-t",
        "occluded_duke",
        *keys,
        "data.save_dir",
        tmp_path,
    )
    paths = sorted(root.glob("*/query/*"))
    on_gpu, on_cpu = (
        Embedder.load(tmp_path, device=device, precision="fp32", batch_size=4)(paths) for device in ("cuda", "cpu")
    )
    assert (on_gpu * on_cpu).sum(1).min() > 0.99


@pytest.mark.parametrize("name", ["airhf_vit_tiny", "dafe_vit_tiny"])
def test_any_batch_from_any_thread_gives_the_cpus_vectors(lively, name):
    model = lively(name)
    crops = list(np.random.default_rng(0).integers(256, size=(70, 2, 1, 3), dtype=np.uint8))
    expected = Embedder(model, device="cpu", precision="fp32")(crops)
    embed = Embedder(model, device="cuda", precision="fp32", batch_size=70)
    spans = [slice(start, start + count) for count in (1, 3, 20, 64, 70) for start in range(6)]
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda span: embed(crops[span]), spans))
    for span, vectors in zip(spans, results, strict=True):
        assert np.array_equal((vectors @ expected.T).argmax(1), np.arange(70)[span])
        assert (vectors * expected[span]).sum(1).min() > 0.99
    assert np.median((Embedder(model, device="cuda")(crops) * expected).sum(1)) > 0.99


@pytest.mark.parametrize("keys", ["engine stock", "model.name resnet18", "data.val_share 0.3 train.fixbase_epoch 1"])
def test_other_runs_train_on_a_gpu(cli, small, tmp_path, keys):
    words = ["--config-file", "airhf_occduke", *small, "model.name", "airhf_vit_tiny", "device", "cuda", *keys.split()]
    assert "on cuda:0" in (cli("train", *words, "data.save_dir", tmp_path), cli.err)[1]
    assert Weights.load(tmp_path).card.height == 64
