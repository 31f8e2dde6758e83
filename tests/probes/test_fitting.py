import numpy as np
import pytest
from sklearn.preprocessing import StandardScaler
from sklearn.svm import LinearSVC

from midface.probes.attribute_labels import BinaryLabels
from midface.probes.fitting import fit_probes
from midface.probes.linear_models import LinearModelBatch
from midface.probes.validation import select_validation_folds
from tests.probes.arrays import NO_LABELS, create_matrix, create_single_block, encode_labels

TRAIN = slice(0, 400)
VAL = slice(400, 500)


@pytest.fixture(scope="module")
def dataset():
    rng = np.random.default_rng(0)
    features = (rng.normal(size=(500, 20)) * rng.uniform(0.1, 9, 20) + 50).astype(np.float32)
    signal = (features[:, 0] - 50) / features[:, 0].std()
    return features, encode_labels(signal + rng.normal(size=500) / 2 > 0)


@pytest.fixture(scope="module")
def probe(dataset):
    features, labels = dataset
    attribute = BinaryLabels(labels[TRAIN], labels[VAL], (), 0.5)
    train, val = create_matrix(features[TRAIN]), create_single_block(features[VAL])
    ((probe,),) = fit_probes(train, val, np.zeros(400), [attribute], [1])
    return probe


def test_probe_on_raw_features_matches_linearsvc_on_standardized_features(dataset, probe):
    features, labels = dataset
    standardized = StandardScaler().fit(features[TRAIN]).transform(features) / np.sqrt(20)
    reference = LinearSVC(C=1).fit(standardized[TRAIN], labels[TRAIN])
    actual = features.astype(float) @ probe.weights + probe.bias
    assert actual == pytest.approx(reference.decision_function(standardized), abs=0.01)


def test_linear_model_reproduces_the_validation_accuracy(dataset, probe):
    features, labels = dataset
    batch = LinearModelBatch([probe.to_linear_model("layer")])
    (probabilities,) = batch(lambda _: features[VAL], 100)
    assert probe.val.accuracy == np.mean(encode_labels(probabilities >= 0.5) == labels[VAL])


def test_cross_validation_detects_overfitting_to_noise():
    rng = np.random.default_rng(0)
    features = rng.normal(size=(300, 900)).astype(np.float32)
    labels = encode_labels(rng.random(300) < 0.5)
    folds = (np.arange(300) % 5).astype(np.int8)
    validation_folds = select_validation_folds(labels, folds, NO_LABELS)
    attribute = BinaryLabels(labels, NO_LABELS, validation_folds, 0.5)
    ((probe,),) = fit_probes(create_matrix(features), [], folds, [attribute], [3])
    assert np.mean(encode_labels(features @ probe.weights + probe.bias > 0) == labels) > 0.99
    assert probe.val.rows == 300
    assert probe.val.auc < 0.6
