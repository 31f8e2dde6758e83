"""Align a set of people through the store, and train a backbone to classify them."""

import json
from dataclasses import asdict, dataclass, fields, replace
from functools import partial

import numpy as np
import polars as pl
import safetensors.torch
import torch

from midface.annotations.dataset import (
    Dataset,
    check_dataset_paths,
    read_dataset,
)
from midface.annotations.image_columns import read_images_with_splits
from midface.config.job import BackboneSettings, Job, TrainSettings
from midface.errors import InputError
from midface.execution.progress import ProgressReporter
from midface.execution.ray.cluster import Cluster
from midface.io.hashing import compute_checksum, compute_fingerprint
from midface.io.locations import Location, parse_file_size
from midface.models.backbones import build_untrained_backbone
from midface.models.detectors import LoadedDetector, load_detector
from midface.models.weights import get_trained_weights_path
from midface.probes.intervals import Estimate
from midface.sources.base import ImageSource
from midface.store import layout, parts
from midface.store.index import StoreIndex
from midface.store.marker import check_store
from midface.store.writer import StoreWriter
from midface.training.classifier import Classifier
from midface.training.loop import Trainer
from midface.training.monitor import estimate_val_accuracy, monitor_progress
from midface.training.schedule import Hyperparameters, Progress
from midface.training.worker import TrainingRun, run_training_worker
from midface.vision.backbones.base import use_torch_seed
from midface.vision.face_status import OK
from midface.workflow.landmark_check import check_dataset_landmarks
from midface.workflow.planned_index import PlannedIndex
from midface.workflow.planner import Plan, Planner
from midface.workflow.run import execute_plan
from midface.workflow.scope import Scope
from midface.workflow.stages.align.plan import plan_align
from midface.workflow.stages.catalog.assignment import assign_shards
from midface.workflow.stages.catalog.plan import plan_catalog, plan_catalog_pruning
from midface.workflow.stages.catalog.stored import read_stored_catalog

_METHOD_VERSION = 1
# At most one face in this many validates, and at most _MAX_VAL_FACES in total.
_FACES_PER_VAL_FACE = 20
_MAX_VAL_FACES = 5000
_CPU = torch.device("cpu")


@dataclass(frozen=True)
class TrainingResult:
    """The trained backbone's weights file in the store, and how it was trained."""

    weights: Location
    progress: Progress
    person_count: int
    val_accuracy: Estimate


def train_backbone(
    job: Job, scope: Scope, reporter: ProgressReporter, cluster: Cluster
) -> TrainingResult:
    """Train the network of the job's [train] table, and write its weights to the store.

    A run with the same faces and hyperparameters as an earlier one resumes from its checkpoint.

    Args:
        job: The job, with absolute paths.
        scope: Its `force` discards the checkpoint, and its `prune` allows a large removal.
        reporter: Receives the progress.
        cluster: Starts only if there are images to align or steps to train.

    Raises:
        InputError: The job has no [train] table, or too few people or faces.
        JobError: Training diverged or kept failing.
    """
    if (settings := job.train) is None:
        raise InputError("The job has no [train] table. Add one, or give --images and --store.")
    store = Location(job.store)
    with reporter.show_activity("Reading the job's files"):
        check_store(store)
        index = StoreIndex(store)
        dataset, training_images = _read_training_dataset(settings, index)
        detector = load_detector(job.align) if dataset.images.count_nulls("landmarks") else None
        plan_alignment = partial(_plan_alignment, job, scope, index, dataset, detector)
        plan = plan_alignment()
    for note in dataset.notes:
        reporter.print_note(f"{dataset.name}: {note}")
    check_dataset_landmarks(dataset, index, job.align, reporter)
    with cluster:
        writer = execute_plan(plan, plan_alignment, cluster, reporter)[0].writer
        faces = _read_faces(index, dataset.name, training_images)
        image_source = dataset.source.select_images(faces["image_id"].to_list())
        run = _create_training_run(settings, faces, image_source, writer)
        trainer = _train_from_checkpoint(run, settings, scope, cluster, reporter)
    path = get_trained_weights_path(settings.network)
    person_count = run.model.head.out_features
    source = f"midface train: {trainer.progress.faces:,} faces seen, of {person_count:,} people"
    weights = safetensors.torch.save(trainer.model.export_backbone_weights(), {"source": source})
    writer.write_files({path: weights})
    writer.delete_staged_files()
    val_accuracy = estimate_val_accuracy(run, trainer.progress.epochs[-1].val_accuracy)
    return TrainingResult(store / path, trainer.progress, person_count, val_accuracy)


def _plan_alignment(
    job: Job, scope: Scope, index: StoreIndex, dataset: Dataset, detector: LoadedDetector | None
) -> Plan:
    planner = Planner(job, scope, index)
    catalog = assign_shards(planner, dataset)
    planner.add_job_document()
    plan_catalog(planner, catalog)
    plan_align(planner, catalog, detector)
    plan_catalog_pruning(planner, catalog)
    return planner.build_plan()


def _train_from_checkpoint(
    run: TrainingRun,
    settings: TrainSettings,
    scope: Scope,
    cluster: Cluster,
    reporter: ProgressReporter,
) -> Trainer:
    """Return a trainer in the final state of `run`."""
    if scope.force:
        run.writer.remove_files([run.checkpoint_path, run.progress_path])
    trainer = run.load_trainer(_CPU)
    if trainer.progress.faces:
        reporter.print_note(f"Train: the checkpoint has seen {trainer.progress.faces:,} faces")
    elif not scope.force and (run.writer.store / layout.TRAINING).list_versions():
        reporter.print_note("Train: no checkpoint has these faces and settings, so this restarts")
    if trainer.progress.is_done(run.hyperparameters):
        return trainer
    from midface.execution.ray.train import run_worker_group

    cluster.start(reporter)
    with monitor_progress(run, trainer.progress, reporter):
        run_worker_group(
            cluster, partial(run_training_worker, run), settings.workers, settings.batch_size
        )
    return run.load_trainer(_CPU)


def _read_training_dataset(
    settings: TrainSettings, index: StoreIndex
) -> tuple[Dataset, pl.DataFrame]:
    """Return the images to keep aligned, and the rows of those among them to train on."""
    check_dataset_paths(settings.name, settings)
    dataset = read_dataset(settings.name, settings)
    if settings.splits:
        images = dataset.labelled_images.filter(split="train").drop_nulls("person")
    else:
        batches = dataset.images.read_batches(["image_id", "file_version", "person"])
        images = pl.concat(batch.drop_nulls("person") for batch in batches).sort("image_id")
    if settings.people:
        counts = images.group_by("person").len().sort("len", "person", descending=[True, False])
        images = images.join(
            counts.head(settings.people), on="person", how="semi", maintain_order="left"
        )
    if (person_count := images["person"].n_unique()) < 2:
        raise InputError(
            f"Training needs at least two people, and {settings.images} has {person_count}. "
            "Give each person a directory, or name a file of `identities`."
        )
    note = (
        f"{images.height:,} images of {person_count:,} people, "
        f"of {len(dataset.images):,} in the directory"
    )
    # Images that an earlier training used stay in the store while they are in the source.
    stored = read_stored_catalog(PlannedIndex(index), dataset.name)
    stored_indices = (dataset.images.find_rows(rows["image_id"])["index"] for _, rows in stored)
    indices = pl.concat([images["index"], *stored_indices]).drop_nulls().unique().sort()
    table = dataset.images.select_rows(indices.to_numpy())
    splits = pl.DataFrame({"index": np.arange(len(table))}).with_columns(split=pl.lit("train"))
    labelled_images = read_images_with_splits(table, splits)
    return replace(dataset, images=table, labelled_images=labelled_images, notes=[note]), images


def _read_faces(index: StoreIndex, dataset: str, images: pl.DataFrame) -> pl.DataFrame:
    """Return `image_id`, `person`, `size` and `landmarks` of those `images` that have a face.

    A file's size identifies it here, because its time changes when the directory is copied.
    """
    faces = pl.concat(
        pl.DataFrame(parts.read_part(index.store, part).table)
        for part in index.list_parts(layout.get_faces_directory(dataset))
    )
    sizes = pl.Series(map(parse_file_size, images["file_version"]))
    return images.select("image_id", "person", size=sizes).join(
        faces.filter(status=OK).select("image_id", "landmarks"),
        on="image_id",
        maintain_order="left",
    )


def _create_training_run(
    settings: TrainSettings, faces: pl.DataFrame, source: ImageSource, writer: StoreWriter
) -> TrainingRun:
    """Shuffle `faces`, and hold out one image each of some people who have several."""
    sort_keys = [compute_fingerprint(settings.seed, image_id) for image_id in faces["image_id"]]
    faces = faces.sort(pl.Series(sort_keys, dtype=pl.String)).with_columns(
        person=pl.col("person").rank("dense") - 1
    )
    is_eligible = pl.col("person").is_first_distinct() & pl.col("person").is_duplicated()
    val_count = min(max(faces.height // _FACES_PER_VAL_FACE, 1), _MAX_VAL_FACES)
    is_val = is_eligible & (is_eligible.cum_sum() <= val_count)
    train_faces, val_faces = faces.filter(~is_val), faces.filter(is_val)
    if val_faces.is_empty() or train_faces.height < settings.batch_size:
        raise InputError(
            f"Training needs a batch of {settings.batch_size} faces, and a person with two images. "
            f"There are {faces.height:,} faces. Add images, or lower `batch_size`."
        )
    architecture = BackboneSettings(network=settings.network, widths=settings.widths)
    backbone = build_untrained_backbone(architecture, settings.seed)
    with use_torch_seed(settings.seed):
        model = Classifier(backbone, faces["person"].n_unique(), batch_norm=settings.batch_norm)
    hyperparameters = Hyperparameters(
        **settings.model_dump(include={field.name for field in fields(Hyperparameters)})
    )
    # The budget and the worker count may change between the runs of one training.
    run_id = compute_fingerprint(
        _METHOD_VERSION,
        settings.network,
        settings.widths,
        settings.batch_norm,
        asdict(hyperparameters) | {"epochs": None, "minutes": None},
        compute_checksum(json.dumps(faces.drop("landmarks").rows()).encode()),
    )
    return TrainingRun(
        model,
        backbone.crop,
        hyperparameters,
        source,
        train_faces,
        val_faces,
        writer,
        *layout.get_training_paths(run_id),
    )
