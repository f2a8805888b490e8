from dataclasses import replace

import pytest
from PIL import Image
from seldet.datasets import load_dataset
from seldet.proposals import Search
from seldet.runtime.parallel.workers import Workers
from seldet.training.config import Recipe
from seldet.training.context import TrainingContext
from seldet.training.data.training_set import TrainingSet
from seldet.training.stages import vocabulary


@pytest.fixture
def compute_vocabulary_digest(real_data, tmp_path, monkeypatch):
    """A function that fits a vocabulary on the first `image_count` VOC images and returns its digest."""
    monkeypatch.setattr(vocabulary, "_DESCRIPTORS_PER_WORD", 1)
    voc_samples = load_dataset(real_data / "voc07-mini", "val").samples

    def convert_to_greyscale(sample):
        output_path = tmp_path / sample.path.name
        Image.open(sample.path).convert("L").save(output_path)
        return replace(sample, path=output_path)

    def compute_digest(image_count, greyscale=False, **settings):
        samples = [
            convert_to_greyscale(sample) if greyscale else sample for sample in voc_samples[:image_count]
        ]
        recipe = Recipe(**settings)
        with Workers() as workers:
            training_set = TrainingSet(samples, (), recipe.get_working_size(), Search(), workers.cache)
            return vocabulary.fit_vocabulary(TrainingContext(training_set, recipe, (), 0, workers)).digest

    return compute_digest


def test_pretrained_codebooks_are_independent_of_image_count(compute_vocabulary_digest):
    pretrained_digest = compute_vocabulary_digest(10)
    assert pretrained_digest == compute_vocabulary_digest(12)
    assert pretrained_digest != compute_vocabulary_digest(12, ready_words=False)


@pytest.mark.parametrize("overrides", [{"greyscale": True}, {"cell": 4}, {"descriptors": ("sift", "rgb")}])
def test_codebooks_are_fitted_for_incompatible_images_or_settings(compute_vocabulary_digest, overrides):
    expected_digest = compute_vocabulary_digest(10, ready_words=False, **overrides)
    assert compute_vocabulary_digest(10, **overrides) == expected_digest
