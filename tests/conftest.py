import json
import os
import random
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import settings
from PIL import Image

from torchreid_occ import create_model
from torchreid_occ.cli import main
from torchreid_occ.data.generated import write_dataset

settings.register_profile("seeded", derandomize=True, max_examples=60, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_collection_modifyitems(items):
    for item in items:
        if "cuda" in item.keywords and not torch.cuda.is_available():
            item.add_marker(pytest.mark.skip(reason="needs a GPU"))


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    os.environ["XDG_CACHE_HOME"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(autouse=True)
def seeded():
    """torchreid's samplers and transforms draw from all three global generators."""
    random.seed(0)
    np.random.seed(0)  # noqa: NPY002
    torch.manual_seed(0)


@pytest.fixture(scope="session")
def root(tmp_path_factory):
    """Generated people in Occluded-Duke's layout, under a folder whose name looks like an id and a camera."""
    root = tmp_path_factory.mktemp("exp7_c1")
    write_dataset(root / "Occluded_Duke", train_ids=8, test_ids=5, shots=4)
    return root


@pytest.fixture(scope="session")
def small(root):
    """Arguments that shrink a config to seconds."""
    keys = "data.height 64 data.width 32 train.batch_size 16 train.max_epoch 2 model.pretrained False device cpu"
    return ["--root", str(root), *keys.split()]


@pytest.fixture(scope="session")
def run(tmp_path_factory, small):
    """A finished run of AIRHF-Net. Tests only read it."""
    folder = tmp_path_factory.mktemp("run")
    words = ["--config-file", "airhf_occduke", *small, "model.name", "airhf_vit_tiny", "data.save_dir", str(folder)]
    assert main(["train", *words]) == 0
    return folder


class Command:
    def __init__(self, capsys):
        self.capsys = capsys

    def exit_code(self, *words):
        self.capsys.readouterr()
        code = main([str(word) for word in words])
        self.out, self.err = self.capsys.readouterr()
        return code

    def __call__(self, *words):
        assert self.exit_code(*words) == 0, self.err
        return self.out

    def json(self, *words):
        return json.loads(self(*words, "--json"))

    def error(self, *words):
        assert self.exit_code(*words) == 1, self.out
        return self.err.partition("Error: ")[2]


@pytest.fixture
def cli(capsys):
    return Command(capsys)


@pytest.fixture
def touch_images():
    """Writes a small, distinct image at each name."""
    rng = np.random.default_rng(0)

    def write(folder, names):
        for name in names:
            path = Path(folder, name)
            path.parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(rng.integers(256, size=(16, 8, 3), dtype=np.uint8)).save(path)
        return Path(folder)

    return write


@pytest.fixture(scope="session")
def lively():
    """Builds a model with its zero gains and BatchNorm statistics moved, so that every branch counts."""

    def build(name, **options):
        model = create_model(name, pretrained=False, **{"height": 64, "width": 32, "drop_path": 0, **options})
        with torch.no_grad():
            for key, tensor in model.state_dict().items():
                if key.endswith(("gain", "running_mean", "kernel", "window_norm.bias")):
                    tensor.add_(torch.randn_like(tensor) * 0.3)
                elif key.endswith("qkv.weight"):
                    tensor.mul_(3)
        return model.eval()

    return build
