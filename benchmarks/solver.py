"""Compare the block solver with LinearSVC and the LIBLINEAR package, on the same layer and cores.

    python benchmarks/solver.py runs/celeba --layer block8

Each peer fits one attribute on each core, and converting its input is not timed. All try two
attributes at their default tolerance, and the fastest then fits every attribute. So does
LIBLINEAR's primal solver, at a tolerance that gives the same solutions as the block solver.
"""

import argparse
import ctypes
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import machine
import numpy as np
import polars as pl
import torch
from liblinear import liblinear, liblinearutil
from numpy.typing import NDArray
from scipy.sparse import csr_matrix
from sklearn.svm import LinearSVC

from midface.config.job import FitSettings
from midface.probes.matrix import StandardizedMatrix, select_matrix_dtype
from midface.probes.svm import solve_block
from midface.vision.engines.openvino_engine import cpu_has_bfloat16

SHARD_COUNT = 40
TIGHT_TOLERANCE_OPTION = "-e 0.0005"

type Floats = NDArray[np.floating]
type Labels = NDArray[np.int8]  # 1, -1, or 0 for an unknown label.


def read_split(store_path: Path, layer: str, split: str) -> tuple[Floats, Labels]:
    """Return the features `(row_count, width)` and the labels `(attribute_count, row_count)`."""
    (partition,) = store_path.glob(f"features/*/layer={layer}/*/split={split}")
    labels = pl.read_parquet(store_path / "labels" / partition.parent.name / partition.name)
    rows = pl.read_parquet(partition).join(labels, on="image_id", maintain_order="left")
    signs = rows.drop("image_id", "feature").select((pl.all().cast(pl.Int8) * 2 - 1).fill_null(0))
    return rows["feature"].to_numpy(), np.ascontiguousarray(signs.to_numpy().T)


def fit_linearsvc(
    features: Floats, dual: bool, c_path: list[float], labels: Labels
) -> list[Floats]:
    """Return one attribute's weights for each C, with the intercept last."""
    models = (LinearSVC(C=c, dual=dual, random_state=0).fit(features, labels) for c in c_path)
    return [np.append(model.coef_, model.intercept_) for model in models]


def fit_liblinear(
    shared_problem: liblinear.problem,
    dual: bool,
    c_path: list[float],
    labels: Labels,
    options: str = "",
) -> list[Floats]:
    """Return one attribute's weights for each C. The primal solver warm-starts each C."""
    # A shallow copy, with different labels and the same feature matrix.
    problem = liblinear.problem.__new__(liblinear.problem)
    ctypes.memmove(
        ctypes.byref(problem), ctypes.byref(shared_problem), ctypes.sizeof(shared_problem)
    )
    signs = labels.astype(float)
    problem.y = signs.ctypes.data_as(ctypes.POINTER(ctypes.c_double))
    solutions = []
    for c in c_path:
        settings = liblinear.parameter(f"-s {1 if dual else 2} -c {c} -q {options}")
        if solutions and not dual:
            settings.init_sol = solutions[-1].ctypes.data_as(ctypes.POINTER(ctypes.c_double))
        liblinear.liblinear.set_print_string_function(settings.print_func)
        model = liblinearutil.toPyModel(liblinear.liblinear.train(problem, settings))
        assert model.get_labels() == [1, -1]
        solutions.append(np.array(model.w[: shared_problem.n]))
    return solutions


def time_peer(
    fit_attribute: Callable[[Labels], list[Floats]], labels: Labels
) -> tuple[Floats, float]:
    """Return the weights `(c_count, attribute_count, width + 1)` and the seconds on all cores."""
    start_time = time.perf_counter()
    with ThreadPoolExecutor(machine.count_cores()) as pool:  # Both peers release the GIL.
        weights = np.stack([*pool.map(fit_attribute, labels)], axis=1)
        return weights, time.perf_counter() - start_time


def time_block_solver(
    features: Floats, labels: Labels, c_path: list[float]
) -> tuple[Floats, float]:
    """Return the same as `time_peer`. The seconds include standardizing `features`."""
    start_time = time.perf_counter()
    shards = np.array_split(np.arange(len(features)), SHARD_COUNT)
    dtype = select_matrix_dtype(features.shape, c_path[-1], "cpu", cpu_has_bfloat16)
    is_validation = torch.zeros(len(labels)).bool()
    parts = ((indices, features[indices]) for indices in shards)
    matrix = StandardizedMatrix(parts, features.shape, dtype=dtype)
    solutions = solve_block(matrix, torch.from_numpy(labels), c_path, is_validation)
    return np.stack([solution.weights for solution in solutions]), time.perf_counter() - start_time


def compute_scores(weights: Floats, features: Floats) -> Floats:
    return weights[..., :-1].astype(np.float64) @ features.T + weights[..., -1:]


def compute_objective(
    weights: Floats, features: Floats, labels: Labels, c_path: list[float]
) -> Floats:
    """Return the L2-regularized squared hinge loss of each C and attribute."""
    hinge = np.maximum(np.abs(labels) - labels * compute_scores(weights, features), 0)
    return (weights**2).sum(-1) / 2 + np.array(c_path)[:, None] * (hinge**2).sum(-1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("store", type=Path)
    parser.add_argument("--layer", default="block8")
    parser.add_argument("--C", type=float, nargs="+", default=FitSettings().C)
    arguments = parser.parse_args()
    torch.set_num_threads(machine.count_cores())
    c_path = arguments.C
    raw_features, labels = read_split(arguments.store, arguments.layer, "train")
    print(
        f"{machine.describe_machine()}; {raw_features.shape}, {len(labels)} attributes, C {c_path}"
    )

    mean = raw_features.mean(axis=0, dtype=float)
    std = raw_features.std(axis=0, dtype=float)
    train_features, test_features = (
        (features - mean) / std / raw_features.shape[1] ** 0.5
        for features in (raw_features, read_split(arguments.store, arguments.layer, "test")[0])
    )
    problem = liblinear.problem(labels[0].astype(float), csr_matrix(train_features), bias=1)
    peers = {
        "LinearSVC dual": partial(fit_linearsvc, train_features, True, c_path),
        "LinearSVC primal": partial(fit_linearsvc, train_features, False, c_path),
        "LIBLINEAR dual": partial(fit_liblinear, problem, True, c_path),
        "LIBLINEAR primal": partial(fit_liblinear, problem, False, c_path),
    }
    sweep_seconds = {name: time_peer(peers[name], labels[5::20])[1] for name in peers}
    rounded_seconds = {name: round(seconds) for name, seconds in sweep_seconds.items()}
    print("Seconds for two attributes:", rounded_seconds)
    fastest_name = min(sweep_seconds, key=lambda name: sweep_seconds[name])
    compared_peers = {
        fastest_name: peers[fastest_name],
        f"LIBLINEAR primal, {TIGHT_TOLERANCE_OPTION}": partial(
            peers["LIBLINEAR primal"], options=TIGHT_TOLERANCE_OPTION
        ),
    }
    for name, fit_attribute in compared_peers.items():
        # The block solver's time is the median of two runs before the peer and one after it.
        block_runs = [time_block_solver(raw_features, labels, c_path) for _ in range(2)]
        peer_weights, peer_seconds = time_peer(fit_attribute, labels)
        block_runs.append(time_block_solver(raw_features, labels, c_path))
        block_weights, block_seconds = sorted(block_runs, key=lambda run: run[1])[1]
        peer_objective = compute_objective(peer_weights, train_features, labels, c_path)
        block_objective = compute_objective(block_weights, train_features, labels, c_path)
        gaps = peer_objective / block_objective - 1
        peer_decisions = compute_scores(peer_weights, test_features) > 0
        block_decisions = compute_scores(block_weights, test_features) > 0
        agreement = (block_decisions == peer_decisions).mean(-1)
        print(
            f"{name}: {peer_seconds:.0f} s, block solver {block_seconds:.1f} s, "
            f"{peer_seconds / block_seconds:.0f}x. The peer's objective is {gaps.min():+.3%} to "
            f"{gaps.max():+.3%} relative to the block solver's. Test decisions equal: "
            f"{agreement.mean():.2%}, and {agreement.min():.2%} for the worst SVM"
        )


if __name__ == "__main__":
    main()
