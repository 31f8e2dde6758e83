"""One training worker: crop its share of the faces, and train from the last checkpoint."""

import copy
import json
import tempfile
import time
from dataclasses import asdict, dataclass

import numpy as np
import polars as pl
import torch
from safetensors import SafetensorError

from midface.errors import JobError
from midface.execution.executor import WorkerContext
from midface.inference.batches import ImageBatch
from midface.inference.pipeline import FacePipeline
from midface.sources.base import ImageEntry, ImageSource
from midface.store.writer import StoreWriter
from midface.training.classifier import MARGIN, Classifier
from midface.training.loop import FaceCrops, Trainer
from midface.training.schedule import Hyperparameters, Progress
from midface.vision.alignment import Crop
from midface.vision.engines.base import Pixels
from midface.workflow.tasks import check_store_is_visible

_PROGRESS_INTERVAL_SECONDS = 5
_CROP_BATCH_SIZE = 2048


@dataclass(frozen=True)
class TrainingRun:
    """One training. Its frames have `image_id`, `landmarks` and the index of the `person`."""

    model: Classifier
    crop: Crop
    hyperparameters: Hyperparameters
    source: ImageSource
    train_faces: pl.DataFrame
    val_faces: pl.DataFrame
    writer: StoreWriter
    checkpoint_path: str
    progress_path: str

    def load_trainer(self, device: torch.device) -> Trainer:
        """Return a trainer on `device`, at the last checkpoint if there is one.

        Raises:
            JobError: The checkpoint is damaged.
        """
        face_count = self.train_faces.height
        faces_per_epoch = face_count - face_count % self.hyperparameters.batch_size
        trainer = Trainer(copy.deepcopy(self.model), self.hyperparameters, faces_per_epoch, device)
        file = self.writer.store / self.checkpoint_path
        try:
            trainer.restore_checkpoint(file.read_bytes())
        except FileNotFoundError:
            pass
        except (SafetensorError, KeyError, ValueError) as error:
            raise JobError(f"{file} is damaged ({error}). Restart with --force.") from error
        return trainer


def run_training_worker(run: TrainingRun, context: WorkerContext) -> None:
    """Train `run` to its end. The worker of rank 0 writes the checkpoints and the progress."""
    check_store_is_visible(run.writer, context)
    torch.set_num_threads(context.thread_count)
    trainer = run.load_trainer(torch.device(context.device))
    write_time = 0.0

    def load_faces(faces: pl.DataFrame) -> FaceCrops:
        rows = faces.gather_every(trainer.worker_count, trainer.rank)
        crops = _crop_faces(run, rows, context.thread_count)
        return FaceCrops(crops, rows["person"].cast(pl.Int64).to_numpy())

    def write_progress(progress: Progress, save_checkpoint: bool) -> None:
        nonlocal write_time
        is_due = save_checkpoint or time.monotonic() - write_time > _PROGRESS_INTERVAL_SECONDS
        if trainer.rank == 0 and is_due:
            files = {run.checkpoint_path: trainer.serialize_checkpoint()} if save_checkpoint else {}
            files[run.progress_path] = json.dumps(asdict(progress)).encode()
            run.writer.write_files(files)
            write_time = time.monotonic()

    train_faces, val_faces = load_faces(run.train_faces), load_faces(run.val_faces)
    trainer.train_to_completion(train_faces, val_faces, write_progress)


def _crop_faces(run: TrainingRun, rows: pl.DataFrame, thread_count: int) -> Pixels:
    """Return `(face_count, height, width, 3)` crops, mapped from a file to bound the memory."""
    crop = run.crop.with_margin(MARGIN)
    shape = rows.height, crop.height, crop.width, 3
    if rows.is_empty():
        return np.empty(shape, np.uint8)
    pipeline = FacePipeline(output_crop=crop)
    with tempfile.TemporaryFile() as file:
        for batch in rows.iter_slices(_CROP_BATCH_SIZE):
            entries = [ImageEntry(image_id) for image_id in batch["image_id"]]
            images = ImageBatch(run.source, entries, batch["landmarks"].to_list(), is_aligned=True)
            for face in pipeline.process_batch(images, thread_count=thread_count).faces:
                assert face.pixels is not None
                file.write(face.pixels.tobytes())
        file.flush()
        return np.memmap(file, np.uint8, "r", shape=shape)
