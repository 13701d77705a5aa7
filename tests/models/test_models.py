from collections import Counter

import pytest
import torch
import torchreid
from torch.testing import assert_close

from torchreid_occ import UserError, create_model
from torchreid_occ.evaluation.cost import gmacs

TINY = ["vit_tiny", "airhf_vit_tiny", "dafe_vit_tiny"]
ABLATIONS = [
    ("airhf_vit_tiny", {"alwie": False}),
    ("airhf_vit_tiny", {"lhe": False}),
    ("airhf_vit_tiny", {"keep_rate": 0.01, "lhe_depth": 10, "window_sizes": [128] * 11}),
    ("dafe_vit_tiny", {"resnet": False, "rfe": False, "daf": False}),
]


def test_the_base_model_keeps_within_the_papers_size():
    model = torchreid.models.build_model("airhf_vit_base", pretrained=False)
    assert model.classifier[0].out_features == 751
    assert sum(parameter.numel() for parameter in model.parameters()) <= 121e6
    assert 11 < gmacs(model, 256, 128) <= 13.5


@pytest.mark.parametrize(("name", "options"), [(name, {}) for name in TINY] + ABLATIONS)
def test_a_vector_is_unit_length_and_independent_of_its_batch(lively, name, options):
    model, images = lively(name, **options), torch.randn(4, 3, 100, 52)
    vectors = model(images)
    assert vectors.shape == (4, model.feature_dim)
    assert_close(vectors.norm(dim=1), torch.ones(4))
    assert_close(vectors, torch.cat([model(image[None]) for image in images]), atol=1e-4, rtol=0)
    assert (vectors[0] - vectors[1]).norm() > 0.01


@pytest.mark.parametrize("name", TINY)
def test_views_train_and_evaluation_reads_the_first(lively, name):
    model, views = lively(name, loss="triplet", num_classes=5), torch.randn(4, 3, 3, 64, 32)
    assert_close(model(views), model(views[:, 0]))
    logits, features = model.train()(views)
    assert {tuple(each.shape) for each in logits} == {(4, 5)}
    assert {tuple(each.shape) for each in features} == {(4, 192)}


def test_dafes_global_and_local_outputs_weigh_half_each(lively):
    logits = lively("dafe_vit_tiny").train()(torch.randn(2, 3, 3, 64, 32))
    assert [count / len(logits) for count in Counter(map(id, logits)).values()] == [1 / 6] * 3 + [1 / 8] * 4


@pytest.mark.parametrize("name", TINY)
def test_models_compile_with_no_graph_break(lively, name):
    model, images = lively(name, loss="triplet"), torch.randn(2, 3, 64, 32)
    compiled = torch.compile(model, fullgraph=True, backend="eager")
    model.train()
    assert_close(compiled(images), model(images))


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("airhf_vit_tny", {}, "Did you mean 'airhf_vit_tiny'"),
        ("airhf_vit_tiny", {"keep_rat": 0.5}, "Did you mean 'keep_rate'"),
        ("airhf_vit_tiny", {"keep_rate": 70}, "keep_rate"),
        ("airhf_vit_tiny", {"local_parts": 3}, "local_parts"),
        ("vit_tiny", {"lhe": True}, "Unknown vit_tiny option 'lhe'"),
    ],
)
def test_bad_names_and_options(name, options, message):
    with pytest.raises(UserError, match=message):
        create_model(name, pretrained=False, **options)
