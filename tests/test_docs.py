"""The examples of the README and the manual, run as they are written, on stand-in data."""

import multiprocessing
import re
import shlex
import shutil
from itertools import combinations
from pathlib import Path

import numpy as np
import pytest
import timm
from PIL import Image

from torchreid_occ.cli import parse
from torchreid_occ.cli.arguments import overrides_of
from torchreid_occ.config_file import load_config
from torchreid_occ.data.generated import write_dataset
from torchreid_occ.data.mining import draw_shapes

PROJECT = Path(__file__).parents[1]
PAGES = [PROJECT / "README.md", *sorted(PROJECT.glob("docs/*.md"))]
PLACEHOLDERS = {"WEIGHTS": "log/quick_market", "FOLDER": "crops", "TGT": "people"}
SHRINK = "model.name vit_tiny data.height 64 data.width 32 data.early_size [32,16] train.max_epoch 1 train.batch_size 8"
# These need other projects' files, the real benchmarks, or minutes. Their flags and keys are still checked.
CHECKED_ONLY = re.compile(r"torchrun|compare|compact|partial_|\.pth|export WEIGHTS|--coco")


def examples(page, language):
    return "\n".join(re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL))


def commands(page):
    """Each line of ours, and its arguments less the optional ones."""
    text = examples(page, "sh").replace("\\\n", "")
    for name, value in re.findall(r'^(\w+)="(.*?)"', text, re.MULTILINE | re.DOTALL):
        text = text.replace(f"${name}", value.replace("\n", " "))
    for line in text.splitlines():
        if found := re.search(r"(torchreid-occ|tools/main\.py) (.*)", line):
            words = shlex.split(re.sub(r"\[.*?\]", "", found[2]), comments=True)
            yield line, ["train"] * (found[1] != "torchreid-occ") + [PLACEHOLDERS.get(word, word) for word in words]


@pytest.fixture
def workspace(run, tmp_path, monkeypatch):
    """The files that the examples name. Backbones start from random weights, so nothing is downloaded."""
    create = timm.create_model
    monkeypatch.setattr(timm, "create_model", lambda name, pretrained=False, **options: create(name, **options))
    monkeypatch.chdir(tmp_path)
    shutil.copytree(PROJECT / "configs", "configs")
    shutil.copytree(run, "log/quick_market")
    write_dataset(Path("DATA/Occluded_Duke"), train_ids=8, test_ids=14, shots=4)
    write_dataset(Path("DATA/market1501"), train_ids=4, test_ids=4, shots=4)
    write_dataset(Path("site"), train_ids=0, test_ids=80, shots=4, seed=1)  # a rate of 0.001 takes 3,000 pairs
    shots = sorted(Path("site/bounding_box_test").iterdir())
    copies = [*(f"people/{shot.name[:4]}/{shot.name}" for shot in shots), "a.jpg", "b.jpg", "query.jpg", "crops/a.jpg"]
    for shot, name in zip(shots * 2, map(Path, copies), strict=False):
        name.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(shot, name)
    pairs = [f"{a},{b},{int(a.name[:4] == b.name[:4])}" for a, b in combinations(shots[:96], 2)]
    Path("pairs.csv").write_text("\n".join(["first,second,same", *pairs]))
    Path("pngs").mkdir()
    Image.new("RGBA", (40, 40), "red").save("pngs/box.png")
    draw_shapes().save("BANK")


@pytest.mark.parametrize("page", [page for page in PAGES if any(commands(page))], ids=lambda page: page.name)
def test_shell_examples(page, workspace, cli):
    if "--config-file quick_market" in page.read_text():
        shutil.rmtree("log")
    for line, words in commands(page):
        arguments = parse(words)
        load_config(getattr(arguments, "config_file", None), overrides_of(arguments))
        if page.name != "results.md" and not CHECKED_ONLY.search(line):
            cli(*words, *SHRINK.split() * ("--config-file" in words))


@pytest.mark.parametrize("page", [page for page in PAGES if examples(page, "python")], ids=lambda page: page.name)
def test_python_examples(page, workspace):
    shutil.copytree("log/quick_market", "log/people")
    multiprocessing.set_forkserver_preload(["torchreid_occ"])  # as a script's own imports would be
    names = {"__name__": "__main__", "root": "DATA", "frame": np.zeros((240, 320, 3), np.uint8)}
    exec(examples(page, "python"), names)
    assert names["vectors"].ndim == 2 if "vectors" in names else Path("model.safetensors").exists()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def test_the_demo_improves_on_generated_people_and_says_so(cli, tmp_path):
    keys = "model.name resnet18 model.pretrained False data.height 64 data.width 32 train.max_epoch 3"
    out = cli("demo", "--output", tmp_path, *keys.split(), "loss.triplet.form", "contrastive")
    before, after = map(float, re.findall(r"(?:before|after) training +(\S+)", out))
    assert after > before + 5
    assert "The data is generated" in out and (tmp_path / "run" / "report.html").exists()
