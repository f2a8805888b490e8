"""Extractors based on visual words. They implement `Extractor`, and share an image's word maps."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ..runtime.arrays import Float32Array, Float64Array, Int8Array
from ..runtime.cache.store import CacheEntry, compute_digest
from .bag_of_words.codebook import Codebook
from .bag_of_words.histograms import Histograms
from .bag_of_words.pyramid import Pyramid, PyramidEncoder
from .bag_of_words.word_maps import WordMapper, WordMaps
from .fisher import FisherEncoder
from .image_context import ImageContext

# A cache version only: increment it when descriptors, visual words or their encodings change. Model files
# store each stage's `version` (detector/stages) instead. A change that alters a saved model's features also
# needs a new version of every stage that uses them, and a migration.
WORDS_CACHE_VERSION = 1


@dataclass(frozen=True, eq=False)
class Vocabulary:
    """A visual vocabulary.

    Parameters
    ----------
    mapper : WordMapper
        Dense sampling configuration.
    codebooks : mapping of str to Codebook
        Fitted codebooks by descriptor name.
    """

    mapper: WordMapper
    codebooks: Mapping[str, Codebook]

    @cached_property
    def digest(self) -> str:
        codebook_arrays = [
            (descriptor_name, codebook.to_arrays()) for descriptor_name, codebook in self.codebooks.items()
        ]
        return compute_digest((WORDS_CACHE_VERSION, self.mapper, codebook_arrays))

    def compute_feature_maps(self, image_context: ImageContext, with_points: bool = False) -> WordMaps:
        """Return the word maps of an image, from the cache if possible.

        Parameters
        ----------
        image_context : ImageContext
            The image.
        with_points : bool
            Include `WordMaps.points`. They are larger than the visual words and needed less often, so they
            have a separate cache entry.

        Returns
        -------
        WordMaps
        """
        words_entry = image_context.get_or_compute("words", self.digest, self._compute_cache_entries)
        points = None
        if with_points:
            points_entry = image_context.get_or_compute("points", self.digest, self._compute_cache_entries)
            points = points_entry["points"]
        words = {descriptor_name: words_entry[descriptor_name] for descriptor_name in self.codebooks}
        return WordMaps(words, words_entry["shapes"], image_context.shape, points)

    def _compute_cache_entries(self, image_context: ImageContext) -> dict[str, CacheEntry]:
        word_maps = self.mapper.map_words(image_context.get_pixels(), self.codebooks, image_context.jobs)
        entries: dict[str, CacheEntry] = {"words": {**word_maps.words, "shapes": word_maps.shapes}}
        return entries if word_maps.points is None else {"points": {"points": word_maps.points}} | entries


@dataclass(frozen=True, eq=False)
class PyramidExtractor:
    """Extracts spatial pyramid histograms of visual words.

    Parameters
    ----------
    vocabulary : Vocabulary
        Has a codebook for the descriptor of each pyramid.
    pyramids : tuple of Pyramid
        The pyramids whose cells are concatenated.
    """

    vocabulary: Vocabulary
    pyramids: tuple[Pyramid, ...]

    @cached_property
    def digest(self) -> str:
        return compute_digest((self.vocabulary.digest, self.pyramids))

    @cached_property
    def encoder(self) -> PyramidEncoder:
        word_count = max(codebook.words for codebook in self.vocabulary.codebooks.values())
        return PyramidEncoder(self.pyramids, word_count)

    def compute_feature_maps(self, image_context: ImageContext) -> WordMaps:
        return self.vocabulary.compute_feature_maps(image_context)

    def extract_features(self, feature_maps: WordMaps, boxes: Float64Array) -> Histograms:
        """Return the sparse histograms of `boxes`, of shape (N, 4)."""
        return self.encoder.transform(feature_maps, boxes)


@dataclass(frozen=True, eq=False)
class FisherExtractor:
    """Extracts Fisher vectors of the vocabulary's first descriptor.

    Parameters
    ----------
    vocabulary : Vocabulary
        Its mapper must have `with_points=True`.
    encoder : FisherEncoder
        Fitted with the vocabulary's first codebook.
    """

    vocabulary: Vocabulary
    encoder: FisherEncoder

    @cached_property
    def digest(self) -> str:
        return compute_digest((self.vocabulary.digest, self.encoder))

    def compute_feature_maps(self, image_context: ImageContext) -> WordMaps:
        return self.vocabulary.compute_feature_maps(image_context, with_points=True)

    def extract_features(self, feature_maps: WordMaps, boxes: Float64Array) -> Int8Array:
        """Return an int8 Fisher vector for each of `boxes`, of shape (N, 4)."""
        return self.encoder.transform(feature_maps, boxes)


@dataclass(frozen=True, eq=False)
class WordFrequencyExtractor:
    """Extracts dense, L1-normalized histograms of visual words at the finest scale.

    Parameters
    ----------
    vocabulary : Vocabulary
        Only its first descriptor is used.
    """

    vocabulary: Vocabulary

    @property
    def digest(self) -> str:
        return self.vocabulary.digest

    def compute_feature_maps(self, image_context: ImageContext) -> WordMaps:
        return self.vocabulary.compute_feature_maps(image_context)

    def extract_features(self, feature_maps: WordMaps, boxes: Float64Array) -> Float32Array:
        """Return float32 frequencies of shape (N, word_count) for `boxes` of shape (N, 4)."""
        descriptor, codebook = next(iter(self.vocabulary.codebooks.items()))
        word_map = feature_maps.get_map(descriptor)
        _, cell_boxes = Pyramid(descriptor, (1,)).locate_cells(feature_maps, boxes)
        histograms = np.empty((len(boxes), codebook.words), np.float32)
        for histogram, (x0, y0, x1, y1) in zip(histograms, np.maximum(cell_boxes[:, 0], 0), strict=True):
            box_words = word_map[y0:y1, x0:x1].ravel()
            histogram[:] = np.bincount(box_words, minlength=codebook.words) / max(1, len(box_words))
        return histograms
