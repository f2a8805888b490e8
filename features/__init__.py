"""Feature extraction: dense descriptors, codebooks, word maps, spatial pyramids and Fisher vectors."""

from .bag_of_words.codebook import Codebook
from .bag_of_words.histograms import Histograms
from .bag_of_words.pyramid import Pyramid, PyramidEncoder
from .bag_of_words.word_maps import WordMapper, WordMaps
from .fisher import FisherEncoder
from .sift.descriptors import DESCRIPTORS, dense_descriptors
from .sift.planes import Sampling

__all__ = [
    "DESCRIPTORS",
    "Codebook",
    "FisherEncoder",
    "Histograms",
    "Pyramid",
    "PyramidEncoder",
    "Sampling",
    "WordMapper",
    "WordMaps",
    "dense_descriptors",
]
