"""Which learning rate and weight decay each parameter gets."""

import re
from collections.abc import Sequence
from typing import Any

from torch import nn

from torchreid_occ.errors import unknown

_DEPTH = 12


def check_layers(model: nn.Module, layers: Sequence[str], key: str) -> None:
    children = dict(model.named_children())
    for layer in layers:
        if layer not in children:
            raise unknown(f"layer in {key}", layer, children)


def parameter_groups(
    model: nn.Module,
    lr: float,
    weight_decay: float,
    new_layers: Sequence[str] = (),
    new_factor: float = 1,
    old_factor: float = 1,
    layer_decay: float = 1,
    decay_all: bool = True,
) -> list[dict[str, Any]]:
    """Optimiser groups. `use_fallback` keeps Muon to the matrices inside the network; others ignore it."""
    new = tuple(f"{layer}." for layer in (*new_layers, *getattr(model, "new_layers", ())))
    groups: dict[tuple[float, float, bool], list[nn.Parameter]] = {}
    for name, parameter in model.named_parameters():
        factor = new_factor if name.startswith(new) else old_factor * layer_decay ** _blocks_above(name)
        is_matrix = parameter.ndim > 1 and name.endswith(".weight")
        is_inner = is_matrix and not name.startswith(("classifier", "backbone.patch_embed"))
        key = lr * factor, weight_decay if is_matrix or decay_all else 0.0, not is_inner and not decay_all
        groups.setdefault(key, []).append(parameter)
    return [
        {"params": parameters, "lr": rate, "weight_decay": decay, "use_fallback": fallback}
        for (rate, decay, fallback), parameters in sorted(groups.items())
    ]


def _blocks_above(name: str) -> int:
    if block := re.match(r"backbone\.blocks\.(\d+)", name):
        return _DEPTH - 1 - int(block[1])
    return _DEPTH if name.startswith("backbone.") and not name.startswith("backbone.readout") else 0
