"""Selective search: class-agnostic object proposals, as boxes and as regions."""

from .hierarchy import Hierarchy
from .ranked.ranker import Ranker, load_pretrained_ranker
from .search import DEFAULT_MODE, MODES, Search, Segments, search_segments, selective_search
from .strategy import STRATEGIES, Grouping, Similarity, Strategy
from .visualization import draw_merging

__all__ = [
    "DEFAULT_MODE",
    "MODES",
    "STRATEGIES",
    "Grouping",
    "Hierarchy",
    "Ranker",
    "Search",
    "Segments",
    "Similarity",
    "Strategy",
    "draw_merging",
    "load_pretrained_ranker",
    "search_segments",
    "selective_search",
]
