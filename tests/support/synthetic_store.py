"""Write a store that has only a catalog and features, of faces that no image shows."""

import numpy as np
import pyarrow as pa

from midface.config.job import Job
from midface.io.locations import Location
from midface.models.records import BackboneRecord
from midface.store import layout, tables
from midface.store.manifest import DatasetEntry, Manifest
from midface.store.parts import Part, encode_part
from midface.store.writer import StoreWriter
from midface.vision.alignment import CROPS

LAYERS = ("block5", "block8", "block14")


def write_synthetic_store(directory, latent_shards, width=24):
    """Write a face for each row of `latent_shards`. Its id is its number, as in "7.jpg".

    Each layer is a fixed random linear map of the row, to `width` values.
    """
    writer = StoreWriter.claim_store(Location(str(directory)))

    def write_part(path, table):
        writer.write_files({path: encode_part(Part(path, table, {"backbone": "synthetic"}))[0]})

    catalog = {"image_id": [], "shard": []}
    for shard, latents in enumerate(latent_shards):
        start = len(catalog["image_id"])
        image_ids = [f"{number}.jpg" for number in range(start, start + len(latents))]
        catalog["image_id"] += image_ids
        catalog["shard"] += [shard] * len(latents)
        for seed, layer in enumerate(LAYERS):
            mixing = np.random.default_rng(seed).standard_normal((latents.shape[1], width))
            values = latents.astype(np.float32) @ mixing.astype(np.float32)
            features = pa.FixedSizeListArray.from_arrays(values.ravel(), width)
            layer_directory = layout.get_features_directory("face", layer, "faces")
            table = pa.table([image_ids, features], schema=tables.create_features_schema(width))
            write_part(layout.get_part_path(layer_directory, shard, "none"), table)
    face_count = len(catalog["image_id"])
    catalog |= {"split": ["none"] * face_count, "person": [None] * face_count}
    catalog_path = layout.get_part_path(layout.get_catalog_directory("faces"), 0)
    write_part(catalog_path, pa.table(catalog, schema=tables.CATALOG))

    job = Job(store=str(directory), datasets={"faces": {"images": str(directory / "images")}})
    text_fields = dict.fromkeys(["sha256", "source", "terms", "recipe"], "synthetic")
    crop = CROPS["head"]
    record = BackboneRecord(settings={}, crop=crop, layers=LAYERS, embedding=None, **text_fields)
    entry = DatasetEntry(
        images={"none": face_count}, failures={}, backbones={"face": record}, detector=None
    )
    manifest = Manifest(datasets={"faces": entry}, job=job, versions={})
    writer.write_files({layout.MANIFEST: manifest.model_dump_json().encode()})
    return directory
