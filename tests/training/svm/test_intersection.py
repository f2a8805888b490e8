"""The intersection-kernel SVM and its score tables, against scikit-learn on precomputed kernels."""

import numpy as np
import pytest
from scipy.sparse import coo_array, csr_matrix
from seldet import SeldetError
from seldet.detector.stages.tables import ScoreTables
from seldet.features import Pyramid, PyramidEncoder, WordMaps
from seldet.features.bag_of_words.histograms import QUANTIZATION_LEVELS
from seldet.training.svm.intersection import IntersectionSVM
from sklearn.base import clone, is_classifier
from sklearn.model_selection import GridSearchCV
from sklearn.svm import SVC
from sklearn.utils import get_tags

RNG = np.random.default_rng(1)
# Word indices increase from left to right, so a box's histograms are correlated with its position.
WORD_GRID = (RNG.integers(0, 40, (60, 200)) + np.arange(200) // 10).astype(np.uint16)
WORD_MAPS = WordMaps({"sift": WORD_GRID.ravel()}, np.array([WORD_GRID.shape]), WORD_GRID.shape)
ENCODER = PyramidEncoder([Pyramid("sift", (1, 2)), Pyramid("sift", (3,), weight=0.5)], 60)


def generate_histograms(box_count):
    corners = RNG.uniform(0, [175, 35], (box_count, 2))
    boxes = np.hstack([corners, corners + RNG.uniform(8, 25, (box_count, 2))])
    return ENCODER.transform(WORD_MAPS, boxes), boxes[:, 0] + RNG.normal(0, 20, box_count) > 120


TRAIN_HISTOGRAMS, TRAIN_LABELS = generate_histograms(150)
TEST_HISTOGRAMS, _ = generate_histograms(40)
MATRIX = RNG.poisson(3, (160, 12)) * RNG.integers(0, 2, (160, 12)) * RNG.uniform(5, 20, (160, 12))
MATRIX_LABELS = np.where(np.minimum(MATRIX[:, :4], 30).sum(axis=1) + RNG.normal(0, 8, 160) > 50, "dog", "cat")


def compute_kernel_matrix(histograms):
    """Return the intersection kernel between `histograms` and the training histograms."""
    train_matrix = TRAIN_HISTOGRAMS.to_sparse().toarray()
    return np.minimum(histograms.to_sparse().toarray()[:, None], train_matrix).sum(axis=2)


def assert_margins_close(svm, expected_margins):
    np.testing.assert_allclose(svm.decision_function(TEST_HISTOGRAMS), expected_margins, atol=5e-3)


@pytest.mark.parametrize("C", [0.5, 20])
def test_histogram_solver_matches_svc(C):
    sample_weights = np.where(TRAIN_LABELS, 2.0, 1.0)
    svm = IntersectionSVM(C, tolerance=1e-4).fit(TRAIN_HISTOGRAMS, TRAIN_LABELS, sample_weights)
    reference_svm = SVC(C=C, kernel="precomputed", tol=1e-6)
    reference_svm.fit(compute_kernel_matrix(TRAIN_HISTOGRAMS), TRAIN_LABELS, sample_weights)
    assert_margins_close(svm, reference_svm.decision_function(compute_kernel_matrix(TEST_HISTOGRAMS)))


def test_warm_start_converges_to_same_solution():
    initial_alphas = np.random.default_rng(0).uniform(0, 9, 150)
    cold_svm = IntersectionSVM(5, tolerance=1e-4).fit(TRAIN_HISTOGRAMS, TRAIN_LABELS)
    warm_svm = IntersectionSVM(5, tolerance=1e-4).fit(
        TRAIN_HISTOGRAMS, TRAIN_LABELS, warm_start=initial_alphas
    )
    assert_margins_close(warm_svm, cold_svm.decision_function(TEST_HISTOGRAMS))


@pytest.mark.parametrize("class_count", [1, 3, 20, 40])
def test_score_tables_approximate_kernel_expansion(class_count):
    kernel_matrix, exact_scores, class_tables = compute_kernel_matrix(TEST_HISTOGRAMS), [], []
    for class_index in range(class_count):
        labels = np.roll(TRAIN_LABELS, class_index)
        svm = IntersectionSVM(5).fit(TRAIN_HISTOGRAMS, labels)
        exact_scores.append(kernel_matrix @ (svm.dual_coef_ * np.where(labels, 1, -1)) + svm.intercept_)
        np.testing.assert_allclose(svm.decision_function(TEST_HISTOGRAMS), exact_scores[-1], atol=1e-4)
        class_tables.append(ScoreTables.from_exact(svm.table_, svm.intercept_))
    tables = ScoreTables.concatenate(class_tables)
    cell_count, code_count, _ = tables.slopes.shape
    table_values = (
        tables.slopes * tables.scales[:, None] * np.resize(QUANTIZATION_LEVELS, code_count)[:, None]
    )
    histogram_indices = np.arange(len(TEST_HISTOGRAMS.offsets) - 1).repeat(np.diff(TEST_HISTOGRAMS.offsets))
    box_indices, cell_indices = np.divmod(histogram_indices, cell_count)
    expected_scores = np.zeros((len(TEST_HISTOGRAMS), class_count)) + tables.biases
    np.add.at(expected_scores, box_indices, table_values[cell_indices, TEST_HISTOGRAMS.codes])
    np.testing.assert_allclose(tables.score(TEST_HISTOGRAMS), expected_scores, atol=1e-4)
    # With so few codes, quantization errors cancel less than in real histograms.
    # `stages/test_words.py` bounds their effect on mAP.
    assert np.std(expected_scores - np.transpose(exact_scores)) < 0.2 * np.std(exact_scores)


@pytest.mark.parametrize("convert_matrix", [np.asarray, np.ndarray.tolist, csr_matrix, coo_array])
def test_matrix_solver_matches_svc(convert_matrix):
    kernel_matrix = np.minimum(MATRIX[:, None], MATRIX[:120]).sum(axis=2)
    reference_svm = SVC(C=0.05, kernel="precomputed", tol=1e-6).fit(kernel_matrix[:120], MATRIX_LABELS[:120])
    svm = IntersectionSVM(0.05, tolerance=1e-4).fit(convert_matrix(MATRIX[:120]), MATRIX_LABELS[:120])
    test_matrix = convert_matrix(MATRIX[120:])
    expected_margins = reference_svm.decision_function(kernel_matrix[120:])
    np.testing.assert_allclose(svm.decision_function(test_matrix), expected_margins, atol=5e-3)
    np.testing.assert_array_equal(svm.predict(test_matrix), reference_svm.predict(kernel_matrix[120:]))


def test_histogram_and_matrix_solvers_agree():
    histogram_svm = IntersectionSVM(5, 1e-4).fit(TRAIN_HISTOGRAMS, TRAIN_LABELS)
    matrix_svm = IntersectionSVM(5, 1e-4).fit(TRAIN_HISTOGRAMS.to_sparse(), TRAIN_LABELS)
    assert_margins_close(matrix_svm, histogram_svm.decision_function(TEST_HISTOGRAMS))


def test_svm_is_cloneable_binary_classifier():
    svm = clone(IntersectionSVM(3, seed=2))
    assert svm.get_params() == {"C": 3, "tolerance": 0.05, "seed": 2}
    assert is_classifier(svm) and not get_tags(svm).classifier_tags.multi_class


@pytest.mark.parametrize(
    ("features", "labels"),
    [(TRAIN_HISTOGRAMS, TRAIN_LABELS), (MATRIX, MATRIX_LABELS), (csr_matrix(MATRIX), MATRIX_LABELS)],
)
@pytest.mark.parametrize("scoring", [None, "roc_auc"])
def test_grid_search_selects_accurate_model(features, labels, scoring):
    search = GridSearchCV(IntersectionSVM(), {"C": [1e-7, 10]}, cv=3, scoring=scoring, error_score="raise")
    assert search.fit(features, labels).best_score_ > 0.75
    assert search.best_params_ == {"C": 10} or scoring == "roc_auc"  # a tiny C ranks well, but has no margin


@pytest.mark.parametrize("label", [False, True])
def test_single_class_fit_predicts_that_class(label):
    svm = IntersectionSVM(10).fit(TRAIN_HISTOGRAMS, np.full(len(TRAIN_HISTOGRAMS), label))
    assert svm.converged_
    assert (np.sign(svm.decision_function(TEST_HISTOGRAMS)) == (1 if label else -1)).all()


@pytest.mark.parametrize(
    ("C", "features", "labels", "expected_message"),
    [
        (1, -MATRIX, MATRIX_LABELS, "negative"),
        (1, MATRIX * np.nan, MATRIX_LABELS, "finite"),
        (1, MATRIX, np.arange(160) % 3, "two classes"),
        (0, MATRIX, MATRIX_LABELS, "C must"),
    ],
)
def test_fit_rejects_invalid_input(C, features, labels, expected_message):
    with pytest.raises(SeldetError, match=expected_message):
        IntersectionSVM(C).fit(features, labels)


def test_predict_rejects_column_count_mismatch():
    with pytest.raises(SeldetError, match="12 columns"):
        IntersectionSVM().fit(MATRIX, MATRIX_LABELS).predict(MATRIX[:, :5])


def test_non_convergence_logs_warning(monkeypatch, caplog):
    assert IntersectionSVM(20).fit(TRAIN_HISTOGRAMS, TRAIN_LABELS).converged_ and not caplog.text
    monkeypatch.setattr("seldet.training.svm.dual._MAX_EPOCHS", 2)
    assert not IntersectionSVM(20).fit(TRAIN_HISTOGRAMS, TRAIN_LABELS).converged_
    assert "did not converge in 2 epochs" in caplog.text
