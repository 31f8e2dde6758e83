"""Schedule the learning rate and the end of training.

The field names of these dataclasses are serialized, in checkpoints and in their fingerprints.
"""

from dataclasses import dataclass, field

_MAX_DECAY_COUNT = 2
_DECAY_FACTOR = 0.1
_DECAY_MILESTONES = (0.75, 0.9)  # The fractions of the budget by which each decay has happened.
_LOSS_IMPROVEMENT_RATIO = 0.99


@dataclass(frozen=True)
class Hyperparameters:
    """The settings of a training run.

    Attributes:
        learning_rate: The initial learning rate.
        batch_size: The number of faces in a step, over all workers.
        patience: The number of consecutive epochs without improvement that make a plateau.
        epochs: The budget in epochs.
        minutes: The budget in training time, or None for no limit.
        seed: The seed of the batch order and the augmentation.
    """

    learning_rate: float
    batch_size: int
    patience: int
    epochs: int
    minutes: float | None
    seed: int


@dataclass(frozen=True)
class Epoch:
    """The metrics at the end of an epoch. The last epoch of a run may be partial.

    Attributes:
        faces: The cumulative number of faces trained on.
        seconds: The cumulative training time.
        learning_rate: The learning rate of the last step.
        loss: The mean loss on the augmented training faces.
        val_loss: The mean loss on the validation faces.
        val_accuracy: The accuracy on the validation faces, from 0 to 1.
    """

    faces: int
    seconds: float
    learning_rate: float
    loss: float
    val_loss: float
    val_accuracy: float


@dataclass
class Progress:
    """The state of the schedule. The learning rate decays on two plateaus, and a third ends it.

    Attributes:
        per_epoch: The number of faces in an epoch.
        faces: The cumulative number of faces trained on.
        seconds: The cumulative training time.
        stalls: The number of plateaus so far.
        idle_epochs: The number of epochs since the last improvement or plateau.
        epochs: The metrics of every finished epoch.
    """

    per_epoch: int
    faces: int = 0
    seconds: float = 0
    stalls: int = 0
    idle_epochs: int = 0
    epochs: list[Epoch] = field(default_factory=list)

    def compute_budget_fraction(self, hyperparameters: Hyperparameters) -> float:
        """Return the spent fraction of the epoch budget or the time budget, whichever is larger."""
        epoch_fraction = self.faces / (self.per_epoch * hyperparameters.epochs)
        if not hyperparameters.minutes:
            return epoch_fraction
        return max(epoch_fraction, self.seconds / (60 * hyperparameters.minutes))

    def is_done(self, hyperparameters: Hyperparameters) -> bool:
        """Return whether the third plateau was reached or the budget is spent."""
        return self.stalls > _MAX_DECAY_COUNT or self.compute_budget_fraction(hyperparameters) >= 1

    def compute_learning_rate(self, hyperparameters: Hyperparameters) -> float:
        """Return the learning rate of the next step.

        Milestones force both decays before the budget ends, even without a plateau. They are not
        stored, so resuming with a larger budget reverts them.
        """
        budget_fraction = self.compute_budget_fraction(hyperparameters)
        milestone_count = sum(budget_fraction >= milestone for milestone in _DECAY_MILESTONES)
        decay_count = min(max(self.stalls, milestone_count), _MAX_DECAY_COUNT)
        return hyperparameters.learning_rate * _DECAY_FACTOR**decay_count

    def record_epoch(self, epoch: Epoch, hyperparameters: Hyperparameters) -> None:
        """Append `epoch`, and count a plateau after `patience` epochs without improvement.

        An improvement is a new best validation accuracy. Accuracy stays near zero at first, so a
        validation loss over 1% below the previous minimum counts too.
        """
        has_best_accuracy = all(
            epoch.val_accuracy > previous.val_accuracy for previous in self.epochs
        )
        has_best_loss = all(
            epoch.val_loss < _LOSS_IMPROVEMENT_RATIO * previous.val_loss for previous in self.epochs
        )
        self.epochs.append(epoch)
        if has_best_accuracy or has_best_loss:
            self.idle_epochs = 0
        else:
            self.idle_epochs += 1
        if self.idle_epochs >= hyperparameters.patience:
            self.stalls += 1
            self.idle_epochs = 0
