"""Ranking and re-ranking beside torchreid's, on generated features."""

from functools import partial

import numpy as np
import torch
import torchreid

from benchmarks.timing import race
from torchreid_occ import evaluate_rank, rerank
from torchreid_occ.evaluation.ranking import score_features
from torchreid_occ.hardware import Hardware

MARKET = 3368, 15913, 751
MSMT17 = 11659, 82161, 3060


def features(queries: int, gallery: int, people: int, noise: float = 2.4, width: int = 512) -> tuple:
    """Unit vectors scattered about each person's own, and their labels in `evaluate_rank`'s order."""
    generator = torch.Generator().manual_seed(0)
    centres = torch.randn(people, width, generator=generator) / noise
    ids = [torch.randint(people, (count,), generator=generator) for count in (queries, gallery)]
    cameras = [torch.randint(6, (count,), generator=generator) for count in (queries, gallery)]
    vectors = [torch.randn(len(each), width, generator=generator).add_(centres[each]) for each in ids]
    return *(each.div_(each.norm(dim=1, keepdim=True)) for each in vectors), [each.numpy() for each in ids + cameras]


def ranking(hardware: Hardware) -> None:
    stock = torchreid.metrics.evaluate_rank
    for model, noise in (("a good model", 2.4), ("a weak model", 6.0)):
        queries, gallery, labels = features(*MARKET, noise)
        inputs = torchreid.metrics.compute_distance_matrix(queries, gallery).numpy(), *labels
        ours = {"evaluate_rank": partial(evaluate_rank, *inputs)}
        ours["evaluate_rank"]()
        peers = {"torchreid, Python": 0} | ({"torchreid, Cython": 3} if torchreid.metrics.rank.IS_CYTHON_AVAI else {})
        for peer, rounds in peers.items():
            contenders = {peer: partial(stock, *inputs, use_cython="Cython" in peer), **ours}
            (cmc, expected), (our_cmc, found) = race(
                f"Market-1501's size, {model}", contenders, MARKET[0], "queries", rounds
            )
            print(f"mAP {100 * expected:.4f} and {100 * found:.4f}; CMC within {np.abs(cmc - our_cmc).max():.1g}")


def million(hardware: Hardware) -> None:
    work = partial(score_features, *features(10_000, 1_000_000, 50_000), "euclidean")
    race("10,000 x 1,000,000 x 512", {"evaluate's ranking": work}, 10_000, "queries", rounds=0)


def reranking(hardware: Hardware) -> None:
    queries, gallery, labels = features(*MARKET)

    def stock() -> np.ndarray:
        pairs = (queries, gallery), (queries, queries), (gallery, gallery)
        return torchreid.utils.re_ranking(*(torchreid.metrics.compute_distance_matrix(*pair).numpy() for pair in pairs))

    contenders = {"torchreid": stock, "rerank": partial(rerank, queries, gallery)}
    results = race("Market-1501's size, from features", contenders, MARKET[0], "queries", rounds=0)
    print("mAP", " and ".join(f"{100 * evaluate_rank(each, *labels)[1]:.3f}" for each in results))


def reranking_msmt(hardware: Hardware) -> None:
    race("MSMT17's size", {"rerank": partial(rerank, *features(*MSMT17)[:2])}, MSMT17[0], "queries", rounds=0)
