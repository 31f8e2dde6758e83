import numpy as np
import pytest

from midface.probes.grouping import UNASSIGNED, FaceEmbeddings, find_groups, find_matches

NO_LINKS = np.empty((0, 2), np.int64)
WIDTH = 128


def draw_vectors(people, noise=0.6):
    """Return an embedding for each of `people`. One person's have a cosine of about 0.73."""
    rng = np.random.default_rng(0)
    centres = rng.normal(size=(max(people) + 1, WIDTH))
    return centres[people] + noise * rng.normal(size=(len(people), WIDTH))


def create_embeddings(vectors):
    rows = np.arange(len(vectors))
    return FaceEmbeddings.from_blocks(len(rows), [(rows, vectors.astype(np.float32))])


def group_unassigned(vectors):
    return find_groups(create_embeddings(vectors), np.full(len(vectors), UNASSIGNED), NO_LINKS)


def count_pairs(people, groups):
    return len(set(zip(people, groups, strict=True)))


@pytest.mark.parametrize(("person_count", "size"), [(2, 100), (3, 200), (300, 2), (100, 10)])
def test_no_person_is_divided_and_few_are_joined(person_count, size):
    people = np.repeat(np.arange(person_count), size)
    groups = group_unassigned(draw_vectors(people))
    assert count_pairs(people, groups) == person_count
    assert len(set(groups)) >= 0.95 * person_count


def test_approximate_search_gives_the_groups_of_the_exact_one(monkeypatch):
    vectors = draw_vectors(np.repeat(np.arange(100), 10))
    expected = group_unassigned(vectors)
    monkeypatch.setattr("midface.probes.grouping._MAX_EXACT_QUERY_COUNT", 0)
    assert np.array_equal(group_unassigned(vectors), expected)


def test_dominant_person_does_not_raise_the_thresholds():
    people = np.array([*[0] * 200, *range(1, 6), *range(1, 6)])
    groups = group_unassigned(draw_vectors(people, noise=0.8))
    assert count_pairs(people, groups) == len(set(groups)) == 6


def test_bursts_of_near_duplicates_join_their_person():
    people = np.repeat(np.arange(30), 3)
    bursts = np.repeat(draw_vectors(people), 20, axis=0)
    groups = group_unassigned(bursts + np.random.default_rng(1).normal(0, 0.05, bursts.shape))
    assert count_pairs(np.repeat(people, 20), groups) == len(set(groups)) == 30


def test_network_with_similar_outputs_for_everyone_makes_no_large_group():
    groups = group_unassigned(draw_vectors(np.arange(500)) + 10)
    assert np.bincount(groups).max() <= 3


def test_faces_that_all_resemble_each_other_make_no_large_group():
    rng = np.random.default_rng(0)
    vectors = rng.normal(size=(400, 16)) @ rng.normal(size=(16, WIDTH)) + 4
    assert np.bincount(group_unassigned(vectors)).max() <= 20


def test_face_that_resembles_two_splits_joins_the_nearer_one():
    vectors = draw_vectors(np.arange(100), noise=0)
    vectors[2] = vectors[0] + 0.7 * vectors[1]
    splits = np.array([0, 1, UNASSIGNED, *[0] * 97])
    groups = find_groups(create_embeddings(vectors), splits, NO_LINKS)
    assert groups[2] == groups[0] != groups[1]


def test_links_group_rows_without_embeddings_but_never_join_splits():
    splits = np.array([0, UNASSIGNED, 1, UNASSIGNED])
    groups = find_groups(FaceEmbeddings.from_blocks(4, []), splits, np.array([[0, 1], [1, 2]]))
    assert groups[0] == groups[1]
    assert len(set(groups)) == 3


def test_matches_are_the_test_faces_of_training_people():
    people = np.array([*range(200), *range(150, 250)])
    matches = find_matches(create_embeddings(draw_vectors(people, 0.4)), np.arange(300) >= 200)
    assert matches.tolist() == [*[-1] * 200, *range(150, 200), *[-1] * 50]
