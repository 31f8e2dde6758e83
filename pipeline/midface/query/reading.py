"""Read a query's parts, and raise if they come from inconsistent runs."""

import os
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import polars as pl

from midface.errors import UnfinishedError
from midface.io.locations import Location, get_request_concurrency
from midface.io.prefetch import map_in_threads
from midface.query.inventory import check_absent_parts
from midface.query.partitions import Partitions, list_parts, select_parts
from midface.query.scan import Reader
from midface.store import layout, parts
from midface.store.index import read_index
from midface.store.parts import PartMetadata

_MAX_LOCAL_THREAD_COUNT = 4

# By table: the input whose fingerprint must be equal in all parts that agree in a partition key,
# and that key.
_CONSISTENT_INPUTS = {
    "faces": ("detector", "dataset"),
    "features": ("backbone", "backbone"),
    "predictions": ("probes", "dataset"),
}


@dataclass(frozen=True)
class PartReader:
    """A `Reader` that verifies each part's checksum, columns and input fingerprints.

    Attributes:
        store: The store's root directory.
        selection: Has the columns that each part must have, and the parts that must exist.
        expected_fingerprints: By backbone or dataset, the fingerprint that its parts must have.
            For any other, the first part that is read determines it.
        source_datasets: By dataset, the dataset or exported model whose probes tag it.
    """

    store: Location
    selection: Partitions
    expected_fingerprints: Mapping[str, str] = field(default_factory=dict)
    source_datasets: Mapping[str, str] = field(default_factory=dict)

    def __call__(
        self, partitions: Sequence[str], columns: Sequence[str]
    ) -> Iterator[tuple[str, pl.DataFrame]]:
        """Yield, for each part in `partitions`, its partition and its key columns and `columns`.

        Raises:
            UnfinishedError: A part is missing, or inconsistent with another or with the faces.
            DamagedPartError: A part fails its checksum.
        """
        paths = [path for partition in partitions for path in list_parts(self.store, partition)]
        expected_paths = select_parts(self.selection.expected_parts, partitions)
        check_absent_parts(self.store, expected_paths.difference(paths))
        # Read after the listing, so that the index has every listed shard.
        face_digests = self._read_face_digests(partitions)
        fingerprints = dict(self.expected_fingerprints)
        # While images move between splits, a shard's old and new files both exist.
        part_counts = Counter(map(_parse_shard_key, paths))
        ids_by_shard: dict[tuple[str, int], set[str]] = defaultdict(set)
        thread_count = max(
            min(os.cpu_count() or 1, _MAX_LOCAL_THREAD_COUNT),
            get_request_concurrency(self.store) // 2,
        )
        for metadata, frame in map_in_threads(
            lambda path: self._read_part(path, columns),
            paths,
            thread_count,
            estimate_bytes=lambda path: self.selection.part_bytes[layout.parse_directory(path)],
            max_bytes=parts.MAX_READ_AHEAD_BYTES,
        ):
            self._check_fingerprint(metadata, fingerprints)
            self._check_face_digest(metadata, face_digests)
            shard_key = _parse_shard_key(metadata.path)
            if part_counts[shard_key] > 1:
                image_ids = frame["image_id"].to_list()
                if not ids_by_shard[shard_key].isdisjoint(image_ids):
                    raise UnfinishedError.from_stale_path(
                        metadata.path, "has images that another split has too"
                    )
                ids_by_shard[shard_key].update(image_ids)
            yield layout.parse_partition(metadata.path), frame

    def _read_part(self, path: str, columns: Sequence[str]) -> tuple[PartMetadata, pl.DataFrame]:
        try:
            data = (self.store / path).read_bytes()
        except FileNotFoundError:
            raise UnfinishedError.from_stale_path(path, "was removed during the query") from None
        if (file := parts.verify_bytes(path, data)) is None:
            raise parts.DamagedPartError(
                f"{self.store / path} is damaged. `midface status --check` and then "
                "`midface run` repair it."
            )
        metadata = file.metadata
        sample = self.selection.samples[layout.parse_directory(path)]
        if _get_column_types(metadata) != _get_column_types(sample):
            raise UnfinishedError.from_stale_path(
                path, "has different columns from the rest of its table"
            )
        column_indices = [
            index
            for index, name in enumerate(metadata.columns)
            if index == 0 or name == "face_index" or name in columns
        ]
        if metadata.width:  # PyArrow decodes rounded features about twice as fast as Polars.
            names = [metadata.columns[index] for index in column_indices]
            return metadata, pl.DataFrame(file.read_table(names))
        return metadata, pl.read_parquet(data, columns=column_indices)

    def _read_face_digests(self, partitions: Sequence[str]) -> dict[str, dict[str, str]]:
        """Return the indexed digests of the faces that `partitions` derive from.

        The keys are the dataset and then the part's path.
        """
        datasets = {
            layout.parse_keys(partition)["dataset"]
            for partition in partitions
            if layout.parse_table(partition) in layout.TABLES_FROM_FACES
        }
        return {
            dataset: {
                metadata.path: metadata.digest
                for metadata in read_index(self.store, layout.get_faces_directory(dataset))
            }
            for dataset in datasets
        }

    def _check_fingerprint(self, metadata: PartMetadata, fingerprints: dict[str, str]) -> None:
        """Raise if the part differs from its group's entry in `fingerprints`, or add that entry."""
        table = layout.parse_table(metadata.path)
        if table not in _CONSISTENT_INPUTS:
            return
        input_name, group_key = _CONSISTENT_INPUTS[table]
        key_value = layout.parse_keys(metadata.path)[group_key]
        group = self.source_datasets.get(key_value, key_value)
        fingerprint = metadata.inputs[input_name]
        if fingerprint and fingerprints.setdefault(group, fingerprint) != fingerprint:
            raise UnfinishedError.from_stale_path(
                metadata.path, f"is from before or after a change of {input_name}"
            )

    def _check_face_digest(
        self, metadata: PartMetadata, face_digests: dict[str, dict[str, str]]
    ) -> None:
        """Raise if the part was computed from another version of its part of the faces table."""
        keys = layout.parse_keys(metadata.path)
        if not (digests := face_digests.get(keys["dataset"])):
            return
        faces_path = layout.get_part_path(
            layout.get_faces_directory(keys["dataset"]),
            layout.parse_shard(metadata.path),
            keys["split"],
        )
        if digests.get(faces_path) == metadata.inputs["faces"]:
            return
        # One task may write both parts, in which case the saved index lags behind them.
        faces = parts.inspect_stored_part(self.store, faces_path)
        if faces is None or faces.digest != metadata.inputs["faces"]:
            raise UnfinishedError.from_stale_path(
                metadata.path, "is from before its images or splits changed"
            )


def join_labels(read_features: Reader, read_labels: PartReader) -> Reader:
    """Return a reader that joins the frames of `read_features` to their labels, by face."""

    def read_joined(
        partitions: Sequence[str], columns: Sequence[str]
    ) -> Iterator[tuple[str, pl.DataFrame]]:
        previous_partition = None
        labels = pl.DataFrame()
        for partition, frame in read_features(partitions, columns):
            keys = layout.parse_keys(partition)
            if keys["split"] == "none":
                yield partition, frame
                continue
            key_columns = [name for name in ("image_id", "face_index") if name in frame]
            if partition != previous_partition:
                label_partition = layout.get_partition_directory(
                    layout.get_labels_directory(keys["dataset"]), keys["split"]
                )
                label_frames = [part for _, part in read_labels([label_partition], columns)]
                labels = pl.concat(label_frames or [frame.select(key_columns).clear()])
                previous_partition = partition
            if ("face_index" in labels) != ("face_index" in frame):
                raise UnfinishedError.from_stale_path(
                    partition, "and its labels are from before and after a change of `all_faces`"
                )
            # A labelled image may have unlabelled faces.
            joined = frame.join(labels, on=key_columns, how="left", maintain_order="left")
            has_labels = frame["image_id"].is_in(labels["image_id"].implode())
            if joined.height != frame.height or not has_labels.all():
                raise UnfinishedError.from_stale_path(
                    partition, "is from before its labels' splits changed"
                )
            yield partition, joined

    return read_joined


def _parse_shard_key(path: str) -> tuple[str, int]:
    return layout.parse_directory(path), layout.parse_shard(path)


def _get_column_types(metadata: PartMetadata) -> tuple[object, ...]:
    return metadata.columns, metadata.width, metadata.kinds, metadata.classes
