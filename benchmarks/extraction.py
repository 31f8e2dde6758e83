"""Compare extraction, from JPEG to Parquet, with stock Ray Data and with the forward pass alone.

    python benchmarks/extraction.py --data DIR

All decode and warp LFW with its published landmarks, and write the network's default layers. The
stock pipeline runs the network eagerly in float32, with one actor on each core, at the best of
several batch sizes. Each side's timing starts when all of its actors are running.
"""

import argparse
import json
import subprocess
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import median
from typing import Any

import machine
import numpy as np
import polars as pl
import stock
import torch
from PIL import Image

from midface.config.job import BackboneSettings, Job
from midface.config.presets import apply_preset
from midface.execution.progress import ProgressReporter
from midface.execution.ray.runtime import start_private_ray, suppress_ray_logging
from midface.models.backbones import load_backbone
from midface.vision.backbones.base import Backbone
from midface.vision.engines.conversion import convert_to_openvino
from midface.vision.engines.openvino_engine import compile_for_cpu, cpu_has_bfloat16
from midface.vision.features import compute_cosines
from midface.workflow.run import run_job
from midface.workflow.scope import Scope
from midface.workflow.tasks import StoreResult

FORWARD_BATCH_SIZES = (1, 4)
FORWARD_SWEEP_SECONDS = 2
FORWARD_SECONDS = 4
LARGE_IMAGE_COUNT = 16


class BareNetwork(torch.nn.Module):
    """The network of `backbone` on normalized crops and their mirror images, without pooling."""

    def __init__(self, backbone: Backbone) -> None:
        super().__init__()
        self.network = backbone.network
        self.mirror_layer = [backbone.mirror] if isinstance(backbone.mirror, str) else []

    def forward(self, inputs: torch.Tensor) -> list[torch.Tensor]:
        return self.network(inputs, *self.mirror_layer)


def convert_bare_network(backbone: Backbone, face_count: int) -> Any:
    crop_count = 2 * face_count if backbone.mirror else face_count
    example = torch.randn(crop_count, 3, backbone.crop.height, backbone.crop.width)
    return convert_to_openvino(BareNetwork(backbone).eval(), example)


class ForwardPass:
    """The network alone on every core, in OpenVINO at its best batch size."""

    def __init__(self, backbone: Backbone) -> None:
        self.requests = {}  # By batch size, one for each core.
        for batch_size in FORWARD_BATCH_SIZES:
            model = convert_bare_network(backbone, batch_size)
            self.requests[batch_size] = [
                compile_for_cpu(model, bfloat16=cpu_has_bfloat16())
                for _ in range(machine.count_cores())
            ]
        self.best_batch_size = max(
            self.requests, key=lambda size: self.measure_rate(size, FORWARD_SWEEP_SECONDS)
        )

    def measure_rate(self, batch_size: int, seconds: float) -> float:
        """Run for `seconds`, and return the faces per second of all cores together."""

        def run_request(request: Any) -> float:
            tensor = request.get_input_tensor()
            tensor.data[:] = np.random.randn(*tensor.shape)
            start_time = time.perf_counter()
            face_count = 0
            while (elapsed_seconds := time.perf_counter() - start_time) < seconds:
                request.infer(share_outputs=True)
                face_count += batch_size
            return face_count / elapsed_seconds

        with ThreadPoolExecutor() as pool:
            return sum(pool.map(run_request, self.requests[batch_size]))


def measure_midface(directory: Path, backbone_settings: dict[str, str]) -> float:
    """Extract the dataset in `directory`, and return the faces per second."""
    dataset = {"images": "images", "labels": "labels.csv", "landmarks": "landmarks.txt"}
    settings = {"datasets": {"lfw": dataset}, "backbones": {"face": backbone_settings}}
    job = Job.parse(settings | {"store": str(directory / "store")}).resolve_paths(str(directory))
    run_job(job, Scope("align"), ProgressReporter())
    results = run_job(job, Scope("extract", force=True), ProgressReporter()).stage_logs[-1].results
    print(f"midface uses {results[0].notes[0]}")
    return get_steady_rate(results)


def get_steady_rate(results: list[StoreResult]) -> float:
    """Return a stage's faces per second, from the time at which its last actor started."""
    start_times = sorted(result.start_time for result in results)
    last_actor_start_time = start_times[machine.count_cores() - 1]
    end_time = max(result.end_time for result in results)
    return sum(result.computed_count for result in results) / (end_time - last_actor_start_time)


def measure_thingsvision(python: str, weights_path: Path, directory: Path) -> float:
    """Return thingsvision's faces per second, with a process on each core."""

    def run_process(index: int) -> float:
        script = Path(__file__).parent / "thingsvision_peer.py"
        output_directory = directory / f"thingsvision{index}"
        command = [python, script, weights_path, directory / "rows.json", output_directory]
        return float(subprocess.check_output(command, stderr=subprocess.DEVNULL).split()[-1])

    with ThreadPoolExecutor() as pool:
        return sum(pool.map(run_process, range(machine.count_cores())))


def create_dataset(
    data_directory: Path, image_count: int, directory: Path, *, large: bool
) -> stock.Rows:
    """Write the images, labels and landmarks of `image_count` LFW faces to `directory`.

    With `large`, each image has 12 megapixels. It shows one of 16 faces, enlarged eight times, on a
    grey background.
    """
    lines = (data_directory / "lfw/lfw_landmark.txt").read_text().splitlines()[:image_count]
    rows = []
    for index, (image_id, *coordinates) in enumerate(map(str.split, lines)):
        image_path = (data_directory / "lfw/lfw" / image_id).resolve()
        landmarks = np.array(coordinates, float)
        if large and index >= LARGE_IMAGE_COUNT:
            repeated_row = rows[index % LARGE_IMAGE_COUNT]
            image_path = repeated_row["path"]
            landmarks = np.array(repeated_row["landmarks"])
        elif large:
            canvas = Image.effect_noise((4000, 3000), 8).convert("RGB")
            canvas.paste(Image.open(image_path).resize((2000, 2000)))
            image_path = directory / f"{index}.jpg"
            canvas.save(image_path, quality=90)
            landmarks = 8 * landmarks
        link = directory / "images" / image_id
        link.parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to(image_path)
        rows.append({"image_id": image_id, "path": str(link), "landmarks": landmarks.tolist()})
    landmark_lines = (" ".join(map(str, [row["image_id"], *row["landmarks"]])) for row in rows)
    (directory / "landmarks.txt").write_text("\n".join(landmark_lines))
    (directory / "labels.csv").symlink_to((data_directory / "lfw/lfwa_40.csv").resolve())
    return rows


def compute_min_cosine(
    directory: Path,
    backbone: Backbone,
    expected_row_counts: tuple[int, int],
    thingsvision_rows: stock.Rows | None,
) -> float:
    """Return the minimum cosine between midface's features and a peer's, in any layer.

    Args:
        directory: Contains the output of every side.
        backbone: The network that they ran.
        expected_row_counts: The number of faces that midface and the stock pipeline extracted.
        thingsvision_rows: The rows that thingsvision extracted, or None if it did not run.
    """
    stock_features = pl.read_parquet(directory / "stock0")
    min_cosine = 1
    for layer in backbone.layers:
        features = pl.read_parquet(directory / f"store/features/*/layer={layer.name}/*/*/*.parquet")
        joined = features.join(stock_features.select("image_id", layer.name), on="image_id")
        assert (features.height, joined.height) == expected_row_counts
        actual, expected = (np.stack(joined[name].to_numpy()) for name in ("feature", layer.name))
        min_cosine = min(min_cosine, compute_cosines(actual, expected).min())
        if thingsvision_rows is not None:
            subset = pl.DataFrame(thingsvision_rows).join(
                joined, on="image_id", maintain_order="left"
            )
            expected = np.load(directory / f"thingsvision0/{layer.name}.npy")
            cosines = compute_cosines(expected, subset["feature"].to_numpy())
            min_cosine = min(min_cosine, cosines.min())
    return min_cosine


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--network")
    parser.add_argument("--weights")
    parser.add_argument("--preset")
    parser.add_argument("--large", action="store_true", help="use 12-megapixel images")
    parser.add_argument("--faces", type=int, default=6000)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--batch-sizes", type=int, nargs="+", default=[2, 4, 8, 16])
    parser.add_argument("--thingsvision", metavar="PYTHON", help="an interpreter that has it")
    arguments = parser.parse_args()
    print(machine.describe_machine())
    keys = "network", "weights", "preset"
    settings = {key: value for key in keys if (value := vars(arguments)[key])}
    loaded = load_backbone(apply_preset(BackboneSettings(**settings)))
    backbone = loaded.backbone
    with tempfile.TemporaryDirectory() as temp_path, start_private_ray(), suppress_ray_logging():
        directory = Path(temp_path)
        forward_pass = ForwardPass(backbone)
        rows = create_dataset(arguments.data, arguments.faces, directory, large=arguments.large)
        sweep_rows = rows[: len(rows) // 12]
        stock_rows = rows[: len(rows) // 3]
        sweep_rates = {
            size: stock.extract_features(backbone, sweep_rows, size, directory / f"sweep{size}")
            for size in arguments.batch_sizes
        }
        rounded_rates = {size: round(rate) for size, rate in sweep_rates.items()}
        print("Stock faces/s by batch size:", rounded_rates)
        batch_size = max(sweep_rates, key=lambda size: sweep_rates[size])
        (directory / "rows.json").write_text(json.dumps(sweep_rows))

        speedups = {}  # By peer, one for each round.
        for round_index in range(arguments.rounds):  # Sides alternate, since CPU speed drifts.
            stock_directory = directory / f"stock{round_index}"
            stock_rate = stock.extract_features(backbone, stock_rows, batch_size, stock_directory)
            rate_before = forward_pass.measure_rate(forward_pass.best_batch_size, FORWARD_SECONDS)
            midface_rate = measure_midface(directory, settings)
            rate_after = forward_pass.measure_rate(forward_pass.best_batch_size, FORWARD_SECONDS)
            peer_rates = {"stock": stock_rate, "forward pass": (rate_before + rate_after) / 2}
            if arguments.thingsvision:
                peer_rates["thingsvision"] = measure_thingsvision(
                    arguments.thingsvision, loaded.weights.file, directory
                )
            for peer, rate in peer_rates.items():
                speedups.setdefault(peer, []).append(midface_rate / rate)
            rounded_rates = {peer: round(rate, 1) for peer, rate in peer_rates.items()}
            print(f"midface {midface_rate:.0f}/s;", rounded_rates)
        medians = {peer: round(median(ratios), 2) for peer, ratios in speedups.items()}
        print("Median ratios:", medians)

        row_counts = len(rows), len(stock_rows)
        thingsvision_rows = sweep_rows if arguments.thingsvision else None
        min_cosine = compute_min_cosine(directory, backbone, row_counts, thingsvision_rows)
        print(f"Minimum cosine to a peer's features, in any layer: {min_cosine:.5f}")


if __name__ == "__main__":
    main()
