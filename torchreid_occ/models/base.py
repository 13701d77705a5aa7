"""The plain ViT baseline, with the head, the vector and the torchreid adapter that both papers' models inherit."""

import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from torchreid_occ.errors import UserError
from torchreid_occ.models.backbone import Backbone, Grid


class Classifier(nn.Linear):
    def __init__(self, width: int, classes: int, cosine_scale: float) -> None:
        super().__init__(width, classes, bias=False)
        self.cosine_scale = cosine_scale
        nn.init.normal_(self.weight, std=0.02 if cosine_scale else 0.001)

    def forward(self, features: Tensor) -> Tensor:
        if self.cosine_scale:
            return self.cosine_scale * F.linear(F.normalize(features), F.normalize(self.weight))
        return super().forward(features)


class ReidModel(nn.Module):
    """A global feature and `parts` local ones, each with a BatchNorm neck and a classifier.

    Every parameter lives in a child module, because torchreid's `staged_lr` and `fixbase_epoch` see no others.
    """

    new_layers: tuple[str, ...] = ("classifier",)
    """Prefixes of the parameters that pretraining did not set."""
    name = ""

    def __init__(self, backbone: Backbone, options: Any, num_classes: int, loss: str, parts: int = 0) -> None:
        super().__init__()
        self.backbone = backbone
        self.options = options
        self.loss = loss
        self.parts = parts
        self.global_tenths = round(options.global_weight * 10) if parts else 10
        self.feature_dim = (1 + parts) * backbone.width
        self.neck = nn.BatchNorm1d(backbone.width, affine=False)
        if parts:
            self.local_neck = nn.BatchNorm1d(parts * backbone.width, affine=False)
        self.classifier = nn.ModuleList(
            Classifier(backbone.width, num_classes, options.cosine_scale) for _ in range(1 + parts)
        )

    def encode(self, images: Tensor) -> tuple[Tensor, Tensor | None, Grid]:
        """The last block's input, (B, prefix + kept, D), the kept patches' places (None for all), and the grid."""
        tokens, grid = self.backbone.embed(images)
        return self.backbone.blocks(tokens), None, grid

    def features(self, images: Tensor, views: int) -> tuple[Tensor, Tensor | None]:
        """From (views * B, 3, H, W): global features, (views * B, D), and local ones, (B or views * B, parts, D)."""
        return self.backbone.readout(self.encode(images)[0]), None

    def attention(self, images: Tensor) -> Tensor:
        """The class token's last attention to each patch, NaN where it was dropped: (B, rows, columns)."""
        tokens, kept, grid = self.encode(images)
        weights = self.backbone.readout.attention(tokens)[:, self.backbone.prefix :]
        if kept is not None:
            weights = weights.new_full((len(images), grid[0] * grid[1]), torch.nan).scatter(1, kept, weights)
        return weights.unflatten(1, grid)

    def current_options(self) -> dict[str, Any]:
        """The options that rebuild this model, less the paths that only pretraining reads."""
        return self.options.model_dump(exclude={"backbone_file", "resnet_file"})

    def forward(self, images: Tensor) -> Any:
        """(B, 3, H, W) or (B, views, 3, H, W) to unit vectors, (B, feature_dim); in training, to the loss's inputs."""
        if images.ndim not in (4, 5) or images.shape[-3] != 3:
            raise UserError(f"Models take (B, 3, H, W) or (B, views, 3, H, W); got {tuple(images.shape)}.")
        views = 1
        if images.ndim == 5:
            views = images.shape[1] if self.training else 1
            images = images[:, :views].transpose(0, 1).flatten(0, 1)
        whole, parts = self.features(images, views)
        with torch.autocast(images.device.type, enabled=False):
            whole, parts = whole.float(), None if parts is None else parts.float()
            if self.training:
                return self._training_outputs(whole, parts, images.shape[0] // views)
            return self._vector(whole, parts)

    def _necked_parts(self, parts: Tensor) -> Tensor:
        return self.local_neck(parts.flatten(1)).unflatten(1, (self.parts, -1))

    def _vector(self, whole: Tensor, parts: Tensor | None) -> Tensor:
        vector = F.normalize(self.neck(whole), dim=1)
        if parts is None:
            return vector
        share = self.global_tenths / 10
        local = F.normalize(self._necked_parts(parts), dim=2).flatten(1)
        return torch.cat([vector * math.sqrt(share), local * math.sqrt((1 - share) / self.parts)], 1)

    def _training_outputs(self, whole: Tensor, parts: Tensor | None, batch: int) -> Any:
        """Lists of logits and features. torchreid averages over a list, so repeating an output weights it."""
        logits = list(self.classifier[0](self.neck(whole)).split(batch))
        features = list(whole.split(batch))
        if parts is not None:
            necked = self._necked_parts(parts)
            local_logits = [v for i in range(self.parts) for v in self.classifier[1 + i](necked[:, i]).split(batch)]
            local_features = [view for part in parts.unbind(1) for view in part.split(batch)]
            global_repeats = self.global_tenths * len(local_logits)
            local_repeats = (10 - self.global_tenths) * len(logits)
            common = math.gcd(global_repeats, local_repeats)
            logits = logits * (global_repeats // common) + local_logits * (local_repeats // common)
            features = features * (global_repeats // common) + local_features * (local_repeats // common)
        return logits if self.loss == "softmax" else (logits, features)
