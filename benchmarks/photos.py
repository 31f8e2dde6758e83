"""Measure real faces in each image format, in tight crops, in huge images and in archives.

python benchmarks/photos.py --data DIR
"""

import argparse
import os
import shutil
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path

import machine
import numpy as np
from PIL import Image

from midface.config.job import AlignSettings, BackboneSettings
from midface.config.presets import apply_preset
from midface.models.backbones import load_backbone
from midface.models.detectors import load_detector
from midface.sources.registry import find_source
from midface.vision.decoding import DecodedImage
from midface.vision.detection.detector import Detector
from midface.vision.features import FeatureExtractor, compute_cosines

sys.path.append(str(Path(__file__).parent.parent / "tests"))
from support.image_variants import encode_image, generate_variants

FACE_COUNT = 500
MAX_LANDMARK_ERROR = 0.25  # As a fraction of the distance between the eyes.
SMALL_FACE_OFFSET = (5000, 900)

Faces = list[tuple[Image.Image, np.ndarray]]  # Images with their published `(5, 2)` landmarks.


def measure_formats(faces: Faces, detector: Detector) -> None:
    """Print each format's minimum cosine to the features of the unencoded image."""
    network = load_backbone(apply_preset(BackboneSettings())).create_feature_network()
    extractor = FeatureExtractor(network, "cpu")
    format_cosines = defaultdict(list)
    for image, _ in faces:
        large_image = image.resize((6928, 6928))
        large_variant = large_image, {"48 megapixels": encode_image(large_image, "JPEG")}
        for reference, files in (*generate_variants(image), large_variant):
            decoded_images = [DecodedImage(content) for content in (reference, *files.values())]
            crops = [
                decoded.crop_face(detections[0].landmarks, network.crop)
                for decoded, detections in zip(
                    decoded_images, detector(decoded_images), strict=True
                )
            ]
            layer_cosines = [
                compute_cosines(features[1:], features[[0] * len(files)])
                for features in extractor(np.stack(crops)).values()
            ]
            for name, cosine in zip(files, np.min(layer_cosines, axis=0), strict=True):
                format_cosines[name.partition(" orientation")[0]].append(cosine)
    for name, cosines in format_cosines.items():
        print(f"{name}: minimum cosine to the reference image, in any layer, {min(cosines):.4f}")


def compute_landmark_error(
    detector: Detector, image: Image.Image | bytes, expected: np.ndarray
) -> float:
    """Return the detected landmarks' mean distance to `expected`, or infinity without a face.

    The unit is the distance between the eyes.
    """
    (detections,) = detector([DecodedImage(image)])
    if not detections:
        return np.inf
    distance = np.linalg.norm(detections[0].landmarks - expected, axis=1).mean()
    return distance / np.linalg.norm(expected[0] - expected[1])


def measure_tight_crops(faces: Faces, detector: Detector) -> None:
    """Detect faces in squares that reach from the brow to the chin."""
    for side in (48, 112, 224, 512, 1024):
        errors = []
        for image, landmarks in faces:
            eyes_to_mouth = np.linalg.norm(landmarks[:2].mean(axis=0) - landmarks[3:].mean(axis=0))
            corner = landmarks.mean(axis=0) - eyes_to_mouth
            crop = image.resize((side, side), box=(*corner, *(corner + 2 * eyes_to_mouth)))
            expected = (landmarks - corner) * side / eyes_to_mouth / 2
            errors.append(compute_landmark_error(detector, crop, expected))
        print(
            f"Brow to chin, {side} pixels: {np.isfinite(errors).mean():.1%} of {len(faces)} "
            f"detected, {np.mean(np.array(errors) < MAX_LANDMARK_ERROR):.1%} with correct landmarks"
        )


def measure_small_faces(faces: Faces, detector: Detector) -> None:
    errors = []
    seconds = 0.0
    for image, landmarks in faces:
        canvas = Image.new("RGB", (8000, 6000), "grey")
        canvas.paste(image, SMALL_FACE_OFFSET)
        jpeg = encode_image(canvas, "JPEG")
        start_time = time.perf_counter()
        errors.append(compute_landmark_error(detector, jpeg, landmarks + SMALL_FACE_OFFSET))
        seconds += time.perf_counter() - start_time
    correct_count = np.sum(np.array(errors) < MAX_LANDMARK_ERROR)
    print(
        f"A 100-pixel face in 48 megapixels: {correct_count} of {len(faces)} with correct "
        f"landmarks, median error {np.median(errors):.1%}, {seconds / len(faces):.2f} s each"
    )


def measure_archives(image_directory: Path) -> None:
    """List, read and decode every image on one core, as a worker does.

    The tar file is read twice: before and after its conversion is cached.
    """
    with tempfile.TemporaryDirectory() as directory:
        os.environ["XDG_CACHE_HOME"] = directory
        zip_path, tar_path = (
            shutil.make_archive(f"{directory}/lfw", archive_format, image_directory)
            for archive_format in ("zip", "gztar")
        )
        for url in (str(image_directory.absolute()), zip_path, tar_path, tar_path):
            start_time = time.perf_counter()
            source = find_source(url)
            assert source, f"{url} is neither a directory nor an archive"
            for encoded in source.read_images(source.list_images()):
                assert encoded.content is not None, f"{encoded.location}: {encoded.status}"
                DecodedImage(encoded.content).check_decodable()
            print(f"{Path(url).name}: {time.perf_counter() - start_time:.1f} s")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    lfw_directory = parser.parse_args().data / "lfw"
    lines = (lfw_directory / "lfw_landmark.txt").read_text().splitlines()
    sampled_lines = lines[:: max(1, len(lines) // FACE_COUNT)][:FACE_COUNT]
    faces = []
    for image_id, *coordinates in map(str.split, sampled_lines):
        image = Image.open(lfw_directory / "lfw" / image_id).convert("RGB")
        faces.append((image, np.array(coordinates, float).reshape(5, 2)))
    settings = AlignSettings()
    network = load_detector(settings).network
    detector = Detector(network, "cpu", size=settings.size, min_score=settings.min_score)
    print(machine.describe_machine())
    measure_tight_crops(faces, detector)
    measure_small_faces(faces[::25], detector)
    measure_formats(faces[::50], detector)
    measure_archives(lfw_directory / "lfw")


if __name__ == "__main__":
    main()
