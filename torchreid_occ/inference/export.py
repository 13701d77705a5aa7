"""Writing a model for ONNX Runtime or OpenVINO, checked against PyTorch before it takes its name."""

import logging
import tempfile
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import torch

from torchreid_occ.checkpoint import Weights
from torchreid_occ.data.generated import Pedestrian
from torchreid_occ.errors import UserError, first_line
from torchreid_occ.extras import require
from torchreid_occ.images import ImageSource, Pixels, read_batch
from torchreid_occ.inference.embedder import Embedder
from torchreid_occ.inference.exported import METADATA_KEY, SUFFIXES, describe, openvino_core, without_telemetry
from torchreid_occ.inference.network import PixelsToFeatures

MIN_COSINE = 0.999
MIN_MEAN_COSINE_INT8 = 0.9


def check_format(path: Path) -> None:
    if path.suffix.lower() not in SUFFIXES:
        raise UserError(f"The format comes from the extension: .onnx, or .xml for OpenVINO. Got {path}.")


def export(weights: Weights, path: Path, calibration: Pixels | None = None) -> float:
    """Gives the least cosine with PyTorch's fp32 vectors. With `calibration` images, int8 and the mean cosine."""
    check_format(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    graph, description = _to_onnx(weights), describe(weights, int8=calibration is not None)
    with tempfile.TemporaryDirectory(prefix=".export", dir=path.parent) as folder:
        draft = Path(folder, path.name)
        (_save_onnx if path.suffix.lower() == ".onnx" else _save_openvino)(graph, draft, description, calibration)
        agreement = _check(weights, draft, calibration)
        for file in sorted(Path(folder).iterdir()):  # OpenVINO's .bin comes before the .xml that names it
            file.replace(path.with_name(file.name))
    return agreement


def _to_onnx(weights: Weights) -> Any:
    require("onnxscript", "onnx")
    card = weights.card
    network = PixelsToFeatures(weights.build(), card, weights.projection).requires_grad_(False)
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            program = torch.onnx.export(
                network,
                (torch.zeros(2, card.height, card.width, 3, dtype=torch.uint8),),
                input_names=["pixels"],
                output_names=["features"],
                dynamic_shapes=({0: torch.export.Dim("batch")},),
                optimize=False,
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        raise UserError(f"PyTorch cannot export {card.name}: {first_line(error.__cause__ or error)}") from None
    assert program is not None
    _tidy(program.model)
    return program.model_proto


def _tidy(model: Any) -> None:
    """The exporter's own clean-up less its pattern rewriting, which takes most of a minute and both runtimes repeat."""
    passes = require("onnx_ir.passes.common", "onnx")
    passes.InlinePass()(model)
    require("onnxscript.optimizer", "onnx").fold_constants(model, onnx_shape_inference=True)
    for step in (
        passes.RemoveUnusedNodesPass(),
        passes.RemoveUnusedOpsetsPass(),
        passes.LiftConstantsToInitializersPass(lift_all_constants=True, size_limit=0),
        passes.DeduplicateInitializersPass(),
        passes.CommonSubexpressionEliminationPass(),
        passes.NameFixPass(),
    ):
        step(model)
    for node in model.graph:  # these hold stack traces, with the paths of this machine
        node.metadata_props.clear()


def _save_onnx(graph: Any, path: Path, description: str, calibration: Pixels | None) -> None:
    if calibration is not None:
        graph = _quantise(graph, calibration)
    graph.metadata_props.add(key=METADATA_KEY, value=description)
    path.write_bytes(graph.SerializeToString())


def _save_openvino(graph: Any, path: Path, description: str, calibration: Pixels | None) -> None:
    model = openvino_core().read_model(graph.SerializeToString(), b"")
    if calibration is not None:
        model = _quantise(model, calibration)
    model.set_rt_info(description, METADATA_KEY)
    without_telemetry("openvino").save_model(model, path.with_suffix(".xml"), compress_to_fp16=False)


def _quantise(model: Any, calibration: Pixels) -> Any:
    nncf = without_telemetry("nncf")
    nncf.set_log_level(logging.ERROR)
    images = nncf.Dataset(calibration, lambda image: {"pixels": image[None]})
    return nncf.quantize(model, images, subset_size=len(calibration), model_type=nncf.ModelType.TRANSFORMER)


def _check(weights: Weights, path: Path, calibration: Pixels | None) -> float:
    rng = np.random.default_rng(0)
    drawn: list[ImageSource] = [Pedestrian.random(rng).photograph(rng) for _ in range(8)]
    images = read_batch(drawn, weights.card.height, weights.card.width) if calibration is None else calibration[:32]
    expected = Embedder(weights, device="cpu", precision="fp32")(images)
    exported = Embedder.load(path, device="cpu", precision="fp32")
    cosines = (np.concatenate([exported(images[:1]), exported(images[1:])]) * expected).sum(1)
    found, needed = (cosines.min(), MIN_COSINE) if calibration is None else (cosines.mean(), MIN_MEAN_COSINE_INT8)
    if not found >= needed:
        raise UserError(f"The export differs from PyTorch (cosine {found:.4f}, under {needed}), so it was not saved.")
    return float(found)
