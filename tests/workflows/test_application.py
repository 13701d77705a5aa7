import csv
import json
import os
import shutil
import subprocess
from html.parser import HTMLParser

import numpy as np
import pytest

from torchreid_occ import Embedder

HOSTILE = ["<img src=x onerror=document.title=1>.jpg", "=SUM(A1).jpg"]


@pytest.fixture
def weights(run, tmp_path):
    return shutil.copy(run / "model.safetensors", tmp_path)


def test_embed_saves_each_vector_with_its_path(run, root, cli, tmp_path):
    cli("embed", run, root / "Occluded_Duke", "--output", tmp_path / "v.npz", "precision", "fp32", "test.batch_size", 7)
    saved = np.load(tmp_path / "v.npz")
    assert len(saved["paths"]) == 62
    np.testing.assert_allclose(
        saved["vectors"], Embedder.load(run, precision="fp32")(saved["paths"].tolist()), atol=1e-4
    )


def test_compact_vectors_keep_the_training_images_similarities(run, root, cli, tmp_path):
    assert "32 numbers" in cli("compact", run, "--dim", 32, "--output", tmp_path / "c.safetensors", "precision", "fp32")
    paths = sorted(root.glob("Occluded_Duke/bounding_box_train/*"))
    full, short = (Embedder.load(file, precision="fp32")(paths) for file in (run, tmp_path / "c.safetensors"))
    assert short.shape == (32, 32)
    np.testing.assert_allclose(short @ short.T, full @ full.T, atol=1e-3)
    assert "32 training images" in cli.error("compact", run, "--output", tmp_path / "c.safetensors")


def test_index_calibrate_and_search(weights, root, cli, tmp_path):
    people, index = root / "Occluded_Duke", tmp_path / "people.index"
    known, stranger = sorted((people / "bounding_box_test").iterdir())[0], tmp_path / "stranger.png"
    shutil.copy(sorted((people / "query").iterdir())[-1], stranger)
    assert "holds 30 images" in cli("index", weights, index, "--add", people / "bounding_box_test", people / "query")
    assert "holds 20 images" in cli("index", weights, index, "--remove", people / "query")
    (found,) = cli.json("search", weights, index, known, "--top", 3)
    assert len(found["matches"]) == 3
    assert found["matches"][0] == {"path": str(known), "similarity": pytest.approx(1, abs=0.02)}

    stored = cli.json("calibrate", weights, "--root", root, "-t", "occluded_duke", "--false-match-rate", 0.02)
    assert Embedder.load(weights).threshold == stored["threshold"]
    everything = cli.json("search", weights, index, known, "--top", 20, "--threshold", -1)[0]["matches"]
    passing = [match for match in everything if match["similarity"] >= stored["threshold"]]
    assert cli.json("search", weights, index, known, "--top", 20)[0]["matches"] == passing != everything
    assert "nobody in the gallery" in cli("search", weights, index, stranger, "--threshold", 0.9999)

    cli(
        "compact",
        weights,
        "--root",
        root,
        "-s",
        "occluded_duke",
        "-t",
        "occluded_duke",
        "--dim",
        8,
        "--output",
        tmp_path / "o.safetensors",
    )
    assert Embedder.load(tmp_path / "o.safetensors").threshold is None
    assert "made by model" in cli.error("search", tmp_path / "o.safetensors", index, known)


def test_calibrating_from_pairs(weights, root, cli, tmp_path):
    paths = sorted(root.glob("Occluded_Duke/bounding_box_test/*"))
    rows = [f"{a};{b};{'Yes' if a.name[:4] == b.name[:4] else 'No'}" for a in paths for b in paths if a < b]
    (tmp_path / "pairs.csv").write_text("\n".join(["First;Second;Same", *rows]))
    result = cli.json("calibrate", weights, "--pairs", tmp_path / "pairs.csv", "--false-match-rate", 0.1)
    assert (result["same_pairs"], result["different_pairs"]) == (30, 160)
    assert result["false_match_rate"] == pytest.approx(0.1, abs=0.01)


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.images, self.text = [], ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        assert tag not in ("script", "link") and "onerror" not in dict(attributes)
        if tag == "img":
            self.images.append(dict(attributes)["src"])

    def handle_data(self, data):
        self.text += data


@pytest.fixture
def hostile_pages(run, root, cli, tmp_path):
    """A report and search results over people and files named as markup and formulas."""
    shots = iter(sorted(root.glob("Occluded_Duke/bounding_box_test/*")))
    for person in HOSTILE:
        (tmp_path / "people" / person).mkdir(parents=True)
        for name in HOSTILE:
            shutil.copy(next(shots), tmp_path / "people" / person / name)
    cli("report", run, "-t", tmp_path / "people", "--output", tmp_path / "report.html")
    cli("index", run, tmp_path / "i", "--add", tmp_path / "people")
    for name in ("found.html", "found.csv", "found.json"):
        cli("search", run, tmp_path / "i", tmp_path / "people", "--output", tmp_path / name)
    return [tmp_path / "report.html", tmp_path / "found.html"]


def check(html):
    page = Page(html)
    assert all(name in page.text for name in HOSTILE)
    assert len(page.images) >= 20 and all(source.startswith("data:image/") for source in page.images)


def test_names_stay_text_in_pages_and_spreadsheets(hostile_pages, run, tmp_path):
    for page in hostile_pages:
        check(page.read_text())
    with open(tmp_path / "found.csv") as file:
        rows = list(csv.DictReader(file))
    assert len(rows) == 16 and not any(row["match"].startswith("=") for row in rows)
    assert len(json.loads((tmp_path / "found.json").read_text())) == 4
    text = Page((run / "report.html").read_text()).text
    assert all(part in text for part in ("Loss", "CMC", "shapes pasted", "worst queries", "tokens kept", "attention"))


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
def test_a_browser_shows_the_names_as_text(hostile_pages, tmp_path):
    quiet = "headless disable-gpu disable-quic no-first-run disable-background-networking disable-component-update"
    flags = [f"--{flag}" for flag in quiet.split()] + ["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0)
    for page in hostile_pages:
        command = ["chromium", *flags, "--disable-sync", f"--user-data-dir={tmp_path}/b", "--dump-dom", page.as_uri()]
        check(subprocess.run(command, capture_output=True, text=True, timeout=90, check=True).stdout)
