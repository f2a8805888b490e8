"""Reading and writing annotations, splits, detection results and proposal files."""

from ..runtime.parallel.workers import Workers
from .discovery.splits import TESTING_SPLITS, TRAINING_SPLITS
from .loading import DatasetPaths, find_images, load_dataset
from .samples import Dataset, ImageFile, Problem, Sample, condense
from .validation import check_dataset

__all__ = [
    "TESTING_SPLITS",
    "TRAINING_SPLITS",
    "Dataset",
    "DatasetPaths",
    "ImageFile",
    "Problem",
    "Sample",
    "Workers",
    "check_dataset",
    "condense",
    "find_images",
    "load_dataset",
]
