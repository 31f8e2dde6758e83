"""Write one shard of each model's predictions table."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cache, partial
from itertools import batched

import numpy as np
import pyarrow as pa

from midface.execution.deferred import Deferred
from midface.execution.executor import TaskResult, WorkerContext
from midface.inference.extraction import FeatureNetworks
from midface.inference.pipeline import FacePipeline
from midface.inference.scoring import ModelScorer
from midface.models.model import LayerKey
from midface.sources.container import ContainerSource
from midface.store import parts, tables
from midface.store.parts import Part, PartMetadata
from midface.store.writer import StoreWriter
from midface.vision.engines.base import Floats
from midface.vision.face_status import OK
from midface.workflow.changes import Change
from midface.workflow.shard_update import ShardUpdate, commit_shard, describe_shard
from midface.workflow.stages.extract.vectors import create_spools
from midface.workflow.stages.extract.worker import compute_features, list_stored_faces
from midface.workflow.tasks import StoreResult

Scorers = Mapping[tuple[str, str], ModelScorer]  # By dataset and model name.


@dataclass(frozen=True)
class TagTask:
    """One shard. Its parts are by split, and `updates` is by model name.

    It has a `source` only if the dataset keeps no features.
    """

    dataset: str
    shard: int
    source: Deferred[ContainerSource] | None
    faces_parts: dict[str, PartMetadata]
    feature_parts: dict[LayerKey, dict[str, PartMetadata]]
    updates: dict[str, ShardUpdate]

    @property
    def changes(self) -> list[Change]:
        return [change for update in self.updates.values() for change in update.changes]

    @property
    def size(self) -> int:
        return sum(part.rows for part in self.faces_parts.values())

    @property
    def feature_bytes(self) -> int:
        """The decoded size of the stored features that it reads."""
        layers = self.feature_parts.values()
        return sum(part.feature_bytes for by_split in layers for part in by_split.values())

    def describe(self) -> dict[str, str | int]:
        return describe_shard(self.dataset, self.shard, self.faces_parts)


class TagWorker:
    """Runs `TagTask`s. A shard's features are read or computed once for all models.

    `networks` has the backbones of each dataset that keeps no features.
    """

    def __init__(
        self,
        scorers: Scorers,
        networks: Mapping[str, FeatureNetworks],
        writer: StoreWriter,
        context: WorkerContext,
    ) -> None:
        self._scorers, self._writer, self._context = scorers, writer, context
        self._pipelines = {
            dataset: FacePipeline(context.device, networks=dataset_networks)
            for dataset, dataset_networks in networks.items()
        }

    def __call__(self, task: TagTask) -> StoreResult:
        output_parts = [part for split in task.faces_parts for part in self._tag_split(task, split)]
        return TaskResult(commit_shard(self._writer, output_parts, task.changes), task.size)

    def _tag_split(self, task: TagTask, split: str) -> Iterator[Part]:
        """Score one row group of faces at a time."""
        faces_part = parts.read_part(self._writer.store, task.faces_parts[split])
        faces = faces_part.table
        has_face = np.array(faces["status"].to_pylist()) == OK
        if task.dataset in self._pipelines:
            read_row_groups = self._compute_features(task, faces_part)
        else:
            read_row_groups = partial(self._read_features, task, split, faces.filter(has_face))
        outputs = [
            (self._scorers[task.dataset, model_name], output)
            for model_name, update in task.updates.items()
            for output in update.outputs
            if output.split == split
        ]
        get_stream = cache(read_row_groups)
        scores: list[list[pa.Table]] = [[] for _ in outputs]
        starts = np.flatnonzero(has_face)[parts.ROW_GROUP_SIZE :: parts.ROW_GROUP_SIZE]
        for group_has_face in np.split(has_face, starts):
            get_features = cache(lambda key: next(get_stream(key)))
            for (scorer, _), groups in zip(outputs, scores, strict=True):
                groups.append(pa.table(scorer.compute_columns(get_features, group_has_face)))
        keys = tables.select_key_columns(faces).append_column("status", faces["status"])
        for (scorer, output), groups in zip(outputs, scores, strict=True):
            table = tables.concatenate_columns(keys, pa.concat_tables(groups).combine_chunks())
            schema = tables.create_predictions_schema(scorer.kinds, scorer.classes)
            if "face_index" in faces.column_names:
                schema = tables.add_face_index(schema)
            yield Part(output.path, table.cast(schema), output.inputs)

    def _read_features(
        self, task: TagTask, split: str, faces: pa.Table, key: LayerKey
    ) -> Iterator[Floats]:
        file = parts.open_part(self._writer.store, task.feature_parts[key][split])
        assert file.read_table(["image_id"])["image_id"].equals(faces["image_id"])
        return map(tables.read_feature_matrix, file.read_batches())

    def _compute_features(
        self, task: TagTask, faces_part: Part
    ) -> Callable[[LayerKey], Iterator[Floats]]:
        pipeline, faces = self._pipelines[task.dataset], list_stored_faces(faces_part)
        assert task.source is not None
        vectors, backbones = (
            create_spools(pipeline),
            dict.fromkeys(faces, pipeline.backbones.networks),
        )
        compute_features(pipeline, task.source.get(), backbones, vectors, task, self._context)
        row_groups = list(batched((face.row_key for face in faces), parts.ROW_GROUP_SIZE))
        return lambda key: map(vectors[key].read_vectors, row_groups)
