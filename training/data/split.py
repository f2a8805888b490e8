"""Loading and checking a dataset, and dividing it into training and validation images."""

import logging
from dataclasses import replace
from itertools import compress
from typing import NamedTuple

import numpy as np

from ...datasets import Dataset, DatasetPaths, check_dataset, condense, load_dataset
from ...datasets.duplicates import compute_fingerprints, group_duplicates
from ...datasets.validation_split import choose_validation_split, encode_fingerprints, match_fingerprints
from ...runtime.arrays import IntArray
from ...runtime.errors import SeldetError
from ...runtime.files import PathLike
from ...runtime.parallel.workers import Workers

_logger = logging.getLogger("seldet")


class DatasetSplit(NamedTuple):
    """`groups` has an index for each training image, which near-duplicates share.

    `fingerprints` identifies the images of both parts in the model file.
    """

    training: Dataset
    groups: IntArray
    validation: Dataset
    fingerprints: dict[str, str]


def split_dataset(
    source: Dataset | DatasetPaths,
    split: PathLike | None,
    seed: int,
    workers: Workers,
    *,
    unlabelled_as_background: bool = False,
) -> DatasetSplit:
    """Load and check a dataset, log its problems, and make a validation split if it has no splits."""
    if not isinstance(source, Dataset):
        source = load_dataset(source, split, unlabelled_as_background=unlabelled_as_background)
    elif split is not None or unlabelled_as_background:
        raise SeldetError(
            "a loaded Dataset is one split already; pass split and unlabelled_as_background to load_dataset"
        )
    dataset = check_dataset(source, workers)
    for problem in condense(dataset.problems):
        _logger.warning("%s", problem)

    fingerprints = compute_fingerprints(dataset.samples, workers)
    groups, is_validation = group_duplicates(dataset.samples, fingerprints), np.zeros(len(dataset), bool)
    if dataset.split is None:
        is_validation = choose_validation_split(dataset.samples, groups, seed)
    training_dataset = replace(dataset, samples=tuple(compress(dataset.samples, ~is_validation)))
    validation_dataset = Dataset(tuple(compress(dataset.samples, is_validation)), "held-out")
    encoded_fingerprints = encode_fingerprints(fingerprints, is_validation)

    split_description = (
        f"split {dataset.split}"
        if dataset.split
        else f"the dataset has no splits, so {len(validation_dataset)} are for validation"
    )
    _logger.info("training on %d images (%s)", len(training_dataset), split_description)
    if duplicate_count := len(groups) - len(np.unique(groups)):
        _logger.info("near-duplicates, each kept with its original: %d", duplicate_count)
    if leak_count := match_fingerprints(fingerprints[is_validation], encoded_fingerprints).trained_on.sum():
        _logger.warning(
            "most images are so similar that %d validation images are near-duplicates of training images; "
            "expect lower scores on other scenes",
            leak_count,
        )
    training_groups = np.unique(groups[~is_validation], return_inverse=True)[1]
    return DatasetSplit(training_dataset, training_groups, validation_dataset, encoded_fingerprints)
