"""Measure what leaks through a generated split without identities, and time the grouping.

    python benchmarks/grouping.py --data DIR

It copies LFW under shuffled names, and gives each person one random value of each of 20 labels.
"""

import argparse
import shutil
import tempfile
import time
from pathlib import Path

import faiss
import machine
import numpy as np
import polars as pl

import midface
from midface.annotations.splits import assign_splits
from midface.probes.grouping import UNASSIGNED, FaceEmbeddings, find_groups, find_matches

ATTRIBUTE_COUNT = 20
HASH_COUNT = 30
FACE_COUNTS = (10_000, 100_000)
FACES_PER_PERSON = 5


def write_anonymous_dataset(lfw_directory: Path, directory: Path) -> pl.DataFrame:
    """Write `images/` and `labels.csv`, and return each image's true `person`."""
    rng = np.random.default_rng(0)
    paths = sorted(lfw_directory.glob("*/*.jpg"))
    image_ids = [f"{index:05d}.jpg" for index in rng.permutation(len(paths))]
    (directory / "images").mkdir()
    for path, image_id in zip(paths, image_ids, strict=True):
        shutil.copyfile(path, directory / "images" / image_id)
    _, people = np.unique([path.parent.name for path in paths], return_inverse=True)
    labels = rng.integers(2, size=(ATTRIBUTE_COUNT, people.max() + 1))[:, people]
    columns = {f"Random{index}": column for index, column in enumerate(labels)}
    pl.DataFrame({"image": image_ids, **columns}).write_csv(directory / "labels.csv")
    return pl.DataFrame({"image_id": image_ids, "person": people})


def compute_leaked_fraction(people: pl.Series, splits: pl.Series) -> float:
    """Return the fraction of the test images whose person is in train."""
    is_test = splits == "test"
    return people.filter(is_test).is_in(people.filter(~is_test).to_list()).mean()


def measure_leakage(store: midface.Store, people: pl.DataFrame) -> None:
    rows = store.catalog().drop("person").collect().join(people, on="image_id")
    no_splits = rows["split"].clear(rows.height)
    image_splits = assign_splits(rows["image_id"], no_splits)
    [entry] = store.manifest.datasets.values()
    print(
        f"{entry.images['test']:,} of {rows.height:,} images are in test. Their person is in train "
        f"for {compute_leaked_fraction(rows['person'], rows['split']):.1%}, against "
        f"{compute_leaked_fraction(rows['person'], image_splits):.1%} with a split by image."
    )
    groups = rows.join(store.groups().collect(), on="image_id", maintain_order="left")["group"]
    fractions = [
        compute_leaked_fraction(rows["person"], assign_splits(f"{salt}/" + groups, no_splits))
        for salt in range(HASH_COUNT)
    ]
    print(
        f"With {HASH_COUNT} other hashes of the same groups, the mean is {np.mean(fractions):.1%} "
        f"and the maximum {max(fractions):.1%}. "
        f"The largest group has {groups.unique_counts().max():,} images."
    )
    for model in entry.list_model_names():
        choices = entry.get_choices(model).values()
        print(
            f"Random labels, {model}: mean accuracy "
            f"{np.mean([choice.val.accuracy for choice in choices]):.1%} on validation and "
            f"{np.mean([choice.test.accuracy for choice in choices]):.1%} on test"
        )


def draw_embeddings(vectors: np.ndarray, people: np.ndarray, face_count: int) -> FaceEmbeddings:
    """Draw new people, with the between-person and within-person covariances of `vectors`."""
    rng = np.random.default_rng(0)
    sizes = np.bincount(people)
    sums = np.zeros((len(sizes), vectors.shape[1]))
    np.add.at(sums, people, vectors)
    means = sums[people] / sizes[people, None]
    is_frequent = sizes[people] >= FACES_PER_PERSON
    within = np.cov((vectors - means)[is_frequent].T)
    between = np.cov((sums / np.maximum(sizes, 1)[:, None])[sizes >= FACES_PER_PERSON].T)
    centres = rng.multivariate_normal(vectors.mean(0), between, face_count // FACES_PER_PERSON)
    noise = rng.multivariate_normal(np.zeros(len(within)), within, face_count)
    drawn = (np.repeat(centres, FACES_PER_PERSON, axis=0) + noise).astype(np.float32)
    return FaceEmbeddings.from_blocks(face_count, [(rng.permutation(face_count), drawn)])


def time_grouping(embeddings: FaceEmbeddings) -> None:
    start_time = time.perf_counter()
    splits = np.full(embeddings.row_count, UNASSIGNED)
    groups = find_groups(embeddings, splits, np.empty((0, 2), np.int64))
    find_matches(embeddings, groups % 5 == 0)
    seconds = time.perf_counter() - start_time
    start_time = time.perf_counter()
    faiss.knn(embeddings.vectors, embeddings.vectors, 8, faiss.METRIC_INNER_PRODUCT)
    print(
        f"{embeddings.row_count:,} faces: grouping and matching {seconds:.1f} s, largest group "
        f"{np.bincount(groups).max():,}; one exact search {time.perf_counter() - start_time:.1f} s"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    arguments = parser.parse_args()
    print(machine.describe_machine())
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        people = write_anonymous_dataset(arguments.data / "lfw/lfw", directory)
        (directory / "job.toml").write_text(
            'store = "store"\n[datasets.lfw]\nimages = "images"\nlabels = "labels.csv"\n'
        )
        midface.run(directory / "job.toml")
        store = midface.open(directory / "store")
        measure_leakage(store, people)
        rows = store.features("embedding").collect().join(people, on="image_id")
    vectors = rows["feature"].to_numpy()
    vectors = vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
    for face_count in FACE_COUNTS:
        time_grouping(draw_embeddings(vectors, rows["person"].to_numpy(), face_count))


if __name__ == "__main__":
    main()
