import polars as pl
import pytest

from midface.report.clusters import find_clusters
from midface.report.outcomes import BinaryRule, compare_predictions
from midface.report.scales import create_error_scale


def test_faces_join_by_index_and_an_undetected_face_gets_the_majority_guess():
    keys = {"image_id": pl.String, "face_index": pl.Int32}
    labels = pl.DataFrame(
        [("a", -1, True), ("a", 0, False), ("a", 1, True), ("b", 0, False)],
        keys | {"Hat": pl.Boolean},
        orient="row",
    )
    predictions = pl.DataFrame(
        [("b", None, "no_face", None), ("a", 2, "ok", 0), ("a", 1, "ok", 0.9), ("a", 0, "ok", 0.1)],
        keys | {"status": pl.String, "Hat": pl.Float32},
        orient="row",
    )
    rules = {"Hat": BinaryRule(threshold=0.5, prior=0.2)}
    actual = compare_predictions(labels, predictions, labels["image_id"], rules)
    assert actual.outcomes["Hat"].has_face.tolist() == [False, True, True, False]
    assert actual.outcomes["Hat"].is_correct.tolist() == [False, True, True, True]
    assert actual.count_clusters() == 2


def test_face_has_its_own_cluster_if_it_was_grouped_and_otherwise_that_of_its_image():
    faces = pl.DataFrame({"image_id": ["a", "a", "b"], "face_index": [0, 1, 0]})
    by_face = faces.with_columns(cluster=pl.Series(["ada", "bob", "ada"])).reverse()
    by_image = pl.DataFrame({"image_id": ["b", "a"], "cluster": ["bob", "ada"]})
    assert find_clusters(faces, by_face).to_list() == ["ada", "bob", "ada"]
    assert find_clusters(faces, by_image).to_list() == ["ada", "ada", "bob"]


@pytest.mark.parametrize(
    ("errors", "expected"),
    [
        ([0.0032], ["0", "0.001", "0.002", "0.003", "0.004"]),
        ([7e3, float("inf")], ["0", "2000", "4000", "6000", "8000"]),
    ],
)
def test_error_scale_has_round_ticks_from_zero(errors, expected):
    scale = create_error_scale(errors, 0, 100, 6)
    assert list(map(scale.format_tick, scale.ticks)) == expected
