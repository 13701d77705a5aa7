from collections import Counter

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from torchreid_occ import UserError
from torchreid_occ.data.sampler import MultiBranchSampler, build_sampler


def items_of(counts):
    return [("", person, shot % 2, 0) for person, count in enumerate(counts) for shot in range(count)]


@given(
    st.lists(st.integers(1, 40), min_size=4, max_size=20),
    st.integers(2, 4),
    st.integers(1, 4),
    st.integers(0, 99),
    st.booleans(),
)
def test_every_batch_is_p_identities_by_k_images_and_the_length_is_true(counts, people, instances, seed, spread):
    items = items_of(counts)
    assume(len(items) >= people * instances)
    sampler = MultiBranchSampler(items, people * instances, instances, seed, spread)
    length, order = len(sampler), list(sampler)
    assert length == len(order) == len(sampler) > 0
    owners = np.array([items[index][1] for index in order]).reshape(-1, people, instances)
    assert (owners == owners[..., :1]).all()
    assert all(len(set(batch[:, 0])) == people for batch in owners)
    assert all(uses == 1 or counts[items[index][1]] < instances for index, uses in Counter(order).items())


def test_spread_groups_show_every_camera_that_has_enough_images():
    items = [("", person, camera, 0) for person in range(6) for camera in [0, 1, 0, 2] * 5]
    groups = np.reshape(list(build_sampler("MultiBranchSampler", items, 8, 4, 0, spread_cameras=True)), (-1, 4))
    assert len(set(groups.ravel())) == len(items)
    assert all(sorted(items[index][2] for index in group) == [0, 0, 1, 2] for group in groups)


@pytest.mark.parametrize("name", ["MultiBranchSampler", "RandomSampler", "RandomDomainSampler"])
def test_epochs_differ_repeat_by_seed_and_split_evenly_across_ranks(name):
    def make(rank=0, world_size=1):
        sampler = build_sampler(name, items_of([8] * 14), 8, 4, seed=3)
        sampler.rank, sampler.world_size = rank, world_size
        return sampler

    sampler = make()
    first, second = list(sampler), list(sampler)
    assert len(set(first)) == len(first) >= (56 if name == "RandomDomainSampler" else 112)
    assert first != second
    assert list(make()) == first
    shares = [list(make(rank, 3)) for rank in range(3)]
    assert [len(share) for share in shares] == [len(first) // 24 * 8] * 3
    assert len(set().union(*shares)) == 3 * len(shares[0])


@pytest.mark.parametrize(
    ("batch", "message"),
    [(10, "multiple of"), (4, "two identities"), (16, "takes 4 identities"), (64, "takes 64 images")],
)
def test_batches_that_cannot_be_made(batch, message):
    with pytest.raises(UserError, match=message):
        MultiBranchSampler(items_of([8, 8, 8]), batch, 4)
