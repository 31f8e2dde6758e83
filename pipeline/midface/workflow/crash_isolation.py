"""Run the face pipeline in a worker, and isolate an image that crashes the worker's process."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from functools import partial

from midface.execution.executor import CrashCounter, Task, WorkerContext
from midface.inference.batches import FaceBatch, ImageBatch
from midface.inference.pipeline import FacePipeline
from midface.store import parts
from midface.vision.decoding import BadImageError

_MAX_CRASHES_PER_IMAGE = 2
_MAX_DECODING_THREADS = 16


def process_task_images(
    pipeline: FacePipeline,
    images: ImageBatch,
    task: Task,
    context: WorkerContext,
    *,
    all_faces: bool = False,
) -> Iterator[tuple[int, FaceBatch]]:
    """Process `images` a row group at a time, and yield each one's first index and its result.

    If an earlier attempt at `task` crashed, images are decoded one at a time, and each is
    recorded. One that keeps crashing the process gets the status "crashes_decoder".
    """
    # A CPU worker has one core. A GPU needs its images decoded ahead.
    thread_count = 1
    if context.device != "cpu":
        thread_count = min(context.thread_count, _MAX_DECODING_THREADS)
    process_batch = partial(pipeline.process_batch, all_faces=all_faces, thread_count=thread_count)
    counter, task_key = context.crash_counter, repr(task.describe())
    with counter.track_block(task_key) if counter else nullcontext(0) as crash_count:
        if counter and crash_count:
            guard = partial(_track_image, counter, task_key)
            process_batch = partial(process_batch, guard=guard, thread_count=1)
        for start in range(0, len(images.entries), parts.ROW_GROUP_SIZE):
            yield start, process_batch(images.select_range(start, start + parts.ROW_GROUP_SIZE))


@contextmanager
def _track_image(counter: CrashCounter, task_key: str, location: str) -> Iterator[None]:
    key = f"{task_key}/{location}"
    if counter.count_crashes(key) >= _MAX_CRASHES_PER_IMAGE:
        raise BadImageError("crashes_decoder")
    with counter.track_block(key):
        yield
