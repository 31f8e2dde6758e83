"""Write one shard of every stale feature table, from one forward pass of each backbone."""

from collections import defaultdict
from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

import pyarrow as pa

from midface.execution.deferred import Deferred
from midface.execution.executor import Task, TaskResult, WorkerContext
from midface.inference.batches import ImageBatch
from midface.inference.extraction import FeatureNetworks
from midface.inference.pipeline import FacePipeline
from midface.io.hashing import compute_fingerprint
from midface.models.model import LayerKey
from midface.sources.base import ImageEntry
from midface.sources.container import ContainerSource
from midface.store import parts, tables
from midface.store.parts import LazyPart, Part, PartMetadata
from midface.store.writer import StoreWriter
from midface.vision.face_status import OK
from midface.workflow.changes import Change
from midface.workflow.crash_isolation import process_task_images
from midface.workflow.shard_update import OutputPart, ShardUpdate, commit_shard, describe_shard
from midface.workflow.stages.extract.vectors import VectorSpool, create_spools
from midface.workflow.tasks import StoreResult


class StoredFace(NamedTuple):
    """A row of the faces table. `row_key` is that of its feature rows."""

    row_key: str
    image_id: str
    face_index: int | None  # None in a dataset without `all_faces`.
    landmarks: tuple[float, ...]


@dataclass(frozen=True)
class ExtractTask:
    """One shard. `faces_parts` is by split, and `backbone_fingerprints` by backbone."""

    dataset: str
    shard: int
    source: Deferred[ContainerSource]
    faces_parts: dict[str, PartMetadata]
    updates: dict[LayerKey, ShardUpdate]
    backbone_fingerprints: dict[str, str]
    all_faces: bool

    @property
    def changes(self) -> list[Change]:
        return [change for update in self.updates.values() for change in update.changes]

    @property
    def size(self) -> int:
        return sum(part.rows - sum(part.failures.values()) for part in self.faces_parts.values())

    def describe(self) -> dict[str, str | int]:
        return describe_shard(self.dataset, self.shard, self.faces_parts)


class ExtractWorker:
    """Runs `ExtractTask`s. It computes only the rows that no stored part has."""

    def __init__(
        self, networks: FeatureNetworks, writer: StoreWriter, context: WorkerContext
    ) -> None:
        self._writer, self._context = writer, context
        self._pipeline = FacePipeline(context.device, networks=networks)

    def __call__(self, task: ExtractTask) -> StoreResult:
        faces = {
            split: list_stored_faces(parts.read_part(self._writer.store, part))
            for split, part in task.faces_parts.items()
        }
        spools = create_spools(self._pipeline)
        vectors = {key: spools[key] for key in task.updates}
        for key, update in task.updates.items():
            self._add_reusable_vectors(update, task.backbone_fingerprints[key[0]], vectors[key])
        missing_backbones = defaultdict[StoredFace, set[str]](set)
        for key, update in task.updates.items():
            for output in update.outputs:
                for face in faces[output.split]:
                    if face.row_key not in vectors[key]:
                        missing_backbones[face].add(key[0])
        if missing_backbones:
            source = task.source.get()
            compute_features(
                self._pipeline, source, missing_backbones, vectors, task, self._context
            )
        output_parts = (
            create_feature_part(
                output,
                faces[output.split],
                vectors[key],
                [face.row_key for face in faces[output.split]],
                task.all_faces,
            )
            for key, update in task.updates.items()
            for output in update.outputs
        )
        return TaskResult(
            commit_shard(self._writer, output_parts, task.changes),
            len(missing_backbones),
            notes=self._pipeline.backbones.describe_engines(),
        )

    def _add_reusable_vectors(
        self, update: ShardUpdate, backbone_fingerprint: str, vectors: VectorSpool
    ) -> None:
        for metadata in update.reusable_parts:
            if update.outputs and metadata.inputs["backbone"] == backbone_fingerprint:
                file = parts.open_part_if_valid(self._writer.store, metadata.path)
                if file and file.metadata.inputs["backbone"] == backbone_fingerprint:
                    row_keys = iter(file.row_keys)
                    for matrix in map(tables.read_feature_matrix, file.read_batches()):
                        vectors.add_vectors(islice(row_keys, len(matrix)), matrix)


def list_stored_faces(faces_part: Part) -> list[StoredFace]:
    """Return the usable faces of a part of the faces table."""
    return [
        StoredFace(
            compute_fingerprint(row_key, row["landmarks"]),
            row["image_id"],
            row.get("face_index"),
            tuple(row["landmarks"]),
        )
        for row_key, row in zip(faces_part.row_keys, faces_part.table.to_pylist(), strict=True)
        if row["status"] == OK
    ]


def create_feature_part(
    output: OutputPart,
    faces: list[StoredFace],
    vectors: VectorSpool,
    vector_keys: Sequence[Hashable],
    all_faces: bool,
) -> LazyPart:
    """Return the part of `faces`, whose features are under `vector_keys` in `vectors`."""

    def read_row_group(start: int) -> pa.Table:
        rows = slice(start, start + parts.ROW_GROUP_SIZE)
        image_ids = [face.image_id for face in faces[rows]]
        table = tables.create_feature_table(image_ids, vectors.read_vectors(vector_keys[rows]))
        if all_faces:
            face_indices = pa.array([face.face_index for face in faces[rows]], pa.int32())
            table = table.add_column(1, "face_index", face_indices)
        return table

    starts = range(0, max(len(faces), 1), parts.ROW_GROUP_SIZE)
    row_keys = [face.row_key for face in faces]
    return LazyPart(output.path, lambda: map(read_row_group, starts), output.inputs, row_keys)


def compute_features(
    pipeline: FacePipeline,
    source: ContainerSource,
    backbones_by_face: Mapping[StoredFace, Collection[str]],
    vectors: Mapping[LayerKey, VectorSpool],
    task: Task,
    context: WorkerContext,
) -> None:
    """Compute the features of stored faces. Each image is read once, in the source's order.

    Args:
        pipeline: Has the backbones.
        source: Reads the images.
        backbones_by_face: The backbones that each face needs.
        vectors: Receives the features of each of its layers, under the faces' row keys.
        task: The task that this is a part of.
        context: Where it runs.
    """
    faces_by_image = defaultdict[str, list[StoredFace]](list)
    for face in backbones_by_face:
        faces_by_image[face.image_id].append(face)
    image_ids = source.sort_images(faces_by_image)
    groups = [faces_by_image[image_id] for image_id in image_ids]
    image_backbones = [
        {name for face in group for name in backbones_by_face[face]} for group in groups
    ]
    images = ImageBatch(
        source,
        [ImageEntry(image_id) for image_id in image_ids],
        [[value for face in group for value in face.landmarks] for group in groups],
        is_aligned=True,
        backbones=image_backbones,
    )
    for start, batch in process_task_images(pipeline, images, task, context):
        indices = dict.fromkeys(start + face.image_index for face in batch.faces)
        for (backbone, layer), layer_vectors in vectors.items():
            row_keys = (
                face.row_key
                for index in indices
                if backbone in image_backbones[index]
                for face in groups[index]
            )
            layer_vectors.add_vectors(row_keys, batch.features.pop((backbone, layer)))
