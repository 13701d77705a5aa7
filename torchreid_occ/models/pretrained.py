"""timm's networks, with ImageNet weights from its hub or from a local file."""

from pathlib import Path
from typing import Any

import timm

from torchreid_occ.errors import UserError, first_line
from torchreid_occ.tensor_file import unreadable


def timm_network(name: str, pretrained: bool, file: str = "", file_option: str = "", **options: Any) -> Any:
    """A headless network. `file_option` is the setting that errors offer for a local `file`."""
    if not pretrained:
        return timm.create_model(name, num_classes=0, **options)
    if file and not Path(file).is_file():
        raise unreadable(file, "weights")
    source = {"file": file, "custom_load": False} if file else None
    try:
        return timm.create_model(name, pretrained=True, pretrained_cfg_overlay=source, num_classes=0, **options)
    except Exception as error:  # the hub client and each file reader raise their own types
        if file:
            raise UserError(f"{file} does not hold timm's weights for {name}: {first_line(error)}") from None
        raise UserError(
            f"Cannot download the pretrained weights of {name} ({first_line(error)}). Get model.safetensors from "
            f"huggingface.co/timm/{name} and give its path as {file_option}, or set model.pretrained False."
        ) from None
