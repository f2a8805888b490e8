import numpy as np
import pytest
from seldet.training.stages.words import HistogramBackend


@pytest.fixture
def backend(training_set, word_stage):
    return HistogramBackend(training_set, word_stage.extractor)


def extract_individually(backend, examples):
    return [backend.extract_features(examples[[index]]) for index in range(len(examples))]


def test_estimated_feature_size_matches_actual_size(backend, examples):
    actual_bytes = sum(map(backend.count_bytes, extract_individually(backend, examples)))
    assert backend.estimate_bytes(examples).sum() == pytest.approx(actual_bytes, rel=0.15)


@pytest.mark.parametrize(("job_count", "estimated_bytes"), [(1, 0), (3, 5000), (3, 1e7)])
def test_grouped_extraction_matches_individual_extraction(backend, examples, job_count, estimated_bytes):
    sorted_examples = np.sort(examples, order=["image_index", "is_flipped"])
    subsets = [sorted_examples[sorted_examples["class_index"] == class_index][::7] for class_index in (0, 2)]
    class_features = backend.extract_class_features(subsets, [estimated_bytes] * 2, job_count)
    for subset, actual_histograms in zip(subsets, class_features, strict=True):
        expected_histograms = extract_individually(backend, subset)
        expected_codes = np.concatenate([histograms.codes for histograms in expected_histograms])
        expected_lengths = np.concatenate([np.diff(histograms.offsets) for histograms in expected_histograms])
        np.testing.assert_array_equal(actual_histograms.codes, expected_codes)
        np.testing.assert_array_equal(np.diff(actual_histograms.offsets), expected_lengths)
