"""Files of every released format version, which each later release must open whole. Never write a fixture anew.

`expected.npz` holds what the release that wrote them computed. Tensors repeat a short pattern, so that they compress.
"""

import json
import tarfile
from pathlib import Path

import numpy as np
import pytest

from torchreid_occ import Embedder, Gallery
from torchreid_occ.data.occluders import OccluderBank
from torchreid_occ.tensor_file import FORMAT_VERSION


@pytest.fixture(scope="module", params=range(1, FORMAT_VERSION + 1))
def stored(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("stored")
    with tarfile.open(Path(__file__).with_name("fixtures") / f"format_{request.param}.tar.xz") as archive:
        archive.extractall(folder, filter="data")
    return folder


@pytest.mark.parametrize(
    ("file", "key"), [("airhf.safetensors", "airhf"), ("dafe.safetensors", "dafe"), ("last.pth.tar", "checkpoint")]
)
def test_weights_give_the_same_vectors(stored, file, key):
    expected, embed = np.load(stored / "expected.npz"), Embedder.load(stored / file, device="cpu", precision="fp32")
    assert embed(expected["pixels"]) == pytest.approx(expected[key], abs=2e-4)
    assert embed.threshold == (expected["threshold"] if key == "airhf" else None)
    assert len(embed.trained_on) > 32 if key == "checkpoint" else embed.trained_on == {-5, 7}


def test_a_checkpoint_resumes(stored, cli, small, tmp_path):
    keys = ["model.name", "vit_tiny", "model.resume", stored / "last.pth.tar", "data.save_dir", tmp_path]
    cli("train", "--config-file", "airhf_occduke", *small, *keys, "data.targets", "[]")
    assert "after 1 epochs" in cli.err
    assert [epoch["epoch"] for epoch in json.loads((tmp_path / "metrics.json").read_text())["epochs"]] == [1, 2]


@pytest.mark.parametrize(("file", "size"), [("exact.index", 3), ("approximate.index", 1003)])
def test_an_index_still_belongs_to_its_model(stored, file, size):
    gallery = Gallery.load(stored / file, Embedder.load(stored / "airhf.safetensors").fingerprint)
    assert len(gallery) == size
    found = gallery.search(np.load(stored / "expected.npz")["airhf"], top=1)
    assert [matches[0].name for matches in found] == ["ann", "bo", "zoë"]


def test_an_occluder_bank_keeps_its_cutouts_in_order(stored):
    bank = OccluderBank.load(stored / "bank.safetensors")
    assert bank.origin == "drawn"
    assert [cutout.shape for cutout in bank.cutouts] == [(height, 9, 4) for height in range(5, 16)]
    assert all((cutout.ravel() == np.arange(cutout.size) % 251).all() for cutout in bank.cutouts)
