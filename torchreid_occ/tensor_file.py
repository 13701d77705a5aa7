"""The container of everything that users store: safetensors with a kind, a format version and a JSON header."""

import json
from pathlib import Path
from typing import Any

import safetensors.torch
from safetensors import SafetensorError, safe_open
from torch import Tensor

from torchreid_occ.errors import UserError
from torchreid_occ.files import PathLike, write_bytes

FORMAT_VERSION = 1
_KEY = "torchreid_occ"


def stamp(kind: str, header: dict[str, Any]) -> str:
    return json.dumps({"kind": kind, "format_version": FORMAT_VERSION, **header}, sort_keys=True)


def read_stamp(text: str | None, kind: str, path: PathLike) -> dict[str, Any]:
    """The header that `stamp` wrote, once its kind and version are known to fit."""
    header = json.loads(text or "{}")
    if header.pop("kind", None) != kind:
        raise UserError(f"{path} is not a torchreid_occ {kind} file.")
    if (version := header.pop("format_version")) > FORMAT_VERSION:
        raise UserError(
            f"{path} has format version {version}, and this release reads up to {FORMAT_VERSION}. "
            "Upgrade torchreid_occ."
        )
    return header


def write(path: PathLike, kind: str, header: dict[str, Any], tensors: dict[str, Tensor]) -> None:
    tensors = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    write_bytes(path, safetensors.torch.save(tensors, {_KEY: stamp(kind, header)}))


def read(path: PathLike, kind: str) -> tuple[dict[str, Any], dict[str, Tensor]]:
    try:
        with safe_open(path, "pt") as file:
            header = read_stamp((file.metadata() or {}).get(_KEY), kind, path)
            return header, {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118 (not a dict)
    except (SafetensorError, OSError):
        raise unreadable(path, kind) from None


def unreadable(path: PathLike, kind: str) -> UserError:
    """The error for a file that its loader refused."""
    if not Path(path).is_file():
        return UserError(f"There is no {kind} file at {path}.")
    with open(path, "rb") as file:
        if file.read(256).lstrip().lower().startswith((b"<!doctype", b"<html")):
            return UserError(f"{path} is an HTML page, not a {kind} file. The download probably failed.")
    return UserError(f"{path} is cut short, damaged or not a {kind} file.")
