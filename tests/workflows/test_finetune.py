import json

import pytest
import torch

from torchreid_occ.checkpoint import Weights
from torchreid_occ.config_file import load_config

QUICK = ["train.max_epoch", 1, "device", "cpu"]


@pytest.fixture
def people(tmp_path, touch_images):
    def write(name, count):
        shots = [f"{name}{person}/{shot}.png" for person in range(count) for shot in range(4)]
        return touch_images(tmp_path / name, shots)

    return write


def test_a_folder_per_person_trains_whole_from_the_saved_weights(run, cli, people, tmp_path):
    ours, others, output = people("ours", 3), people("others", 6), tmp_path / "tuned"
    words = ["finetune", run, "-s", ours, "-t", others, "--output", output, *QUICK]
    table = cli(*words)
    assert "on 12 images of 3 people" in cli.err
    assert load_config(output / "config.yaml").train.batch_size == 12
    before = cli.json("evaluate", run, "-t", others, "data.test_share", 1)[str(others)]
    after = json.loads((output / "metrics.json").read_text())["targets"][str(others)]
    assert [row.split()[1:3] for row in table.splitlines()[1:]] == [
        ["before", f"{before['mAP']:.1f}"],
        ["after", f"{after['mAP']:.1f}"],
    ]
    assert after["queries"] == 24 and cli(*words) == table

    start, end = Weights.load(run), Weights.load(output)
    assert end.card == start.card and end.trained_on > start.trained_on
    moved = torch.dist(*(each.state["backbone.readout.query.weight"] for each in (start, end)), p=torch.inf)
    assert 0 < moved < 1e-3


def test_with_no_target_some_people_are_held_out(run, cli, people, tmp_path):
    table = cli("finetune", run, "-s", people("ours", 7), "--output", tmp_path / "tuned", *QUICK)
    assert "of 5 people" in cli.err and ", after" in table


def test_mistakes(run, cli, people, tmp_path):
    few, words = people("few", 3), ["finetune", run, "--output", tmp_path / "tuned"]
    assert "with -s" in cli.error(*words)
    assert "two people or more" in cli.error(*words, "-s", few)
    assert "cannot be a target" in cli.error(*words, "-s", few, "data.test_share", 0)
    assert "holds a run of another config" in cli.error(*words, "-s", people("more", 7), "--output", run)
    assert not (tmp_path / "tuned").exists()
