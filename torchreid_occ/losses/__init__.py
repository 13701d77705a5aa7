"""Losses that fit torchreid's `criterion_x` and `criterion_t`, and compute in fp32 whatever they are given."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from torchreid_occ.errors import unknown


class IdentityLoss(nn.Module):
    """Cross-entropy over identities (AIRHF-Net's eq. 26)."""

    def __init__(self, label_smoothing: float = 0.0) -> None:
        super().__init__()
        self.label_smoothing = label_smoothing

    def forward(self, logits: Tensor, identities: Tensor) -> Tensor:
        return F.cross_entropy(logits.float(), identities, label_smoothing=self.label_smoothing)


class TripletLoss(nn.Module):
    """Each anchor's hardest positive against its hardest negative (eq. 27). No margin means the soft form."""

    def __init__(self, margin: float | None = 0.3) -> None:
        super().__init__()
        self.margin = margin

    def forward(self, features: Tensor, identities: Tensor) -> Tensor:
        with torch.autocast(features.device.type, enabled=False):
            features = features.float()
            squares = features.square().sum(1)
            distances = (squares[:, None] + squares - 2 * features @ features.T).clamp(min=1e-12).sqrt()
            same = identities[:, None] == identities
            gap = distances.masked_fill(~same, 0).amax(1) - distances.masked_fill(same, torch.inf).amin(1)
            return (F.softplus(gap) if self.margin is None else F.relu(gap + self.margin)).mean()


LOSSES: dict[str, Callable[..., nn.Module]] = {
    "identity": IdentityLoss,
    "triplet": TripletLoss,
    "soft_triplet": partial(TripletLoss, margin=None),
}


def build_loss(name: str, **options: Any) -> nn.Module:
    if name not in LOSSES:
        raise unknown("loss", name, LOSSES)
    return LOSSES[name](**options)


def weighted_loss(criterion: nn.Module, outputs: Tensor | Sequence[Tensor], identities: Tensor) -> Tensor:
    """The mean over `outputs`, as torchreid takes it, with an output that is repeated for weight computed once."""
    if isinstance(outputs, Tensor):
        return criterion(outputs, identities)
    distinct = {id(output): output for output in outputs}
    listed = [id(output) for output in outputs]
    terms = [listed.count(key) * criterion(output, identities) for key, output in distinct.items()]
    return torch.stack(terms).sum() / len(outputs)
