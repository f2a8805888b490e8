import numpy as np
import pytest
from seldet.training import Recipe
from seldet.training.svm.examples import add_flipped_positives, sample_initial_examples


@pytest.fixture(scope="module")
def word_stage(model):
    return model.pipeline.cascade.stages[0]


@pytest.fixture(scope="module")
def examples(training_set, word_stage):
    """The initial examples of all images, with flipped positives for all three classes."""
    image_examples = [
        sample_initial_examples(training_set, Recipe(), word_stage.extractor, 0, image_index)
        for image_index in range(len(training_set))
    ]
    return add_flipped_positives(np.concatenate(image_examples), np.arange(3))
