"""Fit the detector's human probe, and write it into the package.

    python benchmarks/fit_human_probe.py --data DIR --scenes DIR --people DIR

The examples are the candidates that reach verification. The negatives come from `--scenes`, which
must contain no human face. The positives are the subjects of CelebA's train split and of drawings,
and the faces that the detector accepts in `--people`, which has everyday photos.
"""

import argparse
import json
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path
from unittest import mock

import numpy as np
import torch
from PIL import Image, ImageEnhance, ImageOps
from robustness import list_celeba_photos, load_images
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import GroupKFold, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from midface.config.job import AlignSettings
from midface.demo.drawings import draw_face
from midface.models.detectors import load_detector
from midface.vision.decoding import DecodedImage
from midface.vision.detection import search, verification
from midface.vision.detection.candidates import Candidate
from midface.vision.detection.detector import Detector, DetectorNetwork
from midface.vision.detection.human_probe import POOLING_SIDE, PROBE_PATH, HumanProbe
from midface.vision.detection.views import render_view

PORTRAIT_COUNT, DEGRADED_COUNT, DRAWING_COUNT = 22_000, 2_500, 300
FIRST_DRAWING_SEED = 5_000  # The demo and the tests use lower seeds.
SCENE_SIDES = (256, 700)
MIN_LOGIT = -2
DOUBTFUL_LOGITS = (1, 7)
CENTRE_CELL = 3  # of the 7x7 feature map of a verification view
REGULARIZATION = 33


def list_verified_candidates(
    detector: Detector, image: DecodedImage, *, all_faces: bool
) -> list[Candidate]:
    """Return the candidates that `detector` verifies in `image`, accepted or not, best first."""
    candidates = []

    def record_candidates(*arguments):
        verified = yield from verification.verify_candidates(*arguments)
        candidates.extend(face for face in verified if face.logit > MIN_LOGIT)
        return verified

    with mock.patch.object(search, "verify_candidates", record_candidates):
        detector([image], all_faces=all_faces)
    return sorted(candidates, key=lambda face: -face.logit)


def is_portrait_subject(face: Candidate, size: tuple[int, int]) -> bool:
    offset = np.abs(face.points[:2].mean(axis=0) - np.divide(size, 2)).max()
    return offset < 0.2 * min(size) and face.side > 0.25 * min(size)


def degrade_images(images: Iterable[Image.Image]) -> Iterator[Image.Image]:
    """Yield each image small, and some of them grey or dark."""
    rng = np.random.default_rng(0)
    for image in images:
        image = ImageOps.scale(image, rng.uniform(0.25, 0.6))
        if rng.random() < 0.3:
            image = image.convert("L").convert("RGB")
        if rng.random() < 0.4:
            image = ImageEnhance.Brightness(image).enhance(rng.uniform(0.3, 0.8))
        yield image


def generate_examples(
    data_directory: Path, scene_directory: Path, people_directory: Path
) -> Iterator[tuple[str, list[Image.Image]]]:
    """Yield the kind of each source image, and its variants."""
    for kind, directory in (("scene", scene_directory), ("people", people_directory)):
        for image in load_images(sorted(directory.iterdir())):
            mirrored = ImageOps.mirror(image)
            yield kind, [image, *(ImageOps.contain(mirrored, (side, side)) for side in SCENE_SIDES)]
    paths = list_celeba_photos(data_directory, "train")
    seeds = range(FIRST_DRAWING_SEED, FIRST_DRAWING_SEED + DRAWING_COUNT)
    for portrait in chain(
        load_images(paths[:PORTRAIT_COUNT]),
        degrade_images(load_images(paths[PORTRAIT_COUNT:][:DEGRADED_COUNT])),
        (draw_face(np.random.default_rng(seed)).image for seed in seeds),
    ):
        yield "portrait", [portrait]


@torch.inference_mode()
def compute_features(module: torch.nn.Module, pixels: np.ndarray) -> np.ndarray:
    """Return `(3, channel_count)`, for a view as it is, mirrored, and grey.

    With grey copies of both classes, the probe cannot rely on the colour of skin alone.
    """
    grey = np.asarray(Image.fromarray(pixels).convert("L").convert("RGB"))
    batch = torch.from_numpy(np.stack([pixels, pixels[:, ::-1], grey]))
    *_, maps = module.network.body(module.normalise(batch)).values()
    cells = slice(CENTRE_CELL - POOLING_SIDE // 2, CENTRE_CELL + POOLING_SIDE // 2 + 1)
    return maps[:, :, cells, cells].mean(dim=(2, 3)).numpy()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--scenes", type=Path, required=True)
    parser.add_argument("--people", type=Path, required=True)
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    loaded = load_detector(settings := AlignSettings())
    network = DetectorNetwork.from_module_factory(loaded.load_module)  # It has no probe.
    detector = Detector(network, "cpu", size=settings.size, min_score=settings.min_score)

    rows = []
    examples = generate_examples(arguments.data, arguments.scenes, arguments.people)
    for source_index, (kind, variants) in enumerate(examples):
        for image in map(DecodedImage, variants):
            faces = list_verified_candidates(detector, image, all_faces=kind == "people")
            if kind == "people":
                faces = [face for face in faces if verification.compute_score(face.logit) >= 0.5]
            elif kind == "portrait":
                faces = [face for face in faces if is_portrait_subject(face, image.size)][:1]
            for face in faces:
                pixels = render_view(image, verification.create_face_view(face)).pixels
                for vector in compute_features(loaded.load_module(), pixels):
                    rows.append((vector, kind != "scene", source_index, face.logit))
    features, labels, sources, logits = map(np.array, zip(*rows, strict=True))

    scaler = StandardScaler()
    classifier = LogisticRegression(alpha=REGULARIZATION, class_weight="balanced", max_iter=500)
    pipeline = make_pipeline(scaler, classifier)
    human_logits = cross_val_predict(
        pipeline, features, labels, groups=sources, cv=GroupKFold(), method="decision_function"
    )
    is_doubtful = (logits > DOUBTFUL_LOGITS[0]) & (logits < DOUBTFUL_LOGITS[1])
    for name, values in (("probe", human_logits), ("detector", logits)):
        auc = roc_auc_score(labels[is_doubtful], values[is_doubtful])
        print(f"Cross-validated AUC of the {name} on doubtful candidates: {auc:.3f}")
    pipeline.fit(features, labels)
    weights = classifier.coef_[0] / scaler.scale_
    bias = float(classifier.intercept_[0] - weights @ scaler.mean_)
    probe = HumanProbe(
        loaded.weights.sha256, weights.astype(float).round(4).tolist(), round(bias, 4)
    )
    PROBE_PATH.write_text(json.dumps(vars(probe)) + "\n")


if __name__ == "__main__":
    main()
