"""The steps of a timm ViT block, taken apart so that the papers' modules can go between them."""

import copy
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn


def split_heads(projected: Tensor, groups: int, heads: int) -> tuple[Tensor, ...]:
    """(B, N, groups * D) to `groups` tensors of (B, heads, N, D / heads)."""
    return projected.unflatten(-1, (groups, heads, -1)).permute(2, 0, 3, 1, 4).unbind(0)


def attend(query: Tensor, key: Tensor, value: Tensor) -> Tensor:
    """Eq. 2 of AIRHF-Net, with the heads merged again: (B, N, D)."""
    if query.device.type == "cpu" and query.dtype == torch.bfloat16:
        # Here the fused kernel is half as fast as plain products, and a fifth as fast with its backward pass.
        scores = query.contiguous() * query.shape[-1] ** -0.5 @ key.contiguous().mT
        heads = scores.softmax(-1) @ value.contiguous()
    else:
        heads = F.scaled_dot_product_attention(query, key, value)
    return heads.transpose(1, 2).flatten(2)


class SelfAttention(nn.Module):
    """A timm attention layer's weights, run through `attend`."""

    def __init__(self, attention: Any) -> None:
        super().__init__()
        self.qkv, self.proj, self.num_heads = attention.qkv, attention.proj, attention.num_heads

    def forward(self, tokens: Tensor, **unused_masks: Any) -> Tensor:
        return self.proj(attend(*split_heads(self.qkv(tokens), 3, self.num_heads)))


def mean_attention(query: Tensor, key: Tensor) -> Tensor:
    """The attention matrix in fp32, averaged over heads: (B, queries, keys)."""
    with torch.autocast(query.device.type, enabled=False):
        return (query.float() * query.shape[-1] ** -0.5 @ key.float().mT).softmax(-1).mean(1)


def attention_update(block: Any, normed: Tensor) -> Tensor:
    return block.ls1(block.attn(normed))


def feed_forward(block: Any, tokens: Tensor) -> Tensor:
    return tokens + block.drop_path2(block.ls2(block.mlp(block.norm2(tokens))))


def stretch(tokens: Tensor, parts: int) -> Tensor:
    """(B, N, D) with a few evenly spaced tokens repeated, so that `parts` equal parts run as one batch."""
    count = tokens.shape[1]
    if count % parts == 0:
        return tokens
    total = count + -count % parts
    return tokens[:, torch.arange(total, device=tokens.device) * count // total]


def _rows(linear: nn.Linear, rows: slice) -> nn.Linear:
    weight, bias = linear.weight.detach()[rows], linear.bias.detach()[rows]
    part = nn.Linear(linear.in_features, len(weight))
    part.load_state_dict({"weight": weight, "bias": bias})
    return part


class Readout(nn.Module):
    """A copy of a ViT's last block and final norm that computes the first token's row alone."""

    def __init__(self, block: Any, final_norm: nn.LayerNorm) -> None:
        super().__init__()
        block = copy.deepcopy(block)
        width = block.attn.proj.in_features
        self.heads: int = block.attn.num_heads
        self.norm1, self.proj, self.drop_path1 = block.norm1, block.attn.proj, block.drop_path1
        self.norm2, self.mlp, self.drop_path2 = block.norm2, block.mlp, block.drop_path2
        self.ls1, self.ls2 = block.ls1, block.ls2
        self.query = _rows(block.attn.qkv, slice(width))
        self.key_value = _rows(block.attn.qkv, slice(width, None))
        # No bias: the neck's BatchNorm and the triplet loss both cancel it, so it would never learn.
        self.norm = nn.LayerNorm(width, eps=final_norm.eps, bias=False)
        self.norm.load_state_dict({"weight": final_norm.weight})

    def _project(self, tokens: Tensor) -> tuple[Tensor, ...]:
        normed = self.norm1(tokens)
        query = split_heads(self.query(normed[:, :1]), 1, self.heads)
        return *query, *split_heads(self.key_value(normed), 2, self.heads)

    def forward(self, tokens: Tensor) -> Tensor:
        """(B, N, D) to (B, D)."""
        first = tokens[:, :1] + self.drop_path1(self.ls1(self.proj(attend(*self._project(tokens)))))
        return self.norm(feed_forward(self, first))[:, 0]

    def attention(self, tokens: Tensor) -> Tensor:
        """How much the first token attends to each token: (B, N)."""
        query, key, _ = self._project(tokens)
        return mean_attention(query, key)[:, 0]
