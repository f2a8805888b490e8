import numpy as np
from seldet.detector.stages.linear import LinearScorer
from seldet.training.svm.linear import LinearSVM
from sklearn.svm import SVC


def test_linear_svm_matches_svc():
    rng = np.random.default_rng(1)
    vectors = rng.normal(2, 16, (200, 128)).astype(np.int8)
    labels = vectors[:150, :5].sum(axis=1) + rng.normal(0, 20, 150) > 20
    svm = LinearSVM(3, tolerance=1e-4).fit(vectors[:150], labels)
    scaled_vectors = vectors / (16 * np.sqrt(128))
    reference_svm = SVC(C=3, kernel="linear", tol=1e-6).fit(scaled_vectors[:150], labels)
    scorer = LinearScorer(np.vstack([-svm.coef_, svm.coef_]), np.array([0, svm.intercept_]))
    actual_margins = scorer.score_pairs(vectors, np.arange(150, 200), np.ones(50, int))
    np.testing.assert_allclose(
        actual_margins, reference_svm.decision_function(scaled_vectors[150:]), atol=5e-3
    )
