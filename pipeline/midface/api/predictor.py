"""Predict with a fitted model, and export it."""

import os
import threading
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property, partial
from typing import TYPE_CHECKING, Literal, get_args

import polars as pl
import pyarrow as pa

from midface.api.landmarks import LandmarksArgument, parse_landmarks
from midface.api.output_guard import check_output
from midface.config.job import AlignSettings, ResourceSettings
from midface.errors import InputError
from midface.execution.executor import ResourceRequest, WorkerContext
from midface.execution.factory import ExecutorKind, create_executor
from midface.execution.in_process import InProcessExecutor
from midface.execution.progress import ProgressReporter
from midface.execution.ray.cluster import Cluster
from midface.inference.batches import Landmarks
from midface.io.locations import Location
from midface.io.storage_errors import translate_full_disk
from midface.models.loading import load_feature_networks, load_recorded_detector
from midface.models.model import AttributeProbe, LayerKey, Model, ModelCard
from midface.models.pretrained import locate_model
from midface.query.priors import read_priors
from midface.sources.arguments import ArgumentSource, ImageArgument, open_arguments
from midface.store.models import find_model_and_dataset
from midface.vision.detection.detector import DetectorNetwork
from midface.vision.engines.devices import is_cuda_available
from midface.workflow.landmark_check import check_landmarks
from midface.workflow.predict import PredictWorker, create_predict_tasks, run_predict_tasks

if TYPE_CHECKING:
    from sklearn.base import BaseEstimator

ExportFormat = Literal["midface", "onnx"]

_MIN_FILES_FOR_RAY = 4000  # With fewer, Ray's workers take longer to start than they save.
_IN_PROCESS_TASK_SIZE = 1024
_IN_PROCESS_THREAD_COUNT = 2


class Predictor:
    """A fitted model. Reuse an instance, since its first prediction compiles the networks.

    Args:
        source: The path or URL of a store or of an exported model's directory, or the name of a
            pretrained model: "pretrained:celeba".
        dataset: The dataset whose probes to use, if the store has several.
        model: "best" or "fused". The default is the one that validation prefers.
        device: A PyTorch device. The default is a GPU if there is one.
        detector_size: Larger images are downscaled to this longer side, in pixels, for detection.
            The default is the model's `align.size`.
        min_score: The minimum detector confidence that counts as a face. The default is the
            model's `align.min_score`.

    Attributes:
        model: The contents of `model.json`.
        dataset: The store's dataset that the model was fitted on, or None if it has no store.

    Raises:
        InputError: There is no such model, a value is out of range, or PyTorch cannot use `device`.

    Example:
        >>> predictor = midface.Predictor("pretrained:celeba")
        >>> predictor.predict(["a.jpg", "b.jpg"]).select("image_id", "Smiling")
    """

    def __init__(
        self,
        source: str | os.PathLike[str],
        *,
        dataset: str | None = None,
        model: str | None = None,
        device: str | None = None,
        detector_size: int | None = None,
        min_score: float | None = None,
    ) -> None:
        self.source = locate_model(source)
        self.model, self.dataset = find_model_and_dataset(self.source, dataset, model)
        overrides = {"size": detector_size, "min_score": min_score}
        self._align = AlignSettings.parse(
            self.model.align.model_dump()
            | {key: value for key, value in overrides.items() if value is not None},
            "these detector settings",
        )
        self.device = device or ("cuda" if is_cuda_available() else "cpu")
        if self.device != "cpu" and not (self.device.startswith("cuda") and is_cuda_available()):
            raise InputError(f"PyTorch cannot use the device {self.device!r} here. Use the CPU.")
        self._workers: dict[bool, PredictWorker] = {}  # By whether they return the embedding.
        self._lock = threading.Lock()  # An engine runs one request at a time.

    @property
    def attributes(self) -> list[str]:
        """The names of the attributes that the model predicts."""
        return list(self.model.attributes)

    @property
    def card(self) -> ModelCard | None:
        """A pretrained model's `terms`, `data` and `test_scores`. None for any other model."""
        return self.model.card

    @cached_property
    def priors(self) -> dict[str, float]:
        """Each binary attribute's fraction of positives among the labelled training faces.

        It is empty if the model was exported without them, or its store has lost the labels.
        """
        if self.dataset is None:
            return self.model.priors
        names = [name for name, probe in self.model.attributes.items() if probe.kind == "binary"]
        return read_priors(self.source, self.dataset, names)

    def predict(
        self,
        images: ImageArgument | Iterable[ImageArgument],
        *,
        all_faces: bool = False,
        embedding: bool = False,
        landmarks: LandmarksArgument = None,
        address: str | None = None,
    ) -> pl.DataFrame:
        """Predict each attribute for each image.

        Args:
            images: One image or an iterable of them. Each is the path or URL of a file, directory
                or archive, or bytes, a binary file, a PIL image, or a uint8 RGB array of shape
                `(height, width, 3)`.
            all_faces: Return a row for every face, instead of for the most prominent one.
            embedding: Add each face's identity embedding.
            landmarks: A landmarks file, or `(image_count, 5, 2)` pixels, instead of detection.
            address: A Ray cluster among whose nodes to divide the images. Without one, no Ray
                is started.

        Returns:
            A row for each image, in order, with `image_id`, `status`, `box`, `landmarks`, `score`,
            `faces_seen`, a column for each attribute, and `tags`. An attribute's column has a
            probability, a class or a number. A categorical attribute also has `NAME_probabilities`.
            The predictions are null where `status` is not "ok".

        Raises:
            InputError: An argument is wrong, or the model's weights have changed.
        """
        tables: list[pa.Table] = []
        resources = ResourceSettings(gpus=0 if self.device == "cpu" and not address else None)
        self.stream_predictions(
            open_arguments(images),
            tables.append,
            Cluster(resources, address),
            ProgressReporter(),
            all_faces=all_faces,
            embedding=embedding,
            landmarks=landmarks,
            can_start_ray=False,
        )
        return pl.DataFrame(pa.concat_tables(tables).to_reader())  # Faster than from a table.

    __call__ = predict

    @translate_full_disk()
    def stream_predictions(
        self,
        source: ArgumentSource,
        on_table: Callable[[pa.Table], None],
        cluster: Cluster,
        reporter: ProgressReporter,
        *,
        all_faces: bool,
        embedding: bool,
        landmarks: LandmarksArgument,
        detection_flags: Sequence[str] = (),
        can_start_ray: bool = True,
    ) -> None:
        """Pass the rows of `predict` to `on_table` in batches, so they need not fit in memory.

        This is the command line's entry point, and is not part of the public API. It refuses
        `detection_flags` if no image needs the detector. Many files go to the Ray that this process
        has initialized or, if `can_start_ray`, to a private one.
        """
        points = self._read_landmarks(source, landmarks, reporter)
        if detection_flags and points and None not in points:
            raise InputError(
                f"{detection_flags[0]} has no effect, because --landmarks replaces detection for "
                "every image. Omit one of the two."
            )
        is_large = source.has_only_files and len(source) >= _MIN_FILES_FOR_RAY
        prefers_ray = is_large and (can_start_ray or cluster.is_user_provided)
        if len(source) and (cluster.address or prefers_ray):
            from midface.workflow.shard_sizes import compute_task_size

            task_size = compute_task_size(len(source))
            tasks = create_predict_tasks(source, points, task_size, all_faces=all_faces)
            networks, embedding_layer = load_feature_networks(
                self.model, self.source, embedding=embedding
            )
            detector = self._detector if None in points else None
            with cluster:
                executor = create_executor(ExecutorKind.RAY_DATA, "Predict", cluster, reporter)
                use_gpu = cluster.count_gpus() > 0
                portable_detector = detector.to_portable(gpu=use_gpu) if detector else None
                create_worker = partial(
                    PredictWorker,
                    self.model,
                    self._align,
                    {name: network.to_portable(gpu=use_gpu) for name, network in networks.items()},
                    embedding_layer,
                    lambda: portable_detector,
                )
                resources = ResourceRequest(use_gpu)
                run_predict_tasks(executor, create_worker, tasks, resources, reporter, on_table)
            return
        tasks = create_predict_tasks(source, points, _IN_PROCESS_TASK_SIZE, all_faces=all_faces)
        with self._lock:
            run_predict_tasks(
                InProcessExecutor(cluster.settings, self.device, _IN_PROCESS_THREAD_COUNT),
                partial(self._get_worker, embedding),
                tasks,
                ResourceRequest(),
                reporter,
                on_table,
            )

    def estimator(self, attribute: str) -> "BaseEstimator":
        """Return the probe of `attribute` as a fitted scikit-learn classifier or regressor.

        It takes the features of `layers(attribute)`, concatenated in that order.

        Raises:
            InputError: The model has no such attribute.
        """
        from midface.probes.estimators import create_estimator

        return create_estimator(self._get_probe(attribute).to_linear_model())

    def layers(self, attribute: str) -> list[LayerKey]:
        """Return the (backbone, layer) of each layer that the probe of `attribute` reads.

        Raises:
            InputError: The model has no such attribute.
        """
        return list(self._get_probe(attribute).to_linear_model().weights)

    def export(self, directory: str | os.PathLike[str], format: ExportFormat = "midface") -> Model:
        """Write the model with its networks, so that it needs no store and no download.

        Args:
            directory: A new or empty directory or, for "onnx", the file to write.
            format: "midface" for a model that `Predictor` reads, or "onnx" for one file that
                onnxruntime runs.

        Returns:
            The model that was exported. For "midface", it is the contents of `model.json`.

        Raises:
            InputError: `directory` is not empty or is among a store's files, `format` is unknown,
                or the model's weights have changed.
            JobError: A file cannot be written. Those that were written are removed.
        """
        if format not in get_args(ExportFormat):
            raise InputError.from_unknown_name("format", format, get_args(ExportFormat))
        output = Location.from_user_path(directory)
        check_output(output, store=self.source, inputs=[self.source.url])
        model = self.model.model_copy(update={"align": self._align, "priors": self.priors})
        # Both modules import PyTorch.
        if format == "onnx":
            from midface.models.onnx_export.export import export_onnx

            return export_onnx(model, self.source, output)
        from midface.models.export import export_model

        return export_model(model, self.source, output)

    def _get_probe(self, attribute: str) -> AttributeProbe:
        if attribute not in self.model.attributes:
            raise InputError.from_unknown_name("attribute", attribute, self.attributes)
        return self.model.attributes[attribute]

    def _get_worker(self, embedding: bool, context: WorkerContext) -> PredictWorker:
        if embedding not in self._workers:
            networks, embedding_layer = load_feature_networks(
                self.model, self.source, embedding=embedding
            )
            self._workers[embedding] = PredictWorker(
                self.model, self._align, networks, embedding_layer, lambda: self._detector, context
            )
        return self._workers[embedding]

    def _read_landmarks(
        self, source: ArgumentSource, argument: LandmarksArgument, reporter: ProgressReporter
    ) -> Sequence[Landmarks | None]:
        entries = list(source.list_images())
        landmarks = parse_landmarks(argument, [entry.image_id for entry in entries])
        if isinstance(argument, str | os.PathLike):
            check_landmarks(
                f"in {os.fspath(argument)}",
                source,
                [
                    (entry, points)
                    for entry, points in zip(entries, landmarks, strict=True)
                    if points
                ],
                self._align,
                lambda: self._detector,
                reporter,
            )
        return landmarks

    @cached_property
    def _detector(self) -> DetectorNetwork:
        return load_recorded_detector(self.model.align, self.model.detector, self.source).network
