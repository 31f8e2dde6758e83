"""LabelingSession on a synthetic store, whose true labels are known."""

import numpy as np
import polars as pl
import pytest
from sklearn.metrics import average_precision_score, f1_score

import midface
from midface import InputError, LabelingSession
from tests.support.synthetic_store import write_synthetic_store

LATENTS = np.random.default_rng(0).standard_normal((1500, 12))
HAS_HAT = LATENTS[:, 0] + LATENTS[:, 1] > 1.8
HAIR = np.array(["black", "blond", "gray"])[LATENTS[:, 2:5].argmax(axis=1)]


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    return write_synthetic_store(tmp_path_factory.mktemp("store"), np.split(LATENTS, 3))


@pytest.fixture
def open_session(store, tmp_path):
    def open_session(attribute="Hat", **options):
        return LabelingSession(store, attribute, labels_path=tmp_path / "labels.csv", **options)

    return open_session


def get_rows(faces):
    return faces["image_id"].str.strip_suffix(".jpg").cast(int).to_numpy()


def answer_queries(session, faces, truth=HAS_HAT):
    session.add_labels(dict(zip(faces["image_id"], truth[get_rows(faces)].tolist(), strict=True)))


def train_session(session, batch_count=6, truth=HAS_HAT):
    for _ in range(batch_count):
        answer_queries(session, session.suggest_faces(10), truth)
    return session


def test_suggested_labels_beat_as_many_random_ones(open_session):
    suggested, baseline = train_session(open_session()), open_session("Baseline")
    baseline.add_labels({f"{row}.jpg": HAS_HAT[row] for row in range(60)})
    suggested_score, baseline_score = (
        average_precision_score(HAS_HAT[get_rows(frame)], frame["probability"])
        for frame in (suggested.predict_probabilities(), baseline.predict_probabilities())
    )
    assert suggested_score > baseline_score + 0.05


def test_first_suggestions_alternate_between_similar_and_diverse_faces(open_session):
    directions = LATENTS / np.linalg.norm(LATENTS, axis=1, keepdims=True)
    suggestions = open_session().suggest_faces(10, like=["3.jpg"], exclude=["3.jpg"])
    similarities = directions[get_rows(suggestions)] @ directions[3]
    assert similarities[::2].min() > 0.55 > similarities[1::2].max()
    assert suggestions["probability"].null_count() == 10


def test_every_face_is_suggested_once(tmp_path):
    store = write_synthetic_store(tmp_path / "store", [LATENTS[:45]])
    session = LabelingSession(store, "Hat", labels_path=tmp_path / "labels.csv")
    session.add_labels({"0.jpg": None})
    image_ids = []
    while (faces := session.suggest_faces(10)).height:
        image_ids.extend(faces["image_id"])
        answer_queries(session, faces, LATENTS[:, 0] > 0)
    assert sorted(image_ids) == sorted(f"{row}.jpg" for row in range(1, 45))
    assert session.sample_faces().is_empty()


def test_new_session_resumes_from_the_file(open_session):
    session = train_session(open_session(), 4)
    answer_queries(session, session.sample_faces(30))
    resumed = open_session()
    assert resumed.get_labels().equals(session.get_labels())
    actual, expected = (item.predict_probabilities()["probability"] for item in (resumed, session))
    np.testing.assert_allclose(actual, expected, atol=0.01)  # The fits start differently.
    assert resumed.estimate_quality().prevalence == session.estimate_quality().prevalence


def test_sampling_is_recorded_and_survives_an_undo(open_session):
    session = open_session()
    session.add_labels({"1.jpg": True})
    suggested_id, sampled_id = session.suggest_faces(1)[0, 0], session.sample_faces(1)[0, 0]
    session.add_labels({suggested_id: None, sampled_id: False})
    resumed = open_session()
    resumed.remove_labels([sampled_id])
    assert session.get_labels().height == 2
    resumed.add_labels({sampled_id: True})
    assert set(session.get_labels().rows()) == {
        ("1.jpg", True, "selected"),
        (suggested_id, None, "suggested"),
        (sampled_id, True, "random"),
    }


def test_sample_scores_the_model_and_does_not_train_it(open_session):
    session = train_session(open_session())
    assert session.estimate_quality() is None
    top_ids = session.find_top_faces(50)["image_id"]
    answer_queries(session, session.sample_faces(100))
    assert session.find_top_faces(50)["image_id"].equals(top_ids)
    predictions, quality = session.predict_probabilities(), session.estimate_quality()
    precision = HAS_HAT[get_rows(predictions.filter("is_positive"))].mean()
    assert quality.precision.low <= precision <= quality.precision.high
    assert f1_score(HAS_HAT[get_rows(predictions)], predictions["is_positive"]) > 0.8
    assert quality.prevalence.low < HAS_HAT.mean() < quality.prevalence.high
    curve = session.get_learning_curve()
    assert curve["label_count"][-1] == 60
    assert curve["average_precision"][-1] > curve["average_precision"][0] + 0.3


def test_categorical_attribute_is_learned_and_resumed(open_session):
    train_session(open_session("hair", classes=["gray", "black", "blond"]), 10, HAIR)
    session = open_session("hair")
    predictions = session.predict_probabilities()
    assert np.mean(predictions["predicted_class"].to_numpy() == HAIR[get_rows(predictions)]) > 0.88
    totals = predictions["class_probabilities"].struct.unnest().sum_horizontal()
    np.testing.assert_allclose(totals, 1, atol=1e-5)
    assert set(HAIR[get_rows(session.find_top_faces(5, class_name="gray"))]) == {"gray"}


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        ({"missing.jpg": True}, "no usable face in an image with the id 'missing.jpg'"),
        ({("2.jpg", 1): True}, "no usable face 1"),
        ({2: True}, "A face is an image_id"),
        ({"2.jpg": "no"}, r"must be one of \[False, True, None\], got 'no'"),
    ],
)
def test_bad_label_writes_nothing(open_session, labels, message):
    session = open_session()
    with pytest.raises(InputError, match=message):
        session.add_labels({"1.jpg": True} | labels)
    assert open_session().get_labels().is_empty()


def test_bad_arguments_are_refused(open_session, store):
    with pytest.raises(InputError, match="no layer 'block9'"):
        open_session(layers=["block9"])
    with pytest.raises(InputError, match="no dataset 'other'"):
        open_session(dataset="other")
    with pytest.raises(InputError, match="store"):
        midface.LabelingSession(store, "Hat", labels_path=store / "features/labels.csv")
    with pytest.raises(InputError, match="at most 1,000"):
        open_session().suggest_faces(1001)
    with pytest.raises(InputError, match="no model yet"):
        open_session().predict_probabilities()


@pytest.mark.parametrize("face_count", [1, 4])
def test_identical_faces_can_be_labelled(tmp_path, face_count):
    store = write_synthetic_store(tmp_path / "store", [np.ones((face_count, 3))])
    session = LabelingSession(store, "Hat", labels_path=tmp_path / "labels.csv")
    for value in [True, False, True, False][:face_count]:
        session.add_labels({session.suggest_faces(1)[0, 0]: value})
    assert pl.read_csv(session.labels_path).height == face_count
