"""The pretrained ViTs that our models start from, each brought into timm's form."""

import math
import re
from typing import Any

import timm
import torch
from timm.models.vision_transformer import Block, VisionTransformer
from torch import nn

from torchreid_occ.errors import UserError, unknown
from torchreid_occ.models.options import VitOptions
from torchreid_occ.models.pretrained import State, load_whole, read_network, timm_network
from torchreid_occ.models.stem import STEM_CHANNELS, STEM_STRIDE, ibn_stem

VITS = {
    "tiny": "vit_tiny_patch16_224.augreg_in21k_ft_in1k",
    "small": "vit_small_patch16_224.augreg_in21k_ft_in1k",
    "base": "vit_base_patch16_224.augreg2_in21k_ft_in1k",
}
WIDTHS = {"tiny": 192, "small": 384, "base": 768}
DEPTH = 12
# Their fine-tuning code normalises by 0.5 and 0.5, as `VITS` do.
PERSON_BACKBONES = {
    "personvit": "hustvl/PersonViT",
    "transreid_ssl": "damo-cv/TransReID-SSL",
    "transreid_ssl_ics": "damo-cv/TransReID-SSL",
    "pass": "CASIA-IVA-Lab/PASS-reID",
}
BACKBONES = ("imagenet", "dinov2", *PERSON_BACKBONES)
_FILE_OPTION = "model.options.backbone_file"
_PASS_PARTS = (1, 2, 3)
_PLAIN_TENSOR = re.compile(
    r"(cls|reg)_token|pos_embed|(patch_embed\.proj|norm)\.\w+|blocks\.\d+\.(norm.|attn\.(qkv|proj)|mlp\.fc.|ls.)\.\w+"
)


def build_vit(size: str, options: VitOptions, pretrained: bool) -> Any:
    kind, file = options.backbone, options.backbone_file if pretrained else ""
    if pretrained and not file and kind in PERSON_BACKBONES:
        raise UserError(
            f"The {kind} backbone is read from a local file. Get it from github.com/{PERSON_BACKBONES[kind]} and "
            f"give its path as {_FILE_OPTION}."
        )
    part_tokens = {"reg_tokens": len(_PASS_PARTS), "no_embed_class": True} if kind == "pass" else {}
    download = pretrained and not file
    vit = timm_network(_timm_name(kind, size), download, _FILE_OPTION, drop_path_rate=options.drop_path, **part_tokens)
    if kind == "transreid_ssl_ics":
        patch = vit.patch_embed.patch_size[0] // STEM_STRIDE
        vit.patch_embed.conv, vit.patch_embed.proj = ibn_stem(), nn.Conv2d(STEM_CHANNELS, vit.embed_dim, patch, patch)
    if file:
        _load(vit, file, f"the {size} {kind} backbone")
    return vit


def _timm_name(kind: str, size: str) -> str:
    if kind == "dinov2":
        if size == "tiny":
            raise UserError("DINOv2 has no tiny size. Use a small or base model, such as airhf_vit_small.")
        return f"vit_{size}_patch14_dinov2.lvd142m"
    if kind in BACKBONES:
        return VITS[size]
    # Only names in timm's own list: a weights file carries this option, and must not make us fetch anything.
    if not re.fullmatch(r"[\w.]+", kind) or not timm.is_model(kind):
        raise unknown("backbone or timm model", kind, BACKBONES)
    try:
        with torch.device("meta"):
            vit = timm.create_model(kind, num_classes=0)
    except RuntimeError as error:  # an unknown tag
        raise UserError(f"timm has no model '{kind}': {error}") from None
    if not _is_plain(vit):
        raise UserError(f"The backbone {kind} is not a plain ViT with a class token, as timm's ViT, DeiT and DINO are.")
    if (len(vit.blocks), vit.embed_dim) != (DEPTH, WIDTHS[size]):
        raise UserError(
            f"A {size} model takes a backbone of {DEPTH} blocks and width {WIDTHS[size]}; "
            f"{kind} has {len(vit.blocks)} and {vit.embed_dim}."
        )
    return kind


def _is_plain(vit: Any) -> bool:
    """Whether `Backbone`, which takes the blocks apart, computes what this network does."""
    return (
        type(vit) is VisionTransformer
        and vit.global_pool == "token"
        and vit.pos_embed is not None
        and all(map(_PLAIN_TENSOR.fullmatch, vit.state_dict()))
        and all(type(block) is Block and block.attn.qkv.bias is not None for block in vit.blocks)
        and type(vit.blocks[0].mlp.act).__name__ == "GELU"
    )


def _load(vit: Any, file: str, wanted: str) -> None:
    state = _with_timms_tokens(read_network(file))
    positions = state.get("pos_embed")
    if positions is not None and positions.ndim == 3:
        prefix = 0 if vit.no_embed_class else vit.num_prefix_tokens
        if grid := _grid_of(positions.shape[1] - prefix):
            vit.patch_embed.grid_size = grid
            vit.pos_embed = nn.Parameter(torch.empty(1, positions.shape[1], vit.embed_dim))
    advice = f"Check the model's size, and model.options.backbone: {', '.join(BACKBONES)} or a timm name."
    load_whole(vit, state, file, wanted, advice)


def _with_timms_tokens(state: State) -> State:
    """PASS's part tokens become registers. As with DINOv2's, timm adds the leading tokens' positions in."""
    state = dict(state)
    pairs = [("cls_token", "cls_pos"), *((f"part_token{part}", f"part{part}_pos") for part in _PASS_PARTS)]
    if all(key in state for pair in pairs for key in pair):
        first, *parts = (state.pop(token) + state.pop(position) for token, position in pairs)
        state |= {"cls_token": first, "reg_token": torch.cat(parts, 1)}
    elif {"register_tokens", "cls_token", "pos_embed"} <= state.keys():
        state["reg_token"], positions = state.pop("register_tokens"), state["pos_embed"]
        state |= {"cls_token": state["cls_token"] + positions[:, :1], "pos_embed": positions[:, 1:]}
    return state


def _grid_of(patches: int) -> tuple[int, int] | None:
    """Files do not record it. No count fits two of these shapes: square, 256x128's and 384x128's."""
    for ratio in (1, 2, 3):
        columns = math.isqrt(max(patches, 0) // ratio)
        if columns and ratio * columns**2 == patches:
            return ratio * columns, columns
    return None
