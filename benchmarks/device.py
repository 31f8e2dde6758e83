"""Time the GPU path without Ray, and check it against float32 on the CPU.

    python benchmarks/device.py DIRECTORY

DIRECTORY has small JPEG portraits, which are repeated. Neither Polars nor OpenVINO is needed.
`--device cpu:0 --faces 256` runs the same code on CPU tensors. Only its host rates are meaningful.
"""

import argparse
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from itertools import batched, cycle, islice
from multiprocessing import Manager, get_context
from pathlib import Path
from threading import Barrier
from unittest.mock import patch

import machine
import numpy as np
import simplejpeg
import torch
import torchvision

from midface.config.job import AlignSettings, BackboneSettings
from midface.config.presets import apply_preset
from midface.inference.batches import FaceBatch, ImageBatch
from midface.inference.pipeline import DetectorConfig, FacePipeline
from midface.models.backbones import load_backbone
from midface.models.detectors import load_detector
from midface.probes.matrix import StandardizedMatrix, select_matrix_dtype
from midface.probes.svm import solve_block
from midface.sources.base import EncodedImage, ImageEntry
from midface.store import parts, tables
from midface.vision.decoding import DecodedImage
from midface.vision.device_images import DeviceImages
from midface.vision.engines.batching import BatchRunner
from midface.vision.features import FeatureExtractor, FeatureNetwork, compute_cosines

PARTS = ("host", "decoders", "actors", "solver", "compilation")
C_PATH = [0.03, 0.1, 0.3, 1, 3]
CELEBA_ROW_COUNT = 162_770
ATTRIBUTE_COUNT = 40
FACTOR_COUNT = 64
SHARD_ROW_COUNT = 2048
BATCH_SIZE = 384
CHECKED_FACE_COUNT = 32


@dataclass
class FileSource:
    """An `ImageSource` of local files, which does not import Polars as midface's sources do."""

    paths: list[Path]

    def list_images(self) -> Iterator[ImageEntry]:
        return (ImageEntry(str(path)) for path in self.paths)

    def read_images(self, entries: Iterable[ImageEntry], _: int) -> Iterator[EncodedImage]:
        return (EncodedImage(path, Path(path).read_bytes()) for path, *_ in entries)


def load_default_network() -> FeatureNetwork:
    return load_backbone(apply_preset(BackboneSettings())).create_feature_network()


def time_call(function: Callable[[], object], device: str) -> float:
    """Return the seconds of the third call of `function`, including its work on `device`."""
    for _ in range(3):
        start_time = time.perf_counter()
        function()
        if device == "cuda":
            torch.cuda.synchronize()
    return time.perf_counter() - start_time


def create_shard_function(device: str) -> Callable[[list[Path]], FaceBatch]:
    """Return what an actor does to a shard, up to the encoded Parquet files of its features."""
    settings = AlignSettings()
    pipeline = FacePipeline(
        device,
        detector=DetectorConfig(lambda: load_detector(settings).network, settings),
        networks={"face": load_default_network()},
        hash_images=True,
    )

    def process_shard(paths: list[Path]) -> FaceBatch:
        source = FileSource(paths)
        batch = pipeline.process_batch(ImageBatch(source, list(source.list_images())))
        image_ids = [str(paths[face.image_index]) for face in batch.faces if face.status == "ok"]
        for matrix in batch.features.values():
            table = tables.create_feature_table(image_ids, matrix)
            parts.encode_part(parts.Part("features/part.parquet", table, {}))
        return batch

    return process_shard


def run_actor(device: str, paths: list[Path], barrier: Barrier) -> float:
    torch.set_num_threads(1)
    process_shard = create_shard_function(device)
    process_shard(paths[:BATCH_SIZE])
    barrier.wait()
    start_time = time.perf_counter()
    for shard in batched(paths, SHARD_ROW_COUNT):
        process_shard(list(shard))
    return time.perf_counter() - start_time


def benchmark_actors(device: str, paths: list[Path], actor_count: int) -> None:
    """Print the throughput of `actor_count` processes that each extract all of `paths`."""
    with Manager() as manager, ProcessPoolExecutor(actor_count, get_context("spawn")) as pool:
        barrier = manager.Barrier(actor_count)
        futures = [pool.submit(run_actor, device, paths, barrier) for _ in range(actor_count)]
        seconds = max(future.result() for future in futures)
    print(
        f"{actor_count} actors: {actor_count * len(paths) / seconds:,.0f} faces/s, JPEG to Parquet"
    )


def benchmark_host(device: str, paths: list[Path]) -> None:
    """Print one core's rates without the device's work, and the agreement with float32."""

    def upload_images() -> None:
        for batch in batched(paths, BATCH_SIZE):
            images = (DecodedImage(path.read_bytes()) for path in batch)
            regions = [image.resize_region((0, 0, *image.size), image.size) for image in images]
            DeviceImages(device).upload_images(regions)

    print(
        f"Reading, decoding and uploading: {len(paths) / time_call(upload_images, device):,.0f}/s"
    )
    process_shard, run_batches = create_shard_function(device), BatchRunner.__call__
    device_seconds = []

    def time_batches(*arguments: object) -> torch.Tensor:
        start_time = time.perf_counter()
        output = run_batches(*arguments)
        if device == "cuda":
            torch.cuda.synchronize()
        device_seconds.append(time.perf_counter() - start_time)
        return output

    start_time = time.perf_counter()
    process_shard(paths)
    print(f"The first {len(paths):,} faces, with warm-up: {time.perf_counter() - start_time:.1f} s")
    with patch.object(BatchRunner, "__call__", time_batches):
        start_time = time.perf_counter()
        batch = process_shard(paths)
        host_seconds = time.perf_counter() - start_time - sum(device_seconds)
    print(f"All host work: {len(paths) / host_seconds:,.0f} faces/s")
    print(f"All device work: {len(paths) / sum(device_seconds):,.0f} faces/s")

    network = load_default_network()
    faces = [face for face in batch.faces if face.status == "ok"][:CHECKED_FACE_COUNT]
    crops = [
        DecodedImage(paths[face.image_index].read_bytes()).crop_face(face.landmarks, network.crop)
        for face in faces
    ]
    expected = network.program.create_torch_engine("cpu")(torch.tensor(np.stack(crops)))
    min_cosine = min(
        compute_cosines(actual[: len(faces)], layer.numpy()).min()
        for actual, layer in zip(
            batch.features.values(), expected.split([*network.widths.values()], 1), strict=True
        )
    )
    print(f"Minimum cosine to float32 on the CPU, in any layer: {min_cosine:.5f}")
    assert min_cosine >= 0.999


def benchmark_decoders(device: str, paths: list[Path]) -> None:
    """Compare torchvision's decoder, which is nvJPEG on a GPU, with midface's on one core."""
    files = [path.read_bytes() for path in paths]
    tensors = [torch.frombuffer(bytearray(file), dtype=torch.uint8) for file in files]
    decoders = {
        "simplejpeg, one core": lambda: [simplejpeg.decode_jpeg(file).shape for file in files],
        f"torchvision on {device}": lambda: torchvision.io.decode_jpeg(tensors, device=device),
    }
    for name, decode_files in decoders.items():
        print(f"{name}: {len(files) / time_call(decode_files, device):,.0f} images/s")


def benchmark_compilation(device: str) -> None:
    """Compare the eager backbone with `torch.compile`, which also records CUDA graphs."""
    extractor = FeatureExtractor(load_default_network(), device)
    engine, crop = extractor.engine, extractor.network.crop
    pixels = engine.upload_array(np.zeros((BATCH_SIZE, crop.height, crop.width, 3), np.uint8))
    eager_rate = BATCH_SIZE / time_call(lambda: engine(pixels), device)
    engine.module.compile(mode="reduce-overhead")
    start_time = time.perf_counter()
    compiled_rate = BATCH_SIZE / time_call(lambda: engine(pixels), device)
    print(
        f"{engine.name}: eager {eager_rate:,.0f} faces/s; compiled {compiled_rate:,.0f}, "
        f"after {time.perf_counter() - start_time:.0f} s"
    )


def generate_layer(row_count: int, width: int) -> tuple[np.ndarray, torch.Tensor]:
    """Return random features `(row_count, width)` and labels `(ATTRIBUTE_COUNT, row_count)`."""
    factors = torch.randn(row_count, FACTOR_COUNT)
    features = factors @ torch.randn(FACTOR_COUNT, width) / 8 + torch.randn(row_count, width)
    scores = factors[:, :ATTRIBUTE_COUNT] + torch.randn(row_count, ATTRIBUTE_COUNT) / 2
    thresholds = torch.linspace(0, 2.3, ATTRIBUTE_COUNT)
    return features.numpy(), (scores - thresholds).T.sign().to(torch.int8).contiguous()


def solve_layer(
    features: np.ndarray, labels: torch.Tensor, device: str, dtype: torch.dtype
) -> np.ndarray:
    """Return the weights of one SVM for each C and attribute."""
    shards = np.array_split(np.arange(len(features)), len(features) // SHARD_ROW_COUNT + 1)
    parts = ((indices, features[indices]) for indices in shards)
    matrix = StandardizedMatrix(parts, features.shape, dtype=dtype, device=device)
    solutions = solve_block(matrix, labels, C_PATH, torch.zeros(len(labels), dtype=torch.bool))
    assert all(solution.converged.all() for solution in solutions)
    return np.vstack([solution.weights for solution in solutions])


def benchmark_solver(device: str, row_count: int) -> None:
    def solve_on_device(features: np.ndarray, labels: torch.Tensor) -> np.ndarray:
        dtype = select_matrix_dtype(features.shape, C_PATH[-1], device, lambda: False)
        return solve_layer(features, labels, device, dtype)

    torch.manual_seed(0)
    features, labels = generate_layer(8000, 576)
    actual = solve_on_device(features, labels)
    expected = solve_layer(features, labels, "cpu", torch.float32)
    min_cosine = compute_cosines(actual, expected).min()
    assert min_cosine > 0.999, min_cosine
    seconds = 0.0
    for width in load_default_network().widths.values():
        features, labels = generate_layer(row_count, width)
        start_time = time.perf_counter()
        solve_on_device(features, labels)
        seconds += time.perf_counter() - start_time
    print(
        f"Solver: cosine {min_cosine:.5f}; the default job on {row_count:,} rows, {seconds:.1f} s"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--faces", type=int, default=8192, help="for each actor")
    parser.add_argument("--actors", type=int, nargs="*", default=[4, machine.count_cores()])
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
    arguments = parser.parse_args()
    device = arguments.device
    paths = list(islice(cycle(sorted(arguments.directory.rglob("*.jpg"))), arguments.faces))
    print(machine.describe_machine(), torch.cuda.get_device_name() if device == "cuda" else "")
    torch.set_num_threads(1)
    if "host" in arguments.only:
        benchmark_host(device, paths[:SHARD_ROW_COUNT])
    if "decoders" in arguments.only:
        benchmark_decoders(device, paths[:SHARD_ROW_COUNT])
    if "actors" in arguments.only:
        for actor_count in arguments.actors:
            benchmark_actors(device, paths, actor_count)
    torch.set_num_threads(machine.count_cores())
    if "solver" in arguments.only and device == "cuda":
        benchmark_solver(device, CELEBA_ROW_COUNT)
    if "compilation" in arguments.only and device == "cuda":
        benchmark_compilation(device)


if __name__ == "__main__":
    main()
