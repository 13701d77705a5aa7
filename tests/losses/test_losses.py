import math

import pytest
import torch
import torchreid
from torch.testing import assert_close

from torchreid_occ import UserError, build_loss
from torchreid_occ.losses import weighted_loss

IDS = torch.tensor([0, 0, 1, 1, 1, 2, 2, 3])


@pytest.mark.parametrize(
    ("name", "penalty"),
    [("triplet", lambda gap: max(0, gap + 0.3)), ("soft_triplet", lambda gap: math.log1p(math.exp(gap)))],
)
def test_triplet_against_a_loop(name, penalty):
    features, total = torch.randn(8, 5), 0
    for anchor, identity in zip(features, IDS, strict=True):
        distances = (features - anchor).norm(dim=1)
        total += penalty(float(distances[identity == IDS].max() - distances[identity != IDS].min()))
    assert float(build_loss(name)(features, IDS)) == pytest.approx(total / 8, abs=1e-3)


def test_contrastive_against_a_loop():
    features = torch.randn(8, 5) * 3 + 1
    vectors = torch.nn.functional.normalize((features - features.mean(0)) / features.std(0))
    terms = []
    for anchor in range(8):
        weights = (vectors @ vectors[anchor] / 0.1).exp()
        positives = [other for other in range(8) if other != anchor and IDS[other] == IDS[anchor]]
        terms += [-(weights[p] / (weights[p] + weights[IDS[anchor] != IDS].sum())).log() for p in positives]
    assert_close(build_loss("contrastive")(features, IDS), torch.stack(terms).mean(), atol=1e-4, rtol=1e-4)


def test_the_margin_comes_off_the_true_logit():
    loss = build_loss("identity", margin=3)(torch.tensor([[5.0, 2.0]]), torch.tensor([0]))
    assert float(loss) == pytest.approx(math.log(2))


def test_losses_equal_torchreids():
    outputs = torch.randn(8, 4)
    assert_close(build_loss("triplet")(outputs, IDS), torchreid.losses.TripletLoss()(outputs, IDS))
    stock = torchreid.losses.CrossEntropyLoss(4, use_gpu=False)
    assert_close(build_loss("identity", label_smoothing=0.1)(outputs, IDS), stock(outputs, IDS))
    repeated = [outputs, outputs, outputs, torch.randn(8, 4)]
    assert_close(weighted_loss(stock, repeated, IDS), torchreid.losses.DeepSupervision(stock, repeated, IDS))


@pytest.mark.parametrize("name", ["identity", "triplet", "soft_triplet", "contrastive"])
def test_large_half_precision_inputs_are_computed_in_fp32(name):
    outputs = (torch.randn(8, 64) * 300).half()
    with torch.autocast("cpu", torch.bfloat16):
        loss = build_loss(name)(outputs, IDS)
    assert_close(loss, build_loss(name)(outputs.float(), IDS))


def test_an_unknown_loss():
    with pytest.raises(UserError, match="Did you mean 'triplet'"):
        build_loss("triplett")
