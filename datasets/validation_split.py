"""Choosing the validation split, and recording which images a model was trained or validated on."""

import base64
import math
import zlib
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.lib.recfunctions import require_fields

from ..runtime.arrays import BoolArray, FloatArray, IntArray
from ..runtime.cache.store import compute_digest
from .duplicates import (
    DETAILS_DTYPE,
    FINGERPRINT_DTYPE,
    SUMMARY_DTYPE,
    Fingerprints,
    compute_scene_distances,
    find_near_duplicates,
    parse_roboflow_source,
)
from .samples import Dataset, Sample

VALIDATION_FRACTION = 0.2


class SplitMembership(NamedTuple):
    """Boolean masks `(N,)` of the images that match a model's training split and its validation split.

    An image is in both if its group of near-duplicates had to be divided.
    """

    trained_on: BoolArray
    held_out: BoolArray


def choose_validation_split(samples: Sequence[Sample], groups: IntArray, seed: int = 0) -> BoolArray:
    """Select `VALIDATION_FRACTION` of the samples, to within one group, without dividing a group.

    Groups are taken in the order of a hash of `seed` and their source image, so adding images affects only
    the end of the selection. Every class keeps a training object. Fewer than half of the images are selected,
    and at least one if possible.

    Parameters
    ----------
    samples : sequence of Sample
    groups : ndarray of int, shape (N,)
        The near-duplicate group of each sample.
    seed : int

    Returns
    -------
    ndarray of bool, shape (N,)
        True for validation samples.
    """
    samples_by_group: dict[int, list[Sample]] = {}
    for sample, group in zip(samples, groups.tolist(), strict=True):
        samples_by_group.setdefault(group, []).append(sample)
    hash_by_group = {
        group: _compute_split_hash(duplicates, seed) for group, duplicates in samples_by_group.items()
    }
    classes_by_group = {
        group: Dataset(tuple(duplicates)).classes for group, duplicates in samples_by_group.items()
    }
    training_group_counts = Counter(
        class_name for class_names in classes_by_group.values() for class_name in class_names
    )
    selected_groups: set[int] = set()
    selected_count, target_count = 0, round(VALIDATION_FRACTION * len(samples))

    def is_selectable(group: int, max_count: int) -> bool:
        return (
            selected_count + len(samples_by_group[group]) <= min(max_count, (len(samples) - 1) // 2)
            and group not in selected_groups
            and all(training_group_counts[class_name] > 1 for class_name in classes_by_group[group])
        )

    sorted_groups = sorted(hash_by_group, key=hash_by_group.__getitem__)
    for group in sorted_groups:
        if is_selectable(group, target_count):
            selected_groups.add(group)
            selected_count += len(samples_by_group[group])
            training_group_counts.subtract(classes_by_group[group])
    # Exceed `target_count` by the smallest remaining group if that is closer to it, or the split is empty.
    max_count = 2 * target_count - selected_count - 1 if selected_groups else len(samples)
    remaining_groups = [group for group in sorted_groups if is_selectable(group, max_count)]
    selected_groups.update(sorted(remaining_groups, key=lambda group: len(samples_by_group[group]))[:1])
    return np.isin(groups, list(selected_groups))


def encode_fingerprints(fingerprints: Fingerprints, is_validation: BoolArray) -> dict[str, str]:
    """Serialize a dataset's fingerprints for the model file.

    Parameters
    ----------
    fingerprints : ndarray of FINGERPRINT_DTYPE, shape (N,)
    is_validation : ndarray of bool, shape (N,)

    Returns
    -------
    dict of str to str
        Base64 text: each split's summaries (`trained_on`, `held_out`), and the compressed `details` of both.
    """
    training_fingerprints, validation_fingerprints = fingerprints[~is_validation], fingerprints[is_validation]
    details = require_fields(np.concatenate([training_fingerprints, validation_fingerprints]), DETAILS_DTYPE)
    record = {
        "trained_on": require_fields(training_fingerprints, SUMMARY_DTYPE).tobytes(),
        "held_out": require_fields(validation_fingerprints, SUMMARY_DTYPE).tobytes(),
        "details": zlib.compress(details.tobytes()),
    }
    return {key: base64.b64encode(content).decode() for key, content in record.items()}


def match_fingerprints(fingerprints: Fingerprints, record: Mapping[str, str]) -> SplitMembership:
    """Match images against the training and validation splits of a model.

    Parameters
    ----------
    fingerprints : ndarray of FINGERPRINT_DTYPE, shape (N,)
    record : mapping of str to str
        A result of `encode_fingerprints`. Its `details` may be absent.

    Returns
    -------
    SplitMembership
    """

    def compute_min_distances(references: Fingerprints) -> FloatArray:
        pairs = find_near_duplicates(fingerprints, references)
        min_distances = np.full(len(fingerprints), np.inf)
        np.minimum.at(min_distances, pairs.query_indices, pairs.distances)
        return min_distances

    training_distances, validation_distances = map(compute_min_distances, _decode_record(record))
    return SplitMembership(np.isfinite(training_distances), validation_distances < training_distances)


def _decode_record(record: Mapping[str, str]) -> list[Fingerprints]:
    """Return the training and the validation fingerprints in a result of `encode_fingerprints`."""
    summaries = [
        np.frombuffer(base64.b64decode(record[key]), SUMMARY_DTYPE) for key in ("trained_on", "held_out")
    ]
    fingerprints = require_fields(np.concatenate(summaries), FINGERPRINT_DTYPE)
    if "details" in record:
        details = np.frombuffer(zlib.decompress(base64.b64decode(record["details"])), DETAILS_DTYPE)
        fingerprints[list(DETAILS_DTYPE.names or ())] = details
    else:
        _mark_summary_only(fingerprints)
    return np.split(fingerprints, [len(summaries[0])])


def _mark_summary_only(fingerprints: Fingerprints) -> None:
    """Prepare, in place, the fingerprints of a record without `details` for matching by summary."""
    fingerprints["summary_only"] = True
    fingerprints["scene_distance"] = compute_scene_distances(fingerprints)


def _compute_split_hash(duplicates: Sequence[Sample], seed: int) -> float:
    """Hash a group to [0, 1) by its likeliest source image: the largest, then the shortest name."""
    *_, digest = min(
        (-math.prod(sample.shape), len(sample.id.rpartition("/")[2]), sample.compute_file_digest())
        for sample in duplicates
    )
    source_key = min(filter(None, map(parse_roboflow_source, duplicates)), default=digest)
    return int(compute_digest([source_key, seed])[:8], 16) / 16**8
