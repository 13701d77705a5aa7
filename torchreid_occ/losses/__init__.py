"""Losses that fit torchreid's `criterion_x` and `criterion_t`, and compute in fp32 whatever they are given."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from torchreid_occ.errors import unknown


class IdentityLoss(nn.Module):
    """Cross-entropy over identities (AIRHF-Net's eq. 26). `margin` is first taken off the true identity's logit."""

    def __init__(self, label_smoothing: float = 0.0, margin: float = 0.0) -> None:
        super().__init__()
        self.label_smoothing, self.margin = label_smoothing, margin

    def forward(self, logits: Tensor, identities: Tensor) -> Tensor:
        true = identities[:, None] == torch.arange(logits.shape[1], device=logits.device)
        return F.cross_entropy(logits.float() - self.margin * true, identities, label_smoothing=self.label_smoothing)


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


class ContrastiveLoss(nn.Module):
    """Each pair of one person against all the anchor's negatives, by the cosine of standardised features.

    Under heavy occlusion the hardest positive is often hopeless, and the triplet loss answers by shrinking every
    distance. This loss has no such way out.
    """

    def __init__(self, temperature: float = 0.1) -> None:
        super().__init__()
        self.temperature = temperature

    def forward(self, features: Tensor, identities: Tensor) -> Tensor:
        with torch.autocast(features.device.type, enabled=False):
            vectors = F.normalize(F.batch_norm(features.float(), None, None, training=True))
            logits = vectors @ vectors.T / self.temperature
            same = identities[:, None] == identities
            positives = same & ~torch.eye(len(same), dtype=torch.bool, device=same.device)
            negatives = logits.masked_fill(same, -1e4).logsumexp(1, keepdim=True)
            return (F.softplus(negatives - logits) * positives).sum() / positives.sum().clamp(min=1)


LOSSES: dict[str, Callable[..., nn.Module]] = {
    "identity": IdentityLoss,
    "triplet": TripletLoss,
    "soft_triplet": partial(TripletLoss, margin=None),
    "contrastive": ContrastiveLoss,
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
