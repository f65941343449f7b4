import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from osr_bench.data.sampling import ShuffledBatches, list_ordered_batches
from osr_bench.utils.distributed import SINGLE_PROCESS, DistributedContext


def list_samples(requests):
    return sorted(
        (i, *d) for request in requests for i, d in zip(request.rows, request.random_values, strict=True)
    )


@given(st.integers(12, 200), st.integers(12, 40), st.integers(1, 3), st.integers(0, 9))
def test_ranks_partition_the_batches_of_a_single_process(count, batch_size, rank_count, epoch):
    rows = 2 * np.arange(count)
    global_batches = list(ShuffledBatches(rows, batch_size, 0, SINGLE_PROCESS, epoch))
    rank_batches = list(
        zip(
            *(
                ShuffledBatches(rows, batch_size, 0, DistributedContext(r, rank_count), epoch)
                for r in range(rank_count)
            ),
            strict=True,
        )
    )
    assert {sample[0] for sample in list_samples(global_batches)} == set(rows)
    assert len(global_batches) == -(-count // batch_size)
    for global_batch, parts in zip(global_batches, rank_batches, strict=True):
        assert len(set(global_batch.rows)) == min(count, batch_size)
        assert list_samples(parts) == list_samples([global_batch])
        assert np.mean([part.weight for part in parts]) == pytest.approx(1)


def test_epochs_and_seeds_shuffle_differently():
    seeds_and_epochs = [(0, 0), (0, 1), (1, 0)]
    orders = {
        tuple(next(iter(ShuffledBatches(np.arange(99), 64, s, SINGLE_PROCESS, e))).rows)
        for s, e in seeds_and_epochs
    }
    assert len(orders) == 3


@given(st.integers(1, 100), st.integers(4, 40), st.integers(1, 5))
def test_evaluation_counts_each_sample_once(count, batch_size, rank_count):
    parts = [
        list_ordered_batches(np.arange(count), batch_size, DistributedContext(rank, rank_count))
        for rank in range(rank_count)
    ]
    assert len({len(part) for part in parts}) == 1
    assert sorted(i for part in parts for r in part if r.weight for i in r.rows) == list(range(count))


@given(st.integers(8, 99), st.integers(1, 150), st.integers(1, 2))
def test_each_known_is_paired_with_a_negative_round_robin(known_count, negative_count, rank_count):
    contexts = [DistributedContext(rank, rank_count) for rank in range(rank_count)]
    requests = [
        r
        for context in contexts
        for r in ShuffledBatches(np.arange(known_count), 16, 0, context, 0, 1000 + np.arange(negative_count))
    ]
    assert all(
        2 * (request.rows >= 1000).sum() == len(request.rows) == len(request.random_values)
        for request in requests
    )
    rows = np.concatenate([request.rows for request in requests])
    assert set(rows[rows < 1000]) == set(range(known_count))
    assert np.ptp(np.bincount(rows[rows >= 1000] - 1000, minlength=negative_count)) <= 1


@pytest.mark.parametrize("negative_indices", [None, np.arange(100, 107)])
def test_further_random_values_leave_the_first_ones_unchanged(negative_indices):
    def list_requests(count, distributed=SINGLE_PROCESS):
        return list(ShuffledBatches(np.arange(20), 8, 3, distributed, 1, negative_indices, count))

    for count in (6, 16):
        for narrow, wide in zip(list_requests(count), list_requests(18), strict=True):
            assert np.array_equal(narrow.rows, wide.rows)
            assert np.array_equal(narrow.random_values, wide.random_values[:, :count])
    parts = [request for rank in range(2) for request in list_requests(18, DistributedContext(rank, 2))]
    assert list_samples(parts) == list_samples(list_requests(18))
