"""Group faces by person, and match test faces with training faces, from their embeddings.

A similarity is a cosine. Each threshold is a z-score against the similarities of different people,
so that it carries over to other face networks and populations.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from statistics import NormalDist

import numpy as np
from numpy.typing import NDArray

Vectors = NDArray[np.float32]
Indices = NDArray[np.int64]

UNASSIGNED = -1

# Joining two people costs little, and separating one person's faces leaks, so these are lenient.
# A group's mean has less noise than a face, which raises its similarity to other people too.
_SMALL_GROUP_Z_SCORE, _LARGE_GROUP_Z_SCORE = 3.75, 5.7
_MAX_SMALL_GROUP_SIZE = 3
_MAX_ROUND_COUNT = 10
_MATCH_Z_SCORE = 6.2  # About 1% of the faces of new people match by chance.
# The nearest of more candidates is nearer by chance. The z-scores of large groups and of matches
# are for this many, and change by the slope for each factor of e.
_REFERENCE_CANDIDATE_COUNT = 5000
_Z_SCORE_SLOPE = 0.2
_MAX_THRESHOLD_FRACTION = 0.9  # of the distance from the mean similarity to 1

_SAMPLE_SIZE = 1000
_LOW_QUANTILES = (0.01, 0.1)
_SAME_PERSON_SIMILARITY = 0.5
_MAX_IMPOSTOR_MEAN = 0.25
_PRIOR_PERSON_COUNT = 10

_NEIGHBOUR_COUNT = 8
_MAX_EXACT_QUERY_COUNT = 25_000  # Up to here, comparing all pairs is faster than building a graph.
_HNSW_DEGREE, _HNSW_BEAM_WIDTH = 16, 64


@dataclass(frozen=True)
class FaceEmbeddings:
    """The embeddings of some of `row_count` rows.

    Attributes:
        row_count: The number of rows, with or without a face.
        rows: `(face_count,)`, the row of each embedding, in ascending order.
        vectors: `(face_count, width)`, each of length 1.
    """

    row_count: int
    rows: Indices
    vectors: Vectors

    @classmethod
    def from_blocks(
        cls, row_count: int, blocks: Iterable[tuple[Indices, Vectors]]
    ) -> "FaceEmbeddings":
        """Concatenate and normalize `blocks` of rows and their embeddings, in any order."""
        block_list = list(blocks) or [(np.empty(0, np.int64), np.empty((0, 1), np.float32))]
        rows, vectors = map(np.concatenate, zip(*block_list, strict=True))
        order = np.argsort(rows)
        return cls(row_count, rows[order], _normalize_rows(vectors[order]))

    def compute_threshold(self, z_score: float) -> float:
        """Return the similarity that is `z_score` deviations above that of different people."""
        mean, deviation = self._impostor_distribution
        return mean + min(z_score * deviation, _MAX_THRESHOLD_FRACTION * (1 - mean))

    @cached_property
    def _impostor_distribution(self) -> tuple[float, float]:
        """The mean and deviation of the similarity of different people.

        Neither is below that of random directions.
        """
        face_count, width = self.vectors.shape
        sample = self.vectors[np.random.default_rng(0).permutation(face_count)[:_SAMPLE_SIZE]]
        similarities, min_deviation = sample @ sample.T, 1 / math.sqrt(width)
        # A face counts less the more faces resemble it, so that each person counts about once.
        weights = 1 / np.maximum((similarities >= _SAME_PERSON_SIMILARITY).sum(axis=1), 1)
        mean, deviation = _fit_lower_tail(similarities, weights)
        if mean > _MAX_IMPOSTOR_MEAN:  # The network finds all faces alike, so no person stands out.
            mean, deviation = _fit_lower_tail(similarities, np.ones(len(sample)))
            return mean, max(deviation, min_deviation)
        # The estimate from a few people is noisy, so it is shrunk.
        confidence = weights.sum() / (weights.sum() + _PRIOR_PERSON_COUNT)
        return max(mean, 0), min_deviation + confidence * max(deviation - min_deviation, 0)


def find_groups(embeddings: FaceEmbeddings, splits: Indices, links: Indices) -> Indices:
    """Cluster the rows. No group has rows of two splits.

    In each round, every group joins the most similar other group, by their mean embeddings. Unlike
    joining every similar pair, this does not chain a large dataset into one group.

    Args:
        embeddings: The rows' faces.
        splits: `(row_count,)`, a number for each row's split, or UNASSIGNED.
        links: `(link_count, 2)`, pairs of rows that are known to belong together.

    Returns:
        `(row_count,)`, a number for each row's group.
    """
    from scipy.sparse import csr_array

    groups, group_splits = _merge_groups(splits, links)
    for _ in range(_MAX_ROUND_COUNT):
        face_groups, face_indices = np.unique(groups[embeddings.rows], return_inverse=True)
        if len(face_groups) < 2:
            break
        face_count = len(face_indices)
        membership = csr_array((np.ones(face_count, np.float32), (face_indices, range(face_count))))
        sums = membership @ embeddings.vectors
        is_small = np.bincount(face_indices) <= _MAX_SMALL_GROUP_SIZE
        thresholds = np.where(
            is_small,
            embeddings.compute_threshold(_SMALL_GROUP_Z_SCORE),
            embeddings.compute_threshold(_adjust_z_score(_LARGE_GROUP_Z_SCORE, len(face_groups))),
        )
        pairs = _pair_nearest_groups(_normalize_rows(sums), group_splits[face_groups], thresholds)
        if not len(pairs):
            break
        merged_groups, group_splits = _merge_groups(group_splits, face_groups[pairs])
        groups = merged_groups[groups]
    return groups


def find_matches(embeddings: FaceEmbeddings, is_test: NDArray[np.bool_]) -> Indices:
    """Return, for each test row, a row outside test that very likely shows its person, or -1."""
    matches = np.full(embeddings.row_count, -1)
    is_query = is_test[embeddings.rows]
    if is_query.all() or not is_query.any():
        return matches
    similarities, neighbours = _search_neighbours(
        embeddings.vectors[~is_query], embeddings.vectors[is_query], 1
    )
    z_score = _adjust_z_score(_MATCH_Z_SCORE, int((~is_query).sum()))
    is_match = similarities[:, 0] >= embeddings.compute_threshold(z_score)
    nearest_rows = embeddings.rows[~is_query][neighbours[:, 0]]
    matches[embeddings.rows[is_query]] = np.where(is_match, nearest_rows, -1)
    return matches


def _adjust_z_score(z_score: float, candidate_count: int) -> float:
    return z_score + _Z_SCORE_SLOPE * math.log(candidate_count / _REFERENCE_CANDIDATE_COUNT)


def _fit_lower_tail(similarities: Vectors, weights: NDArray[np.float64]) -> tuple[float, float]:
    """Fit a normal distribution to the lowest `similarities`, which are of different people.

    Args:
        similarities: `(face_count, face_count)`.
        weights: `(face_count,)`. A pair's weight is the product of its faces' weights.

    Returns:
        The mean, which is at most the median, and the deviation.
    """
    pairs = np.triu_indices(len(weights), 1)
    low, high, median = np.quantile(
        similarities[pairs],
        [*_LOW_QUANTILES, 0.5],
        weights=np.outer(weights, weights)[pairs],
        method="inverted_cdf",
    ).tolist()
    low_z_score, high_z_score = map(NormalDist().inv_cdf, _LOW_QUANTILES)
    deviation = (high - low) / (high_z_score - low_z_score)
    return min(high - high_z_score * deviation, median), deviation


def _pair_nearest_groups(
    means: Vectors, splits: Indices, thresholds: NDArray[np.float64]
) -> Indices:
    """Pair each group with the nearest one that it may join. The most similar pair is first."""
    similarities, neighbours = _search_neighbours(means, means, _NEIGHBOUR_COUNT)
    indices = np.arange(len(means))
    is_valid = (
        (similarities >= thresholds[:, None])
        & (neighbours != indices[:, None])
        & _are_compatible(splits[:, None], splits[neighbours])
    )
    sources = indices[is_valid.any(axis=1)]
    ranks = is_valid[sources].argmax(axis=1)
    pairs = np.column_stack([sources, neighbours[sources, ranks]])
    sorted_pairs: Indices = pairs[np.argsort(-similarities[sources, ranks], kind="stable")]
    return sorted_pairs


def _merge_groups(splits: Indices, pairs: Indices) -> tuple[Indices, Indices]:
    """Merge each of `pairs` in order, unless that would join two `splits`.

    Returns:
        Each old group's new group, and each new group's split.
    """
    from scipy.cluster.hierarchy import DisjointSet

    sets, root_splits = DisjointSet(range(len(splits))), splits.tolist()
    for left, right in pairs.tolist():
        left_split, right_split = root_splits[sets[left]], root_splits[sets[right]]
        if _are_compatible(left_split, right_split):
            sets.merge(left, right)
            root_splits[sets[left]] = max(left_split, right_split)
    roots, groups = np.unique([sets[index] for index in sets], return_inverse=True)
    return groups, np.array(root_splits)[roots]


def _are_compatible(left: Indices, right: Indices) -> NDArray[np.bool_]:
    is_compatible: NDArray[np.bool_] = (
        (left == right) | (left == UNASSIGNED) | (right == UNASSIGNED)
    )
    return is_compatible


def _search_neighbours(vectors: Vectors, queries: Vectors, count: int) -> tuple[Vectors, Indices]:
    """Return `(query_count, count)` similarities and indices in `vectors`, nearest first."""
    import faiss

    index: faiss.Index = faiss.IndexFlatIP(vectors.shape[1])
    if len(queries) > _MAX_EXACT_QUERY_COUNT:
        index = faiss.IndexHNSWFlat(vectors.shape[1], _HNSW_DEGREE, faiss.METRIC_INNER_PRODUCT)
        index.hnsw.efConstruction = index.hnsw.efSearch = _HNSW_BEAM_WIDTH
    index.add(vectors)
    similarities, neighbours = index.search(queries, count)
    return similarities, neighbours


def _normalize_rows(vectors: Vectors) -> Vectors:
    norms = np.linalg.norm(vectors, axis=1, keepdims=True)
    return np.divide(vectors, norms, out=np.zeros_like(vectors), where=norms > 0)
