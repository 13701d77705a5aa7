import csv

import pytest
import torch
import torchreid


def test_configs_runs_and_stock_weights_in_one_table(cli, small, run, tmp_path, monkeypatch):
    stock = torchreid.models.build_model("osnet_x0_25", 5, pretrained=False)
    torch.save({"state_dict": torch.nn.DataParallel(stock).state_dict()}, tmp_path / "=osnet.pth")
    entries = [run, run / "last.pth.tar", "airhf_1_baseline", f"osnet_x0_25@64x32={tmp_path}/=osnet.pth"]
    words = ["compare", *entries, *small, "--size", "tiny", "--seeds", 1, 2, "--output", tmp_path, "--occlusion", 0.4]
    assert "mAP gain 95%" in cli(*words)

    def table():
        with open(tmp_path / "compare.csv") as file:
            return [{**row, "images/s": float(row["images/s"]) > 0} for row in csv.DictReader(file)]

    first = table()
    assert [row["target"] for row in first] == ["occluded_duke"] * 4 + ["occluded_duke, 40% hidden"] * 4
    assert [row["seeds"] for row in first[:4]] == ["1", "1", "2", "1"]
    assert [bool(row["training min"]) for row in first[:4]] == [True, False, True, False]
    assert [row["ranked by"].split(",")[0] for row in first[:4]] == ["cosine"] * 3 + ["euclidean"]
    assert float(first[0]["mAP"]) == pytest.approx(cli.json("evaluate", run)["occluded_duke"]["mAP"])
    assert first[1]["mAP gain 95%"] == "[0.0, 0.0]"
    assert float(first[2]["mAP gain"]) == pytest.approx(float(first[2]["mAP"]) - float(first[0]["mAP"]))
    assert float(first[2]["M params"]) == pytest.approx(5.5, abs=0.1)
    assert (tmp_path / "compare.md").read_text().count("\n") == 10

    monkeypatch.setattr("torchreid_occ.workflows.compare.train", pytest.fail)
    monkeypatch.setattr("torchreid_occ.evaluation.protocol.evaluate", pytest.fail)
    cli(*words)
    assert table() == first


def test_a_bad_entry_stops_the_comparison_before_any_training(cli, small, tmp_path):
    (tmp_path / "page.safetensors").write_text("<!DOCTYPE html><title>404</title>")
    words = ["compare", "airhf_occduke", tmp_path / "page.safetensors", *small, "--output", tmp_path / "out"]
    assert "HTML page" in cli.error(*words)
    assert not (tmp_path / "out").exists()
