import numpy as np
import pytest
from sklearn import metrics
from sklearn.svm import LinearSVC

from midface.probes.attribute_labels import BinaryLabels, CategoricalLabels
from midface.probes.calibration import softmax
from midface.probes.class_metrics import compute_class_scores, predict_classes
from midface.probes.estimators import create_estimator
from midface.probes.fitting import fit_probes
from midface.probes.linear_models import LinearModelBatch, SoftmaxModel
from midface.probes.softmax_stacking import fit_softmax
from midface.probes.validation import UnfittableError, select_classes_and_folds
from tests.probes.arrays import create_matrix, create_single_block, encode_labels

PRIORS = [0.7, 0.2, 0.1]
NO_CLASSES = np.zeros(0, np.int32)


def draw_scores(row_count):
    """Return labels, and scores with unit noise in which the true class's mean is higher by 1.5."""
    rng = np.random.default_rng(0)
    labels = rng.choice(3, row_count, p=PRIORS).astype(np.int32)
    scores = 1.5 * (labels == np.arange(3)[:, None]) + rng.normal(size=(3, row_count))
    return scores.astype(np.float32), labels


def fit_path(features, labels, objective):
    """Fit on the first 500 rows, in one call with a binary attribute that comes first."""
    attributes = [
        BinaryLabels(encode_labels(labels[:500] == 1), encode_labels(labels[500:] == 1), (0,), 0.2),
        CategoricalLabels(labels[:500], labels[500:], (), ["a", "b", "c"], PRIORS, []),
    ]
    train, val = create_matrix(features[:500]), create_single_block(features[500:])
    return fit_probes(train, val, np.arange(500) % 5, attributes, [1], objective=objective)[1][0]


def test_class_scores_match_one_vs_rest_linearsvc():
    scores, labels = draw_scores(700)
    labels[:50] = -1
    probe = fit_path(scores.T, labels, "accuracy")
    standardized = create_matrix(scores.T[:500]).values.numpy()[50:]
    expected = LinearSVC(C=1).fit(standardized, labels[50:500]).decision_function(standardized)
    assert scores.T[50:500] @ probe.weights.T + probe.bias == pytest.approx(expected, abs=0.01)


def test_objective_changes_the_decisions_and_not_the_probabilities():
    scores, labels = draw_scores(4000)
    default, balanced = (
        fit_path(scores.T, labels, name) for name in ("accuracy", "balanced_accuracy")
    )
    assert default.val.accuracy > balanced.val.accuracy + 0.02
    assert balanced.val.balanced_accuracy > default.val.balanced_accuracy + 0.02
    assert balanced.val.auc == default.val.auc


def test_softmax_recovers_the_bayes_optimal_probabilities():
    scores, labels = draw_scores(20_000)
    noise = np.random.default_rng(1).normal(size=scores.shape).astype(np.float32)
    weights, offsets, mixing = fit_softmax(np.array([10 * scores, noise]), labels)
    assert weights * [10, 1] == pytest.approx([1.5, 0], abs=0.05)
    actual = softmax(mixing @ (10 * weights[0] * scores) + offsets[:, None])
    expected = softmax(1.5 * scores + np.log(PRIORS)[:, None])
    assert np.abs(actual - expected).mean() < 0.01


def test_calibration_recovers_a_class_that_lies_between_two_others():
    rng = np.random.default_rng(0)
    labels = rng.integers(0, 3, 1500, np.int32)
    positions = labels + rng.normal(size=1500) / 4
    probe = fit_path(positions[:, None], labels, "accuracy")
    bayes_accuracy = np.mean(positions.round().clip(0, 2)[500:] == labels[500:])
    assert probe.val.accuracy == pytest.approx(bayes_accuracy, abs=0.01)


def test_softmax_is_finite_for_separable_scores_and_a_class_without_rows():
    labels = np.array([0, 0, 1, 1, 3], np.int32)
    scores = (labels == np.arange(3)[:, None]).astype(np.float32)
    (slope,), offsets, _ = fit_softmax(scores[None], labels)
    assert softmax(slope * scores + offsets[:, None])[:, 0] == pytest.approx(
        [0.75, 0.125, 0.125], abs=0.01
    )


@pytest.mark.filterwarnings("ignore:y_pred contains classes")
def test_metrics_match_scikit_learn_with_unknown_classes_and_missing_faces():
    scores, labels = draw_scores(300)
    labels[:5], labels[5:10] = 3, -1
    probabilities, has_face = softmax(scores).astype(np.float32), np.arange(300) < 280
    actual = compute_class_scores(probabilities, labels, [0.5] * 3, PRIORS, has_face)
    probabilities[:, ~has_face] = np.array(PRIORS)[:, None]
    probabilities, labels = probabilities[:, labels >= 0], labels[labels >= 0]
    predictions, is_class = probabilities.argmax(axis=0), labels[:, None] == np.arange(3)
    assert vars(actual) == pytest.approx(
        {
            "rows": 295,
            "positives": np.sum(labels != 0),
            "accuracy": metrics.accuracy_score(labels, predictions),
            "balanced_accuracy": metrics.balanced_accuracy_score(labels, predictions),
            "f1": metrics.f1_score(labels, predictions, average="macro"),
            "average_precision": metrics.average_precision_score(is_class, probabilities.T),
            "auc": metrics.roc_auc_score(is_class, probabilities.T),
            "majority_accuracy": np.mean(labels == 0),
        }
    )


@pytest.mark.parametrize("thresholds", [[0.5, 0.5], [0.9, 0.1], [0.5] * 3, PRIORS])
def test_estimator_reproduces_the_model(thresholds):
    rng, class_count = np.random.default_rng(0), len(thresholds)
    features, classes = rng.normal(size=(50, 4)), ["a", "b", "c"][:class_count]
    weights, offset = rng.normal(size=(class_count, 4)), rng.normal(size=class_count)
    model = SoftmaxModel({"layer": weights}, offset, classes, thresholds, thresholds)
    (expected,) = LinearModelBatch([model])(lambda _: features, 50)
    estimator = create_estimator(model)
    assert estimator.predict_proba(features) == pytest.approx(expected.T, abs=1e-6)
    assert estimator.predict(features).tolist() == [
        classes[index] for index in predict_classes(expected, thresholds)
    ]


def test_rare_classes_and_classes_in_one_fold_are_omitted():
    train = np.repeat([0, 1, 2, 3], [20, 4, 20, 10]).astype(np.int32)
    folds = np.where(train == 3, 0, np.arange(54) % 5)
    assert select_classes_and_folds(train, folds, NO_CLASSES, 5) == ([0, 2], (0, 1, 2, 3, 4))
    assert select_classes_and_folds(train, folds, train, 5) == ([0, 2, 3], ())


@pytest.mark.parametrize(
    ("class_sizes", "expected_reason"),
    [
        ([5] * 3000, "too many classes: 3,000"),
        ([9] + [1] * 3000, "1 of 3,001 classes"),
        ([0], "no labelled"),
    ],
)
def test_unfittable_classes_give_a_reason(class_sizes, expected_reason):
    train = np.repeat(np.arange(len(class_sizes)), class_sizes)
    with pytest.raises(UnfittableError, match=expected_reason):
        select_classes_and_folds(train, np.arange(len(train)) % 5, NO_CLASSES, 5)
