"""Read what the driver needs from a dataset's faces table."""

from collections.abc import Sequence
from itertools import chain

import polars as pl
import pyarrow as pa
import pyarrow.compute as pc

from midface.annotations.face_keys import compute_face_keys
from midface.io.locations import Location, get_request_concurrency
from midface.io.prefetch import map_in_threads
from midface.store import layout, parts, tables
from midface.store.parts import PartMetadata
from midface.vision.face_status import OK


def list_missing_faces(
    store: Location, faces_parts: Sequence[PartMetadata], labelled_faces: pl.DataFrame
) -> list[str]:
    """Return the keys of those `labelled_faces` whose image is in `faces_parts` without them."""
    faces_parts = [part for part in faces_parts if part.failures or "face_index" in part.columns]
    faces = read_faces(store, faces_parts, labelled_faces)
    rows = labelled_faces.join(faces, on="image_id", how="semi", maintain_order="left")
    rows = rows.join(faces.filter(status=OK), on="face_key", how="anti", maintain_order="left")
    return rows["face_key"].to_list()


def read_image_hashes(
    store: Location, faces_parts: Sequence[PartMetadata], images: pl.DataFrame
) -> pl.DataFrame:
    """Return `image_id` and `picture`, the perceptual hash, of those `images` that have a face."""
    subjects = read_faces(store, faces_parts, images).filter(status=OK, face_index=0)
    return subjects.select("image_id", picture="look")


def read_faces(
    store: Location, faces_parts: Sequence[PartMetadata], images: pl.DataFrame
) -> pl.DataFrame:
    """Return the rows of `images` in `faces_parts`, each with its `face_index` and `face_key`.

    `images` has `image_id` and `shard`. No other image's rows stay in memory.
    """
    images_by_shard = images["shard", "image_id"].partition_by("shard", as_dict=True)

    def read_rows(part: PartMetadata) -> pa.Table:
        table = parts.read_part(store, part).table
        image_ids = images_by_shard[layout.parse_shard(part.path),]["image_id"].to_arrow()
        return table.filter(pc.is_in(table["image_id"], image_ids))

    used_parts = [
        part for part in faces_parts if (layout.parse_shard(part.path),) in images_by_shard
    ]
    stored_tables = map_in_threads(read_rows, used_parts, get_request_concurrency(store))
    frames = []
    for table in chain([tables.FACES.empty_table()], stored_tables):
        rows = pl.DataFrame(table)
        face_index = pl.col("face_index") if "face_index" in rows else pl.lit(0, pl.Int32)
        columns = "image_id", face_index.alias("face_index"), "status", "box", "look"
        frames.append(rows.select(columns).with_columns(compute_face_keys(rows)))
    return pl.concat(frames)
