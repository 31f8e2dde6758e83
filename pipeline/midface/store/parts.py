"""Encode, verify and read parts: Parquet files whose footers hold their inputs and checksum."""

import io
import json
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from midface.errors import JobError
from midface.io.hashing import compute_checksum, compute_fingerprint
from midface.io.locations import Location
from midface.probes.attribute_kinds import AttributeKind
from midface.store import layout, tables
from midface.vision.face_status import OK

# The fingerprint of each input of a part. The keys appear in messages, as in "images changed".
Inputs = dict[str, str]

ROW_GROUP_SIZE = 2048  # The most faces whose features a worker decodes or encodes at once.
MAX_READ_AHEAD_BYTES = 2**30  # Of decoded features.
_FOOTER_KEY = "midface"
_FEATURE_WRITE_BATCH_SIZE = 2**16  # In values. It encodes a fifth faster than Arrow's 1,024.


class DamagedPartError(JobError):
    """A part differs from the file that was committed."""


@dataclass(frozen=True)
class PartMetadata:
    """A part's entry in the index. The field names, except `file_version`, are serialized.

    Attributes:
        path: The path relative to the store's root.
        inputs: The fingerprints of the inputs that the part was computed from.
        digest: The checksum of the data pages, row keys and column names.
        rows: The number of rows.
        columns: The column names.
        width: The length of each feature vector, or 0 if the part has no features.
        failures: The number of rows with each status other than "ok".
        file_version: The version of the stored file, or "" if the part is not committed yet.
        kinds: In labels and predictions, the kind of each attribute that is not binary.
        classes: In predictions, the classes of each categorical attribute.
    """

    path: str
    inputs: Inputs
    digest: str
    rows: int
    columns: list[str]
    width: int = 0
    failures: dict[str, int] = field(default_factory=dict)
    file_version: str = ""
    kinds: dict[str, AttributeKind] = field(default_factory=dict)
    classes: dict[str, list[str]] = field(default_factory=dict)

    @property
    def feature_bytes(self) -> int:
        """The size of its decoded features."""
        return self.rows * self.width * np.dtype(np.float32).itemsize


@dataclass(frozen=True)
class Part:
    """The contents of a part.

    Attributes:
        path: The path relative to the store's root.
        table: The rows.
        inputs: The fingerprints of the inputs that the part was computed from.
        row_keys: A fingerprint for each row, so that a rerun can reuse the unchanged rows.
    """

    path: str
    table: pa.Table
    inputs: Inputs
    row_keys: Sequence[str] = ()


@dataclass(frozen=True)
class LazyPart:
    """A `Part` whose rows are produced as it is encoded, in at least one row group."""

    path: str
    read_row_groups: Callable[[], Iterable[pa.Table]]
    inputs: Inputs
    row_keys: Sequence[str] = ()


@dataclass(frozen=True)
class VerifiedFile:
    """A part's file, whose checksum is correct."""

    metadata: PartMetadata
    parquet_file: pq.ParquetFile
    row_keys: list[str]

    def read_table(self, columns: Sequence[str] | None = None) -> pa.Table:
        """Decode `columns`, or all of them."""
        return self.parquet_file.read(columns, use_threads=False)

    def read_batches(self) -> Iterator[pa.Table]:
        """Decode ROW_GROUP_SIZE rows at a time."""
        return map(pa.table, self.parquet_file.iter_batches(ROW_GROUP_SIZE, use_threads=False))


def count_failures(parts: Iterable[PartMetadata]) -> dict[str, int]:
    """Return the number of images in `parts` without a usable face, by sorted reason."""
    counts = Counter[str]()
    for metadata in parts:
        counts += Counter(metadata.failures)
    return dict(sorted(counts.items()))


def encode_part(part: Part | LazyPart) -> tuple[bytes, PartMetadata]:
    """Return the Parquet bytes of `part`, and its metadata without a file version."""
    row_groups = iter([part.table] if isinstance(part, Part) else part.read_row_groups())
    first_table = next(row_groups)
    schema, options = first_table.schema, _select_encoding(first_table)
    buffer, failures, row_count = io.BytesIO(), Counter[str](), 0
    with pq.ParquetWriter(buffer, schema, use_dictionary=["status"], **options) as writer:
        for table in chain([first_table], row_groups):
            writer.write_table(table)
            row_count += table.num_rows
            failures.update(table["status"].to_pylist() if "status" in schema.names else ())
        del failures[OK]
        row_keys = list(part.row_keys)
        with buffer.getbuffer() as pages:
            footer = {
                "inputs": part.inputs,
                "failures": dict(failures),
                "keys": row_keys,
                "bytes": len(pages),
                "digest": _compute_digest(pages, row_keys, schema.names),
            }
        writer.add_key_value_metadata({_FOOTER_KEY: json.dumps(footer)})
    return buffer.getvalue(), _create_metadata(part.path, footer, row_count, schema)


def inspect_part(path: str, data: bytes) -> PartMetadata | None:
    """Return the metadata of the part `data` at `path`, or None if it is damaged or foreign."""
    file = verify_bytes(path, data)
    return file.metadata if file else None


def inspect_stored_part(store: Location, path: str) -> PartMetadata | None:
    """Return the metadata of the part at `path` in `store`, or None if it is missing or damaged."""
    try:
        return inspect_part(path, (store / path).read_bytes())
    except FileNotFoundError:
        return None


def read_part(store: Location, metadata: PartMetadata) -> Part:
    """Decode the result of `open_part`."""
    file = open_part(store, metadata)
    return Part(metadata.path, file.read_table(), metadata.inputs, file.row_keys)


def open_part(store: Location, metadata: PartMetadata) -> VerifiedFile:
    """Read from `store` exactly the part that `metadata` describes.

    Raises:
        DamagedPartError: The file is missing, damaged or has another digest. The directory's
            index file is deleted first, so that the next run detects and repairs the part.
    """
    file = open_part_if_valid(store, metadata.path)
    if file is None or file.metadata.digest != metadata.digest:
        invalidate_index(store, layout.parse_directory(metadata.path))
        raise DamagedPartError(
            f"{store / metadata.path} is missing, damaged or was replaced during this run. "
            "Run the job again to repair it."
        )
    return file


def read_part_if_valid(store: Location, path: str) -> Part | None:
    """Read the part at `path` in `store`, or return None if it is missing or damaged.

    The part may be stale. Its `row_keys` identify the rows that can be reused.
    """
    file = open_part_if_valid(store, path)
    if file is None:
        return None
    return Part(path, file.read_table(), file.metadata.inputs, file.row_keys)


def invalidate_index(store: Location, directory: str) -> None:
    """Delete the index file of `directory`, so that the next run verifies each of its parts."""
    (store / layout.get_index_path(directory)).remove_file()


def _select_encoding(table: pa.Table) -> dict[str, Any]:
    """Return the options of the Parquet writer for `table`."""
    if "feature" not in table.column_names:
        return {"compression": "zstd"}
    first_row = tables.read_feature_matrix(table.slice(0, 1))
    if first_row.view(np.uint16)[:, ::2].any():  # Exact values barely compress.
        return {"compression": "none", "write_statistics": ["image_id"]}
    # The two low bytes of each rounded value are zero, and this encoding makes them contiguous.
    return {
        "compression": "lz4",
        "use_byte_stream_split": ["feature.list.element"],
        "write_batch_size": _FEATURE_WRITE_BATCH_SIZE,
        "write_statistics": ["image_id"],
    }


def open_part_if_valid(store: Location, path: str) -> VerifiedFile | None:
    """Open the part at `path` in `store`, or return None if it is missing or damaged."""
    try:
        return verify_bytes(path, (store / path).read_bytes())
    except FileNotFoundError:
        return None


def verify_bytes(path: str, data: bytes) -> VerifiedFile | None:
    """Open the part `data` at `path`, or return None if it is damaged or foreign."""
    try:
        file = pq.ParquetFile(pa.BufferReader(data))
        footer = json.loads((file.metadata.metadata or {})[_FOOTER_KEY.encode()])
        pages = memoryview(data)[: footer["bytes"]]
        if _compute_digest(pages, footer["keys"], file.schema_arrow.names) != footer["digest"]:
            return None
        metadata = _create_metadata(path, footer, file.metadata.num_rows, file.schema_arrow)
        return VerifiedFile(metadata, file, footer["keys"])
    except (OSError, ValueError, KeyError, pa.ArrowException):
        return None


def _create_metadata(
    path: str, footer: dict[str, Any], row_count: int, schema: pa.Schema
) -> PartMetadata:
    kinds: dict[str, AttributeKind] = {}
    classes: dict[str, list[str]] = {}
    if layout.parse_table(path) == "labels":
        kinds = tables.parse_label_kinds(schema)
    elif layout.parse_table(path) == "predictions":
        kinds, classes = tables.parse_prediction_kinds(schema)
    return PartMetadata(
        path=path,
        inputs=footer["inputs"],
        digest=footer["digest"],
        rows=row_count,
        columns=schema.names,
        width=schema.field("feature").type.list_size if "feature" in schema.names else 0,
        failures=footer["failures"],
        kinds=kinds,
        classes=classes,
    )


def _compute_digest(pages: bytes | memoryview, row_keys: list[str], columns: list[str]) -> str:
    return compute_fingerprint(compute_checksum(pages), row_keys, columns)
