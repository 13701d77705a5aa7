"""Running a model that `export` wrote, in ONNX Runtime or OpenVINO."""

import sys
from dataclasses import asdict, dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import torch

from torchreid_occ import tensor_file
from torchreid_occ.checkpoint import ModelCard, Weights
from torchreid_occ.errors import UserError
from torchreid_occ.extras import require
from torchreid_occ.hardware import Hardware
from torchreid_occ.images import Pixels

SUFFIXES = (".onnx", ".xml")
METADATA_KEY = "torchreid_occ"
_KIND = "exported model"


def describe(weights: Weights, int8: bool) -> str:
    """What an export carries beside its graph. An int8 model's vectors differ, so its fingerprint does."""
    trained_on = np.array(sorted(weights.trained_on), "<i8").tobytes().hex()
    fingerprint = weights.fingerprint() + "-int8" * int8
    return tensor_file.stamp(
        _KIND, {"card": asdict(weights.card), "fingerprint": fingerprint, "trained_on": trained_on}
    )


def without_telemetry(module: str) -> Any:
    """OpenVINO and NNCF report their use unless this import fails, in which case they use a stub."""
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
    return require(module, "openvino")


@cache
def openvino_core() -> Any:
    """One for the process. Each sets the stack for signals, and freeing two out of order makes the next one crash."""
    return without_telemetry("openvino").Core()


class OnnxRuntime:
    def __init__(self, path: Path, device: str, precision: str) -> None:
        runtime = require("onnxruntime", "onnx")
        runtime.disable_telemetry_events()
        if precision not in ("auto", "fp32"):
            raise UserError(f"An ONNX file runs as it was exported, so precision is auto or fp32; got {precision}.")
        has_cuda = "CUDAExecutionProvider" in runtime.get_available_providers()
        if device not in ("auto", "cpu") and not (device.startswith("cuda") and has_cuda):
            raise UserError(f"This onnxruntime cannot use device '{device}'. For CUDA, install onnxruntime-gpu.")
        cuda = [("CUDAExecutionProvider", {"device_id": device[5:] or 0})] if has_cuda and device != "cpu" else []
        options = runtime.SessionOptions()
        options.intra_op_num_threads = torch.get_num_threads()
        try:
            self.session = runtime.InferenceSession(path, options, [*cuda, "CPUExecutionProvider"])
        except Exception:  # its error types are private
            raise tensor_file.unreadable(path, _KIND) from None
        self.metadata = self.session.get_modelmeta().custom_metadata_map.get(METADATA_KEY)
        self.precision = "fp32"

    def __call__(self, pixels: Pixels) -> np.ndarray:
        return self.session.run(None, {"pixels": pixels})[0]

    def __str__(self) -> str:
        return f"ONNX Runtime in {self.precision}"


class OpenVinoRuntime:
    def __init__(self, path: Path, device: str, precision: str) -> None:
        core = openvino_core()
        if device not in ("auto", "cpu"):
            raise UserError(f"An OpenVINO model runs on the CPU here; got device '{device}'.")
        hint = Hardware.choose("cpu", precision).precision.replace("fp", "f")
        try:
            model = core.read_model(path)
        except RuntimeError:
            if path.is_file() and not path.with_suffix(".bin").is_file():
                raise UserError(f"{path} needs its weights, {path.with_suffix('.bin').name}, beside it.") from None
            raise tensor_file.unreadable(path, _KIND) from None
        self.metadata = model.get_rt_info(METADATA_KEY).astype(str) if model.has_rt_info(METADATA_KEY) else None
        if _needs_fixed_shape(model):
            model.reshape([1, *model.input().partial_shape[1:]])
        settings = {"INFERENCE_PRECISION_HINT": hint, "INFERENCE_NUM_THREADS": torch.get_num_threads()}
        self.model = core.compile_model(model, "CPU", settings)
        used = self.model.get_property("INFERENCE_PRECISION_HINT").get_type_name()
        self.precision = {"f32": "fp32", "f16": "fp16"}.get(used, used)

    def __call__(self, pixels: Pixels) -> np.ndarray:
        request = self.model.create_infer_request()  # its own, so that threads can share one model
        batches = [pixels] if self.model.input().partial_shape.is_dynamic else pixels[:, None]
        return np.concatenate([request.infer(batch, share_inputs=True)[0] for batch in batches])

    def __str__(self) -> str:
        return f"OpenVINO in {self.precision}"


def _needs_fixed_shape(model: Any) -> bool:
    """With AMX, int8 and a free batch size can crash: github.com/openvinotoolkit/openvino/issues/37577."""
    has_amx = torch.cpu.get_capabilities().get("amx_int8", False)
    return has_amx and any(node.get_type_name() == "FakeQuantize" for node in model.get_ops())


@dataclass(frozen=True)
class Exported:
    card: ModelCard
    fingerprint: str
    trained_on: frozenset[int]
    runtime: OnnxRuntime | OpenVinoRuntime

    @classmethod
    def load(cls, path: Path, device: str = "auto", precision: str = "auto") -> "Exported":
        runtime = (OnnxRuntime if path.suffix.lower() == ".onnx" else OpenVinoRuntime)(path, device, precision)
        header = tensor_file.read_stamp(runtime.metadata, _KIND, path)
        if header["fingerprint"].endswith("-int8"):
            runtime.precision = "int8"
        trained_on = frozenset(np.frombuffer(bytes.fromhex(header["trained_on"]), "<i8").tolist())
        return cls(ModelCard(**header["card"]), header["fingerprint"], trained_on, runtime)
