"""Time a `LabelingSession` from a batch of labels to the next suggestions, on synthetic faces.

    python -m benchmarks.labeling_latency

Each size runs in a new process, which labels 500 faces in batches of 10. The peer refits
scikit-learn's `LogisticRegression` on the same components, and takes the ten most uncertain faces.
"""

import argparse
import resource
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np

import midface
from benchmarks import machine
from tests.support.synthetic_store import write_synthetic_store

SHARD_SIZE, LATENT_WIDTH, BATCH_SIZE, BATCH_COUNT = 4000, 320, 10, 50


def measure_session(directory: Path, truth: np.ndarray) -> str:
    start_time = time.perf_counter()
    session = midface.LabelingSession(directory / "store", "Hat", labels_path=directory / "hat.csv")
    open_seconds = time.perf_counter() - start_time
    image_ids, seconds = session.suggest_faces(BATCH_SIZE)["image_id"], []
    for _ in range(BATCH_COUNT):
        labels = {name: bool(truth[int(name.removesuffix(".jpg"))]) for name in image_ids}
        start_time = time.perf_counter()
        session.add_labels(labels)
        image_ids = session.suggest_faces(BATCH_SIZE)["image_id"]
        seconds.append(time.perf_counter() - start_time)
    peak_gb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9

    from sklearn.linear_model import LogisticRegression

    state = session._get_state()
    start_time = time.perf_counter()
    peer = LogisticRegression().fit(state.components[state.train_rows], state.train_targets[0])
    np.argpartition(np.abs(peer.decision_function(state.components)), BATCH_SIZE)
    peer_seconds = time.perf_counter() - start_time
    return (
        f"opens in {open_seconds:.1f} s; a batch takes {np.median(seconds):.3f} s (at most "
        f"{max(seconds):.3f} s); peak {peak_gb:.2f} GB; peer, with no file, {peer_seconds:.3f} s"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--faces", type=int, nargs="+", default=[50_000, 1_000_000])
    parser.add_argument("--width", type=int, default=1152, help="Of each of the three layers.")
    arguments = parser.parse_args()
    print(machine.describe_machine())
    generator = np.random.default_rng(0)
    for face_count in arguments.faces:
        truth = []

        def generate_shards(face_count=face_count, truth=truth):
            for start in range(0, face_count, SHARD_SIZE):
                shape = min(SHARD_SIZE, face_count - start), LATENT_WIDTH
                latents = generator.standard_normal(shape, np.float32)
                truth.append(latents[:, :3].sum(axis=1) > 2)
                yield latents / np.sqrt(np.arange(1, LATENT_WIDTH + 1, dtype=np.float32))

        with (
            tempfile.TemporaryDirectory() as directory,
            ProcessPoolExecutor(1, get_context("spawn")) as pool,
        ):
            write_synthetic_store(Path(directory, "store"), generate_shards(), arguments.width)
            result = pool.submit(measure_session, Path(directory), np.concatenate(truth)).result()
            print(f"{face_count:,} faces: {result}", flush=True)


if __name__ == "__main__":
    main()
