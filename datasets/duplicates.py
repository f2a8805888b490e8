"""Near-duplicate detection: re-encoded, resized, flipped, rotated or recoloured copies, and video frames.

A fingerprint holds the signs of the 16 × 16 lowest DCT coefficients of the grey image. Every frequency has
equal weight, so a uniform background has no effect, and distinct images differ in about half of the bits. A
flip negates the odd frequencies, and a transposition transposes them.

A fixed camera repeats most bits in distinct images, so similar signs only identify the scene. Two images of
one scene are near-duplicates if their boxes match, or, whatever their labels, if their mean grey levels are
equal in every cell of a 16 × 16 grid.

Neighbours are found without comparing all pairs: fingerprints are sorted by several randomized keys, and each
is compared with a window of adjacent ones.
"""

import re
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import product
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from ..imaging.io.images import resize_image
from ..runtime.arrays import BoolArray, Float64Array, Int8Array, IntArray, UInt8Array
from ..runtime.cache.store import Cache
from ..runtime.errors import SeldetError
from ..runtime.parallel.workers import Workers
from .samples import Sample

_FREQUENCY_COUNT = 16
_DECODED_SIDE, _THUMBNAIL_SIDE = 128, 64
# One row per tier. The larger the Hamming distance (of 256 bits), the less the objects may have shifted:
# their moments in percent of the image, and each box in percent of its size.
_MAX_HAMMING, _MAX_MOMENT_SHIFT, _MAX_BOX_SHIFT = np.array([[28, 10, 50], [56, 4, 35], [80, 1, 20]]).T
_MAX_BOXES, _BOX_SCALE, _MIN_MATCHED_FRACTION = 8, 254, 0.7
# A layout of several boxes rarely recurs by chance, so those may also shift by a fraction of their spacing.
_MIN_LAYOUT_BOXES, _MAX_SPACING_FRACTION = 3, 0.3
# Cell means are stored modulo 64 grey levels, to save bytes. Modulo 16, one small object can wrap to zero.
_GRID_SIDE, _CELL_MODULUS, _MAX_CELL_ERROR = 16, 64, 3
_CELL_KEY_BIT = 8  # above the re-encoding error, and within the change that a small object causes
_MAX_REENCODING_HAMMING = 8
_SIGN_SORT_COUNT, _DETAIL_SORT_COUNT, _WINDOW_RADIUS, _BATCH_SIZE = 48, 8, 4, 8192
_MAX_UNDIVIDED_GROUP_SIZE = 10
_ROBOFLOW_NAME_PATTERN = re.compile(r"(.+)\.rf\.[0-9A-Za-z]+")

# Model files store the bytes of the next two dtypes, so their field order and sizes are fixed.
# `moments` is the mean and std of the box corners in y and x, in percent from the image centre.
SUMMARY_DTYPE = np.dtype([("signs", np.uint8, _FREQUENCY_COUNT**2 // 8), ("moments", np.int8, (2, 2))])
# `boxes` are those nearest the image centre, as (centre, half size) in y and x. Unused rows have size 0.
DETAILS_DTYPE = np.dtype([("boxes", np.int8, (_MAX_BOXES, 2, 2)), ("cells", np.uint8, (_GRID_SIDE,) * 2)])
# A record without details gives `summary_only` fingerprints, which use `compute_scene_distances`.
FINGERPRINT_DTYPE = np.dtype(
    SUMMARY_DTYPE.descr + DETAILS_DTYPE.descr + [("summary_only", bool), ("scene_distance", np.uint8)]
)
type Fingerprints = NDArray[np.void]


class DuplicatePairs(NamedTuple):
    """Near-duplicates, closest first. `distances` is 0 if identical, else 1 + the Hamming distance."""

    query_indices: IntArray
    reference_indices: IntArray
    distances: IntArray


class _CandidatePairs(NamedTuple):
    """Pairs with similar signs. `references` are flipped and rotated to the orientation of `queries`."""

    query_indices: IntArray
    reference_indices: IntArray
    queries: Fingerprints
    references: Fingerprints
    hamming_distances: IntArray
    moment_shifts: IntArray


def compute_fingerprints(samples: Sequence[Sample], workers: Workers) -> Fingerprints:
    """Compute a perceptual fingerprint of each sample.

    Parameters
    ----------
    samples : sequence of Sample
    workers : Workers

    Returns
    -------
    ndarray of FINGERPRINT_DTYPE, shape (N,)
        An unreadable image gets a blank fingerprint, which matches nothing.
    """
    fingerprints = np.zeros(len(samples), FINGERPRINT_DTYPE)
    hashes = workers.map(partial(_compute_pixel_hashes, workers.cache), samples, "computing fingerprints")
    for fingerprint, sample, pixel_hashes in zip(fingerprints, samples, hashes, strict=True):
        if pixel_hashes is not None:
            fields = pixel_hashes | {"moments": _compute_box_moments(sample), "boxes": _encode_boxes(sample)}
            for field_name, field_value in fields.items():
                fingerprint[field_name] = field_value
    return fingerprints


def is_blank(fingerprints: Fingerprints) -> BoolArray:
    """Return the mask of unreadable images."""
    return np.asarray(~fingerprints["signs"].any(axis=1))


def find_near_duplicates(queries: Fingerprints, references: Fingerprints) -> DuplicatePairs:
    """Find each query's near-duplicates among `references`: all if there are few, otherwise a subset."""
    index_shape, pair_codes = (_MAX_HAMMING[-1] + 2, len(queries), len(references)), [np.empty(0, int)]
    for pairs in _find_candidates(queries, references):
        is_duplicate, is_identical = _verify_candidates(pairs)
        columns = pairs.hamming_distances + ~is_identical, pairs.query_indices, pairs.reference_indices
        pair_codes.append(
            np.ravel_multi_index(tuple(column[is_duplicate] for column in columns), index_shape)
        )
    unique_codes = np.unique(np.concatenate(pair_codes))
    distances, query_indices, reference_indices = np.unravel_index(unique_codes, index_shape)
    return DuplicatePairs(query_indices, reference_indices, distances)


def compute_scene_distances(fingerprints: Fingerprints) -> UInt8Array:
    """Return each Hamming distance to the nearest image of the same scene with other objects, or 255."""
    distances = np.full(len(fingerprints), 255, np.uint8)
    for pairs in _find_candidates(fingerprints, fingerprints):
        is_distinct = (pairs.query_indices != pairs.reference_indices) & (pairs.moment_shifts > 0)
        np.minimum.at(distances, pairs.query_indices[is_distinct], pairs.hamming_distances[is_distinct])
    return distances


def group_duplicates(samples: Sequence[Sample], fingerprints: Fingerprints) -> IntArray:
    """Find the connected components of the near-duplicate graph.

    Roboflow's augmented copies, which may be cropped or sheared, are also linked by their file names. A
    component of more than half of the images, such as one video, would leave no validation split, so it is
    cut at its weakest edges into groups of at most a tenth of the images.

    Parameters
    ----------
    samples : sequence of Sample
    fingerprints : ndarray of FINGERPRINT_DTYPE, shape (N,)

    Returns
    -------
    ndarray of int, shape (N,)
        Consecutive group indices from 0.
    """
    sample_count, pairs = len(samples), find_near_duplicates(fingerprints, fingerprints)
    columns = pairs.query_indices.tolist(), pairs.reference_indices.tolist(), (pairs.distances == 0).tolist()
    edges = list(zip(*columns, strict=True))
    index_by_source: dict[str, int] = {}
    for index, sample in enumerate(samples):
        if source_name := parse_roboflow_source(sample):
            edges.append((index, index_by_source.setdefault(source_name, index), False))
    groups = _merge_components(sample_count, edges, max_size=sample_count)
    is_oversized = np.bincount(groups)[groups] > max(sample_count / 2, _MAX_UNDIVIDED_GROUP_SIZE)
    if is_oversized.any():
        subgroups = _merge_components(sample_count, edges, max_size=max(sample_count // 10, 2))
        groups = np.where(is_oversized, subgroups, groups)
    return np.unique(groups, return_inverse=True)[1]


def parse_roboflow_source(sample: Sample) -> str | None:
    """Return the source image's name if `sample` is named as a Roboflow export."""
    match = _ROBOFLOW_NAME_PATTERN.fullmatch(sample.id.rpartition("/")[2])
    return match[1] if match else None


def _merge_components(node_count: int, edges: Sequence[tuple[int, int, bool]], max_size: int) -> IntArray:
    """Run union-find and return each node's representative. Only identical images merge past `max_size`."""
    roots, members = list(range(node_count)), [[node] for node in range(node_count)]
    for first_node, second_node, is_identical in edges:
        if roots[first_node] != roots[second_node]:
            smaller_group, larger_group = sorted(
                (members[roots[first_node]], members[roots[second_node]]), key=len
            )
            if is_identical or len(smaller_group) + len(larger_group) <= max_size:
                larger_group += smaller_group
                for node in smaller_group:
                    roots[node] = larger_group[0]
    return np.array(roots, int)


def _find_candidates(queries: Fingerprints, references: Fingerprints) -> Iterator[_CandidatePairs]:
    """Yield batches of pairs that are adjacent in some sort order and within `_MAX_HAMMING[-1]`."""
    valid_indices = np.flatnonzero(~is_blank(references))
    if len(queries) == 0 or len(valid_indices) == 0:
        return
    variants = np.concatenate(list(_generate_dihedral_variants(references[valid_indices])))
    query_signs, variant_signs = (
        fingerprints["signs"].copy().view(np.uint64) for fingerprints in (queries, variants)
    )
    is_readable, pair_codes = ~is_blank(queries)[:, None], []
    index_shape = len(queries), len(variants), _MAX_HAMMING[-1] + 1
    for query_keys, variant_keys in zip(
        _generate_sort_keys(queries), _generate_sort_keys(variants), strict=True
    ):
        order = np.argsort(variant_keys, kind="stable")
        windows = np.searchsorted(variant_keys[order], query_keys)[:, None] + np.arange(
            -_WINDOW_RADIUS, _WINDOW_RADIUS
        )
        neighbours = order.take(windows, mode="clip")
        distances = np.bitwise_count(query_signs[:, None] ^ variant_signs[neighbours]).sum(axis=2, dtype=int)
        rows, columns = np.nonzero((distances <= _MAX_HAMMING[-1]) & is_readable)
        multi_index = rows, neighbours[rows, columns], distances[rows, columns]
        pair_codes.append(np.ravel_multi_index(multi_index, index_shape))
    unique_codes = np.unique(np.concatenate(pair_codes))
    for start in range(0, len(unique_codes), _BATCH_SIZE):
        batch_codes = unique_codes[start : start + _BATCH_SIZE]
        query_indices, variant_indices, distances = np.unravel_index(batch_codes, index_shape)
        batch_queries, batch_references = queries.take(query_indices), variants.take(variant_indices)
        moment_shifts = np.abs(batch_queries["moments"].astype(int) - batch_references["moments"]).max(
            axis=(1, 2)
        )
        reference_indices = valid_indices[variant_indices % len(valid_indices)]
        yield _CandidatePairs(
            query_indices, reference_indices, batch_queries, batch_references, distances, moment_shifts
        )


def _generate_sort_keys(fingerprints: Fingerprints) -> Iterator[NDArray[np.uint32 | np.bytes_]]:
    """Yield locality-sensitive keys, from the same random draws on every call."""
    rng, image_count = np.random.default_rng(0), len(fingerprints)
    signs = fingerprints["signs"].copy()
    for _ in range(_SIGN_SORT_COUNT):
        yield signs.take(rng.permutation(signs.shape[1])[:4], axis=1).view(">u4")[:, 0].astype(np.uint32)
    # All images of a fixed camera have similar signs, so only the moments or the cells sort copies together.
    moments, cells = (
        fingerprints[field_name].reshape(image_count, -1).astype(np.uint8)
        for field_name in ("moments", "cells")
    )
    for _ in range(_DETAIL_SORT_COUNT):
        moment_bins = (moments + rng.integers(0, 4, moments.shape[1], np.uint8)) // 4
        cell_offsets = rng.integers(0, _CELL_MODULUS, cells.shape[1], np.uint8)
        cell_bits = np.packbits((cells + cell_offsets) & _CELL_KEY_BIT, axis=1)
        byte_order = rng.permutation(signs.shape[1])  # `cell_bits` has as many bytes
        moment_key = np.hstack([moment_bins, signs.take(byte_order, axis=1)])
        for key in (moment_key, cell_bits.take(byte_order, axis=1)):
            yield np.ascontiguousarray(key).view(f"S{key.shape[1]}")[:, 0]


def _verify_candidates(pairs: _CandidatePairs) -> tuple[BoolArray, BoolArray]:
    """Return the masks of near-duplicate pairs and of identical pairs."""
    queries, references, distances = pairs.queries, pairs.references, pairs.hamming_distances
    tiers = np.searchsorted(_MAX_HAMMING, distances)
    moments_match = pairs.moment_shifts <= _MAX_MOMENT_SHIFT[tiers]

    cell_errors = _compute_cell_errors(queries["cells"], references["cells"])
    max_errors = cell_errors.max(axis=(1, 2))
    # Compression error affects all cells, whereas an object changes a few.
    tolerances = np.minimum(1 + 4 * cell_errors.mean(axis=(1, 2), dtype=np.float32), _MAX_CELL_ERROR)
    # An object larger than a cell exceeds that error, which resizing can raise at strong edges.
    half_sizes = np.hstack([queries["boxes"], references["boxes"]])[:, :, 1]
    is_small_box = (half_sizes > 0) & (2 * half_sizes.astype(int) < _BOX_SCALE / _GRID_SIDE)
    tolerances[~is_small_box.any(axis=(1, 2))] = _MAX_CELL_ERROR + 1
    is_duplicate = (max_errors <= tolerances) & (tiers == 0)
    is_duplicate[moments_match] |= _match_boxes(
        queries["boxes"][moments_match],
        references["boxes"][moments_match],
        _MAX_BOX_SHIFT[tiers[moments_match]],
    )
    # An object at the flipped position is no flipped copy if the background matches in another orientation.
    query_cells, reference_cells = queries["cells"][is_duplicate], references["cells"][is_duplicate]
    equal_fractions = [
        (_compute_cell_errors(query_cells, np.rot90(cells, rotation_count, (1, 2))) <= 1).mean(axis=(1, 2))
        for cells, rotation_count in product((reference_cells, reference_cells.mT), range(4))
    ]
    is_aligned = np.max(equal_fractions, axis=0) <= np.maximum(equal_fractions[0], 0.5) + 0.1
    is_duplicate[is_duplicate.copy()] = is_aligned

    # A summary of a repeated scene matches only queries much closer to it than that scene's other images.
    scene_distances = references["scene_distance"]
    summaries_match = np.where(
        scene_distances > _MAX_HAMMING[-1],
        moments_match | (distances <= _MAX_REENCODING_HAMMING),
        (2 * distances <= scene_distances) & (pairs.moment_shifts <= 1)
        | (distances == 0) & (scene_distances > _MAX_REENCODING_HAMMING),
    )
    is_summary_only = references["summary_only"]
    is_identical = (distances == 0) & np.where(is_summary_only, pairs.moment_shifts == 0, max_errors == 0)
    return np.where(is_summary_only, summaries_match, is_duplicate), is_identical


def _compute_cell_errors(query_cells: UInt8Array, reference_cells: UInt8Array) -> UInt8Array:
    """Return the absolute differences of `cells` fields, modulo `_CELL_MODULUS`."""
    differences = (query_cells - reference_cells) & (_CELL_MODULUS - 1)
    return np.asarray(np.minimum(differences, _CELL_MODULUS - differences), np.uint8)


def _match_boxes(
    query_boxes: Int8Array, reference_boxes: Int8Array, max_shift_percent: IntArray
) -> BoolArray:
    """Return, for each pair of `boxes` fields, whether most boxes have a match. Two empty fields match."""
    row_boxes, column_boxes = (
        query_boxes[:, :, None].astype(np.int16),
        reference_boxes[:, None].astype(np.int16),
    )
    min_shifts = np.maximum(np.minimum(*map(_compute_layout_tolerances, (query_boxes, reference_boxes))), 1)[
        :, None, None
    ]
    shift_percents = max_shift_percent[:, None, None].astype(np.int16)
    is_match = np.ones((len(query_boxes), _MAX_BOXES, _MAX_BOXES), bool)
    for axis in range(2):
        centre_shifts, size_changes = (
            np.abs(row_boxes[..., component, axis] - column_boxes[..., component, axis])
            for component in (0, 1)
        )
        half_sizes = np.minimum(row_boxes[..., 1, axis], column_boxes[..., 1, axis])
        max_shifts = np.maximum(half_sizes * shift_percents // 50, min_shifts)
        is_match &= (half_sizes > 0) & (np.maximum(centre_shifts, size_changes) <= max_shifts)
    match_counts = is_match.any(axis=1).sum(axis=1) + is_match.any(axis=2).sum(axis=1)
    box_counts = np.count_nonzero(query_boxes[:, :, 1, 0], axis=1) + np.count_nonzero(
        reference_boxes[:, :, 1, 0], axis=1
    )
    return np.asarray(match_counts >= _MIN_MATCHED_FRACTION * box_counts)


def _compute_layout_tolerances(boxes: Int8Array) -> NDArray[np.int16]:
    """Return the shift that each `boxes` field's spacing allows; 0 with fewer than `_MIN_LAYOUT_BOXES`."""
    box_counts = np.maximum(np.count_nonzero(boxes[:, :, 1, 0], axis=1), 1)
    centres = boxes[:, :, 0].astype(np.float32)  # unused rows are 0 and add nothing to the sums
    mean_squares = (centres**2).sum(axis=(1, 2)) / box_counts
    variances = mean_squares - (centres.sum(axis=1) ** 2).sum(axis=1) / box_counts**2
    spacings = np.sqrt(np.maximum(variances, 0) / box_counts)
    return np.asarray(np.rint(_MAX_SPACING_FRACTION * spacings) * (box_counts >= _MIN_LAYOUT_BOXES), np.int16)


def _compute_pixel_hashes(cache: Cache, sample: Sample) -> dict[str, UInt8Array] | None:
    """Return the `signs` and `cells` of the sample's image, or None if it is unreadable."""

    def read_thumbnail(min_side: int | None, side: int) -> NDArray[np.float32]:
        grey_image = cv2.cvtColor(sample.read(min_side), cv2.COLOR_RGB2GRAY)
        return resize_image(grey_image.astype(np.float32), (side, side))

    def compute_hashes() -> dict[str, UInt8Array]:
        spectrum = cv2.dct(read_thumbnail(_DECODED_SIDE, _THUMBNAIL_SIDE))
        signs = np.packbits(spectrum[:_FREQUENCY_COUNT, :_FREQUENCY_COUNT] >= 0)
        # Reduced JPEG decoding rounds the image size up, which would shift the cell boundaries.
        cells = np.rint(read_thumbnail(None, _GRID_SIDE)) % _CELL_MODULUS
        return {"signs": signs, "cells": cells.astype(np.uint8)}

    parameters = _FREQUENCY_COUNT, _DECODED_SIDE, _THUMBNAIL_SIDE, _GRID_SIDE, _CELL_MODULUS
    try:
        return dict(
            cache.get_or_compute("fingerprint", (sample.compute_digest(), *parameters), compute_hashes)
        )
    except SeldetError:  # reported by the caller that needs the pixels
        return None


def _compute_box_moments(sample: Sample) -> Int8Array:
    if len(sample.boxes) == 0:
        return np.zeros((2, 2), np.int8)
    corners = _normalize_corners(sample).reshape(-1, 2)
    return np.asarray(np.rint([100 * corners.mean(axis=0), 100 * corners.std(axis=0)]), np.int8)


def _encode_boxes(sample: Sample) -> Int8Array:
    """Return the `boxes` field. Selection by distance from the centre is invariant to flips and rotations."""
    corners = _normalize_corners(sample) * _BOX_SCALE
    centres, half_sizes = corners.mean(axis=1), np.maximum(np.ptp(corners, axis=1) / 2, 1)
    selected_indices = np.argsort(np.linalg.norm(centres, axis=1), kind="stable")[:_MAX_BOXES]
    boxes = np.zeros((_MAX_BOXES, 2, 2), np.int8)
    boxes[: len(selected_indices)] = np.rint(np.stack([centres, half_sizes], axis=1)[selected_indices])
    return boxes


def _normalize_corners(sample: Sample) -> Float64Array:
    """Return the box corners `(N, 2, 2)` as (y, x), from -0.5 to 0.5."""
    corners = sample.boxes.reshape(-1, 2, 2)[..., ::-1]
    return np.asarray((corners / np.maximum(sample.shape, 1)).clip(0, 1) - 0.5)


def _generate_dihedral_variants(fingerprints: Fingerprints) -> Iterator[Fingerprints]:
    """Yield the fingerprints of the images under each of the eight flips and 90° rotations."""
    signs = np.unpackbits(fingerprints["signs"], axis=1).reshape(-1, _FREQUENCY_COUNT, _FREQUENCY_COUNT)
    parity = np.arange(_FREQUENCY_COUNT, dtype=np.uint8) % 2
    for flip_y, flip_x, transpose in product((0, 1), repeat=3):
        flipped_signs = signs ^ (flip_y * parity[:, None]) ^ (flip_x * parity)
        variants = fingerprints.copy()
        variants["signs"] = np.packbits(
            (flipped_signs.mT if transpose else flipped_signs).reshape(len(signs), -1), axis=1
        )
        step_y, step_x = (-1) ** flip_y, (-1) ** flip_x
        for field_name in ("moments", "boxes"):
            coordinates = fingerprints[field_name] * np.array([[step_y, step_x], [1, 1]], np.int8)
            variants[field_name] = coordinates[..., ::-1] if transpose else coordinates
        cells = fingerprints["cells"][:, ::step_y, ::step_x]
        variants["cells"] = cells.mT if transpose else cells
        yield variants
