import errno
import os
import socket

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from torchreid_occ import Embedder, UserError, save_weights, tensor_file
from torchreid_occ.checkpoint import Weights

SHARED = {"stride": st.sampled_from([0, 12]), "height": st.integers(32, 96), "cosine_scale": st.sampled_from([0, 20])}
PARTS = SHARED | {"local_parts": st.sampled_from([1, 2, 4]), "global_weight": st.floats(0.1, 0.9)}
OPTIONS = {
    "vit_tiny": SHARED,
    "airhf_vit_tiny": PARTS | {"lhe_depth": st.integers(1, 3), "keep_rate": st.floats(0.2, 1), "alwie": st.booleans()},
    "dafe_vit_tiny": PARTS | dict.fromkeys(("resnet", "rfe", "daf"), st.booleans()),
}


@pytest.mark.parametrize("name", OPTIONS)
@settings(max_examples=4)
@given(data=st.data())
def test_a_saved_model_loads_with_no_config_and_gives_the_same_vectors(lively, tmp_path_factory, name, data):
    model, images = lively(name, **data.draw(st.fixed_dictionaries(OPTIONS[name]))), torch.randn(2, 3, 96, 48)
    if name.startswith("airhf"):
        model.keep_rate *= 0.8
    file = tmp_path_factory.getbasetemp() / "saved.safetensors"
    save_weights(model, file)
    loaded = Weights.load(file)
    assert torch.equal(loaded.build()(images), model(images))
    assert loaded.fingerprint() == Embedder(model).fingerprint


def test_trained_weights_load_with_no_network(run, monkeypatch):
    monkeypatch.setattr("timm.models._builder.load_pretrained", pytest.fail)
    monkeypatch.setattr(socket.socket, "connect", pytest.fail)
    assert Embedder.load(run).dimension == 5 * 192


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
