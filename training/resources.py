"""Estimating the disk space and memory that training needs."""

from collections.abc import Sequence

import numpy as np

from ..datasets import Sample
from .config import Recipe
from .context import ResourceEstimate
from .overrides import get_enabled_kinds
from .stages import STAGE_TRAINERS

_BASE_MEMORY_BYTES = 1.2e9  # the libraries, and the descriptors that codebooks are fitted to
_MEMORY_BYTES_PER_PIXEL = 600
_DISK_BYTES_PER_IMAGE = 50_000  # proposals and checkpoints


def estimate_resources(recipe: Recipe, samples: Sequence[Sample], jobs: int) -> ResourceEstimate:
    """Return an approximate upper bound for a resolved recipe, without its optional stages."""
    working_size = recipe.get_working_size()
    pixel_counts = np.array([np.prod(working_size.compute_shape(sample.shape)) for sample in samples])
    estimates = [
        STAGE_TRAINERS[kind].estimate_resources(recipe, samples, pixel_counts.sum())
        for kind in get_enabled_kinds(recipe, recipe.stages)
    ]
    disk_bytes = _DISK_BYTES_PER_IMAGE * len(samples) + sum(estimate.disk_bytes for estimate in estimates)
    working_bytes = _BASE_MEMORY_BYTES + jobs * pixel_counts.max() * _MEMORY_BYTES_PER_PIXEL
    return ResourceEstimate(
        float(disk_bytes), float(working_bytes + max(estimate.memory_bytes for estimate in estimates))
    )
