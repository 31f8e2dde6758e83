"""Measure detection on face-free scenes, rotated photos, pasted faces, LFW and CelebA.

    python benchmarks/robustness.py face-free rotated pasted --data DIR --scenes DIR
    python benchmarks/robustness.py lfw celeba --data DIR --baseline OLD_CHECKOUT

`--data` contains lfw/ and celeba/, and `--scenes` contains photos without people. With
`--baseline`, that checkout runs the same measurements at the same time, in another process.
"""

import argparse
import io
import os
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import cycle
from pathlib import Path

import machine
import numpy as np
from PIL import Image, ImageOps

import midface
from midface.config.job import AlignSettings, BackboneSettings
from midface.config.presets import apply_preset
from midface.inference.batches import Face, ImageBatch
from midface.inference.pipeline import DetectorConfig, FacePipeline
from midface.models.backbones import load_backbone
from midface.models.detectors import load_detector
from midface.sources.registry import find_source
from midface.vision.decoding import DecodedImage
from midface.vision.detection.anchors import compute_iou
from midface.vision.detection.detector import Detection, Detector
from midface.vision.features import FeatureExtractor, compute_cosines

# The longer side of each scene in turn, in pixels. None keeps the original size.
SCENE_SIDES = (None, 1024, None, 256, 2048, None, 1024, None, 256, 4000)
ROTATED_PHOTO_COUNT = 100  # of each dataset
MIN_COSINE = 0.8
CANVAS_SIZES = ((1280, 960), (2000, 1500), (1280, 960), (4000, 3000))
CANVAS_COUNT = 32
GRID_SHAPE = (4, 3)  # A canvas has one face in each cell.
# The square root of the area of a pasted face's box, in pixels.
FACE_SIDES = (32, 32, 32, 32, 40, 40, 48, 48, 64, 80, 100, 120)
TYPICAL_CELEBA_BOX = (46, 64, 132, 182)  # For a portrait in which no face is detected.
MIN_IOU = 0.4
MAX_LANDMARK_ERROR = 0.5  # As a fraction of the published landmarks' extent.

SETTINGS = AlignSettings()


def detect_faces(detector: Detector, image: Image.Image, **options: bool) -> list[Detection]:
    """Detect the faces in `image`, encoded as a JPEG."""
    buffer = io.BytesIO()
    image.save(buffer, "JPEG", quality=90)
    return detector([DecodedImage(buffer.getvalue())], **options)[0]


def load_images(paths: Iterable[Path]) -> Iterable[Image.Image]:
    return (Image.open(path).convert("RGB") for path in paths)


def sample_evenly(paths: Sequence[Path], count: int) -> Sequence[Path]:
    return paths[:: max(1, len(paths) // count)][:count]


def list_celeba_photos(data_directory: Path, split: str) -> list[Path]:
    rows = (data_directory / "celeba/list_eval_partition.txt").read_text().splitlines()
    directory = data_directory / "celeba/img_align_celeba"
    split_code = str(("train", "val", "test").index(split))
    paths = (directory / name for name, code in map(str.split, rows) if code == split_code)
    return [path for path in paths if path.exists()]


def print_rate(description: str, count: int, total: int) -> None:
    origin = Path(midface.__file__).parents[2].name
    print(f"[{origin}] {description}: {count:,} of {total:,} ({count / total:.2%})", flush=True)


def measure_face_free(detector: Detector, scene_paths: Sequence[Path]) -> None:
    """Print how many scenes have a detection, and their names."""
    names = []
    for path, image, side in zip(scene_paths, load_images(scene_paths), cycle(SCENE_SIDES)):
        if detect_faces(detector, ImageOps.contain(image, (side, side)) if side else image):
            names.append(path.name)
    print_rate(f"Face-free scenes with a face {names}", len(names), len(scene_paths))


def measure_rotated(detector: Detector, photo_paths: Sequence[Path]) -> None:
    """Print how many rotated photos have the embedding of the upright photo."""
    network = load_backbone(apply_preset(BackboneSettings())).create_feature_network()
    extractor = FeatureExtractor(network, "cpu")

    def compute_embedding(image: Image.Image) -> np.ndarray | None:
        if not (faces := detect_faces(detector, image)):
            return None
        crop = DecodedImage(image).crop_face(faces[0].landmarks, network.crop)
        return extractor(crop[None])["embedding"]

    match_counts = Counter[int]()
    for image in load_images(photo_paths):
        expected = compute_embedding(image)
        for angle in (90, 180, 270):
            actual = compute_embedding(image.rotate(angle, expand=True))
            if expected is not None and actual is not None:
                match_counts[angle] += int(compute_cosines(actual, expected)[0] >= MIN_COSINE)
    for angle, count in match_counts.items():
        print_rate(f"Rotated by {angle} degrees, match upright", count, len(photo_paths))


def measure_pasted(
    detector: Detector, scene_paths: Sequence[Path], photo_paths: Sequence[Path]
) -> None:
    """Print how many portraits of mixed sizes that are pasted on scenes `all_faces` finds."""
    rng = np.random.default_rng(0)
    portraits = iter(load_images(sample_evenly(photo_paths, CANVAS_COUNT * len(FACE_SIDES))))
    found_counts, extra_count = Counter[int](), 0
    scenes = load_images(sample_evenly(scene_paths, CANVAS_COUNT))
    for scene, canvas_size in zip(scenes, cycle(CANVAS_SIZES)):
        canvas = ImageOps.fit(scene, canvas_size)
        cell_size = np.divide(canvas_size, GRID_SHAPE)
        expected_boxes = []
        for cell, side in zip(np.ndindex(GRID_SHAPE), rng.permutation(FACE_SIDES), strict=True):
            portrait = next(portraits)
            boxes = (face.box for face in detect_faces(detector, portrait))
            box = next(boxes, np.array(TYPICAL_CELEBA_BOX))
            scale = side / np.sqrt(np.prod(box[2:] - box[:2]))
            portrait = ImageOps.scale(portrait, scale, Image.Resampling.LANCZOS)
            free_space = np.maximum(cell_size - portrait.size, 0)
            offset = (cell * cell_size + rng.random(2) * free_space).astype(int)
            canvas.paste(portrait, tuple(offset.tolist()))
            expected_boxes.append((side, box * scale + np.tile(offset, 2)))
        faces = detect_faces(detector, canvas, all_faces=True)
        actual_boxes = np.array([face.box for face in faces]).reshape(-1, 4)
        extra_count += len(faces)
        for side, box in expected_boxes:
            is_found = bool((compute_iou(box, actual_boxes) >= MIN_IOU).any())
            found_counts[side] += is_found
            extra_count -= is_found
    for side, count in Counter(FACE_SIDES).items():
        print_rate(f"Pasted faces of {side} pixels found", found_counts[side], count * CANVAS_COUNT)
    description = f"Pasted faces found, with {extra_count} other detections"
    print_rate(description, found_counts.total(), len(FACE_SIDES) * CANVAS_COUNT)


def align_directory(directory: Path) -> dict[str, Face]:
    """Do an align worker's work on `directory`, and print the faces found and the CPU time."""
    network = load_detector(SETTINGS).network
    pipeline = FacePipeline(detector=DetectorConfig(lambda: network, SETTINGS), hash_images=True)
    source = find_source(str(directory))
    entries = list(source.list_images())
    start_time = time.process_time()
    faces = pipeline.process_batch(ImageBatch(source, entries)).faces
    seconds = time.process_time() - start_time
    detections = {
        entry.image_id: face
        for entry, face in zip(entries, faces, strict=True)
        if face.landmarks is not None
    }
    print_rate(
        f"{directory.name} with a face, in {seconds:.1f} CPU s", len(detections), len(entries)
    )
    return detections


def measure_lfw(lfw_directory: Path) -> None:
    """Align LFW, and print how many subjects are the face with the published landmarks."""
    faces = align_directory(lfw_directory / "lfw")
    rows = [line.split() for line in (lfw_directory / "lfw_landmark.txt").read_text().splitlines()]
    match_count = 0
    for image_id, *coordinates in rows:
        if face := faces.get(image_id):
            expected = np.array(coordinates, float).reshape(5, 2)
            error = np.linalg.norm(np.reshape(face.landmarks, (5, 2)) - expected, axis=1).mean()
            match_count += int(error < MAX_LANDMARK_ERROR * np.ptp(expected, axis=0).max())
    print_rate("LFW subjects at the published landmarks", match_count, len(rows))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    choices = ("face-free", "rotated", "pasted", "lfw", "celeba")
    parser.add_argument("measurements", nargs="+", choices=choices)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--scenes", type=Path)
    parser.add_argument("--baseline", type=Path)
    arguments = parser.parse_args()
    measurements, data_directory = arguments.measurements, arguments.data
    if not arguments.scenes and {"face-free", "pasted"} & set(measurements):
        parser.error("face-free and pasted need --scenes")
    baseline_process = None
    if arguments.baseline:
        command = [sys.executable, __file__, *measurements, "--data", data_directory]
        command += ["--scenes", arguments.scenes] if arguments.scenes else []
        environment = os.environ | {"PYTHONPATH": str(arguments.baseline / "pipeline")}
        baseline_process = subprocess.Popen(command, env=environment)

    print(machine.describe_machine())
    network = load_detector(SETTINGS).network
    detector = Detector(network, "cpu", size=SETTINGS.size, min_score=SETTINGS.min_score)
    scene_paths = sorted(arguments.scenes.iterdir()) if arguments.scenes else []
    if "face-free" in measurements:
        measure_face_free(detector, scene_paths)
    if "rotated" in measurements:
        lfw_paths = sorted(data_directory.glob("lfw/lfw/*/*.jpg"))
        for paths in (lfw_paths, list_celeba_photos(data_directory, "test")):
            measure_rotated(detector, sample_evenly(paths[1:], ROTATED_PHOTO_COUNT))
    if "pasted" in measurements:
        measure_pasted(detector, scene_paths, list_celeba_photos(data_directory, "test"))
    if "lfw" in measurements:
        measure_lfw(data_directory / "lfw")
    if "celeba" in measurements:
        align_directory(data_directory / "celeba/img_align_celeba")
    if baseline_process:
        sys.exit(baseline_process.wait())


if __name__ == "__main__":
    main()
