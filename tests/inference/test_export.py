import subprocess
import sys

import numpy as np
import pytest
import torch

from torchreid_occ import Embedder, UserError
from torchreid_occ.checkpoint import ModelCard, Weights
from torchreid_occ.inference import export as exporting


@pytest.mark.parametrize(("name", "file"), [("airhf_vit_tiny", "m.onnx"), ("dafe_vit_tiny", "m.xml")])
def test_an_export_gives_pytorchs_vectors_at_any_batch_size(lively, root, tmp_path, name, file):
    model = lively(name, height=96, width=48)
    weights = Weights.of(model, ModelCard.of(model), frozenset({-5, 7}))
    exporting.export(weights, tmp_path / file)
    assert {path.stem for path in tmp_path.iterdir()} == {"m"}
    assert b"site-packages" not in (tmp_path / file).read_bytes()
    paths, original = sorted(root.glob("Occluded_Duke/query/*")), Embedder(weights, precision="fp32")
    for batch in (1, 7):
        exported = Embedder.load(tmp_path / file, precision="fp32", batch_size=batch)
        assert (exported(paths) * original(paths)).sum(1).min() > 0.9999
    assert (exported.fingerprint, exported.trained_on) == (original.fingerprint, {-5, 7})
    assert file == "m.onnx" or sys.modules["openvino_telemetry"] is None


def test_an_export_that_differs_is_not_saved(lively, tmp_path, monkeypatch):
    first, second = (Weights.of(model, ModelCard.of(model)) for model in (lively("vit_tiny"), lively("vit_tiny")))
    wrong = exporting._to_onnx(second)
    monkeypatch.setattr(exporting, "_to_onnx", lambda weights: wrong)
    (tmp_path / "m.onnx").write_text("earlier")
    with pytest.raises(UserError, match="differs from PyTorch"):
        exporting.export(first, tmp_path / "m.onnx")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["earlier"]
    with pytest.raises(UserError, match="damaged"):
        Embedder.load(tmp_path / "m.onnx")


def test_a_compact_int8_export_reports_its_cost_and_has_a_fixed_shape_on_amx(run, root, cli, tmp_path, monkeypatch):
    data, compact, file = ["--root", root, "-t", "occluded_duke"], tmp_path / "c.safetensors", tmp_path / "m.xml"
    cli("compact", run, "--dim", 16, "--output", compact)
    words = ["export", compact, *data, "--output", file, "--int8", root / "Occluded_Duke/bounding_box_train"]
    # In a process of its own, a crash inside OpenVINO fails this test with the place where it happened.
    command = [sys.executable, "-X", "faulthandler", "-m", "torchreid_occ", *words]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, f"{result.stderr.partition('C stack trace')[0]}\n{torch.cpu.get_capabilities()}"
    assert "occluded_duke, int8" in result.stdout
    exported = Embedder.load(file)
    assert exported(np.zeros((9, 9, 3), np.uint8)).shape == (1, 16)
    assert exported.fingerprint != Embedder.load(compact).fingerprint
    assert cli.json("evaluate", file, *data)["occluded_duke"]["precision"] == "int8"
    assert "extension" in cli.error("export", run, "--output", tmp_path / "m.tflite")

    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"amx_int8": True})
    on_amx, paths = Embedder.load(file), sorted(root.glob("Occluded_Duke/query/*"))
    assert on_amx.runtime.model.input().partial_shape.is_static
    vectors = on_amx(paths)
    np.testing.assert_allclose(vectors, np.concatenate([on_amx(path) for path in paths]), atol=1e-6)
    assert (vectors * exported(paths)).sum(1).mean() > exporting.MIN_MEAN_COSINE_INT8


def test_a_signal_is_handled_after_two_openvino_models_are_dropped(tmp_path):
    script = """
import gc, signal
from pathlib import Path
from torchreid_occ.inference.exported import OpenVinoRuntime, without_telemetry
openvino = without_telemetry("openvino")
pixels = openvino.opset13.parameter([1])
openvino.save_model(openvino.Model([openvino.opset13.relu(pixels)], [pixels]), "m.xml")
first, second = (OpenVinoRuntime(Path("m.xml"), "cpu", "fp32") for _ in range(2))
del first, second
gc.collect()
signal.signal(signal.SIGINT, lambda *_: print("handled"))
signal.raise_signal(signal.SIGINT)
"""
    result = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True)
    assert (result.returncode, result.stdout.split()[-1:]) == (0, ["handled"]), result.stderr


def test_a_missing_extra_gives_the_install_command(run, cli, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxscript", None)
    assert "pip install '.[onnx]'" in cli.error("export", run, "--output", tmp_path / "m.onnx")
