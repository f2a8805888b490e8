import numpy as np
import pytest
from seldet.training.svm.examples import EXAMPLE_DTYPE, ExampleRole
from seldet.training.svm.solving import subsample_examples


@pytest.mark.parametrize(
    ("budget_bytes", "expected_counts"), [(100, (30, 70)), (50, (30, 20)), (20, (16, 4))]
)
def test_subsampling_drops_negatives_first_down_to_a_fifth_of_budget(budget_bytes, expected_counts):
    examples = np.zeros(100, EXAMPLE_DTYPE)
    examples["image_index"] = np.arange(100)
    examples["role"][30:] = ExampleRole.HARD_NEGATIVE
    roles = subsample_examples(examples, np.ones(100), budget_bytes, seed=0).examples["role"]
    assert (
        (roles == ExampleRole.POSITIVE).sum(),
        (roles == ExampleRole.HARD_NEGATIVE).sum(),
    ) == expected_counts
