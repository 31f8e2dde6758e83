"""Choose the faces whose labels would improve the model most."""

import numpy as np
from numpy.typing import NDArray

from midface.labeling.learner import Learner, Rows
from midface.labeling.logistic import Posterior, Vector, add_intercept
from midface.labeling.projection import Matrix
from midface.probes.calibration import sigmoid

_CANDIDATE_COUNT = 500
_REFERENCE_COUNT = 400
_DIVERSITY_CANDIDATE_COUNT = 4000
_DIVERSITY_COMPONENT_COUNT = 32


def find_largest(values: NDArray[np.floating], count: int) -> Rows:
    """Return the indices of the `count` largest `values`, largest first."""
    indices = (
        np.argpartition(-values, count)[:count] if count < len(values) else np.arange(len(values))
    )
    return indices[np.argsort(-values[indices], kind="stable")]


def select_informative_faces(
    learner: Learner,
    components: Matrix,
    rows: Rows,
    count: int,
    generator: np.random.Generator,
) -> Rows:
    """Select `count` of `rows`, one at a time, with the classifiers taking turns.

    Each is the face whose label would most reduce the posterior variance of the other faces'
    predictions, given the labels of the faces selected before it.

    Args:
        learner: The current model.
        components: `(face_count, component_count)`, all faces.
        rows: The faces that may be selected. There must be at least `count`.
        count: How many to select.
        generator: The source of the sample that stands for all faces.
    """
    logits = learner.compute_logits(components)
    classifiers = generator.permutation(len(logits))[:count]
    selectors = [
        _VarianceSelector(
            learner.posteriors[index], components, logits[index], rows, count, generator
        )
        for index in classifiers
    ]
    selected_rows: list[int] = []
    for turn in range(count):
        selected_rows.append(selectors[turn % len(selectors)].select_face(selected_rows))
    return np.array(selected_rows, np.intp)


def select_first_faces(
    components: Matrix,
    examples: Rows,
    labelled_rows: Rows,
    rows: Rows,
    count: int,
    generator: np.random.Generator,
) -> Rows:
    """Select `count` of `rows` with no model: faces like `examples`, and diverse ones, in turn."""
    similar_count = (count + 1) // 2 if len(examples) else 0
    similar_rows = (
        _select_similar_faces(components, examples, rows, similar_count)
        if similar_count
        else rows[:0]
    )
    diverse_rows = _select_diverse_faces(
        components,
        np.concatenate([labelled_rows, similar_rows]),
        rows[~np.isin(rows, similar_rows)],
        count - similar_count,
        generator,
    )
    turns = np.concatenate([np.arange(similar_count), np.arange(len(diverse_rows))])
    return np.concatenate([similar_rows, diverse_rows])[np.argsort(turns, kind="stable")]


def _select_similar_faces(components: Matrix, examples: Rows, rows: Rows, count: int) -> Rows:
    """Select the `count` of `rows` with the highest cosine similarity to the mean of `examples`."""
    query = _normalize_rows(components[examples]).mean(axis=0)
    norms = np.sqrt(np.einsum("ij,ij->i", components, components))
    similarities = components @ query / np.maximum(norms, np.finfo(np.float32).tiny)
    return rows[find_largest(similarities[rows], count)]


def _select_diverse_faces(
    components: Matrix, known_rows: Rows, rows: Rows, count: int, generator: np.random.Generator
) -> Rows:
    """Select `count` of `rows`, each the least similar to `known_rows` and to those before it."""

    def sample_directions(population: Rows) -> tuple[Rows, Matrix]:
        size = min(len(population), max(_DIVERSITY_CANDIDATE_COUNT, count))
        sample = generator.choice(population, size, replace=False)
        return sample, _normalize_rows(components[sample, :_DIVERSITY_COMPONENT_COUNT])

    candidates, directions = sample_directions(rows)
    similarities = (directions @ sample_directions(known_rows)[1].T).max(axis=1, initial=-1)
    indices = []
    for _ in range(count):
        indices.append(index := similarities.argmin())
        np.maximum(similarities, directions @ directions[index], out=similarities)
        similarities[index] = np.inf
    return candidates[np.array(indices, np.intp)]


class _VarianceSelector:
    """Greedy optimal design for one classifier, among the faces nearest to its boundary."""

    def __init__(
        self,
        posterior: Posterior,
        components: Matrix,
        logits: Matrix,
        rows: Rows,
        count: int,
        generator: np.random.Generator,
    ) -> None:
        self._rows = rows[find_largest(-np.abs(logits[rows]), max(_CANDIDATE_COUNT, count))]
        information = _compute_information(logits) + np.finfo(np.float64).tiny
        references = generator.choice(
            len(logits), _REFERENCE_COUNT, p=information / information.sum()
        )
        # In these coordinates, the weights' posterior covariance is the identity.
        transform = posterior.covariance_factor
        scales = np.sqrt(information[self._rows])[:, None]
        self._candidates = add_intercept(components[self._rows]) @ transform * scales
        reference_design = add_intercept(components[references]) @ transform
        self._covariances = self._candidates @ reference_design.T

    def select_face(self, excluded_rows: list[int]) -> int:
        """Return the best face, and condition the posterior on its label."""
        variances = np.einsum("ij,ij->i", self._candidates, self._candidates)
        gains = np.einsum("ij,ij->i", self._covariances, self._covariances) / (1 + variances)
        gains[np.isin(self._rows, excluded_rows)] = -1
        index = gains.argmax()
        overlaps = self._candidates @ self._candidates[index]
        total = 1 + variances[index]
        self._covariances -= np.outer(overlaps / total, self._covariances[index])
        self._candidates -= np.outer(overlaps / (total + np.sqrt(total)), self._candidates[index])
        return int(self._rows[index])


def _compute_information(logits: Matrix) -> Vector:
    """Return the Fisher information that a label has about each of `logits`."""
    probabilities = sigmoid(-np.abs(logits))
    return probabilities * (1 - probabilities)


def _normalize_rows(matrix: Matrix) -> Matrix:
    norms = np.linalg.norm(matrix, axis=1, keepdims=True)
    return (matrix / np.maximum(norms, np.finfo(np.float32).tiny)).astype(np.float32, copy=False)
