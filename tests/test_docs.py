"""The Python examples of the README and the manual, run as they are written."""

import re
import shutil
from pathlib import Path

import numpy as np
import pytest
import timm

from torchreid_occ.data.generated import write_dataset

PROJECT = Path(__file__).parents[1]
PAGES = [page for page in (PROJECT / "README.md", *PROJECT.glob("docs/*.md")) if "```python" in page.read_text()]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_python_examples(page, run, tmp_path, monkeypatch):
    create = timm.create_model
    monkeypatch.setattr(timm, "create_model", lambda name, pretrained=False, **options: create(name, **options))
    monkeypatch.chdir(tmp_path)
    write_dataset(tmp_path / "Occluded_Duke", train_ids=8, test_ids=14, shots=4)
    shutil.copytree(run, "log/quick_market")
    for name, image in zip(("a.jpg", "b.jpg"), tmp_path.glob("*/query/*"), strict=False):
        shutil.copy(image, name)
    names = {"root": str(tmp_path), "frame": np.zeros((240, 320, 3), np.uint8)}
    exec("\n".join(re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL)), names)
    assert names["vectors"].ndim == 2 if "vectors" in names else Path("model.safetensors").exists()


def test_the_demo_improves_on_generated_people_and_says_so(cli, tmp_path):
    keys = "model.name resnet18 model.pretrained False data.height 64 data.width 32 train.max_epoch 3"
    out = cli("demo", "--output", tmp_path, *keys.split(), "loss.triplet.form", "contrastive")
    before, after = map(float, re.findall(r"(?:before|after) training +(\S+)", out))
    assert after > before + 5
    assert "The data is generated" in out and (tmp_path / "run" / "report.html").exists()
