"""Draw the sample on which a session estimates its quality, and weight it to undo its bias."""

import zlib
from dataclasses import dataclass
from typing import Self

import numpy as np
import polars as pl
from numpy.typing import NDArray

from midface.annotations.sampling import RANDOM, STRATIFIED
from midface.labeling.acquisition import find_largest
from midface.labeling.learner import Rows
from midface.labeling.logistic import Vector

_RESERVED_FRACTION = 0.2
_RANDOM_FRACTION = 1 / 3  # of the draws
_HASH_MULTIPLIER = 2654435761  # Knuth's. It spreads the CRCs of similar names.


@dataclass(frozen=True)
class Draw:
    """How one face entered the sample. The label file records it.

    Attributes:
        method: "random" if every face had the same chance, or else "stratified".
        number: It increases with each draw.
        weight: A uniform draw's probability of giving this face, over the actual probability.
    """

    method: str
    number: int
    weight: float

    def __str__(self) -> str:
        return f"{self.method} {self.number} {self.weight:.4g}"

    @classmethod
    def parse_cell(cls, cell: str) -> Self | None:
        """Return the draw that `cell` records, or None if the face is not part of the sample.

        A bare "random", as a user may write it, is a uniform draw.
        """
        if cell == RANDOM:
            return cls(RANDOM, 0, 1)
        try:
            method, number, weight = cell.split()
            draw = cls(method, int(number), float(weight))
        except ValueError:
            return None
        return draw if method in (RANDOM, STRATIFIED) and 0 < draw.weight < np.inf else None


def mark_reserved_faces(image_ids: pl.Series) -> NDArray[np.bool_]:
    """Return whether each face is reserved for the sample, which depends only on its image's id.

    Suggestions would otherwise remove the hardest faces from the population that is sampled.
    """
    hashes = np.fromiter(map(zlib.crc32, image_ids.cast(pl.Binary)), np.uint32, len(image_ids))
    return hashes * np.uint32(_HASH_MULTIPLIER) < np.uint32(_RESERVED_FRACTION * 2**32)


def draw_faces(
    rows: Rows,
    probabilities: Vector | None,
    count: int,
    first_number: int,
    generator: np.random.Generator,
) -> dict[int, Draw]:
    """Draw up to `count` of `rows` without replacement, so that rare classes are well covered.

    A draw is either uniform, or picks a class and then a face by its probability of that class.

    Args:
        rows: The reserved faces that have not been drawn.
        probabilities: `(classifier_count, len(rows))`, or None for only uniform draws.
        count: How many to draw.
        first_number: The first draw's `number`.
        generator: The source of randomness.

    Returns:
        Each drawn face's draw, in order.
    """
    if not len(rows):
        return {}
    uniform_rate = _RANDOM_FRACTION / len(rows)
    rates = np.full(len(rows), uniform_rate)
    if probabilities is not None:
        shares = probabilities / probabilities.sum(axis=1, keepdims=True)
        rates += (1 - _RANDOM_FRACTION) * shares.mean(axis=0)
    # The order of exponential arrival times is that of successive draws in proportion to `rates`.
    indices = find_largest(-generator.exponential(1 / rates), count)
    remaining_rate = rates.sum()
    draws = {}
    for drawn_count, index in enumerate(indices):
        method = RANDOM if generator.random() * rates[index] < uniform_rate else STRATIFIED
        weight = remaining_rate / (rates[index] * (len(rows) - drawn_count))
        draws[int(rows[index])] = Draw(method, first_number + drawn_count, float(weight))
        remaining_rate -= rates[index]
    return draws


def compute_sample_weights(draws: list[Draw], undrawn_count: int) -> Vector:
    """Return the weights with which a mean over the sample is unbiased for the reserved faces.

    They are those of Farquhar, Gal and Rainforth's levelled unbiased risk estimator, which allows
    the model to change between draws. They tend to 1 as `undrawn_count` tends to 0.
    """
    ranks = np.argsort(np.argsort([draw.number for draw in draws], kind="stable"))
    later_counts = len(draws) - 1 - ranks
    weights = np.array([draw.weight for draw in draws], np.float64)
    return 1 + (weights - 1) * undrawn_count / np.maximum(undrawn_count + later_counts, 1)
