"""The trained detector: inference, tiling, its stages and its file format."""

from .model import Detector

__all__ = ["Detector"]
