"""The result types of proposal generation and detection."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Any, Self

import numpy as np

from ..runtime.arrays import Array, FloatArray, Int64Array, StrArray, UInt8Array
from ..runtime.errors import SeldetError
from .boxes import rescale_boxes
from .io.images import ImageLike, limit_shape, resize_image
from .io.tone_mapping import ToneCurve
from .reference import ImageReference

_MAX_REPR_BOXES = 10
_MAX_NOTEBOOK_BOXES = 30
_MAX_NOTEBOOK_SIDE = 800


@dataclass(frozen=True, eq=False, repr=False)
class ScoredBoxes:
    """Boxes with scores, sorted by descending score.

    Indexing selects a subset, as in `result[:10]` and `result[result.scores > 0.5]`. A notebook displays the
    top boxes on their image.

    Attributes
    ----------
    boxes : ndarray of shape (N, 4)
        `x0, y0, x1, y1`, 0-based and half-open.
    scores : ndarray of shape (N,), float
    image : ImageReference, ndarray or None
        The source image, if known.
    """

    boxes: Array
    scores: FloatArray
    image: ImageReference | UInt8Array | None = field(default=None, repr=False, kw_only=True)

    def __len__(self) -> int:
        return len(self.boxes)

    def __getitem__(self, index: int | slice | Array) -> Self:
        row_indices = index if isinstance(index, slice) else np.atleast_1d(index)
        column_names = [column.name for column in fields(self) if not column.kw_only]
        return replace(
            self, **{column_name: getattr(self, column_name)[row_indices] for column_name in column_names}
        )

    def attach_image(
        self, source: ImageLike, pixels: UInt8Array, tone_curve: ToneCurve | None = None
    ) -> Self:
        """Return a copy that references `pixels`, which were decoded from `source` with `tone_curve`."""
        return replace(self, image=ImageReference(source, pixels, tone_curve))

    def draw(self, image: ImageLike | None = None, classes: Sequence[str] = ()) -> UInt8Array:
        """Draw the boxes on a copy of an image.

        Parameters
        ----------
        image : image-like, optional
            The default is the source image, or its thumbnail if its array or file no longer exists.
        classes : sequence of str, optional
            The class order, which determines the colours. The default is the model's.

        Returns
        -------
        ndarray of shape (height, width, 3), uint8
            An RGB image.
        """
        from .drawing import draw_boxes  # imports matplotlib, which is slow and rarely needed

        if image is None and self.image is None:
            raise SeldetError("these boxes have no attached image; pass it to draw()")
        image = np.asarray(self.image) if image is None else image
        classes = classes or getattr(self, "classes", ())
        return draw_boxes(image, self.boxes, getattr(self, "labels", None), self.scores, classes)

    def to_dicts(self) -> list[dict[str, Any]]:
        """Convert to plain Python values.

        Returns
        -------
        list of dict
            One record per box, with `score` and `box`. Detections also have `label` and `class_index`.
        """
        columns = {
            column_name: column.tolist()
            for column_name, column in (self._get_columns() | {"box": self.boxes}).items()
        }
        return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]

    def to_pandas(self) -> Any:
        """Convert to a data frame. Requires pandas.

        Returns
        -------
        pandas.DataFrame
            The fields of `to_dicts`, with the box as the columns `x0`, `y0`, `x1` and `y1`.
        """
        import pandas

        coordinates = dict(zip(("x0", "y0", "x1", "y1"), self.boxes.T, strict=True))
        return pandas.DataFrame(self._get_columns() | coordinates)

    def _get_columns(self) -> dict[str, Array]:
        return {"score": self.scores}

    def __repr__(self) -> str:
        size_text = "" if self.image is None else f" in {self.image.shape[1]}×{self.image.shape[0]} pixels"
        lines = [f"<{type(self).__name__}: {len(self)}{size_text}"]
        for record in self[:_MAX_REPR_BOXES].to_dicts():
            box_text = " ".join(f"{coordinate:5.0f}" for coordinate in record["box"])
            lines.append(f"{record['score']:.3f} [{box_text}] {record.get('label', '')}".rstrip())
        return "\n  ".join(lines + ["..."] * (len(self) > _MAX_REPR_BOXES)) + ">"

    def _repr_jpeg_(self) -> bytes | None:
        from .drawing import encode_jpeg

        if self.image is None:
            return None
        display_shape, top_boxes = (
            limit_shape(self.image.shape, _MAX_NOTEBOOK_SIDE),
            self[:_MAX_NOTEBOOK_BOXES],
        )
        rescaled_boxes = replace(
            top_boxes, boxes=rescale_boxes(top_boxes.boxes, self.image.shape, display_shape)
        )
        return encode_jpeg(rescaled_boxes.draw(resize_image(np.asarray(self.image), display_shape)))


@dataclass(frozen=True, eq=False, repr=False)
class Detections(ScoredBoxes):
    """`ScoredBoxes` with class labels.

    Attributes
    ----------
    labels : ndarray of shape (N,), str
        The class name of each box.
    classes : tuple of str
        All class names of the model.
    tiles : int
        The number of tiles in tiled inference, or 0 if the image was not tiled.
    """

    labels: StrArray
    classes: tuple[str, ...] = field(default=(), kw_only=True)
    tiles: int = field(default=0, kw_only=True)

    @property
    def class_indices(self) -> Int64Array:
        """The `(N,)` index of each label in `classes`, or in the sorted labels if `classes` is empty."""
        index_by_name = {
            class_name: class_index
            for class_index, class_name in enumerate(self.classes or sorted(set(self.labels)))
        }
        return np.array([index_by_name[label] for label in self.labels], np.int64)

    def filter_by_score(self, thresholds: Mapping[str, float]) -> Self:
        """Select detections with per-class score thresholds.

        Parameters
        ----------
        thresholds : mapping of str to float
            The minimum score for each class name, inclusive.

        Returns
        -------
        Detections
        """
        return self[self.scores >= np.array([thresholds[label] for label in self.labels])]

    def _get_columns(self) -> dict[str, Array]:
        return {"label": self.labels, "class_index": self.class_indices, "score": self.scores}
