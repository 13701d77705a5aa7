"""Each block against the papers' equations, written out one image and one head at a time."""

import pytest
import timm
import torch
import torch.nn.functional as F
from torch.testing import assert_close

from torchreid_occ.models.alwie import WindowTokens, token_scores
from torchreid_occ.models.backbone import Backbone
from torchreid_occ.models.base import ReidModel
from torchreid_occ.models.lhe import parts_per_level
from torchreid_occ.models.options import VitOptions
from torchreid_occ.models.vits import VITS

CLOSE = {"atol": 2e-4, "rtol": 1e-3}


@pytest.fixture(autouse=True)
def no_grad():
    with torch.no_grad():
        yield


def heads_of(queries, keys, values, heads=3):
    """Eq. 2: each head's attention matrix and output."""
    for q, k, v in zip(queries.chunk(heads, 1), keys.chunk(heads, 1), values.chunk(heads, 1), strict=True):
        matrix = (q @ k.T / q.shape[1] ** 0.5).softmax(1)
        yield matrix, matrix @ v


def msa(block, normed):
    return block.attn.proj(torch.cat([out for _, out in heads_of(*block.attn.qkv(normed).chunk(3, 1))], 1))


def read_out(readout, x):
    normed = readout.norm1(x)
    heads = heads_of(readout.query(normed), *readout.key_value(normed).chunk(2, 1))
    x = x + readout.proj(torch.cat([out for _, out in heads], 1))
    return readout.norm(x + readout.mlp(readout.norm2(x)))[0]


def scores(block, x, kind):
    matrix = torch.stack([m for m, _ in heads_of(*block.attn.qkv(block.norm1(x)).chunk(3, 1))]).mean(0)
    return torch.stack([matrix[0, i] * (matrix[i, 0] if kind == "gamma" else 1) for i in range(1, len(x))])


def window_tokens(module, patches, grid):
    cells, size, tokens = patches.view(*grid, -1), module.size, []
    for top in range(0, grid[0], size):
        for left in range(0, grid[1], size):
            window = cells[top : top + size, left : left + size]
            tokens.append((window * module.kernel[: len(window), 0, : window.shape[1]]).mean((0, 1)))
    return torch.stack(tokens)


def naive_alwie(model, x, grid):
    """One array holds every token, and a layer updates only the class token's and the kept rows."""
    x, rows = x.clone(), list(range(len(x)))
    for number, (block, layer) in enumerate(zip(model.backbone.blocks, model.alwie, strict=True), 1):
        if number in model.select_layers:
            best = scores(block, x, model.select_score).argsort(descending=True)[: round(0.7 * (len(x) - 1))]
            rows = [0, *sorted((best + 1).tolist())]
        windows = window_tokens(layer.windows, x[1:], grid)
        windows = windows + msa(block, layer.window_norm(windows))
        local = x[rows] + msa(block, block.norm1(x[rows]))
        link = layer.interaction
        queries = link.query.norm(link.query.linear(local))
        keys, values = link.key_value.norm(link.key_value.linear(windows)).chunk(2, 1)
        local = local + link.out(next(heads_of(queries, keys, values, heads=1))[1] * link.gain)
        x[rows] = local + block.mlp(block.norm2(local))
    return x[rows]


@pytest.mark.parametrize("options", [{}, {"select_layers": [3, 8], "select_score": "alpha"}, {"stride": 12}])
def test_alwie_layers(lively, options):
    model, images = lively("airhf_vit_tiny", **options), torch.randn(2, 3, 112, 80)
    tokens, grid = model.backbone.embed(images)
    assert_close(model.encode(images)[0], torch.stack([naive_alwie(model, x, grid) for x in tokens]), **CLOSE)


@pytest.mark.parametrize("kind", ["alpha", "gamma"])
def test_token_scores(lively, kind):
    block, tokens = lively("vit_tiny").backbone.blocks[0], torch.randn(1, 13, 192)
    assert_close(token_scores(block, tokens, kind)[0], scores(block, tokens[0], kind))


def test_windows_start_as_averages_and_shrink_at_the_edges():
    patches = torch.randn(2, 7 * 5, 6)
    pooled = F.avg_pool2d(patches.mT.unflatten(2, (7, 5)), 4, ceil_mode=True)
    assert_close(WindowTokens(6, 4)(patches, (7, 5)), pooled.flatten(2).mT)


def test_the_papers_token_counts(lively):
    model = lively("airhf_vit_tiny", height=256, width=128)
    tokens, _, grid = model.encode(torch.randn(1, 3, 256, 128))
    assert tokens.shape[1] == 1 + 90
    assert [layer.windows(torch.zeros(1, 128, 192), grid).shape[1] for layer in model.alwie] == [8] * 9 + [32] * 2
    assert [parts_per_level(depth, 4) for depth in (1, 2, 4)] == [[4], [1, 4], [1, 2, 2, 4]]


@pytest.mark.parametrize("depth", [1, 4])
def test_lhe(lively, depth):
    lhe, tokens = lively("airhf_vit_tiny", lhe_depth=depth).lhe, torch.randn(2, 13, 192)
    for x, result in zip(tokens, lhe(tokens), strict=True):
        parents, patches = [x[0]], x[1:]
        for level, count in enumerate(lhe.parts):
            sequences = []
            for i, part in enumerate(patches.chunk(count)):
                parent = parents[i * len(parents) // count]
                sequences.append(torch.cat([parent + lhe.class_offsets[level][i], parent[None], part]))
            if level < depth - 1:
                encoded = [lhe.blocks[level](sequence[None])[0] for sequence in sequences]
                parents, patches = [each[0] for each in encoded], torch.cat([each[2:] for each in encoded])
        assert_close(result, torch.stack([read_out(lhe.readout, sequence) for sequence in sequences]), **CLOSE)


def test_the_plain_model_is_timms_vit_on_its_own_normalisation():
    vit = timm.create_model(VITS["tiny"], num_classes=0).eval()
    vit.set_input_size((256, 128))
    pixels = torch.rand(2, 3, 256, 128)
    expected = vit((pixels - 0.5) / 0.5)
    options = VitOptions()
    model = ReidModel(Backbone(vit, options), options, 3, "softmax").eval()
    mean, std = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]]).view(2, 3, 1, 1)
    assert_close(model.features((pixels - mean) / std, 1)[0], expected, **CLOSE)


def test_positions_are_resampled_as_timm_does(lively):
    backbone = lively("vit_tiny").backbone
    for grid in ((4, 2), (20, 9)):
        expected = timm.layers.resample_abs_pos_embed(backbone.pos_embed, grid, (16, 8))
        assert_close(backbone._positions(grid), expected)


def lgaf(unit, target, source):
    agreement = torch.sigmoid(unit.part(source) @ unit.value(target) / len(target) ** 0.5)
    return target + unit.gain * (agreement * unit.query(source) + unit.query(source))


def test_dafe(lively):
    model, images = lively("dafe_vit_tiny"), torch.randn(3 * 2, 3, 64, 32)
    whole, parts = model.features(images, views=3)
    assert len(parts) == 2
    for index, image in enumerate(images[:, None]):
        x = model.backbone.blocks(model.backbone.embed(image)[0])[0]
        x = x + sum(x * torch.sigmoid(gate[2](torch.relu(gate[0](x.mean(0))))) for gate in model.rfe.gates)
        expected = read_out(model.backbone.readout, x) + 0.01 * model.resnet_projection(model.resnet(image))[0]
        if index < 2:
            groups = [read_out(model.local_readout, torch.cat([x[:1], group])) for group in x[1:].chunk(4)]
            groups = [lgaf(model.daf.to_local, group, expected) for group in groups]
            for group in groups:
                expected = lgaf(model.daf.to_global, expected, group)
            assert_close(parts[index], torch.stack(groups), **CLOSE)
        assert_close(whole[index], expected, **CLOSE)
