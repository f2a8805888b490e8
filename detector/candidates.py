"""Candidates: the (box, class) pairs that the cascade passes to the post-processor."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from ..runtime.arrays import Float64Array, FloatArray, IntArray


@dataclass(frozen=True, eq=False)
class Candidates:
    """N boxes, each with one class and K named features.

    Attributes
    ----------
    boxes, regressed_boxes : float64 (N, 4)
        In working pixels, before and after the last stage's box regression.
    class_indices : int (N,)
    features : float (N, K)
    feature_names : tuple of K str
        A stage's margin has the name of its kind, and the first stage's comes first.
    """

    boxes: Float64Array
    regressed_boxes: Float64Array
    class_indices: IntArray
    features: FloatArray
    feature_names: tuple[str, ...]

    @classmethod
    def concatenate(cls, parts: Iterable[Self]) -> Self:
        parts = list(parts)
        return cls(
            np.concatenate([part.boxes for part in parts]),
            np.concatenate([part.regressed_boxes for part in parts]),
            np.concatenate([part.class_indices for part in parts]),
            np.concatenate([part.features for part in parts]),
            parts[0].feature_names,
        )

    def __len__(self) -> int:
        return len(self.boxes)

    def get_feature(self, name: str) -> FloatArray:
        return self.features[:, self.feature_names.index(name)]

    def add_features(self, columns: Mapping[str, FloatArray]) -> Self:
        features = np.column_stack([self.features, *columns.values()])
        return replace(self, features=features, feature_names=(*self.feature_names, *columns))

    def drop_features(self, names: Iterable[str]) -> Self:
        indices = [self.feature_names.index(feature_name) for feature_name in names]
        remaining_names = tuple(np.delete(self.feature_names, indices).tolist())
        return replace(
            self, features=np.delete(self.features, indices, axis=1), feature_names=remaining_names
        )
