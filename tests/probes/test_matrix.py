import errno

import hypothesis
import numpy as np
import psutil
import pytest
import torch
from hypothesis import strategies as st
from sklearn.preprocessing import StandardScaler

from midface.errors import JobError
from midface.probes.matrix import _ELEMENTS_PER_BLOCK, StandardizedMatrix


@hypothesis.given(
    st.integers(0, 999), st.integers(2, 200), st.integers(1, 20), st.sampled_from([0, 1e9])
)
def test_matrix_matches_numpy_for_any_block_order_and_storage(seed, row_count, width, memory_bytes):
    rng = np.random.default_rng(seed)
    features = rng.normal(size=(row_count, width)) * rng.uniform(1, 9, width) + 50
    features = features.astype(np.float32)
    blocks = [(rows, features[rows]) for rows in np.array_split(rng.permutation(row_count), 7)]
    expected = StandardScaler().fit_transform(features.astype(float)) / width**0.5
    design = np.c_[expected, np.ones(row_count)]
    weights = torch.tensor(rng.normal(size=(3, width + 1))).float()
    row_weights = torch.tensor(rng.normal(size=(3, row_count))).float()

    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setitem(_ELEMENTS_PER_BLOCK, "cpu", 100)
        matrix = StandardizedMatrix(blocks, features.shape, memory_bytes=memory_bytes)
        scores = matrix.compute_scores(weights)
        sums = matrix.sum_weighted_rows(row_weights)
        sample = matrix.sample_rows(10)
    assert np.allclose(scores, weights.numpy() @ design.T, atol=1e-3)
    assert np.allclose(sums, row_weights.numpy() @ design, atol=1e-3)
    assert np.allclose(sample, expected[:: max(1, row_count // 10)], atol=1e-3)
    assert np.allclose((features - matrix.mean.numpy()) * matrix.scale.numpy(), expected, atol=1e-3)


@pytest.mark.slow
def test_file_backed_matrix_does_not_stay_resident():
    features = np.random.default_rng(0).random((1000, 1000), np.float32)
    blocks = ((np.arange(1000) + 1000 * index, features) for index in range(100))
    initial_rss = psutil.Process().memory_info().rss
    matrix = StandardizedMatrix(blocks, (100_000, 1000), memory_bytes=0)
    assert matrix.compute_scores(torch.ones(1, 1001)).std() == pytest.approx(1, abs=0.1)
    assert psutil.Process().memory_info().rss - initial_rss < 200e6  # The matrix has 400 MB.


def test_full_temporary_disk_raises_job_error(monkeypatch):
    def raise_disk_full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr("os.posix_fallocate", raise_disk_full)
    with pytest.raises(JobError, match="TMPDIR"):
        StandardizedMatrix([], (10, 10), memory_bytes=0)
