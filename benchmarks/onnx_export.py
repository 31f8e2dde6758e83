"""Compare an ONNX export with `predict`, in an environment with only onnxruntime and Pillow.

    python benchmarks/onnx_export.py accuracy face-free photos groups --data DIR --scenes DIR
    python benchmarks/onnx_export.py speed --data DIR --scenes DIR

`--data` contains lfw/ and celeba/, and `--scenes` contains photos without people. The script
exports `--model`, and creates the environment with uv.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import cycle
from pathlib import Path
from statistics import median

import machine
import numpy as np
import polars as pl
from PIL import Image, ImageOps
from robustness import SCENE_SIDES, list_celeba_photos, load_images, sample_evenly

import midface
from midface.vision.detection.anchors import compute_iou

RUNNER_PATH = Path(__file__).with_name("onnx_runner.py")
PHOTO_COUNT = 200
LARGE_PHOTO_COUNT = 40
LARGE_SIZE = (4000, 3000)
GROUP_COUNT = 4
GROUP_GRID = (4, 3)
MIN_IOU = 0.5


@dataclass(frozen=True)
class Comparison:
    """A model as a `Predictor` and as an ONNX file, with a directory for temporary files."""

    predictor: midface.Predictor
    directory: Path

    @property
    def onnx_path(self) -> Path:
        return self.directory / "model.onnx"

    @property
    def python_path(self) -> Path:
        return self.directory / "environment/bin/python"

    @property
    def thresholds(self) -> np.ndarray:
        return np.array([probe.threshold for probe in self.predictor.model.attributes.values()])

    def create_environment(self) -> None:
        uv = [sys.executable, "-m", "uv", "--quiet"]
        environment = self.python_path.parents[1]
        subprocess.run([*uv, "venv", "--python", sys.executable, environment], check=True)
        packages = ["onnxruntime", "pillow"]
        subprocess.run([*uv, "pip", "install", "--python", environment, *packages], check=True)

    def run_onnx(self, paths: Sequence[Path]) -> list[dict]:
        """Return the outputs of the file for each image."""
        command = [self.python_path, "-I", RUNNER_PATH, self.onnx_path]
        output = subprocess.check_output(command, input="\n".join(map(str, paths)), text=True)
        return list(map(json.loads, output.splitlines()))

    def run_predict(self, paths: Sequence[Path], *, all_faces: bool = False) -> list[dict]:
        """Return the result of `predict` for each image, in the form of `run_onnx`."""
        results = []
        for path in paths:
            start_time = time.perf_counter()
            table = self.predictor.predict(path, all_faces=all_faces)
            seconds = time.perf_counter() - start_time
            faces = table.filter(status="ok")
            probabilities = faces[self.predictor.attributes].rows()
            results.append(
                {
                    "seconds": seconds,
                    "boxes": faces["box"].to_list(),
                    "probabilities": probabilities,
                }
            )
        return results

    def save_images(self, images: Iterable[Image.Image]) -> list[Path]:
        directory = Path(tempfile.mkdtemp(dir=self.directory))
        paths = []
        for index, image in enumerate(images):
            paths.append(directory / f"{index}.jpg")
            image.save(paths[-1], quality=90)
        return paths


def measure_accuracy(comparison: Comparison, data_directory: Path) -> None:
    """Score each image's subject. An image with no face counts as the train split's majority."""
    _, header, *lines = (data_directory / "celeba/list_attr_celeba.txt").read_text().splitlines()
    table = pl.DataFrame(list(map(str.split, lines)), ["image", *header.split()], orient="row")

    def read_labels(paths: Sequence[Path]) -> np.ndarray:
        names = pl.DataFrame({"image": [path.name for path in paths]})
        rows = names.join(table, on="image", maintain_order="left")
        return rows[comparison.predictor.attributes].to_numpy() == "1"

    majority = read_labels(list_celeba_photos(data_directory, "train")).mean(axis=0) > 0.5
    paths = list_celeba_photos(data_directory, "test")
    decisions = []
    for name, run in (("ONNX", comparison.run_onnx), ("predict", comparison.run_predict)):
        faces = [result["probabilities"] for result in run(paths)]
        decisions.append(
            np.array([rows[0] >= comparison.thresholds if rows else majority for rows in faces])
        )
        print(
            f"{name}: {np.mean(decisions[-1] == read_labels(paths)):.3%} accuracy on "
            f"{len(paths):,} CelebA test images, {faces.count([])} of them with no face"
        )
    print(f"Equal decisions: {np.mean(decisions[0] == decisions[1]):.2%}")


def measure_face_free(comparison: Comparison, scene_paths: Sequence[Path]) -> None:
    """Count the scenes with a row. `robustness.py face-free` does the same for `predict`."""
    paths = comparison.save_images(
        ImageOps.contain(image, (side, side)) if side else image
        for image, side in zip(load_images(scene_paths), cycle(SCENE_SIDES))
    )
    results = zip(scene_paths, comparison.run_onnx(paths), strict=True)
    names = [path.name for path, result in results if result["boxes"]]
    print(f"{len(names)} of {len(paths)} face-free scenes have a row: {names}")


def create_groups(
    scene_paths: Sequence[Path], photo_paths: Sequence[Path], min_side: int, max_side: int
) -> Iterator[Image.Image]:
    """Yield scenes of `LARGE_SIZE`, each with a grid of photos from `min_side` to `max_side`."""
    rng = np.random.default_rng(0)
    photos = iter(load_images(sample_evenly(photo_paths, GROUP_COUNT * np.prod(GROUP_GRID))))
    cell_size = np.floor_divide(LARGE_SIZE, GROUP_GRID)
    for scene in load_images(sample_evenly(scene_paths, GROUP_COUNT)):
        canvas = ImageOps.fit(scene, LARGE_SIZE)
        for cell in np.ndindex(GROUP_GRID):
            side = int(rng.integers(min_side, max_side))
            offset = cell * cell_size + rng.integers(cell_size - side)
            canvas.paste(next(photos).resize((side, side)), tuple(offset.tolist()))
        yield canvas


def compare_faces(comparison: Comparison, description: str, paths: Sequence[Path]) -> None:
    """Print how the rows of the file agree with those of `predict --all-faces`."""
    expected_count = actual_count = subject_count = 0
    pairs = []
    for actual, expected in zip(
        comparison.run_onnx(paths), comparison.run_predict(paths, all_faces=True), strict=True
    ):
        actual_count += len(actual["boxes"])
        expected_count += len(expected["boxes"])
        for index, box in enumerate(expected["boxes"]):
            ious = compute_iou(np.array(box), np.reshape(actual["boxes"], (-1, 4)))
            if ious.max(initial=0) >= MIN_IOU:
                subject_count += index == ious.argmax() == 0
                pairs.append(
                    (actual["probabilities"][ious.argmax()], expected["probabilities"][index])
                )
    actual, expected = np.reshape(pairs, (-1, 2, len(comparison.thresholds))).swapaxes(0, 1)
    agreement = np.mean((actual >= comparison.thresholds) == (expected >= comparison.thresholds))
    print(
        f"{description}: {len(pairs)} of predict's {expected_count} faces, "
        f"{actual_count - len(pairs)} other rows, the same subject in {subject_count} of "
        f"{len(paths)} photos, {agreement:.2%} equal decisions, "
        f"mean probability difference {np.abs(actual - expected).mean():.4f}",
        flush=True,
    )


def measure_photos(comparison: Comparison, lfw_paths: Sequence[Path]) -> None:
    compare_faces(comparison, "LFW", sample_evenly(lfw_paths, PHOTO_COUNT))
    photos = list(load_images(sample_evenly(lfw_paths, LARGE_PHOTO_COUNT)))
    variants = {
        "LFW at 2,000 pixels": (photo.resize((2000, 2000)) for photo in photos),
        "LFW, rotated by 90 degrees": (photo.rotate(90) for photo in photos),
        "LFW, the central 150 pixels": (ImageOps.crop(photo, 50) for photo in photos),
        "LFW, the central 100 pixels": (ImageOps.crop(photo, 75) for photo in photos),
        "The same at 1,000 pixels": (
            ImageOps.crop(photo, 75).resize((1000, 1000)) for photo in photos
        ),
    }
    for description, images in variants.items():
        compare_faces(comparison, description, comparison.save_images(images))


def measure_groups(
    comparison: Comparison, lfw_paths: Sequence[Path], scene_paths: Sequence[Path]
) -> None:
    for sides in ((500, 950), (150, 500)):
        paths = comparison.save_images(create_groups(scene_paths, lfw_paths, *sides))
        compare_faces(comparison, f"Groups, photos of {sides[0]} to {sides[1]} pixels", paths)


def measure_speed(
    comparison: Comparison,
    data_directory: Path,
    lfw_paths: Sequence[Path],
    scene_paths: Sequence[Path],
) -> None:
    """Print the median time for each photo on one thread, including its decoding."""
    large_photos = load_images(sample_evenly(lfw_paths, LARGE_PHOTO_COUNT))
    cases = {
        "CelebA": sample_evenly(list_celeba_photos(data_directory, "test"), PHOTO_COUNT),
        "Face-free scenes": sample_evenly(scene_paths, LARGE_PHOTO_COUNT),
        "A portrait of 12 megapixels": comparison.save_images(
            ImageOps.pad(photo, LARGE_SIZE) for photo in large_photos
        ),
    }
    for description, paths in cases.items():
        onnx_ms, predict_ms = (
            1000 * median(result["seconds"] for result in run(paths))
            for run in (comparison.run_onnx, comparison.run_predict)
        )
        print(f"{description}: ONNX {onnx_ms:.1f} ms, predict {predict_ms:.1f} ms")
    start_time = time.perf_counter()
    comparison.run_onnx(cases["CelebA"][:1])
    print(f"One photo in a new process: ONNX {time.perf_counter() - start_time:.2f} s")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "measurements", nargs="+", choices=["accuracy", "face-free", "photos", "groups", "speed"]
    )
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--scenes", type=Path)
    parser.add_argument("--model", default="pretrained:celeba", help="It has CelebA's attributes.")
    arguments = parser.parse_args()
    measurements = set(arguments.measurements)
    if not arguments.scenes and measurements - {"accuracy", "photos"}:
        parser.error("face-free, groups and speed need --scenes.")
    scene_paths = sorted(arguments.scenes.iterdir()) if arguments.scenes else []
    lfw_paths = sorted(arguments.data.glob("lfw/lfw/*/*.jpg"))
    print(machine.describe_machine())
    with tempfile.TemporaryDirectory() as directory:
        comparison = Comparison(midface.Predictor(arguments.model, device="cpu"), Path(directory))
        comparison.create_environment()
        seconds = machine.time_command(
            *machine.MIDFACE,
            "export",
            arguments.model,
            "--format=onnx",
            "--out",
            comparison.onnx_path,
        )
        print(f"Exported {comparison.onnx_path.stat().st_size / 1e6:.1f} MB in {seconds:.0f} s")
        if "accuracy" in measurements:
            measure_accuracy(comparison, arguments.data)
        if "face-free" in measurements:
            measure_face_free(comparison, scene_paths)
        if "photos" in measurements:
            measure_photos(comparison, lfw_paths)
        if "groups" in measurements:
            measure_groups(comparison, lfw_paths, scene_paths)
        if "speed" in measurements:
            measure_speed(comparison, arguments.data, lfw_paths, scene_paths)


if __name__ == "__main__":
    main()
