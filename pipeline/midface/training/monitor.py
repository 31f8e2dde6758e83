"""Show a training's progress, which the driver reads from the store."""

import json
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from midface.errors import JobError
from midface.execution.progress import ProgressReporter
from midface.probes.intervals import Estimate, estimate_binomial
from midface.training.schedule import Progress
from midface.training.worker import TrainingRun

_POLL_SECONDS = 2


@contextmanager
def monitor_progress(
    run: TrainingRun, start: Progress, reporter: ProgressReporter
) -> Iterator[None]:
    """During the block, report the progress of `run` past `start`, and each epoch's scores."""
    if minutes := run.hyperparameters.minutes:
        unit, total, completed = "seconds", round(60 * minutes), round(start.seconds)
    else:
        unit, total, completed = "faces", start.per_epoch * run.hyperparameters.epochs, start.faces
    epoch_count = len(start.epochs)
    has_ended = threading.Event()

    def poll_progress(advance: Callable[[int], None]) -> None:
        nonlocal completed, epoch_count
        is_last_poll = False
        while not is_last_poll:
            is_last_poll = has_ended.wait(_POLL_SECONDS)
            with suppress(FileNotFoundError, JobError, ValueError):
                progress = json.loads((run.writer.store / run.progress_path).read_bytes())
                position = max(completed, min(round(progress[unit]), total))
                advance(position - completed)
                completed = position
                for epoch in progress["epochs"][epoch_count:]:
                    reporter.print_note(_describe_epoch(run, epoch, start.per_epoch))
                epoch_count = max(epoch_count, len(progress["epochs"]))

    with reporter.show_progress("Train", total - completed, unit) as advance:
        thread = threading.Thread(target=poll_progress, args=[advance], daemon=True)
        thread.start()
        try:
            yield
        finally:
            has_ended.set()
            thread.join()


def estimate_val_accuracy(run: TrainingRun, accuracy: float) -> Estimate:
    """Return `accuracy` with its interval. Each validation face of `run` is another person's."""
    return estimate_binomial(accuracy, run.val_faces.height)


def _describe_epoch(run: TrainingRun, epoch: dict[str, Any], faces_per_epoch: int) -> str:
    accuracy = estimate_val_accuracy(run, epoch["val_accuracy"])
    return (
        f"Epoch {epoch['faces'] / faces_per_epoch:.3g}: loss {epoch['loss']:.3f}, "
        f"validation loss {epoch['val_loss']:.3f} and accuracy {accuracy.format_percent(1)} "
        f"on {accuracy.count:,} faces, learning rate {epoch['learning_rate']:.3g}"
    )
