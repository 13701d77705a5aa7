"""Which learning rate and weight decay each parameter gets."""

import re
from collections.abc import Sequence
from typing import Any

from torch import nn

from torchreid_occ.errors import unknown
from torchreid_occ.models.vits import DEPTH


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
    """Optimiser groups. Without `decay_all`, biases, norms and embeddings are not decayed."""
    new = tuple(f"{layer}." for layer in (*new_layers, *getattr(model, "new_layers", ())))
    groups: dict[tuple[float, float], list[nn.Parameter]] = {}
    for name, parameter in model.named_parameters():
        factor = new_factor if name.startswith(new) else old_factor * layer_decay ** _blocks_above(name)
        decays = decay_all or (parameter.ndim > 1 and name.endswith(".weight"))
        groups.setdefault((lr * factor, weight_decay * decays), []).append(parameter)
    return [{"params": group, "lr": rate, "weight_decay": decay} for (rate, decay), group in sorted(groups.items())]


def _blocks_above(name: str) -> int:
    if block := re.match(r"backbone\.blocks\.(\d+)", name):
        return DEPTH - 1 - int(block[1])
    return DEPTH if name.startswith("backbone.") and not name.startswith("backbone.readout") else 0
