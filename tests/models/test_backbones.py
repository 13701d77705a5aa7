"""Files in the layouts that other projects write, against a naive forward pass over their own tensors."""

import argparse

import numpy as np
import pytest
import timm
import torch
import torch.nn.functional as F
from safetensors.torch import save_file
from torch.testing import assert_close

from torchreid_occ import Embedder, UserError, create_model, save_weights
from torchreid_occ.models import RESNETS
from torchreid_occ.models.vits import VITS

MEAN, STD = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]]).view(2, 3, 1, 1)
CLOSE = {"atol": 2e-4, "rtol": 1e-3}


def drawn(shapes):
    """Norms' weights, variances and layer scales near 1, and the rest near 0."""
    return {
        key: 0.05 * torch.randn(shape) + (len(shape) == 1 and key.endswith(("weight", "var", "gamma")))
        for key, shape in shapes.items()
    }


def vit_tensors(width=192, patch=16, positions=129, layer_scale=False):
    layers = {"patch_embed.proj": (width, 3, patch, patch), "norm": (width,)}
    shapes = {"cls_token": (1, 1, width), "pos_embed": (1, positions, width)}
    for block in (f"blocks.{number}" for number in range(12)):
        layers |= {f"{block}.norm{number}": (width,) for number in (1, 2)}
        layers |= {f"{block}.attn.qkv": (3 * width, width), f"{block}.attn.proj": (width, width)}
        layers |= {f"{block}.mlp.fc1": (4 * width, width), f"{block}.mlp.fc2": (width, 4 * width)}
        shapes |= {f"{block}.ls{number}.gamma": (width,) for number in (1, 2) if layer_scale}
    for name, shape in layers.items():
        shapes |= {f"{name}.weight": shape, f"{name}.bias": shape[:1]}
    return drawn(shapes)


def person_tensors(kind):
    if kind == "pass":
        names = ["cls_pos", *(name for part in "123" for name in (f"part_token{part}", f"part{part}_pos"))]
        return vit_tensors(positions=128) | drawn(dict.fromkeys(names, (1, 1, 192)))
    if kind != "transreid_ssl_ics":
        return vit_tensors()
    shapes = {"conv.0.weight": (64, 3, 7, 7), "conv.3.weight": (64, 64, 3, 3), "conv.6.weight": (64, 64, 3, 3)}
    for norm in ("1.IN", "1.BN", "4.IN", "4.BN", "7"):
        fields = ["weight", "bias"] + ["running_mean", "running_var"] * ("IN" not in norm)
        shapes |= {f"conv.{norm}.{field}": (64 if norm == "7" else 32,) for field in fields}
    shapes["proj.weight"] = 192, 64, 8, 8
    return vit_tensors() | drawn({f"patch_embed.{key}": shape for key, shape in shapes.items()})


def pretraining_checkpoint(tensors):
    """As DINO's script and its descendants save one. The student differs from the teacher."""
    return {
        "student": {f"module.backbone.{key}": torch.zeros(1) for key in tensors},
        "teacher": {f"backbone.{key}": value for key, value in tensors.items()} | {"head.mlp.0.bias": torch.ones(9)},
        "optimizer": {"param_groups": [{"lr": np.float64(1e-3)}]},
        "args": argparse.Namespace(arch="vit"),
    }


def naive_feature(t, x):
    def pair(name):
        return t[f"{name}.weight"], t[f"{name}.bias"]

    def batch_norm(name, x):
        return F.batch_norm(x, t[f"{name}.running_mean"], t[f"{name}.running_var"], *pair(name))

    if "patch_embed.conv.0.weight" in t:
        for number, stride, padding in ((0, 2, 3), (3, 1, 1), (6, 1, 1)):
            x, norm = F.conv2d(x, t[f"patch_embed.conv.{number}.weight"], None, stride, padding), number + 1
            if number == 6:
                x = batch_norm("patch_embed.conv.7", x).relu()
            else:
                own = F.instance_norm(x[:, :32], None, None, *pair(f"patch_embed.conv.{norm}.IN"))
                x = torch.cat([own, batch_norm(f"patch_embed.conv.{norm}.BN", x[:, 32:])], 1).relu()
    x = F.conv2d(x, *pair("patch_embed.proj"), stride=t["patch_embed.proj.weight"].shape[-1]).flatten(2).mT
    if "cls_pos" in t:
        parts = [t[f"part_token{part}"] + t[f"part{part}_pos"] for part in "123"]
        x = torch.cat([t["cls_token"] + t["cls_pos"], *parts, x + t["pos_embed"]], 1)
    else:
        x = torch.cat([t["cls_token"], x], 1) + t["pos_embed"]
    if "register_tokens" in t:
        x = torch.cat([x[:, :1], t["register_tokens"], x[:, 1:]], 1)
    x, width = x[0], x.shape[2]
    for block in (f"blocks.{number}" for number in range(12)):
        projected = F.linear(F.layer_norm(x, [width], *pair(f"{block}.norm1"), 1e-6), *pair(f"{block}.attn.qkv"))
        heads = zip(*(each.split(64, 1) for each in projected.chunk(3, 1)), strict=True)
        mixed = torch.cat([(q @ k.T / 8).softmax(1) @ v for q, k, v in heads], 1)
        x = x + t.get(f"{block}.ls1.gamma", 1) * F.linear(mixed, *pair(f"{block}.attn.proj"))
        hidden = F.linear(F.layer_norm(x, [width], *pair(f"{block}.norm2"), 1e-6), *pair(f"{block}.mlp.fc1"))
        x = x + t.get(f"{block}.ls2.gamma", 1) * F.linear(F.gelu(hidden), *pair(f"{block}.mlp.fc2"))
    return F.layer_norm(x[:1], [width], t["norm.weight"], None, 1e-6)


def global_feature(model, pixels):
    return model.eval().features((pixels - MEAN) / STD, 1)[0]


@pytest.mark.parametrize("kind", ["personvit", "transreid_ssl", "transreid_ssl_ics", "pass"])
def test_person_backbones_compute_what_their_own_networks_do(kind, tmp_path):
    tensors, pixels = person_tensors(kind), torch.rand(1, 3, 256, 128)
    torch.save(tensors if kind == "transreid_ssl" else pretraining_checkpoint(tensors), tmp_path / "vit.pth")
    source = {"backbone": kind, "backbone_file": str(tmp_path / "vit.pth")}
    expected = naive_feature(tensors, (pixels - 0.5) / 0.5)
    # With every token kept and the gains still zero, AIRHF-Net's global feature is the backbone's.
    for name, options in (("airhf_vit_tiny", {"keep_rate": 1}), ("dafe_vit_tiny", {"resnet": False, "rfe": False})):
        assert_close(global_feature(create_model(name, **source, **options), pixels), expected, **CLOSE)


@pytest.mark.parametrize("backbone", ["dinov2", "vit_small_patch14_reg4_dinov2.lvd142m"])
def test_dinov2_from_its_authors_file(backbone, tmp_path):
    tensors, pixels = vit_tensors(384, 14, layer_scale=True), torch.rand(1, 3, 224, 112)
    tensors |= drawn({"mask_token": (1, 384)} | ({"register_tokens": (1, 4, 384)} if "reg4" in backbone else {}))
    torch.save(tensors, tmp_path / "vit.pth")
    model = create_model("airhf_vit_small", backbone=backbone, backbone_file=str(tmp_path / "vit.pth"), keep_rate=1)
    assert_close(global_feature(model, pixels), naive_feature(tensors, (pixels - MEAN) / STD), **CLOSE)


@pytest.mark.parametrize("name", ["vit_tiny", "airhf_vit_tiny", "dafe_vit_tiny"])
@pytest.mark.parametrize("backbone", ["pass", "transreid_ssl_ics"])
def test_a_trained_model_needs_no_backbone_file(lively, tmp_path, name, backbone):
    model, images = lively(name, backbone=backbone, stride=12, backbone_file="gone.pth"), torch.randn(2, 3, 63, 39)
    sum(logits.square().sum() for logits in model.train()(images)).backward()
    assert all(parameter.grad.any() for parameter in model.backbone.parameters())
    assert model.eval().attention(images).shape[1:] == ((4, 2) if backbone == "pass" else (5, 3))
    save_weights(model, tmp_path / "m.safetensors")
    pixels = np.random.default_rng(0).integers(256, size=(64, 32, 3), dtype=np.uint8)
    expected = model((torch.from_numpy(pixels).permute(2, 0, 1)[None] / 255 - MEAN) / STD).detach()
    assert Embedder.load(tmp_path / "m.safetensors", precision="fp32")([pixels]) == pytest.approx(expected, abs=1e-4)


def test_timms_own_files(tmp_path):
    vit, resnet = timm.create_model(VITS["tiny"]), timm.create_model(RESNETS["tiny"])
    save_file(vit.state_dict(), tmp_path / "vit.safetensors")
    torch.save(resnet.state_dict(), tmp_path / "resnet.bin")
    files = {"backbone_file": str(tmp_path / "vit.safetensors"), "resnet_file": str(tmp_path / "resnet.bin")}
    model = create_model("dafe_vit_tiny", **files)
    assert_close(model.backbone.pos_embed, timm.layers.resample_abs_pos_embed(vit.pos_embed, [16, 8]))
    assert_close(model.backbone.readout.query.weight, vit.blocks[11].attn.qkv.weight[:192])
    assert_close(model.resnet.conv1.weight, resnet.conv1.weight)


@pytest.mark.parametrize(
    ("saved", "dropped", "name", "backbone", "message"),
    [
        ("personvit", "blocks.11.mlp.fc2", "vit_tiny", "personvit", r"2 missing \(blocks.11.mlp.fc2.weight, blocks.11"),
        ("personvit", None, "vit_small", "personvit", "does not fit the small personvit backbone.* of another shape"),
        ("personvit", None, "vit_tiny", "pass", r"1 missing \(reg_token\)"),
        ("pass", None, "vit_tiny", "imagenet", "left over.*model.options.backbone"),
        ("transreid_ssl_ics", None, "vit_tiny", "transreid_ssl", r"left over \(patch_embed.conv"),
    ],
)
def test_a_file_that_fits_in_part_is_refused_with_what_is_missing(tmp_path, saved, dropped, name, backbone, message):
    tensors = {key: value for key, value in person_tensors(saved).items() if key.rpartition(".")[0] != dropped}
    torch.save(tensors, tmp_path / "vit.pth")
    with pytest.raises(UserError, match=message):
        create_model(name, backbone=backbone, backbone_file=str(tmp_path / "vit.pth"))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"backbone": "personvit"}, "read from a local file.*backbone_file"),
        ({"backbone": "person_vit"}, "Did you mean 'personvit'"),
        ({"backbone": "dinov2"}, "no tiny size"),
        ({"backbone": "hf-hub:timm/vit_tiny_patch16_224"}, "Unknown backbone"),
        ({"backbone": "vit_tiny_patch16_224.nothing"}, "timm has no model"),
        ({"backbone": "resnet18"}, "not a plain ViT"),
        ({"backbone": "vit_base_patch16_clip_224"}, "not a plain ViT"),
        ({"backbone": "deit_small_patch16_224"}, "width 192; deit_small_patch16_224 has 12 and 384"),
        ({"backbone_file": "nothing.pth"}, "no weights file at nothing.pth"),
    ],
)
def test_bad_backbones(options, message):
    with pytest.raises(UserError, match=message):
        create_model("vit_tiny", **options)


def test_a_failed_download_says_how_to_give_a_file(monkeypatch):
    def offline(*args, **kwargs):
        raise OSError("no route")

    monkeypatch.setattr("timm.models._builder.load_state_dict_from_hf", offline)
    with pytest.raises(UserError, match=r"Cannot download.*backbone_file"):
        create_model("vit_tiny")
