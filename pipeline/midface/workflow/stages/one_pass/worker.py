"""Write one shard of the faces table and of each feature table, from one read of its images."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from midface.execution.executor import TaskResult, WorkerContext
from midface.inference.extraction import FeatureNetworks
from midface.inference.pipeline import DetectorConfig, FacePipeline
from midface.models.model import LayerKey
from midface.store import layout
from midface.store.parts import LazyPart, PartMetadata
from midface.store.writer import StoreWriter
from midface.workflow.changes import Change
from midface.workflow.shard_update import ShardUpdate, commit_shard
from midface.workflow.stages.align.worker import AlignedShard, AlignTask, align_shard
from midface.workflow.stages.extract.worker import create_feature_part, list_stored_faces
from midface.workflow.tasks import StoreResult, StoreUpdate


@dataclass(frozen=True)
class OnePassTask:
    """One shard with no reusable row. The worker fills in each feature part's "faces" input."""

    alignment: AlignTask
    feature_updates: dict[LayerKey, ShardUpdate]

    @property
    def feature_changes(self) -> list[Change]:
        return [change for update in self.feature_updates.values() for change in update.changes]

    @property
    def changes(self) -> list[Change]:
        return [*self.alignment.changes, *self.feature_changes]

    @property
    def size(self) -> int:
        return self.alignment.size

    def describe(self) -> dict[str, str | int]:
        return self.alignment.describe()


class OnePassWorker:
    """Runs `OnePassTask`s."""

    def __init__(
        self,
        detector: DetectorConfig,
        networks: FeatureNetworks,
        writer: StoreWriter,
        context: WorkerContext,
    ) -> None:
        self._writer, self._context = writer, context
        self._pipeline = FacePipeline(
            context.device, detector=detector, networks=networks, hash_images=True
        )

    def __call__(self, task: OnePassTask) -> StoreResult:
        writer, alignment = self._writer, task.alignment
        shard = align_shard(self._pipeline, alignment, writer.store, self._context)
        # The faces come first, so that no stored feature part lacks its faces.
        faces = commit_shard(writer, shard.parts, alignment.changes)
        feature_parts = _create_feature_parts(task, shard, faces.written_parts)
        features = commit_shard(writer, feature_parts, task.feature_changes)
        update = StoreUpdate(
            faces.written_parts + features.written_parts,
            faces.removed_paths + features.removed_paths,
        )
        notes = self._pipeline.backbones.describe_engines()
        return TaskResult(update, shard.computed_count, shard.metrics, notes)


def _create_feature_parts(
    task: OnePassTask, shard: AlignedShard, committed_parts: list[PartMetadata]
) -> Iterator[LazyPart]:
    for faces_part, metadata in zip(shard.parts, committed_parts, strict=True):
        faces, split = list_stored_faces(faces_part), layout.parse_keys(metadata.path)["split"]
        face_keys = [(face.image_id, face.face_index or 0) for face in faces]
        for key, update in task.feature_updates.items():
            output = next(output for output in update.outputs if output.split == split)
            output = replace(output, inputs=output.inputs | {"faces": metadata.digest})
            vectors, all_faces = shard.features[key], task.alignment.all_faces
            yield create_feature_part(output, faces, vectors, face_keys, all_faces)
