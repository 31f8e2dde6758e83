"""Measure the categorical and numeric probes: accuracy, agreement with scikit-learn, and speed.

    python benchmarks/probe_kinds.py runs/celeba data/lfw runs/lfw-yaw

The first argument is a finished CelebA store, which is only read. The second has `lfw/` and
`lfw_landmark.txt`. The third receives a job that predicts head yaw; a rerun reuses its features.
Converting the input of a scikit-learn peer is not timed, but midface's standardization is.
"""

import argparse
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import machine
import numpy as np
import polars as pl
import torch
from numpy.typing import NDArray
from sklearn.linear_model import LogisticRegression, Ridge, RidgeCV
from sklearn.svm import LinearSVC

import midface
from midface.config.job import FitSettings
from midface.probes.attribute_labels import CategoricalLabels
from midface.probes.fitting import fit_probes
from midface.probes.fusion import fit_blend
from midface.probes.matrix import StandardizedMatrix, select_matrix_dtype
from midface.probes.ridge import RIDGE_C_PATH, solve_ridge
from midface.probes.selection import select_best_candidate
from midface.probes.svm import Solver, solve_block
from midface.vision.engines.openvino_engine import cpu_has_bfloat16

HAIR_CLASSES = ["Black_Hair", "Blond_Hair", "Brown_Hair", "Gray_Hair"]
HAIR_LAYERS = ["block5", "block8", "block14"]
SPEED_LAYER = "block8"
SPEED_ROW_COUNT = 10_000
SVM_C_PATH = FitSettings().C
LOGISTIC_C_PATH = [1, 3, 10, 30]
RIDGE_ALPHAS = [1 / (2 * c) for c in RIDGE_C_PATH]
TIMED_TARGET_COUNT = 2
YAW_JOB = """
store = "store"

[datasets.lfw]
images = "{lfw}/lfw"
landmarks = "{lfw}/lfw_landmark.txt"
labels = "labels.csv"
identities = "folder"
numeric = ["yaw", "yaw_magnitude"]

[backbones.unmirrored]
preset = "paper"
layers = ["block4", "block8", "block14"]
mirror = false

[backbones.mirrored]
preset = "paper"
layers = ["block4", "block8", "block14"]
"""

type Floats = NDArray[np.floating]


def read_split(store: midface.Store, layer: str, split: str) -> tuple[Floats, pl.DataFrame]:
    """Return the features and the Boolean labels."""
    features, rows = store.matrix(layer, split=split, labels=True)
    return features, rows.select(pl.selectors.boolean())


def create_matrix(features: Floats, dtype: torch.dtype) -> StandardizedMatrix:
    shards = np.array_split(np.arange(len(features)), 1 + len(features) // 2048)
    blocks = ((indices, features[indices]) for indices in shards)
    return StandardizedMatrix(blocks, features.shape, dtype=dtype)


def select_svm_dtype(features: Floats) -> torch.dtype:
    return select_matrix_dtype(features.shape, SVM_C_PATH[-1], "cpu", cpu_has_bfloat16)


def standardize(train: Floats, val: Floats) -> tuple[Floats, Floats]:
    """Scale both splits as midface does, but with NumPy."""
    mean, scale = train.mean(axis=0), train.std(axis=0) * train.shape[1] ** 0.5
    return (train - mean) / scale, (val - mean) / scale


def time_call[T](function: Callable[[], T]) -> tuple[T, float]:
    start_time = time.perf_counter()
    return function(), time.perf_counter() - start_time


def time_solver(
    solver: Solver, features: Floats, dtype: torch.dtype, targets: NDArray, c_path: list[float]
) -> tuple[Floats, float]:
    """Return the weights `(c_count, target_count, width + 1)`, and the median time of 3 runs."""

    def solve_path() -> Floats:
        matrix, is_validation = create_matrix(features, dtype), torch.zeros(len(targets)).bool()
        solutions = solver(matrix, torch.from_numpy(targets), c_path, is_validation)
        return np.stack([solution.weights for solution in solutions])

    return sorted((time_call(solve_path) for _ in range(3)), key=lambda run: run[1])[1]


def compute_scores(weights: Floats, features: Floats) -> Floats:
    return weights[..., :-1] @ features.T + weights[..., -1:]


def read_hair_split(store: midface.Store, layer: str, split: str) -> tuple[Floats, NDArray]:
    """Return the features and class indices of the faces with exactly one hair colour."""
    features, labels = read_split(store, layer, split)
    has_colour = labels.select(HAIR_CLASSES).to_numpy()
    is_included = has_colour.sum(axis=1) == 1
    return features[is_included], has_colour[is_included].argmax(axis=1).astype(np.int32)


def measure_hair_colour(store: midface.Store) -> None:
    probes = {}
    for layer in HAIR_LAYERS:
        train, train_classes = read_hair_split(store, layer, "train")
        val, val_classes = read_hair_split(store, layer, "val")
        priors = (np.bincount(train_classes) / len(train)).tolist()
        labels = CategoricalLabels(train_classes, val_classes, (), HAIR_CLASSES, priors, [])
        matrix, val_blocks = (
            create_matrix(train, select_svm_dtype(train)),
            [(np.arange(len(val)), val)],
        )
        (path,) = fit_probes(matrix, val_blocks, np.zeros(len(train)), [labels], SVM_C_PATH)
        probes |= {(layer, probe.C): probe for probe in path}
    layer, c = list(probes)[select_best_candidate([probe.val for probe in probes.values()])]
    scores, blend = probes[layer, c].val, fit_blend(list(probes.values()), "accuracy")
    train, val = standardize(
        *(read_hair_split(store, layer, split)[0] for split in ("train", "val"))
    )
    logistic_accuracy = max(
        LogisticRegression(alpha=1 / c, max_iter=1000)
        .fit(train, train_classes)
        .score(val, val_classes)
        for c in LOGISTIC_C_PATH
    )
    print(
        f"Hair colour, {len(train):,} train and {len(val):,} val faces, val accuracy:\n"
        f"  best probe ({layer}, C = {c}): {scores.accuracy:.2%}\n"
        f"  fused, cross-validated on val: {blend.val.accuracy:.2%}\n"
        f"  LogisticRegression on {layer}, best of C = {LOGISTIC_C_PATH}: {logistic_accuracy:.2%}\n"
        f"  majority class: {scores.majority_accuracy:.2%}"
    )


def compare_one_vs_rest(raw_train: Floats, raw_val: Floats, labels: NDArray[np.bool_]) -> None:
    """Fit 10 attributes of 4 classes. Each is the combination of two CelebA attributes."""
    train, val = standardize(raw_train.astype(float), raw_val)
    # The most balanced attributes are paired, so that every combination occurs.
    columns = np.argsort(np.abs(labels.mean(axis=0) - 0.5))
    classes = (2 * labels[:, columns[:10]] + labels[:, columns[10:20]]).T
    is_class = (classes[:, None] == np.arange(4)[:, None]).reshape(-1, len(train))
    targets = np.where(is_class, 1, -1).astype(np.int8)
    assert is_class.any(axis=1).all()
    weights, seconds = time_solver(
        solve_block, raw_train, select_svm_dtype(raw_train), targets, SVM_C_PATH
    )

    def fit_peer_path(dual: bool, row: NDArray) -> list[LinearSVC]:
        return [LinearSVC(C=c, dual=dual, random_state=0).fit(train, row) for c in SVM_C_PATH]

    def time_peer_svm(dual: bool) -> float:
        return time_call(partial(LinearSVC(C=0.3, dual=dual).fit, train, targets[0]))[1]

    dual, core_count = min((True, False), key=time_peer_svm), machine.count_cores()
    timed_classes = classes[:core_count]
    with ThreadPoolExecutor(core_count) as pool:  # LinearSVC releases the GIL.
        paths, timed_seconds = time_call(
            lambda: [*pool.map(partial(fit_peer_path, dual), timed_classes)]
        )
    peer_seconds = timed_seconds * len(classes) / len(paths)
    expected = np.array([[model.predict(val) for model in path] for path in paths])
    scores = compute_scores(weights, val).reshape(len(SVM_C_PATH), len(classes), 4, -1)
    agreement = (scores.argmax(axis=2).swapaxes(0, 1)[: len(paths)] == expected).mean(axis=2)
    print(
        f"One-vs-rest, {len(targets)} SVMs for each of {len(SVM_C_PATH)} values of C: "
        f"{seconds:.1f} s\n"
        f"  LinearSVC (dual={dual}, the faster), an attribute on each core, scaled from "
        f"{len(paths)} of {len(classes)}: {peer_seconds:.1f} s, {peer_seconds / seconds:.1f}x\n"
        f"  equal val classes: {agreement.mean():.2%}, and {agreement.min():.2%} at worst"
    )


def compare_ridge(raw_train: Floats, raw_val: Floats, labels: NDArray[np.bool_]) -> None:
    """Regress CelebA's 40 attributes as numbers."""
    train, val = standardize(raw_train, raw_val)
    targets = labels.astype(np.float32)
    weights, seconds = time_solver(
        solve_ridge, raw_train, torch.float32, targets.T.copy(), list(RIDGE_C_PATH)
    )

    def fit_peer_path(features: Floats, values: Floats) -> list[Ridge]:
        return [Ridge(alpha, solver="cholesky").fit(features, values) for alpha in RIDGE_ALPHAS]

    _, single_seconds = time_call(
        lambda: [fit_peer_path(train, values) for values in targets.T[:TIMED_TARGET_COUNT]]
    )
    target_count = targets.shape[1]
    peer_seconds = {
        f"Ridge (Cholesky) for each target and C, scaled from {TIMED_TARGET_COUNT} targets": (
            single_seconds * target_count / TIMED_TARGET_COUNT
        ),
        "multi-output Ridge (Cholesky) for each C": time_call(
            partial(fit_peer_path, train, targets)
        )[1],
        "RidgeCV, one decomposition, with leave-one-out errors": time_call(
            partial(RidgeCV(RIDGE_ALPHAS, alpha_per_target=True).fit, train, targets)
        )[1],
    }
    print(f"Ridge, {target_count} targets and {len(RIDGE_C_PATH)} values of C: {seconds:.2f} s")
    for name, value in peer_seconds.items():
        print(f"  {name}: {value:.1f} s, {value / seconds:.1f}x")
    expected = [model.predict(val).T for model in fit_peer_path(train.astype(float), targets)]
    differences = np.abs(compute_scores(weights, val) - expected) / targets.std(axis=0)[:, None]
    print(f"  largest val difference from float64 Ridge: {differences.max():.1e} target stds")


def compute_yaw(landmarks: Floats) -> Floats:
    """Estimate yaw in degrees from landmarks `(face_count, 5, 2)`.

    The nose tip is taken to protrude by half the distance between the eyes.
    """
    eye_axes = landmarks[:, 1] - landmarks[:, 0]
    nose_offsets = landmarks[:, 2] - landmarks[:, [0, 1, 3, 4]].mean(axis=1)
    return np.degrees(
        np.arctan2(2 * (nose_offsets * eye_axes).sum(axis=1), (eye_axes**2).sum(axis=1))
    )


def measure_head_yaw(lfw: Path, output_directory: Path) -> None:
    table = pl.read_csv(lfw / "lfw_landmark.txt", separator="\t", has_header=False)
    yaw = compute_yaw(table[:, 1:].to_numpy().reshape(-1, 5, 2))
    output_directory.mkdir(parents=True, exist_ok=True)
    labels = pl.DataFrame({"image": table[:, 0], "yaw": yaw, "yaw_magnitude": np.abs(yaw)})
    labels.write_csv(output_directory / "labels.csv")
    (output_directory / "job.toml").write_text(YAW_JOB.format(lfw=lfw.absolute()))
    entry = midface.run(output_directory / "job.toml", progress=False).datasets["lfw"]
    print(f"Head yaw on LFW in degrees, {entry.images}, each backbone's best probe on val:")
    results = midface.open(output_directory / "store").results().sort("val_rmse").collect()
    for row in (
        results.unique(["attribute", "backbone"], keep="first")
        .sort("attribute", "backbone")
        .rows(named=True)
    ):
        print(
            f"  {row['attribute']}, {row['backbone']} ({row['layer']}, C = {row['C']}): test MAE "
            f"{row['test_mae']:.2f}, R² {row['test_r2']:.3f}; "
            f"predicting the mean: MAE {row['test_baseline_mae']:.2f}"
        )
    for name, choice in entry.fused.attributes.items():
        print(f"  {name}, fused: test MAE {choice.test.mae:.2f}, R² {choice.test.r2:.3f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("celeba_store", type=Path)
    parser.add_argument("lfw", type=Path)
    parser.add_argument("output_directory", type=Path)
    arguments = parser.parse_args()
    torch.set_num_threads(machine.count_cores())
    print(machine.describe_machine())
    store = midface.open(arguments.celeba_store)
    measure_hair_colour(store)
    train, labels = read_split(store, SPEED_LAYER, "train")
    val, _ = read_split(store, SPEED_LAYER, "val")
    for row_count in (SPEED_ROW_COUNT, len(train)):
        print(f"Speed and agreement on {row_count:,} rows of {SPEED_LAYER}")
        if row_count == SPEED_ROW_COUNT:  # LinearSVC would take minutes on all rows.
            compare_one_vs_rest(train[:row_count], val, labels[:row_count].to_numpy())
        compare_ridge(train[:row_count], val, labels[:row_count].to_numpy())
    measure_head_yaw(arguments.lfw, arguments.output_directory)


if __name__ == "__main__":
    main()
