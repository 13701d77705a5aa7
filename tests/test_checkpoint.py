import errno
import os

import numpy as np
import pytest
import torch

from torchreid_occ import Embedder, UserError, save_weights, tensor_file
from torchreid_occ.checkpoint import Weights


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("vit_tiny", {"stride": 12}),
        ("airhf_vit_tiny", {"lhe_depth": 2, "height": 96}),
        ("dafe_vit_tiny", {"daf": False}),
    ],
)
def test_a_saved_model_loads_with_no_config_and_gives_the_same_vectors(lively, tmp_path, name, options):
    model, images = lively(name, num_classes=7, **options), torch.randn(2, 3, 96, 48)
    model.keep_rate = 0.5
    save_weights(model, tmp_path / "m.safetensors")
    assert torch.equal(Weights.load(tmp_path / "m.safetensors").build()(images), model(images))
    assert Embedder.load(tmp_path / "m.safetensors").fingerprint == Embedder(model).fingerprint


def test_files_that_are_not_weights_name_the_cause(run, tmp_path, monkeypatch):
    for suffix, whole in ((".safetensors", run / "model.safetensors"), (".pth", run / "last.pth.tar")):
        for content, cause in (
            (b"\n<html>Quota exceeded", "HTML"),
            (whole.read_bytes()[:9999], "cut short"),
            (b"", "cut"),
        ):
            (tmp_path / f"w{suffix}").write_bytes(content)
            with pytest.raises(UserError, match=cause):
                Embedder.load(tmp_path / f"w{suffix}")
    torch.save(torch.nn.Linear(1, 1), tmp_path / "pickled.pth")
    torch.save({"conv1.weight": torch.zeros(64, 3, 7, 7), "rank1": np.float32(1)}, tmp_path / "one_key.pth")
    with monkeypatch.context() as patch:
        patch.setattr(tensor_file, "FORMAT_VERSION", 99)
        Weights.load(run).save(tmp_path / "future.safetensors")
    for name, model, cause in (
        ("pickled.pth", "resnet18", "needs unpickling"),
        ("one_key.pth", None, "does not say which model"),
        ("one_key.pth", "resnet18", "do not fit resnet18"),
        ("future.safetensors", None, "format version 99"),
    ):
        with pytest.raises(UserError, match=cause):
            Embedder.load(tmp_path / name, model)


def test_a_full_disk_leaves_the_earlier_file(lively, tmp_path, monkeypatch):
    def full(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    save_weights(lively("vit_tiny"), tmp_path / "m.safetensors")
    before = (tmp_path / "m.safetensors").read_bytes()
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match="No space"):
        save_weights(lively("vit_tiny"), tmp_path / "m.safetensors")
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [before]
