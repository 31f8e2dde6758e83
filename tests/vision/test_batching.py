import pytest
import torch

from midface.errors import JobError
from midface.vision.engines.batching import BatchRunner


def test_running_out_of_memory_halves_this_batch_and_later_ones():
    batch_sizes = []

    def double_rows(rows):
        batch_sizes.append(rows.stop - rows.start)
        if batch_sizes[-1] > 6:
            raise torch.OutOfMemoryError
        return 2 * torch.arange(20)[rows]

    run_batches = BatchRunner()
    for _ in range(2):
        assert run_batches(double_rows, 20, 100).tolist() == list(range(0, 40, 2))
    assert batch_sizes == [20, 10, *[5] * 8]


def test_running_out_of_memory_on_one_image_names_the_setting():
    def exhaust_memory(rows):
        raise torch.OutOfMemoryError

    with pytest.raises(JobError, match="gpus_per_actor"):
        BatchRunner()(exhaust_memory, 3, 100)


def test_fixed_sizes_cover_any_count_with_two_batch_sizes():
    batch_sizes = set()

    def list_indices(rows):
        batch_sizes.add(rows.stop - rows.start)
        return torch.arange(rows.start, rows.stop)

    run_batches = BatchRunner(fixed_sizes=True)
    for image_count in range(1, 100):
        assert run_batches(list_indices, image_count, 2**17).tolist() == list(range(image_count))
    assert batch_sizes == {4, 32}
