"""timm's networks, with weights from its hub or from a local file."""

from pathlib import Path
from typing import Any

import safetensors.torch
import timm
from torch import Tensor, nn

from torchreid_occ.errors import UserError, first_few, first_line
from torchreid_occ.tensor_file import unreadable
from torchreid_occ.torch_file import read_checkpoint

State = dict[str, Tensor]
# What only pretraining used: its heads, the token for masked patches, and TransReID's idle pooling.
_LEFT_BEHIND = {"head", "fc", "mask_token", "masked_embed", "gem"}


def timm_network(name: str, download: bool, file_option: str, **options: Any) -> Any:
    """A headless network. `file_option` is the setting that takes a local file in place of the download."""
    try:
        return timm.create_model(name, pretrained=download, num_classes=0, **options)
    except Exception as error:  # the hub client raises its own types
        if not download:
            raise
        raise UserError(
            f"Cannot download the pretrained weights of {name} ({first_line(error)}). Get model.safetensors from "
            f"huggingface.co/timm/{name} and give its path as {file_option}, or set model.pretrained False."
        ) from None


def read_network(file: str) -> State:
    """The network's own tensors, from a bare file or a whole checkpoint. Self-distillation's result is its teacher."""
    path = Path(file).expanduser()
    saved: Any
    if path.suffix.lower() == ".safetensors":
        try:
            saved = safetensors.torch.load_file(path)
        except (safetensors.SafetensorError, OSError):
            raise unreadable(path, "weights") from None
    else:
        saved = read_checkpoint(path)
    for part in ("model", "state_dict", "module", "teacher"):
        if isinstance(saved.get(part), dict):
            saved = saved[part]
    state = {str(key).removeprefix("module.").removeprefix("backbone."): value for key, value in saved.items()}
    return {k: v.float() for k, v in state.items() if isinstance(v, Tensor) and k.partition(".")[0] not in _LEFT_BEHIND}


def load_whole(network: nn.Module, state: State, file: str, wanted: str, advice: str = "") -> None:
    """Every tensor on either side must have its partner."""
    own = network.state_dict()
    faults = {
        "missing": [key for key in own if key not in state and not key.endswith("num_batches_tracked")],
        "of another shape": [key for key in own if key in state and state[key].shape != own[key].shape],
        "left over": [key for key in state if key not in own],
        "not finite": [key for key, tensor in state.items() if not tensor.isfinite().all()],
    }
    if listed := [f"{len(keys)} {fault} ({first_few(keys, 8)})" for fault, keys in faults.items() if keys]:
        raise UserError(f"{file} does not fit {wanted}. Tensors: {'; '.join(listed)}. {advice}".strip())
    network.load_state_dict(state, strict=False)
