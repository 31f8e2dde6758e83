"""Divide the images of one shard file into store shards that are cheap to read."""

from collections.abc import Iterable, Iterator

_MIN_SHARD_SIZE = 256  # Each store shard costs a request.
_MAX_SMALL_SHARD_SIZE = 2048  # Whole row groups may make a smaller shard this large.


def divide_row_groups(row_group_sizes: Iterable[int], shard_size: int) -> list[int]:
    """Return the sizes of consecutive runs of images, each about `shard_size`.

    Small row groups are joined. One is cut only if it is too large or would fill two runs.
    """
    target_size = max(shard_size, _MIN_SHARD_SIZE)
    max_size = max(shard_size, _MAX_SMALL_SHARD_SIZE)
    runs: list[int] = []
    for row_group_size in row_group_sizes:
        for piece in _cut_row_group(row_group_size, target_size, max_size):
            if runs and runs[-1] < target_size and runs[-1] + piece <= max_size:
                runs[-1] += piece
            else:
                runs.append(piece)
    if len(runs) > 1 and runs[-1] < _MIN_SHARD_SIZE and runs[-2] + runs[-1] <= max_size:
        runs[-2:] = [runs[-2] + runs[-1]]
    return runs


def _cut_row_group(image_count: int, target_size: int, max_size: int) -> Iterator[int]:
    count = max(image_count // target_size, -(-image_count // max_size))
    for index in range(count):
        yield (index + 1) * image_count // count - index * image_count // count
