"""Run the CelebA sample as loose files, WebDataset tar files and Parquet files, locally and on S3.

    python benchmarks/shards.py DIR

DIR has the sample in CelebA's layout. `webdataset` and `datasets` write the shards, with the labels
inside them. Every run starts with no store and no cached listing, and must give the features and
scores of the first. S3 is moto's server on loopback, which runs on the same cores. The stores are
local, so every request is one for the images or their labels.
"""

import argparse
import os
import shutil
import tempfile
from pathlib import Path

import datasets
import machine
import numpy as np
import polars as pl
import s3fs
import webdataset
from interfaces import start_s3_server
from platformdirs import user_cache_path

import midface

SPLITS = ("train", "validation", "test")
LAYER = "block8"


def read_celeba(directory: Path) -> pl.DataFrame:
    """Return each image's `name`, `split` (0 to 2), `identity` and attributes."""
    _, header, *lines = (directory / "list_attr_celeba.txt").read_text().splitlines()
    frame = pl.DataFrame([line.split() for line in lines], ["name", *header.split()], orient="row")
    frame = frame.with_columns(pl.exclude("name") == "1")
    for column, name in (("split", "list_eval_partition.txt"), ("identity", "identity_CelebA.txt")):
        options = {"separator": " ", "has_header": False, "new_columns": ["name", column]}
        frame = frame.join(pl.read_csv(directory / name, **options), on="name")
    return frame.sort("name")


def write_shards(celeba: Path, output_directory: Path) -> None:
    """Write a tar file and a Parquet file for each split, below `tar` and `parquet`."""
    frame = read_celeba(celeba)
    (output_directory / "tar").mkdir()
    for code, split in enumerate(SPLITS):
        labels = frame.filter(split=code).drop("split")
        images = [
            {"path": name, "bytes": (celeba / "img_align_celeba" / name).read_bytes()}
            for name in labels.drop_in_place("name")
        ]
        with webdataset.TarWriter(str(output_directory / f"tar/{split}-000000.tar")) as writer:
            for image, record in zip(images, labels.iter_rows(named=True), strict=True):
                key = Path(image["path"]).stem
                writer.write({"__key__": key, "jpg": image["bytes"], "json": record})
        dataset = datasets.Dataset.from_dict({"image": images, **labels.to_dict(as_series=False)})
        dataset = dataset.cast_column("image", datasets.Image())
        dataset.to_parquet(output_directory / f"parquet/{split}-00000-of-00001.parquet")


def run_job(images: str, tables: dict[str, Path | str], store: Path) -> float:
    """Run a job from nothing, and return its seconds."""
    shutil.rmtree(user_cache_path("midface") / "shards", ignore_errors=True)
    flags = [f"--{key}={path}" for key, path in tables.items()]
    flags.append(f"--layers={LAYER}")
    command = ["run", "--images", images, *flags, "--name", "celeba", "--store", store]
    return machine.time_command(*machine.MIDFACE, *command)


def read_outputs(store_path: Path) -> tuple[np.ndarray, np.ndarray]:
    """Return a store's features by image id, and its test accuracies by attribute."""
    store = midface.open(store_path)
    features = store.features(LAYER).sort("image_id").collect()
    results = store.results().sort("attribute").collect()
    return features["feature"].to_numpy(), results["test_accuracy"].to_numpy()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("celeba", type=Path)
    celeba = parser.parse_args().celeba.resolve()
    image_count = read_celeba(celeba).height
    loose_tables = {
        "labels": celeba / "list_attr_celeba.txt",
        "splits": celeba / "list_eval_partition.txt",
        "identities": celeba / "identity_CelebA.txt",
    }
    datasets.disable_progress_bars()
    request_counts = start_s3_server()
    print(machine.describe_machine())
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = Path(temporary_directory)
        # A private cache, which links to the user's weights and compiled networks.
        user_cache = user_cache_path("midface")
        os.environ["XDG_CACHE_HOME"] = str(directory / "cache")
        user_cache_path("midface").mkdir(parents=True)
        for path in set(user_cache.glob("*")) - {user_cache / "shards"}:
            (user_cache_path("midface") / path.name).symlink_to(path)
        write_shards(celeba, directory)
        paths = {"loose": celeba / "img_align_celeba"}
        paths |= {name: directory / name for name in ("tar", "parquet")}
        expected = None
        for storage in ("local", "S3"):
            seconds = {}
            for name, path in paths.items():
                images = str(path) if storage == "local" else f"s3://bucket/{name}"
                if storage == "S3":
                    s3fs.S3FileSystem().put(str(path), images, recursive=True)
                request_counts.clear()
                store = directory / f"store-{storage}-{name}"
                tables = loose_tables if name == "loose" else {"labels": images}
                seconds[name] = run_job(images, tables, store)
                features, accuracies = read_outputs(store)
                expected = expected or (features, accuracies)
                print(
                    f"{storage}, {name}: {seconds[name]:.1f} s, "
                    f"{seconds[name] / seconds['loose']:.2f} of the time of loose files, "
                    f"{100 * request_counts.total() / image_count:.2f} requests for 100 images, "
                    f"mean test accuracy {accuracies.mean():.2%}",
                    flush=True,
                )
                np.testing.assert_array_equal(features, expected[0])
                np.testing.assert_array_equal(accuracies, expected[1])
    print(f"All runs have equal features and scores for {image_count:,} images.")


if __name__ == "__main__":
    main()
