"""Predict on images outside any job, in this process or on Ray Data actors."""

from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass

import pyarrow as pa

from midface.config.job import AlignSettings
from midface.execution.executor import (
    Executor,
    ResourceRequest,
    TaskResult,
    WorkerContext,
    WorkerFactory,
)
from midface.execution.progress import ProgressReporter
from midface.inference.batches import ImageBatch, Landmarks
from midface.inference.extraction import FeatureNetworks
from midface.inference.pipeline import DetectorConfig, FacePipeline
from midface.inference.prediction import create_prediction_table
from midface.inference.scoring import ModelScorer
from midface.models.model import LayerKey, Model
from midface.sources.arguments import ArgumentSource
from midface.vision.detection.detector import DetectorNetwork
from midface.workflow.crash_isolation import process_task_images


@dataclass(frozen=True)
class PredictTask:
    """A range of the caller's images that starts at index `first_image`."""

    first_image: int
    source: ArgumentSource
    landmarks: Sequence[Landmarks | None]
    all_faces: bool

    def describe(self) -> dict[str, str | int]:
        return {"first_image": self.first_image, "image_count": len(self.source)}


class PredictWorker:
    """Runs `model` on each task's images. A task's output is its rows of the prediction table.

    Args:
        model: The probes.
        align: The detector's settings.
        networks: The backbones that give the model's layers.
        embedding_layer: The layer to return as `embedding`, if any.
        load_detector: Called only if an image has no landmarks.
        context: Where the worker runs.
    """

    def __init__(
        self,
        model: Model,
        align: AlignSettings,
        networks: FeatureNetworks,
        embedding_layer: LayerKey | None,
        load_detector: Callable[[], DetectorNetwork | None],
        context: WorkerContext,
    ) -> None:
        detector = DetectorConfig(load_detector, align)
        # Unlike an actor, the driver has no other worker beside it to use a second core.
        thread_count = 1 if context.node_id else context.thread_count
        self._pipeline = FacePipeline(
            context.device, detector=detector, networks=networks, network_thread_count=thread_count
        )
        self._scorer = ModelScorer(model)
        self._embedding_layer = embedding_layer
        self._context = context

    def __call__(self, task: PredictTask) -> TaskResult[pa.Table]:
        entries = list(task.source.list_images())
        images = ImageBatch(task.source, entries, task.landmarks)
        if self._context.node_id:
            [(_, batch)] = process_task_images(  # A task has at most one row group.
                self._pipeline, images, task, self._context, all_faces=task.all_faces
            )
        else:
            batch = self._pipeline.process_batch(
                images, all_faces=task.all_faces, thread_count=self._context.thread_count
            )
        table = create_prediction_table(
            [entry.image_id for entry in entries],
            batch,
            self._scorer,
            all_faces=task.all_faces,
            embedding_layer=self._embedding_layer,
        )
        return TaskResult(table, computed_count=len(entries))


def create_predict_tasks(
    source: ArgumentSource,
    landmarks: Sequence[Landmarks | None],
    task_size: int,
    *,
    all_faces: bool,
) -> list[PredictTask]:
    """Divide `source` into tasks of `task_size` images. Without images, one task gives a schema."""
    return [
        PredictTask(
            start,
            source.select_range(start, start + task_size),
            landmarks[start : start + task_size],
            all_faces,
        )
        for start in range(0, max(len(source), 1), task_size)
    ]


def run_predict_tasks(
    executor: Executor,
    create_worker: WorkerFactory[PredictTask, pa.Table],
    tasks: Sequence[PredictTask],
    resources: ResourceRequest,
    reporter: ProgressReporter,
    on_table: Callable[[pa.Table], None],
) -> None:
    """Run `tasks` on `executor`, and pass each one's table to `on_table`, in the tasks' order."""
    finished_tables: dict[int, pa.Table] = {}
    next_index = 0
    image_count = sum(len(task.source) for task in tasks)
    with (
        reporter.show_progress("Predict", image_count, "images") as advance,
        closing(executor.map(create_worker, tasks, resources)) as results,
    ):
        for result in results:
            finished_tables[result.task_index] = result.output
            advance(result.computed_count)
            while next_index in finished_tables:
                on_table(finished_tables.pop(next_index))
                next_index += 1
