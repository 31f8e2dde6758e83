"""Find the test images whose person or content is also in the train or val split."""

import polars as pl


def find_overlapping_images(
    catalog: pl.DataFrame, hashes: pl.DataFrame, groups: pl.DataFrame | None
) -> dict[str, pl.DataFrame]:
    """Pair the test images of one dataset with their counterparts in train or val.

    Args:
        catalog: `image_id`, `split` and `person`.
        hashes: `image_id` and `picture`, the perceptual hash, of each face.
        groups: The dataset's groups table, if it has one.

    Returns:
        `image_id` and `counterpart`, for each kind of overlap that occurs: the same "person" by
        the identities, the same "picture" by the hash, and the same "face" by the embedding.
    """
    rows = catalog.select("image_id", "split", "person").join(
        hashes.unique("image_id", keep="first"), on="image_id", how="left", maintain_order="left"
    )
    fitting_rows = rows.filter(pl.col("split").is_in(["train", "val"]))
    pairs = {
        key: rows.filter(split="test")
        .join(fitting_rows.unique(key, keep="first"), on=key, maintain_order="left")
        .select("image_id", counterpart="image_id_right")
        for key in ("person", "picture")
    }
    if groups is not None:
        matches = groups.select("image_id", counterpart="match").drop_nulls()
        matches = matches.unique("image_id", keep="first", maintain_order=True)
        pairs["face"] = matches.join(
            pl.concat(pairs.values()), on="image_id", how="anti", maintain_order="left"
        )
    return {kind: frame for kind, frame in pairs.items() if frame.height}
