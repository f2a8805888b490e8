"""Codebook selection: the pretrained codebooks if they suit the images, else codebooks fitted on a sample.

A fitted codebook changes when an image is added, which invalidates all cached word maps. A pretrained one
keeps the cache valid.

    python -m seldet.training.stages.vocabulary MODEL

replaces the pretrained codebooks with those of a model trained with `--no-ready-words`. The current ones were
fitted on VOC2007's train split.
"""

import sys
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from ...detector import Detector
from ...features import Codebook, WordMapper
from ...features.extractors import WORDS_CACHE_VERSION, Vocabulary
from ...runtime.arrays import Array
from ...runtime.cache.store import CacheEntry
from ...runtime.parallel.threads import map_threads
from ..config import Recipe
from ..context import TrainingContext
from ..data.training_set import TrainingSet

_MAX_CODEBOOK_IMAGES = 400
_DESCRIPTORS_PER_WORD = 50
_MIN_DESCRIPTOR_COUNT = 20_000
_PRETRAINED_CODEBOOKS_PATH = Path(__file__).with_name("words.npz")
_PERPLEXITY_IMAGE_COUNT = 24
_MIN_PERPLEXITY = 512  # of the word frequencies: the effective number of words in use


def fit_vocabulary(context: TrainingContext) -> Vocabulary:
    """Load or fit a codebook for each of the recipe's descriptors.

    Parameters
    ----------
    context : TrainingContext

    Returns
    -------
    Vocabulary
    """
    codebooks = _load_pretrained_codebooks(context.recipe)
    if codebooks is None or not _has_sufficient_perplexity(context, codebooks):
        codebooks = _fit_codebooks(context)
    return Vocabulary(context.recipe.build_word_mapper(), codebooks)


def sample_codebook_images(context: TrainingContext) -> list[int]:
    """Return the indices of the images that codebooks are fitted on, in random order."""
    image_indices = np.random.default_rng(context.seed).permutation(len(context.training_set))
    return list(image_indices[:_MAX_CODEBOOK_IMAGES].tolist())


def estimate_descriptor_count(recipe: Recipe, pixel_count: float) -> float:
    """Estimate the count of each descriptor type in `pixel_count` working pixels, over scales and flips."""
    scale_factor = 2 if recipe.build_word_mapper().min_side else 1
    return pixel_count / recipe.stride**2 * (1 + recipe.mirror) * scale_factor


def _load_pretrained_codebooks(recipe: Recipe) -> dict[str, Codebook] | None:
    """Return None if `recipe` disables the pretrained codebooks or is incompatible with them."""
    has_default_settings = (recipe.words, recipe.cell, recipe.root) == (
        Recipe.words,
        Recipe.cell,
        Recipe.root,
    )
    if not (recipe.ready_words and has_default_settings):
        return None
    with np.load(_PRETRAINED_CODEBOOKS_PATH) as archive:
        codebook_arrays = {
            descriptor_name: {
                key.split("/")[1]: archive[key].astype(np.float32)
                for key in archive
                if key.startswith(f"{descriptor_name}/")
            }
            for descriptor_name in recipe.descriptors
        }
    if not all(codebook_arrays.values()):
        return None
    return {
        descriptor_name: Codebook.from_arrays(arrays) for descriptor_name, arrays in codebook_arrays.items()
    }


def _has_sufficient_perplexity(context: TrainingContext, codebooks: dict[str, Codebook]) -> bool:
    """Photographs use most pretrained words. Infrared and microscopy images use too few to discriminate."""
    image_indices = sample_codebook_images(context)[:_PERPLEXITY_IMAGE_COUNT]
    image_descriptors = _sample_descriptors(context, image_indices, list(codebooks), _MIN_DESCRIPTOR_COUNT)
    return all(
        _compute_perplexity(
            codebook.predict(np.vstack([entry[descriptor_name] for entry in image_descriptors]))
        )
        >= _MIN_PERPLEXITY
        for descriptor_name, codebook in codebooks.items()
    )


def _compute_perplexity(words: Array) -> float:
    word_counts = np.unique(words, return_counts=True)[1]
    frequencies = word_counts / word_counts.sum()
    return float(np.exp(-frequencies @ np.log(frequencies)))


def _fit_codebooks(context: TrainingContext) -> dict[str, Codebook]:
    training_set, recipe = context.training_set, context.recipe
    image_indices = sorted(sample_codebook_images(context))
    image_digests = [training_set.digests[image_index] for image_index in image_indices]
    mapper = replace(recipe.build_word_mapper(), with_points=False)
    cache_key = (
        WORDS_CACHE_VERSION,
        image_digests,
        training_set.working_size,
        mapper,
        recipe.words,
        context.seed,
    )
    entries = {
        descriptor_name: training_set.cache.load("codebooks", (cache_key, descriptor_name))
        for descriptor_name in recipe.descriptors
    }
    if missing_names := [descriptor_name for descriptor_name, arrays in entries.items() if arrays is None]:
        descriptor_count = max(recipe.words * _DESCRIPTORS_PER_WORD, _MIN_DESCRIPTOR_COUNT)
        image_descriptors = _sample_descriptors(context, image_indices, missing_names, descriptor_count)
        fit_codebook = partial(_fit_codebook, recipe.words, context.seed, image_descriptors)
        # Local even with a cluster: transferring the descriptors would take longer than clustering them.
        fitted_entries = map_threads(fit_codebook, missing_names, context.workers.jobs)
        for descriptor_name, arrays in zip(missing_names, fitted_entries, strict=True):
            training_set.cache.store("codebooks", (cache_key, descriptor_name), arrays)
            entries[descriptor_name] = arrays
    return {
        descriptor_name: Codebook.from_arrays(arrays) for descriptor_name, arrays in entries.items() if arrays
    }


def _sample_descriptors(
    context: TrainingContext, image_indices: list[int], descriptor_names: list[str], total_count: int
) -> list[CacheEntry]:
    """Sample about `total_count` descriptors of each type. Return one entry per image."""
    mapper, count_per_image = context.recipe.build_word_mapper(), total_count // len(image_indices)
    sample_image = partial(_sample_image, context.training_set, mapper, descriptor_names, count_per_image)
    return list(context.workers.map(sample_image, list(enumerate(image_indices)), "sampling descriptors"))


def _sample_image(
    training_set: TrainingSet,
    mapper: WordMapper,
    descriptor_names: list[str],
    descriptor_count: int,
    task: tuple[int, int],
) -> CacheEntry:
    seed, image_index = task
    pixels = training_set.get_image_context(image_index).get_pixels()
    return mapper.sample_descriptors(pixels, descriptor_names, descriptor_count, seed)


def _fit_codebook(
    word_count: int, seed: int, image_descriptors: list[CacheEntry], descriptor_name: str
) -> CacheEntry:
    codebook = Codebook(word_count, seed)
    return codebook.fit(np.vstack([entry.pop(descriptor_name) for entry in image_descriptors])).to_arrays()


def main() -> None:
    codebooks = Detector.load(sys.argv[1]).pipeline.cascade.stages[0].extractor.vocabulary.codebooks
    arrays: dict[str, Any] = {
        f"{descriptor_name}/{array_name}": array.astype(np.float16)
        for descriptor_name, codebook in codebooks.items()
        for array_name, array in codebook.to_arrays().items()
    }
    np.savez(_PRETRAINED_CODEBOOKS_PATH, **arrays)


if __name__ == "__main__":
    main()
