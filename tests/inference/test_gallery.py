import numpy as np
import pytest

from torchreid_occ import Gallery, UserError


def clustered(count, seed=0):
    rng = np.random.default_rng(seed)
    vectors = np.random.default_rng(9).normal(size=(60, 32))[rng.integers(60, size=count)] + rng.normal(
        size=(count, 32)
    )
    return (vectors / np.linalg.norm(vectors, axis=1, keepdims=True)).astype(np.float32)


@pytest.mark.parametrize("approximate", [False, True])
def test_a_gallery_is_added_to_removed_from_saved_and_searched(tmp_path, approximate):
    vectors, queries, gallery = clustered(2000), clustered(50, seed=1), Gallery("model", 32)
    gallery.add([str(number) for number in range(1500)], vectors[:1500])
    if approximate:
        gallery.make_approximate()
    gallery.remove([str(number) for number in range(500)])
    gallery.save(tmp_path / "g")
    gallery = Gallery.load(tmp_path / "g", "model")
    gallery.add([str(number) for number in range(1400, 2000)], vectors[1400:])
    assert (len(gallery), gallery.is_approximate) == (1500, approximate)
    expected = np.argsort(-queries @ vectors[500:].T)[:, :10] + 500
    found = np.array([[int(match.name) for match in row] for row in gallery.search(queries)])
    assert (found[:, :, None] == expected[:, None]).any(1).mean() >= (0.93 if approximate else 1)


def test_a_gallery_refuses_another_model_and_other_vectors(tmp_path):
    gallery = Gallery("one", 32)
    gallery.add(["a"], clustered(1))
    gallery.save(tmp_path / "g")
    with pytest.raises(UserError, match="made by model one"):
        Gallery.load(tmp_path / "g", "two")
    with pytest.raises(UserError, match="unit vectors"):
        gallery.add(["a"], 2 * clustered(1))
    with pytest.raises(UserError, match="does not hold b"):
        gallery.remove(["a", "b"])
    assert [len(row) for row in gallery.search(clustered(2), top=5)] == [1, 1]
