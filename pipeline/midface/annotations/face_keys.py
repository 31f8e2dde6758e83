"""Name a face with one string, for code that treats datasets with and without `all_faces` alike."""

import polars as pl


def compute_face_keys(rows: pl.DataFrame) -> pl.Series:
    """Return `face_key`: "IMAGE_ID#FACE_INDEX", or the image id if `rows` has no `face_index`."""
    if "face_index" not in rows:
        return rows["image_id"].alias("face_key")
    return rows.select(face_key=pl.format("{}#{}", "image_id", "face_index")).to_series()
