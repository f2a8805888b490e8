"""The size and stability of the validation split."""

from dataclasses import replace

import numpy as np
import pytest
from seldet.datasets import Sample
from seldet.datasets.validation_split import choose_validation_split


@pytest.fixture(scope="module")
def samples(tmp_path_factory):
    directory = tmp_path_factory.mktemp("validation_split")
    annotations = np.array([[0.0, 0, 5, 5]]), np.array(["cat"]), np.array([False]), (10, 10)
    for index in range(80):
        (directory / str(index)).write_text(str(index))
    return [Sample(str(index), directory / str(index), *annotations) for index in range(80)]


@pytest.mark.parametrize("seed", range(5))
def test_split_is_20_percent_and_stable_under_added_images(samples, seed):
    previous_mask = np.zeros(2, bool)
    for sample_count in range(3, 81):
        is_validation = choose_validation_split(samples[:sample_count], np.arange(sample_count), seed)
        assert is_validation.sum() == round(sample_count / 5)
        assert (is_validation[:-1] != previous_mask).sum() <= 1
        previous_mask = is_validation


@pytest.mark.parametrize("seed", range(5))
def test_grouped_split_is_order_invariant_and_within_one_group_of_target(samples, seed):
    rng = np.random.default_rng(seed)
    for sample_count in range(10, 81, 5):
        groups = rng.integers(0, sample_count // 2, sample_count)
        is_validation = choose_validation_split(samples[:sample_count], groups, seed)
        assert abs(is_validation.sum() - sample_count / 5) <= np.bincount(groups).max() / 2
        assert not set(groups[is_validation]) & set(groups[~is_validation])
        renamed_samples = [replace(sample, id=f"x{sample.id}") for sample in samples[:sample_count][::-1]]
        assert (
            choose_validation_split(renamed_samples, 100 - groups[::-1], seed)[::-1].tolist()
            == is_validation.tolist()
        )


@pytest.mark.parametrize(
    ("group_sizes", "expected_count"),
    [([1], 0), ([1, 1], 0), ([1, 10, 10, 10, 10], 11), ([20] + [1] * 30, 10), ([12, 15, 13], 12)],
)
def test_large_groups_give_split_closest_to_target(samples, group_sizes, expected_count):
    groups = np.repeat(np.arange(len(group_sizes)), group_sizes)
    for seed in range(10):
        assert choose_validation_split(samples[: len(groups)], groups, seed).sum() == expected_count
