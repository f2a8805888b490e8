"""Training a detector: its configuration, data, stages and calibration."""

from .config import PRESETS, Recipe
from .svm.intersection import IntersectionSVM
from .trainer import train

__all__ = ["PRESETS", "IntersectionSVM", "Recipe", "train"]
