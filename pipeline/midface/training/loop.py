"""Run one worker's training loop. In a process group, the workers average their gradients."""

import json
import time
from collections.abc import Callable
from dataclasses import asdict, dataclass

import numpy as np
import safetensors.torch
import torch
from numpy.typing import NDArray
from torch import Tensor, distributed, nn
from torch.nn import functional

from midface.errors import JobError
from midface.training.classifier import Classifier
from midface.training.schedule import Epoch, Hyperparameters, Progress
from midface.vision.engines.base import Pixels
from midface.vision.engines.openvino_engine import cpu_has_bfloat16

_MOMENTUM = 0.9
_WEIGHT_DECAY = 5e-4
_MAX_GRADIENT_NORM = 10
_CHECKPOINT_INTERVAL_SECONDS = 120


@dataclass(frozen=True)
class FaceCrops:
    """Labelled faces: one worker's part of a split, or one batch.

    Attributes:
        crops: RGB `(face_count, height, width, 3)`.
        person_indices: `(face_count,)`, the class of each face.
    """

    crops: Pixels
    person_indices: NDArray[np.int64]

    def select_rows(self, rows: slice | NDArray[np.int64]) -> "FaceCrops":
        """Return the faces that `rows` indexes."""
        return FaceCrops(self.crops[rows], self.person_indices[rows])


class Trainer:
    """One worker's model, SGD optimizer and progress.

    Args:
        model: The classifier, which is moved to `device` and trained in place.
        hyperparameters: The training settings. The batch size is the total of all workers.
        faces_per_epoch: The total of all workers. It must be a multiple of the batch size.
        device: The device to train on.
    """

    def __init__(
        self,
        model: Classifier,
        hyperparameters: Hyperparameters,
        faces_per_epoch: int,
        device: torch.device,
    ) -> None:
        self.hyperparameters = hyperparameters
        self.device = device
        self.progress = Progress(faces_per_epoch)
        self.model = model.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.optimizer = _create_optimizer(model, hyperparameters.learning_rate)
        self.dtype = _select_autocast_dtype(device)
        self.scaler = torch.amp.GradScaler(device.type, enabled=self.dtype == torch.float16)
        is_distributed = distributed.is_initialized()
        self.rank = distributed.get_rank() if is_distributed else 0
        self.worker_count = distributed.get_world_size() if is_distributed else 1

    def serialize_checkpoint(self) -> bytes:
        """Return the weights, momentum buffers and progress as one safetensors file."""
        progress_json = bytearray(json.dumps(asdict(self.progress)).encode())
        tensors = self._get_state_tensors()
        tensors["progress"] = torch.frombuffer(progress_json, dtype=torch.uint8)
        return safetensors.torch.save(
            {name: tensor.cpu().contiguous() for name, tensor in tensors.items()}
        )

    def restore_checkpoint(self, checkpoint: bytes) -> None:
        """Load `checkpoint`, a result of `serialize_checkpoint`."""
        tensors = safetensors.torch.load(checkpoint)
        for name, tensor in self._get_state_tensors().items():
            tensor.copy_(tensors[name])
        fields = json.loads(tensors["progress"].numpy().tobytes())
        fields["epochs"] = [Epoch(**epoch) for epoch in fields["epochs"]]
        self.progress = Progress(**fields)

    def train_to_completion(
        self, train: FaceCrops, val: FaceCrops, on_step: Callable[[Progress, bool], None]
    ) -> None:
        """Train from the current progress until `Progress.is_done`.

        The batch order and the augmentation depend only on the seed, the rank and the progress, so
        a resumed run takes the same steps as an uninterrupted one.

        Args:
            train: This worker's training faces.
            val: This worker's validation faces.
            on_step: Called after each step with the progress, and whether a checkpoint is due.

        Raises:
            JobError: The loss is NaN or infinite.
        """
        progress = self.progress
        hyperparameters = self.hyperparameters
        worker_batch_size = hyperparameters.batch_size // self.worker_count
        model: nn.Module = self.model
        if self.worker_count > 1:
            model = nn.parallel.DistributedDataParallel(self.model)
        start_time = time.monotonic() - progress.seconds
        last_checkpoint_seconds = progress.seconds

        while not progress.is_done(hyperparameters):
            epoch_index, resume_offset = divmod(progress.faces, progress.per_epoch)
            rng = np.random.default_rng([hyperparameters.seed, epoch_index, self.rank])
            permutation = rng.permutation(len(train.person_indices))
            losses = []
            for offset in range(resume_offset, progress.per_epoch, hyperparameters.batch_size):
                torch.manual_seed(hash((hyperparameters.seed, progress.faces, self.rank)))
                start = offset // self.worker_count
                rows = np.sort(permutation[start : start + worker_batch_size])
                learning_rate = progress.compute_learning_rate(hyperparameters)
                worker_loss = self._train_batch(model, train.select_rows(rows), learning_rate)

                # All workers use the mean time and loss, so that they take the same branches.
                totals = self._sum_over_workers(time.monotonic() - start_time, worker_loss)
                seconds, loss = (totals / self.worker_count).tolist()
                if not np.isfinite(loss):
                    raise JobError(
                        f"Training diverged: the loss is {loss} after {progress.faces:,} faces. "
                        "Lower `learning_rate`, or set `batch_norm`."
                    )
                losses.append(loss)
                progress.faces += hyperparameters.batch_size
                progress.seconds = seconds

                is_last_batch = progress.faces % progress.per_epoch == 0
                is_epoch_end = is_last_batch or progress.is_done(hyperparameters)
                if is_epoch_end:
                    self._finish_epoch(val, learning_rate, float(np.mean(losses)))
                is_checkpoint_due = (
                    is_epoch_end or seconds - last_checkpoint_seconds > _CHECKPOINT_INTERVAL_SECONDS
                )
                if is_checkpoint_due:
                    last_checkpoint_seconds = seconds
                on_step(progress, is_checkpoint_due)
                if is_epoch_end:
                    break

    def _get_state_tensors(self) -> dict[str, Tensor]:
        """Return views of every tensor that training modifies, by checkpoint key."""
        state = {f"model/{name}": tensor for name, tensor in self.model.state_dict().items()}
        for name, parameter in self.model.named_parameters():
            state[f"momentum/{name}"] = self.optimizer.state[parameter]["momentum_buffer"]
        return state

    def _train_batch(self, model: nn.Module, batch: FaceCrops, learning_rate: float) -> float:
        """Take one optimizer step, and return the batch's loss."""
        model.train()
        for group in self.optimizer.param_groups:
            group["lr"] = learning_rate
        loss = functional.cross_entropy(*self._compute_logits_and_targets(model, batch))
        self.optimizer.zero_grad()
        self.scaler.scale(loss).backward()
        self.scaler.unscale_(self.optimizer)
        nn.utils.clip_grad_norm_(model.parameters(), _MAX_GRADIENT_NORM)
        self.scaler.step(self.optimizer)
        self.scaler.update()
        return loss.item()

    def _finish_epoch(self, val: FaceCrops, learning_rate: float, train_loss: float) -> None:
        progress = self.progress
        val_loss, val_accuracy = self._evaluate_model(val)
        epoch = Epoch(
            progress.faces, progress.seconds, learning_rate, train_loss, val_loss, val_accuracy
        )
        progress.record_epoch(epoch, self.hyperparameters)

    @torch.no_grad()
    def _evaluate_model(self, val: FaceCrops) -> tuple[float, float]:
        """Return the mean loss and the accuracy over the validation faces of all workers."""
        self.model.eval()
        batch_size = self.hyperparameters.batch_size
        face_count = len(val.person_indices)
        loss_sum = 0.0
        correct_count = 0.0
        for start in range(0, face_count, batch_size):
            batch = val.select_rows(slice(start, start + batch_size))
            logits, targets = self._compute_logits_and_targets(self.model, batch)
            loss_sum += functional.cross_entropy(logits, targets, reduction="sum").item()
            correct_count += (logits.argmax(dim=1) == targets).sum().item()
        totals = self._sum_over_workers(loss_sum, correct_count, face_count)
        total_loss, total_correct, total_faces = totals.tolist()
        return total_loss / total_faces, total_correct / total_faces

    def _compute_logits_and_targets(
        self, model: nn.Module, batch: FaceCrops
    ) -> tuple[Tensor, Tensor]:
        crops = torch.tensor(batch.crops, device=self.device)
        targets = torch.tensor(batch.person_indices, device=self.device)
        with torch.autocast(self.device.type, self.dtype, enabled=self.dtype != torch.float32):
            return model(crops).float(), targets

    def _sum_over_workers(self, *values: float) -> NDArray[np.float64]:
        totals = torch.tensor(values, dtype=torch.float64, device=self.device)
        if self.worker_count > 1:
            distributed.all_reduce(totals)
        return totals.cpu().numpy()


def _create_optimizer(model: nn.Module, learning_rate: float) -> torch.optim.SGD:
    weights = [parameter for parameter in model.parameters() if parameter.ndim > 1]
    vectors = [parameter for parameter in model.parameters() if parameter.ndim <= 1]
    groups = [
        {"params": weights, "weight_decay": _WEIGHT_DECAY},
        # Weight decay would shrink the PReLU slopes and the biases to zero.
        {"params": vectors, "weight_decay": 0.0},
    ]
    optimizer = torch.optim.SGD(groups, learning_rate, _MOMENTUM, fused=True)
    # SGD creates the buffers in its first step, which the gradient scaler may skip.
    for parameter in model.parameters():
        optimizer.state[parameter]["momentum_buffer"] = torch.zeros_like(parameter)
    return optimizer


def _select_autocast_dtype(device: torch.device) -> torch.dtype:
    if device.type == "cpu":
        return torch.bfloat16 if cpu_has_bfloat16() else torch.float32
    return torch.bfloat16 if torch.cuda.is_bf16_supported(False) else torch.float16
