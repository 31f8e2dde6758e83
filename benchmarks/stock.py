"""The stock pipeline: pyfacer's RetinaFace, eager float32 in Ray Data, and LinearSVC in Tune."""

import importlib.util
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import machine
import numpy as np
import polars as pl
import torch
from PIL import Image

from midface.vision.alignment import create_patch
from midface.vision.backbones.base import Backbone
from midface.vision.checkpoints import read_tensors
from midface.vision.detection.candidates import compute_prominence
from midface.vision.detection.detector import Detection
from midface.vision.pooled_layers import PooledLayers

Rows = list[dict[str, Any]]


class Pyfacer:
    """pyfacer's RetinaFace on MobileNet, with the weights at `weights_path`."""

    def __init__(self, weights_path: Path, device: str = "cpu") -> None:
        # This skips the package's __init__, which imports its face parsers and plotting.
        spec = importlib.util.find_spec("facer")
        assert spec, "pyfacer is not installed. See benchmarks/requirements.txt."
        sys.modules["facer"] = importlib.util.module_from_spec(spec)
        from facer.face_detection import RetinaFaceDetector

        # pyfacer loads as data only, which PyTorch does not support for the published file's legacy
        # format. `read_tensors` accepts that format only for a file with a pinned SHA-256.
        with tempfile.TemporaryDirectory() as directory:
            converted_path = f"{directory}/weights.pt"
            torch.save(read_tensors(weights_path, "RetinaFace"), converted_path)
            self.detector = RetinaFaceDetector("mobilenet", converted_path, threshold=0.5)
        self.detector.to(device)
        self.device = device

    @torch.inference_mode()
    def __call__(self, images: Sequence[Image.Image | np.ndarray]) -> list[np.ndarray | None]:
        """Return the landmarks of each image's most prominent face, or None if it has no face."""
        # Channels stay last in memory, which is faster.
        pixels = torch.from_numpy(np.stack(images)).to(self.device).permute(0, 3, 1, 2)
        outputs = {key: value.cpu().numpy() for key, value in self.detector(pixels).items()}
        columns = (outputs[key] for key in ("image_ids", "rects", "points", "scores"))
        image_detections = [[] for _ in images]
        for image_index, box, landmarks, score in zip(*columns, strict=True):
            image_detections[image_index].append(Detection(box, landmarks, score))
        size = pixels.shape[3], pixels.shape[2]
        return [
            max(detections, key=lambda face: compute_prominence(face.box, size)).landmarks
            if detections
            else None
            for detections in image_detections
        ]


def extract_features(
    backbone: Backbone,
    rows: Rows,
    batch_size: int,
    output_directory: Path,
    detector_weights: Path | None = None,
) -> float:
    """Write the features of `rows` to `output_directory` with Ray Data.

    Args:
        backbone: The network to run.
        rows: Each has an `image_id` and a `path` and, without `detector_weights`, `landmarks`.
        batch_size: The number of faces in a forward pass.
        output_directory: Receives the Parquet files.
        detector_weights: If set, pyfacer detects the landmarks with these weights.

    Returns:
        The faces per second, from the time when all actors are ready.
    """
    import ray.cloudpickle
    import ray.data

    ray.cloudpickle.register_pickle_by_value(sys.modules[__name__])
    ray.data.DataContext.get_current().enable_progress_bars = False

    class ExtractionActor:
        def __init__(self) -> None:
            torch.set_num_threads(1)
            self.model = PooledLayers(backbone).eval()
            self.detector = Pyfacer(detector_weights) if detector_weights else None
            self.ready_time = time.time()

        def __call__(self, batch: dict[str, Any]) -> dict[str, Any]:
            images = [Image.open(path).convert("RGB") for path in batch["path"]]
            landmarks: Any = self.detector(images) if self.detector else batch["landmarks"]
            face_indices = [index for index, points in enumerate(landmarks) if points is not None]
            crops = np.stack(
                [
                    create_patch(images[index], landmarks[index], backbone.crop).warp()
                    for index in face_indices
                ]
            )
            with torch.inference_mode():
                features = torch.cat([*map(self.model, torch.from_numpy(crops).split(batch_size))])
            layer_features = features.split([layer.width for layer in backbone.layers], dim=1)
            layer_columns = {
                layer.name: values.numpy()
                for layer, values in zip(backbone.layers, layer_features, strict=True)
            }
            return {
                "image_id": batch["image_id"][face_indices],
                "ready_time": [self.ready_time] * len(face_indices),
                **layer_columns,
            }

    # Each actor leaves 0.1 CPU unreserved, so that the write tasks can run concurrently.
    pool = ray.data.ActorPoolStrategy(size=machine.count_cores())
    items = ray.data.from_items(rows, override_num_blocks=max(4, len(rows) // 128))
    dataset = items.map_batches(
        ExtractionActor, batch_size=max(16, batch_size), compute=pool, num_cpus=0.9
    )
    dataset.write_parquet(
        str(output_directory),
        ray_remote_args={"num_cpus": 0.1},
        compression="none",
        use_dictionary=False,
    )
    end_time = time.time()
    ready_times = pl.read_parquet(output_directory, columns=["ready_time"])["ready_time"]
    return len(rows) / (end_time - max(ready_times))


def fit_probes(
    rows: pl.DataFrame,
    attributes: list[str],
    layers: list[str],
    c_path: list[float],
    tune_directory: Path,
) -> float:
    """Return the mean test accuracy of each attribute's best layer.

    A trial tries each C with one fold of train held out, and refits the best C on all of train.
    """
    import ray
    from ray import tune
    from sklearn.svm import LinearSVC

    train, test = rows.filter(split="train"), rows.filter(split="test")
    is_held_out = (train["fold"] == 0).to_numpy()
    matrix_refs = {}
    for layer in layers:
        train_features, test_features = (
            np.stack(split[layer].to_numpy()).astype(np.float64) for split in (train, test)
        )
        mean = train_features.mean(axis=0)
        scale = train_features.std(axis=0).clip(min=1e-9) * train_features.shape[1] ** 0.5
        train_features = (train_features - mean) / scale
        test_features = (test_features - mean) / scale
        fit_features, val_features = train_features[~is_held_out], train_features[is_held_out]
        matrix_refs[layer] = ray.put((fit_features, val_features, train_features, test_features))
    labels = {name: (train[name].to_numpy(), test[name].to_numpy()) for name in attributes}

    def run_trial(config: dict[str, str], labels: dict[str, Any]) -> dict[str, float]:
        matrices = ray.get(matrix_refs[config["layer"]])
        fit_features, val_features, train_features, test_features = matrices
        train_labels, test_labels = labels[config["attribute"]]
        val_accuracy = {}
        for c in c_path:
            model = LinearSVC(C=c, dual=True).fit(fit_features, train_labels[~is_held_out])
            val_accuracy[c] = model.score(val_features, train_labels[is_held_out])
        best_c = max(val_accuracy, key=lambda c: val_accuracy[c])
        model = LinearSVC(C=best_c, dual=True).fit(train_features, train_labels)
        return {"val": val_accuracy[best_c], "test": model.score(test_features, test_labels)}

    results: Any = tune.Tuner(
        tune.with_parameters(run_trial, labels=labels),
        param_space={"attribute": tune.grid_search(attributes), "layer": tune.grid_search(layers)},
        tune_config=tune.TuneConfig(reuse_actors=True, max_concurrent_trials=machine.count_cores()),
        run_config=tune.RunConfig(storage_path=str(tune_directory), verbose=0),
    ).fit()
    scores = pl.DataFrame(
        {"val": result.metrics["val"], "test": result.metrics["test"]} | result.config
        for result in results
    )
    return scores.sort("val").group_by("attribute").last()["test"].to_numpy().mean()
