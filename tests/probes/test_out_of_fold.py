import numpy as np
import pytest
from sklearn.linear_model import Ridge
from sklearn.svm import LinearSVC

from midface.probes.matrix import StandardizedMatrix
from midface.probes.out_of_fold import compute_out_of_fold_scores


@pytest.mark.parametrize("is_numeric", [False, True])
def test_scores_match_scikit_learn_without_the_fold(is_numeric, monkeypatch):
    monkeypatch.setattr("midface.probes.out_of_fold._MAX_BLOCK_CELLS", 4 * 120)
    rng = np.random.default_rng(0)
    features = rng.normal(size=(120, 30)).astype(np.float32)
    targets = features[:, :2].T + rng.normal(size=(2, 120)).astype(np.float32)
    targets = targets if is_numeric else np.sign(targets)
    targets[1, :20] = np.nan
    folds = rng.integers(3, size=120).astype(np.int8)
    matrix = StandardizedMatrix([(np.arange(120), features)], features.shape)
    actual = compute_out_of_fold_scores(matrix, targets, folds, 0.5, is_numeric=is_numeric)
    values = matrix.values.numpy()
    for scores, labels in zip(actual, targets, strict=True):
        for fold in range(3):
            is_fitted = (folds != fold) & ~np.isnan(labels)
            model = Ridge(alpha=1) if is_numeric else LinearSVC(C=0.5, random_state=0)
            model.fit(values[is_fitted], labels[is_fitted])
            expected = values[folds == fold] @ model.coef_.ravel() + model.intercept_
            np.testing.assert_allclose(scores[folds == fold], expected, atol=0.03)
