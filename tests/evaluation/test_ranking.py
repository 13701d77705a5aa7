import numpy as np
import pytest
import torch
import torchreid
from hypothesis import assume, given
from hypothesis import strategies as st

from torchreid_occ import UserError, evaluate_rank, rerank
from torchreid_occ.evaluation import distances
from torchreid_occ.evaluation.ranking import score_distances, score_features
from torchreid_occ.evaluation.statistics import bootstrap


def labels_for(rng, queries, gallery, people):
    return [rng.integers(count, size=size) for count in (people, 3) for size in (queries, gallery)]


def naive(matrix, query_ids, gallery_ids, query_cameras, gallery_cameras):
    for row, person, camera in zip(matrix, query_ids, query_cameras, strict=True):
        order = sorted(range(len(row)), key=lambda index: (row[index], index))
        kept = [index for index in order if (gallery_ids[index], gallery_cameras[index]) != (person, camera)]
        hits = [rank for rank, index in enumerate(kept, 1) if gallery_ids[index] == person]
        precisions = [found / rank for found, rank in enumerate(hits, 1)]
        yield (hits[0], np.mean(precisions), precisions[-1]) if hits else (np.nan,) * 3


@given(st.integers(1, 12), st.integers(1, 40), st.sampled_from([1, 3, 1000]), st.integers(0, 999))
def test_scores_equal_a_naive_loop_with_ties_and_small_galleries(queries, gallery, levels, seed):
    rng = np.random.default_rng(seed)
    matrix, labels = (
        rng.integers(levels, size=(queries, gallery)).astype(np.float32),
        labels_for(rng, queries, gallery, 5),
    )
    expected = np.array(list(naive(matrix, *labels))).T
    assume(not np.isnan(expected).all())
    np.testing.assert_allclose(score_distances(matrix, labels), expected)


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_results_equal_torchreids_whole_or_in_blocks(metric, monkeypatch):
    monkeypatch.setattr(distances, "BLOCK_BYTES", 1)
    queries, gallery = torch.randn(300, 16), torch.randn(500, 16)
    labels = labels_for(np.random.default_rng(0), 300, 500, 20)
    matrix = torchreid.metrics.compute_distance_matrix(queries, gallery, metric)
    stock_cmc, stock_map = torchreid.metrics.evaluate_rank(matrix.numpy(), *labels)
    cmc, mean_ap = evaluate_rank(matrix, *labels)
    np.testing.assert_allclose(cmc, stock_cmc, atol=1e-6)
    assert mean_ap == pytest.approx(stock_map, abs=1e-6)
    assert score_features(queries, gallery, labels, metric).average_precision.mean() == pytest.approx(
        stock_map, abs=1e-5
    )


def test_unmatched_queries_nan_and_misfitting_labels_are_never_silent():
    matrix = np.array([[1.0, 2.0], [1.0, 2.0]])
    with pytest.warns(UserWarning, match="1 of 2 queries"):
        cmc, mean_ap = evaluate_rank(matrix, [5, 9], [4, 5], [0, 0], [1, 1])
    assert (cmc.tolist(), mean_ap) == ([0, 1], 0.5)
    with pytest.raises(UserError, match="No query has a match"):
        evaluate_rank(matrix, [5, 4], [4, 5], [0, 0], [0, 0])
    with pytest.raises(UserError, match="NaN"):
        evaluate_rank(matrix * [1, np.nan], [5, 4], [4, 5], [0, 0], [1, 1])
    with pytest.raises(UserError, match="do not fit"):
        evaluate_rank(matrix, [5], [4, 5], [0], [1, 1])
    with pytest.raises(UserError, match="NaN"):
        rerank(matrix * np.nan, matrix)


@pytest.mark.parametrize(
    ("gallery", "metric", "options"),
    [(1400, "euclidean", {}), (150, "cosine", {"k1": 7, "k2": 1, "lambda_value": 0.5}), (9, "euclidean", {})],
)
def test_rerank_equals_torchreids(gallery, metric, options):
    centres = torch.randn(40, 24)
    q, g = (centres[torch.randint(40, (count,))] + torch.randn(count, 24) for count in (8, gallery))
    matrices = [torchreid.metrics.compute_distance_matrix(*pair, metric).numpy() for pair in ((q, g), (q, q), (g, g))]
    expected = torchreid.utils.re_ranking(*matrices, **options)
    np.testing.assert_allclose(rerank(q, g, metric=metric, **options), expected, atol=1e-4)


def test_the_bootstrap_resamples_people_and_pairs_differences():
    people = np.random.default_rng(0).normal(50, 10, 100)
    identities = np.repeat(np.arange(100), 20)
    scores = people[identities][None]
    (first, _), (_, gain), (_, noisy) = bootstrap([scores, scores + 1, scores + np.array([[-3], [5]])], identities)
    assert first.high - first.low == pytest.approx(2 * 1.96 * people.std() / 10, rel=0.1)
    assert gain == pytest.approx((1, 1, 1))
    assert noisy.low < 0 < noisy.value < noisy.high
