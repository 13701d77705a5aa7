import numpy as np
import pytest

from torchreid_occ import UserError
from torchreid_occ.data.splits import Labels
from torchreid_occ.evaluation.calibration import Similarities


def test_the_threshold_gives_the_rates_that_a_loop_counts():
    rng = np.random.default_rng(0)
    ids, cameras = rng.integers(12, size=150), rng.integers(3, size=150)
    vectors = rng.normal(size=(12, 8))[ids] + rng.normal(size=(150, 8)) * 0.6
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    counts = Similarities()
    counts.add_test_set(vectors[:50], vectors, Labels(ids[:50], ids, cameras[:50], cameras))
    result = counts.calibration(0.01)
    pairs = [(q, g, vectors[q] @ vectors[g] >= result["threshold"]) for q in range(50) for g in range(150)]
    false = np.mean([passed for q, g, passed in pairs if ids[q] != ids[g]])
    missed = np.mean([not passed for q, g, passed in pairs if ids[q] == ids[g] and cameras[q] != cameras[g]])
    assert (result["false_match_rate"], result["miss_rate"]) == pytest.approx((false, missed))
    assert 0.009 < false <= 0.01
    with pytest.raises(UserError, match="takes 30,000 pairs"):
        counts.calibration(1e-4)
