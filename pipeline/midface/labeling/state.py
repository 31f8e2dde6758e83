"""All that follows from one version of a session's labels. Each part is computed on first use."""

from functools import cached_property

import numpy as np
import polars as pl

from midface.labeling import quality
from midface.labeling.learner import Learner, Rows, apply_self_training, compute_logits, fit_learner
from midface.labeling.logistic import Vector
from midface.labeling.projection import Matrix
from midface.labeling.quality import Mask, QualityEstimate
from midface.labeling.sampling import Draw, compute_sample_weights

_CURVE_POINT_COUNT = 8
_MIN_CURVE_LABEL_COUNT = 10


class LabelingState:
    """The model that some labels give, and its quality. The sample's labels never train it.

    Args:
        components: `(face_count, component_count)`, all faces.
        is_reserved: `(face_count,)`, whether the sample may draw each face.
        labels: `row`, `label` (null for a skip) and `sampling`, in the order of labelling.
        class_count: The number of classes, or None for a yes/no attribute.
        previous: The state before the last change, which makes the fit faster.
    """

    def __init__(
        self,
        components: Matrix,
        is_reserved: Mask,
        labels: pl.DataFrame,
        class_count: int | None,
        previous: "LabelingState | None" = None,
    ) -> None:
        self.components, self.is_reserved, self.labels = components, is_reserved, labels
        self.class_count = class_count
        self.is_unlabelled = np.ones(len(components), np.bool_)
        self.is_unlabelled[labels["row"].to_numpy()] = False

        answered = labels.drop_nulls("label")
        draws = [Draw.parse_cell(cell) if cell else None for cell in answered["sampling"]]
        is_sampled = np.array([draw is not None for draw in draws], np.bool_)
        rows = answered["row"].to_numpy().astype(np.intp)
        classifier_labels = np.arange(class_count) if class_count else np.array([1])
        targets = answered["label"].to_numpy() == classifier_labels[:, None]
        self.draws = [draw for draw in draws if draw]
        self.train_rows: Rows = rows[~is_sampled]
        self.train_targets: Mask = targets[:, ~is_sampled]
        self.sample_rows: Rows = rows[is_sampled]
        self.sample_targets: Mask = targets[:, is_sampled]

        is_comparable = previous is not None and previous.class_count == class_count
        self._last_learner: Learner | None = (
            previous._last_learner if previous and is_comparable else None
        )

    @property
    def has_model(self) -> bool:
        """Whether two different labels exist outside the sample."""
        return _has_both_labels(self.train_targets)

    @cached_property
    def learner(self) -> Learner:
        """The fitted classifiers."""
        train_components = self.components[self.train_rows]
        self._last_learner = fit_learner(train_components, self.train_targets, self._last_learner)
        return self._last_learner

    @cached_property
    def classifiers(self) -> list[Vector]:
        """The weights that predict. Suggestions come from `learner`, which has only labels."""
        return apply_self_training(
            self.learner, self.components, self.train_rows, self.train_targets
        )

    @cached_property
    def logits(self) -> Matrix:
        """`(classifier_count, face_count)`, the output of `classifiers`."""
        return compute_logits(self.classifiers, self.components)

    @cached_property
    def probabilities(self) -> Vector:
        """`(classifier_count, face_count)`, calibrated on the sample. Classes sum to 1."""
        probabilities = np.array(
            [
                quality.calibrate_logits(logits, logits[self.sample_rows], is_positive)
                for logits, is_positive in zip(self.logits, self.sample_targets, strict=True)
            ]
        )
        return probabilities / probabilities.sum(axis=0) if self.class_count else probabilities

    @cached_property
    def sample_weights(self) -> Vector:
        """The weight of each face in the sample."""
        undrawn_count = int((self.is_reserved & self.is_unlabelled).sum())
        return compute_sample_weights(self.draws, undrawn_count)

    def estimate_quality(self, classifier: int) -> QualityEstimate | None:
        """Return one classifier's quality, or None with no model or no positive in the sample."""
        if not (self.has_model and self.sample_targets[classifier].any()):
            return None
        probabilities = self.probabilities[classifier]
        return quality.estimate_quality(
            probabilities[self.sample_rows],
            self.sample_targets[classifier],
            self.sample_weights,
            quality.select_threshold(probabilities),
        )

    def compute_learning_curve(self, classifier: int) -> pl.DataFrame:
        """Return the sample's `average_precision` for models of the first `label_count` labels."""
        from sklearn.metrics import average_precision_score

        points = []
        targets, is_positive = self.train_targets[[classifier]], self.sample_targets[classifier]
        total_count = len(self.train_rows)
        learner = None
        if self.has_model and is_positive.any():
            first_count = min(_MIN_CURVE_LABEL_COUNT, total_count)
            counts = np.geomspace(first_count, total_count, _CURVE_POINT_COUNT).round()
            for count in np.unique(counts.astype(np.intp)):
                if not _has_both_labels(targets[:, :count]):
                    continue
                train_components = self.components[self.train_rows[:count]]
                learner = fit_learner(train_components, targets[:, :count], learner)
                (logits,) = learner.compute_logits(self.components[self.sample_rows])
                score = average_precision_score(
                    is_positive, logits, sample_weight=self.sample_weights
                )
                points.append((int(count), float(score)))
        schema = {"label_count": pl.Int64, "average_precision": pl.Float64}
        return pl.DataFrame(points, schema, orient="row")


def _has_both_labels(targets: Mask) -> bool:
    return bool((targets.any(axis=1) & ~targets.all(axis=1)).any())
