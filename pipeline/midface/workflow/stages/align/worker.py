"""Write one shard of the faces table: each image's faces, or the reason that it has none."""

from collections import defaultdict
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from midface.execution.deferred import Deferred
from midface.execution.executor import TaskResult, WorkerContext
from midface.inference.batches import Face, ImageBatch
from midface.inference.pipeline import DetectorConfig, FacePipeline
from midface.io.hashing import compute_fingerprint
from midface.io.locations import Location
from midface.models.model import LayerKey
from midface.sources.base import ImageEntry
from midface.sources.container import ContainerSource
from midface.store import parts, tables
from midface.store.parts import Part
from midface.store.writer import StoreWriter
from midface.vision.face_status import OK
from midface.workflow.changes import Change
from midface.workflow.crash_isolation import process_task_images
from midface.workflow.shard_update import ShardUpdate, commit_shard, describe_shard
from midface.workflow.stages.extract.vectors import VectorSpool, create_spools
from midface.workflow.tasks import StoreResult

SKIPPED_FACES = "skipped_faces"  # The metric that counts the faces beside the subjects.

_Row = dict[str, Any]


@dataclass(frozen=True)
class AlignTask:
    """One shard. By split, `images` has the `image_id`, `file_version` and `landmarks` columns."""

    dataset: str
    shard: int
    source: Deferred[ContainerSource]
    images: Deferred[dict[str, pa.Table]]
    image_counts: dict[str, int]
    update: ShardUpdate
    detector_fingerprint: str
    all_faces: bool
    retry_failed: bool

    @property
    def changes(self) -> list[Change]:
        return self.update.changes

    @property
    def size(self) -> int:
        return sum(self.image_counts.values())

    def describe(self) -> dict[str, str | int]:
        return describe_shard(self.dataset, self.shard, self.image_counts)


@dataclass(frozen=True)
class AlignedShard:
    """The result of `align_shard`.

    Attributes:
        parts: The faces parts to commit.
        computed_count: The number of images that were processed, and not reused.
        metrics: For the task's result.
        features: Each layer's features of the faces in those images, by (image id, face index).
    """

    parts: list[Part]
    computed_count: int
    metrics: dict[str, float]
    features: dict[LayerKey, VectorSpool]


class AlignWorker:
    """Runs `AlignTask`s."""

    def __init__(
        self, detector: DetectorConfig, writer: StoreWriter, context: WorkerContext
    ) -> None:
        self._writer, self._context = writer, context
        self._pipeline = FacePipeline(context.device, detector=detector, hash_images=True)

    def __call__(self, task: AlignTask) -> StoreResult:
        shard = align_shard(self._pipeline, task, self._writer.store, self._context)
        update = commit_shard(self._writer, shard.parts, task.changes)
        return TaskResult(update, shard.computed_count, shard.metrics)


def align_shard(
    pipeline: FacePipeline, task: AlignTask, store: Location, context: WorkerContext
) -> AlignedShard:
    """Run `pipeline` on those images of `task` whose rows `store` lacks, in the source's order."""
    source, image_tables = task.source.get(), task.images.get()
    images = {row["image_id"]: row for table in image_tables.values() for row in table.to_pylist()}
    row_keys = {image_id: _compute_row_key(task, image) for image_id, image in images.items()}
    face_rows = _read_reusable_rows(task, store)
    new_ids = source.sort_images(name for name in images if row_keys[name] not in face_rows)
    new_images = ImageBatch(
        source,
        [ImageEntry(image_id, images[image_id]["file_version"]) for image_id in new_ids],
        [images[image_id]["landmarks"] for image_id in new_ids],
    )
    features, skipped_count = create_spools(pipeline), 0
    batches = process_task_images(pipeline, new_images, task, context, all_faces=task.all_faces)
    for start, batch in batches:
        face_keys = []
        for face in batch.faces:
            image_id = new_ids[start + face.image_index]
            face_rows[row_keys[image_id]].append(_create_face_row(image_id, face))
            if face.status == OK:
                face_keys.append((image_id, face.face_index))
                skipped_count += 0 if task.all_faces else (face.detection_count or 1) - 1
        for key, vectors in features.items():
            vectors.add_vectors(face_keys, batch.features.pop(key))

    schema = tables.add_face_index(tables.FACES) if task.all_faces else tables.FACES
    output_parts = []
    for output in task.update.outputs:
        image_ids = image_tables[output.split]["image_id"].to_pylist()
        rows = [row for image_id in image_ids for row in face_rows[row_keys[image_id]]]
        keys = [row_keys[row["image_id"]] for row in rows]
        table = pa.Table.from_pylist(rows, schema)
        output_parts.append(Part(output.path, table, output.inputs, keys))
    return AlignedShard(output_parts, len(new_ids), {SKIPPED_FACES: skipped_count}, features)


def _read_reusable_rows(task: AlignTask, store: Location) -> defaultdict[str, list[_Row]]:
    """Return each image's stored rows, by their row key."""
    rows = defaultdict[str, list[_Row]](list)
    for metadata in task.update.reusable_parts:
        if part := parts.read_part_if_valid(store, metadata.path):
            part_rows = defaultdict[str, list[_Row]](list)
            for row_key, row in zip(part.row_keys, part.table.to_pylist(), strict=True):
                if row["status"] == OK or not task.retry_failed:
                    part_rows[row_key].append(row)
            rows |= part_rows  # After an interrupted move, an image is in two parts.
    return rows


def _compute_row_key(task: AlignTask, image: _Row) -> str:
    """Return the fingerprint of everything that determines the image's rows."""
    landmarks_origin = image["landmarks"] or task.detector_fingerprint
    return compute_fingerprint(image["image_id"], image["file_version"], landmarks_origin)


def _create_face_row(image_id: str, face: Face) -> _Row:
    return {
        "image_id": image_id,
        "face_index": face.face_index,
        "status": face.status,
        "box": face.box,
        "landmarks": face.landmarks,
        "score": face.score,
        "faces_seen": face.detection_count,
        "look": face.image_hash,
    }
