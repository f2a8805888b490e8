"""Resolving the training configuration from the annotations, once, before any image is processed."""

import math
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, Self

import numpy as np

from ..datasets import Dataset, Sample
from ..detector.resizing import WorkingSize
from ..detector.tile_layout import TileLayout
from ..features.bag_of_words.word_maps import SCALE_STEP
from ..imaging.boxes import compute_iou_matrix, rescale_boxes
from ..proposals import Search
from ..proposals.ranked.ranker import MIN_LIST_LENGTH
from ..runtime.arrays import Float64Array, StrArray
from ..runtime.errors import SeldetError
from .config import Recipe
from .data.tiling import cut_frames
from .data.training_set import get_positive_mask

# Sizes in working pixels.
_MIN_OBJECT_SIZE = 20  # that all but the smallest tenth of the objects should have
_MAX_REFINED_OBJECT_SIZE = 32  # proposals fit larger objects well enough without refinement
_MAX_REFINED_CLASS_SIZE = 40  # for the median object of any class, however rare
_TILE_SIDE = 1000
_MAX_ADAPTED_SIDE = 2000

_LARGE_OBJECT_FRACTION = 0.2  # of the working side
_MAX_SIZE_TO_SHORT_SIDE = 2  # so that a thin object counts as small
_PROPOSALS_PER_OBJECT = 80
_MAX_PROPOSAL_COUNT = 6000
_MAX_NMS_IOU = 0.5
_LARGE_AREA_FACTOR = 1.3  # of the largest training image, above which an image may be tiled
# Between the 10th and 90th percentiles of a class's sizes: as a fraction of the image, and as a ratio.
_MAX_SIZE_RANGE, _MAX_SIZE_RATIO = 0.25, 5


class TrainingConfig(NamedTuple):
    """The final `recipe`, and the proposal search and tile layout that go with it."""

    recipe: Recipe
    search: Search
    tile_layout: TileLayout


class _ObjectSizes(NamedTuple):
    """The width and height `(N, 2)`, and the class name, of each positive object."""

    sides: Float64Array
    labels: StrArray

    @classmethod
    def measure(
        cls, samples: Sequence[Sample], classes: Sequence[str], working_size: WorkingSize | None = None
    ) -> Self:
        """Measure at `working_size`, or without it in image pixels."""
        boxes, labels = [], []
        for sample in samples:
            positive_mask = get_positive_mask(sample, classes)
            labels.append(sample.labels[positive_mask])
            if working_size:
                boxes.append(
                    rescale_boxes(
                        sample.boxes[positive_mask], sample.shape, working_size.compute_shape(sample.shape)
                    )
                )
            else:
                boxes.append(sample.boxes[positive_mask])
        all_boxes = np.vstack(boxes)
        return cls(all_boxes[:, 2:] - all_boxes[:, :2], np.concatenate(labels))

    @property
    def sizes(self) -> Float64Array:
        """The square root of each area."""
        return np.asarray(np.sqrt(self.sides.prod(axis=1)))

    @property
    def small_size(self) -> float:
        """The 10th percentile of the sizes."""
        return float(
            np.quantile(np.minimum(self.sizes, _MAX_SIZE_TO_SHORT_SIDE * self.sides.min(axis=1)), 0.1)
        )

    @property
    def class_median_sizes(self) -> list[float]:
        sizes = self.sizes
        return [float(np.median(sizes[self.labels == class_name])) for class_name in np.unique(self.labels)]


def resolve_config(
    recipe: Recipe, explicit_names: Collection[str], samples: Sequence[Sample]
) -> TrainingConfig:
    """Fit `recipe` to the objects of `samples`, if `recipe.adapt`. Settings in `explicit_names` are kept."""
    classes = _resolve_classes(recipe.classes, samples)
    settings: dict[str, Any] = {"side": recipe.side, "zoom": recipe.zoom, "boxes": recipe.boxes}

    def update_settings(**new_settings: Any) -> None:
        settings.update({name: value for name, value in new_settings.items() if name not in explicit_names})

    object_sizes = _ObjectSizes.measure(samples, classes)
    # Tiles must overlap enough that most objects of every class lie entirely in one.
    large_shape = np.max(
        [np.quantile(object_sizes.sides[object_sizes.labels == name], 0.9, axis=0) for name in classes],
        axis=0,
    )[::-1]
    if recipe.adapt and (tile_zoom := _choose_tile_zoom(recipe, samples, classes, object_sizes)):
        max_side = max(recipe.side, _MAX_ADAPTED_SIDE)
        update_settings(
            side=round(min(max(_TILE_SIDE, recipe.side, 3 * tile_zoom * large_shape.max()), max_side))
        )
        update_settings(zoom=tile_zoom, boxes=recipe.boxes * settings["side"] // recipe.side)
        tile_side = int(settings["side"] / tile_zoom)
        tile_shape = tile_side, tile_side
        layout = TileLayout(
            tile_shape, _choose_tile_overlap(large_shape, tile_shape), tile_side, is_trained_on_tiles=True
        )
    else:
        layout = _plan_inference_tiles(samples, object_sizes, large_shape, recipe.adapt)

    frames = cut_frames(samples, layout).samples
    if recipe.adapt:
        base_size = WorkingSize(settings["side"], settings["zoom"])
        base_object_sizes = _ObjectSizes.measure(frames, classes, base_size)
        update_settings(side=_choose_working_side(base_size, base_object_sizes, frames))
        working_size, scale = replace(base_size, side=settings["side"]), settings["side"] / base_size.side
        has_small_objects = (
            base_object_sizes.small_size * scale < _MAX_REFINED_OBJECT_SIZE
            or min(base_object_sizes.class_median_sizes) * scale < _MAX_REFINED_CLASS_SIZE
        )
        # Large objects come early in the ranking, and later proposals would only add false positives.
        has_large_objects = base_object_sizes.small_size > _LARGE_OBJECT_FRACTION * working_size.side
        base_count = settings["boxes"] // 2 if has_large_objects else settings["boxes"]
        scaled_count = base_count * working_size.side / base_size.side
        update_settings(
            boxes=base_count
            and _choose_proposal_count(
                base_count, scaled_count, recipe.proposals, working_size, frames, classes
            ),
            nms=max(recipe.nms, _measure_neighbour_iou(frames)),
            refine=recipe.refine * has_small_objects,
        )
    resolved_recipe = replace(recipe, classes=classes, **settings)
    return TrainingConfig(resolved_recipe, _build_search(resolved_recipe, frames), layout)


def round_to_quarter_octave(factor: float) -> float:
    """Round coarsely, so that a few corrected labels leave the cached feature maps valid."""
    return float(2 ** (round(4 * math.log2(factor)) / 4))


def _resolve_classes(requested_classes: Sequence[str], samples: Sequence[Sample]) -> tuple[str, ...]:
    available_classes = Dataset(tuple(samples)).classes
    if not available_classes:
        raise SeldetError(f"no usable object to train on in {len(samples)} usable images")
    if unknown_classes := [
        class_name for class_name in requested_classes if class_name not in available_classes
    ]:
        raise SeldetError(
            f"the training images have no class {unknown_classes[0]!r}; "
            f"they have {', '.join(available_classes)}"
        )
    return tuple(sorted(requested_classes) or available_classes)


def _choose_tile_zoom(
    recipe: Recipe, samples: Sequence[Sample], classes: Sequence[str], object_sizes: _ObjectSizes
) -> float | None:
    """Return the scale of training tiles, or None if the objects are large enough in full images."""
    longer_sides = np.array([max(sample.shape) for sample in samples])
    max_scales = np.minimum(recipe.zoom, max(recipe.side, _MAX_ADAPTED_SIDE) / longer_sides)
    object_scales = max_scales.repeat([get_positive_mask(sample, classes).sum() for sample in samples])
    is_too_small = (
        object_sizes._replace(sides=object_sizes.sides * object_scales[:, None]).small_size < _MIN_OBJECT_SIZE
    )
    zoom = min(recipe.zoom, round_to_quarter_octave(_MIN_OBJECT_SIZE / object_sizes.small_size))
    return zoom if is_too_small and longer_sides.max() * zoom > _MAX_ADAPTED_SIDE else None


def _plan_inference_tiles(
    samples: Sequence[Sample], object_sizes: _ObjectSizes, large_shape: Float64Array, is_automatic: bool
) -> TileLayout:
    """Return the layout of a model that trains on full images: its tiles have the median image's shape."""
    longer_sides = np.array([max(sample.shape) for sample in samples])
    tile_shape = samples[np.argsort(longer_sides, kind="stable")[len(samples) // 2]].shape
    may_tile = is_automatic and _has_fixed_scale(object_sizes, max(tile_shape))
    max_untiled_side = round(_LARGE_AREA_FACTOR * longer_sides.max()) if may_tile else None
    return TileLayout(tile_shape, _choose_tile_overlap(large_shape, tile_shape), max_untiled_side)


def _has_fixed_scale(object_sizes: _ObjectSizes, image_side: int) -> bool:
    """Return whether each class has a characteristic size in pixels, as under a microscope or a fixed camera.

    Otherwise the photographer chose the framing, and more pixels show the same scene, not a larger area.
    """
    (class_names, object_counts), sizes = (
        np.unique(object_sizes.labels, return_counts=True),
        object_sizes.sizes,
    )
    low_sizes, high_sizes = np.transpose(
        [np.quantile(sizes[object_sizes.labels == class_name], [0.1, 0.9]) for class_name in class_names]
    )
    size_range, log_ratio = np.average(
        [high_sizes - low_sizes, np.log(high_sizes / low_sizes)], axis=1, weights=object_counts
    )
    return bool(size_range < _MAX_SIZE_RANGE * image_side and log_ratio < np.log(_MAX_SIZE_RATIO))


def _choose_tile_overlap(object_shape: Float64Array, tile_shape: tuple[int, int]) -> tuple[int, int]:
    row_count, column_count = (
        np.clip(object_shape, np.array(tile_shape) / 8, np.array(tile_shape) / 2).astype(int).tolist()
    )
    return row_count, column_count


def _choose_working_side(base_size: WorkingSize, object_sizes: _ObjectSizes, frames: Sequence[Sample]) -> int:
    required_side = base_size.side * round_to_quarter_octave(_MIN_OBJECT_SIZE / object_sizes.small_size)
    max_side = min(_MAX_ADAPTED_SIDE, base_size.zoom * max(max(frame.shape) for frame in frames))
    return max(base_size.side, round(min(required_side, max_side)))


def _choose_proposal_count(
    base_count: int,
    scaled_count: float,
    mode: str,
    working_size: WorkingSize,
    frames: Sequence[Sample],
    classes: Sequence[str],
) -> int:
    """Return a count that grows with the working size and with crowding, up to what the search can list."""
    object_count = np.quantile([get_positive_mask(frame, classes).sum() for frame in frames], 0.9)
    required_count = min(round(max(scaled_count, _PROPOSALS_PER_OBJECT * object_count)), _MAX_PROPOSAL_COUNT)
    search = Search(mode)
    available_count = max(
        search.get_max_box_count(working_size.compute_shape(frame.shape)) for frame in frames
    )
    return int(min(max(base_count, required_count), available_count))


def _measure_neighbour_iou(frames: Sequence[Sample]) -> float:
    """Return the 90th percentile of each object's highest IoU with another of its class, up to a limit."""
    max_ious = []
    for frame in frames:
        is_same_class = (frame.labels[:, None] == frame.labels) & ~np.eye(len(frame.labels), dtype=bool)
        max_ious.append((compute_iou_matrix(frame.boxes, frame.boxes) * is_same_class).max(axis=1, initial=0))
    return min(round(float(np.quantile(np.concatenate(max_ious), 0.9)), 2), _MAX_NMS_IOU)


def _build_search(recipe: Recipe, frames: Sequence[Sample]) -> Search:
    """Return the search of a resolved recipe, which spends few proposals on sizes that no object has.

    Its limits change in coarse steps, so that a few corrected labels leave the cached proposals valid.
    """
    search = Search(
        recipe.proposals,
        recipe.boxes or None,
        max_side=None,
        min_list_length=max(MIN_LIST_LENGTH, recipe.boxes),
    )
    if not recipe.adapt:
        return search
    object_sizes = _ObjectSizes.measure(frames, recipe.classes, recipe.get_working_size())
    short_side = 0.8 * np.quantile(object_sizes.sides.min(axis=1), 0.02)
    large_size = max(np.quantile(object_sizes.sizes, 0.9), *object_sizes.class_median_sizes)
    object_size = round(SCALE_STEP ** np.ceil(math.log(large_size, SCALE_STEP)))
    return replace(
        search,
        min_side=max(2, int(SCALE_STEP ** np.floor(math.log(short_side, SCALE_STEP)))),
        object_size=object_size if large_size < recipe.side / 3 else None,
    )
