"""Selective search, from an image to ranked proposals."""

import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from ..imaging.detections import ScoredBoxes
from ..imaging.io.images import ImageLike, as_image, limit_shape, resize_image
from ..runtime.arrays import Array, BoolArray, Float32Array, Int64Array, UInt8Array
from ..runtime.cache.store import Cache, compute_digest
from ..runtime.errors import SeldetError
from .hierarchy import Hierarchy
from .pool import RegionPool, build_hierarchies, find_unique_boxes
from .ranked.preselection import compute_max_preselection_count
from .ranked.ranker import MIN_LIST_LENGTH, Ranker, compute_list_length, load_pretrained_ranker
from .rescaling import compute_resampling_indices, rescale_integer_boxes
from .strategy import STRATEGIES, Strategy

# Part of every cache key for proposals: increment it when a search's output changes. It is not a file format
# version. Proposal files record it as "version", for provenance, and no reader checks it.
SEARCH_CACHE_VERSION = 2
DEFAULT_MAX_SIDE = 500  # the longer side of the images on which the thresholds were tuned
DEFAULT_MODE = "ranked"
MODES = (DEFAULT_MODE, *STRATEGIES)

type Mode = str | Strategy | Ranker


@dataclass(frozen=True, eq=False, repr=False)
class Segments(ScoredBoxes):
    """Proposals with the regions that they come from.

    Attributes
    ----------
    boxes : (N, 4) int32 array
    scores : (N,) float32 array
    hierarchy_indices, node_indices : (N,) int64 array
        Box i comes from node `node_indices[i]` of `hierarchies[hierarchy_indices[i]]`.
    hierarchies : sequence of Hierarchy
    image_shape : (int, int)
        Height and width of the input image.
    """

    hierarchy_indices: Int64Array
    node_indices: Int64Array
    hierarchies: Sequence[Hierarchy] = field(kw_only=True)  # indexing skips keyword-only fields
    image_shape: tuple[int, int] = field(kw_only=True)

    def mask(self, index: int) -> BoolArray:
        """Compute the pixel mask of a proposal's region.

        The ranked mode applies box regression afterwards, so there the box may not bound the mask.

        Parameters
        ----------
        index : int
            Index of the proposal.

        Returns
        -------
        (height, width) bool array
            At the resolution of the input image.
        """
        mask = self.hierarchies[self.hierarchy_indices[index]].compute_mask(int(self.node_indices[index]))
        rows, columns = compute_resampling_indices(mask.shape, self.image_shape)
        return np.asarray(mask[rows][:, columns])


@dataclass(frozen=True, eq=False)
class Search:
    """The parameters that determine the result of a selective search.

    Parameters
    ----------
    mode, max_boxes, seed, max_side, min_side
        See `selective_search`.
    object_size : float or None
        Square root of the area, in pixels, that few objects exceed. A ranker penalizes larger boxes.
    min_list_length : int
        Number of proposals that a ranker returns if the image has that many. A large image gets more.
    """

    mode: Mode = DEFAULT_MODE
    max_boxes: int | None = None
    seed: int = 0
    max_side: int | None = DEFAULT_MAX_SIDE
    min_side: int | None = None
    object_size: float | None = None
    min_list_length: int = MIN_LIST_LENGTH

    def __post_init__(self) -> None:
        if not isinstance(self.mode, Strategy | Ranker) and self.mode not in MODES:
            raise SeldetError(f"unknown proposal mode {self.mode!r}: choose from {', '.join(MODES)}")
        for field_name, field_value, minimum in [
            ("max_boxes", self.max_boxes, 1),
            ("seed", self.seed, 0),
            ("max_side", self.max_side, 1),
            ("min_side", self.min_side, 0),
        ]:
            is_unset = field_value is None and field_name != "seed"
            if not is_unset and not (isinstance(field_value, int | np.integer) and field_value >= minimum):
                raise SeldetError(
                    f"{field_name} must be an integer of at least {minimum}, got {field_value!r}"
                )

    @property
    def method(self) -> Strategy | Ranker:
        """The strategy or ranker that `mode` resolves to."""
        if isinstance(self.mode, str):
            return STRATEGIES.get(self.mode) or load_pretrained_ranker()
        return self.mode

    @cached_property
    def digest(self) -> str:
        """A hash of every input to the result except the image. It includes a ranker's weights."""
        method = self.method
        parameters = {
            "mode": method.get_cache_key() if isinstance(method, Ranker) else method.to_dict(),
            "max_boxes": self.max_boxes,
            "seed": self.seed,
            "max_side": self.max_side,
            "min_side": self.min_side,
            "object_size": self.object_size,
            "min_list_length": self.min_list_length,
        }
        return compute_digest([SEARCH_CACHE_VERSION, parameters])

    def get_max_box_count(self, working_shape: tuple[int, int]) -> int:
        """Return an upper bound on the proposal count, before `max_boxes`, at `working_shape`."""
        if not isinstance(self.method, Ranker):
            return sys.maxsize
        return compute_list_length(compute_max_preselection_count(working_shape), self.min_list_length)

    def describe(self) -> dict[str, Any]:
        """Return the JSON-serializable settings that a proposal file records. The keys must not change."""
        return {
            "mode": self.mode if isinstance(self.mode, str) else "custom",
            "max_boxes": _to_optional_int(self.max_boxes),
            "seed": int(self.seed),
            "max_side": _to_optional_int(self.max_side),
            "min_side": _to_optional_int(self.min_side),
            "version": SEARCH_CACHE_VERSION,
            "digest": self.digest,
        }

    def run(self, image: ImageLike, jobs: int | None = 1) -> Segments:
        """Compute the proposals of an image.

        Parameters
        ----------
        image : path, bytes, PIL image or (height, width, 3) uint8 RGB array
        jobs : int or None
            Thread count; None uses all cores.

        Returns
        -------
        Segments
            By descending score, in the coordinates of `image`.
        """
        pixels, method = as_image(image), self.method
        working_image = (
            pixels
            if self.max_side is None
            else resize_image(pixels, limit_shape(pixels.shape, self.max_side))
        )
        strategy = method.strategy if isinstance(method, Ranker) else method
        min_side = strategy.min_side if self.min_side is None else self.min_side
        hierarchies = build_hierarchies(working_image, strategy, jobs)
        pool = RegionPool.from_hierarchies(hierarchies, working_image.shape)
        if isinstance(method, Ranker):
            boxes, scores, pool_indices = method.rank_boxes(
                working_image, pool, min_side, self.max_boxes, self.object_size, self.min_list_length
            )
        else:
            pool_indices, scores = _rank_by_position(
                pool, pool.filter_by_size(min_side), strategy, self.seed, self.max_boxes
            )
            boxes = pool.boxes[pool_indices]
        return Segments(
            rescale_integer_boxes(boxes, working_image.shape, pixels.shape),
            scores,
            pool.hierarchy_indices[pool_indices],
            pool.node_indices[pool_indices],
            hierarchies=hierarchies,
            image_shape=(pixels.shape[0], pixels.shape[1]),
        )

    def run_cached(
        self, cache: Cache, content_key: object, read_image: Callable[[], UInt8Array], jobs: int = 1
    ) -> ScoredBoxes:
        """Load the proposals of an image from the cache, or compute and store them.

        Parameters
        ----------
        cache : Cache
        content_key : object
            Cache key that identifies the image's pixels.
        read_image : callable
            Returns the `(height, width, 3)` uint8 RGB image. Called only on a cache miss.
        jobs : int
            Thread count.

        Returns
        -------
        ScoredBoxes
        """

        def compute_entry() -> dict[str, Array]:
            proposals = self.run(read_image(), jobs)
            return {"boxes": proposals.boxes, "scores": proposals.scores}

        entry = cache.get_or_compute("search", [self.digest, content_key], compute_entry)
        return ScoredBoxes(entry["boxes"], entry["scores"])


def selective_search(
    image: ImageLike,
    mode: Mode = DEFAULT_MODE,
    max_boxes: int | None = None,
    seed: int = 0,
    *,
    max_side: int | None = DEFAULT_MAX_SIDE,
    min_side: int | None = None,
    jobs: int | None = None,
) -> ScoredBoxes:
    """Compute class-agnostic object proposals.

    Parameters
    ----------
    image : path, bytes, PIL image or (height, width, 3) uint8 RGB array
    mode : str, Strategy or Ranker
        A string must be one of `MODES`.
    max_boxes : int or None
        Return only this many of the top proposals.
    seed : int
        Seed of the random order of the published modes.
    max_side : int or None
        A larger image is downscaled to this longer side for the search. None keeps the full resolution.
    min_side : int or None
        Discard boxes with a side shorter than this, in pixels after downscaling. None uses the mode's value.
    jobs : int or None
        Thread count; None uses all cores. It does not affect the result.

    Returns
    -------
    ScoredBoxes
        `boxes` is an `(N, 4)` int32 array of x0, y0, x1, y1 in the coordinates of `image`, and `scores` is
        an `(N,)` float32 array in descending order.

    Examples
    --------
    >>> image = np.zeros((60, 80, 3), np.uint8)
    >>> image[20:40, 30:60] = 255
    >>> proposals = selective_search(image, "single")
    >>> bool(abs(proposals.boxes - [30, 20, 60, 40]).max(axis=1).min() <= 2)
    True
    """
    search, pixels = Search(mode, max_boxes, seed, max_side, min_side), as_image(image)
    segments = search.run(pixels, jobs)
    return ScoredBoxes(segments.boxes, segments.scores).attach_image(image, pixels)


def search_segments(
    image: ImageLike,
    mode: Mode = DEFAULT_MODE,
    max_boxes: int | None = None,
    seed: int = 0,
    *,
    max_side: int | None = DEFAULT_MAX_SIDE,
    min_side: int | None = None,
    jobs: int | None = None,
) -> Segments:
    """Compute object proposals together with their regions and hierarchies.

    Parameters
    ----------
    image, mode, max_boxes, seed, max_side, min_side, jobs
        See `selective_search`.

    Returns
    -------
    Segments
        With the boxes and scores of `selective_search`.
    """
    search, pixels = Search(mode, max_boxes, seed, max_side, min_side), as_image(image)
    return search.run(pixels, jobs).attach_image(image, pixels)


def _rank_by_position(
    pool: RegionPool, candidate_indices: Int64Array, strategy: Strategy, seed: int, max_boxes: int | None
) -> tuple[Int64Array, Float32Array]:
    """Return the pool indices of the unique candidates in the papers' order, and reciprocal-rank scores.

    The last merge of a hierarchy has position 1, the previous one 2, and so on. Sorting by position × a
    uniform random number favours large regions without ranking all of them first.
    """
    node_counts = np.array([len(hierarchy) for hierarchy in pool.hierarchies])
    positions = node_counts[pool.hierarchy_indices] - pool.node_indices
    sort_keys = positions * np.random.default_rng(seed).random(len(positions))
    if strategy.order == "colour_space":
        colour_spaces = [hierarchy.grouping.colour_space for hierarchy in pool.hierarchies]
        colour_space_ranks = np.array([colour_spaces.index(colour_space) for colour_space in colour_spaces])
        sort_keys += node_counts.max() * colour_space_ranks[pool.hierarchy_indices]
    sorted_indices = candidate_indices[np.argsort(sort_keys[candidate_indices])]
    pool_indices = sorted_indices[find_unique_boxes(pool.boxes[sorted_indices], strategy.grid)][:max_boxes]
    return pool_indices, np.reciprocal(np.arange(1, len(pool_indices) + 1, dtype=np.float32))


def _to_optional_int(value: int | None) -> int | None:
    """Convert a NumPy integer, which `json` cannot serialize."""
    return None if value is None else int(value)
