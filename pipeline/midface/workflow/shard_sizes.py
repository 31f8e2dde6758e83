"""Choose how many images go in a task, and in a new shard."""

from midface.store.parts import ROW_GROUP_SIZE

_TARGET_TASK_COUNT = 48
_MIN_TASK_SIZE, _MAX_TASK_SIZE = 64, ROW_GROUP_SIZE
# Shards outgrow _MAX_TASK_SIZE only while a job keeps enough of them for a large cluster.
_LARGE_JOB_SHARD_COUNT = 2048
_MAX_SHARD_SIZE = 8192
_ALL_FACES_DIVISOR = 4  # With `all_faces`, an image may give many rows.


def compute_task_size(image_count: int) -> int:
    """Return a size that divides a small job among workers, and fits in a worker's memory."""
    return _divide_images(image_count, _MAX_TASK_SIZE)


def compute_shard_size(image_count: int, *, all_faces: bool) -> int:
    """Return the size of a dataset's new shards. It grows so that a large job has few files."""
    max_size = min(max(image_count // _LARGE_JOB_SHARD_COUNT, _MAX_TASK_SIZE), _MAX_SHARD_SIZE)
    return _divide_images(image_count, max_size // _ALL_FACES_DIVISOR if all_faces else max_size)


def _divide_images(image_count: int, max_size: int) -> int:
    return min(max(image_count // _TARGET_TASK_COUNT, _MIN_TASK_SIZE), max_size)
