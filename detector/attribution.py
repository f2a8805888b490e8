"""Attribution maps: each pixel's contribution to the first stage's margin for one box."""

import numpy as np

from ..features.image_context import ImageContext
from ..imaging.boxes import clip_boxes
from ..runtime.arrays import Float32Array, Float64Array, UInt8Array
from .inference import Pipeline
from .resizing import View
from .stages.stage import resize_attribution_map
from .tile_layout import TileLayout


def compute_attribution_map(
    pipeline: Pipeline,
    layout: TileLayout,
    image: UInt8Array,
    box: Float64Array,
    class_index: int,
    jobs: int,
    use_tiles: bool | None,
) -> Float32Array:
    """Return a `(height, width)` map for `box` `(1, 4)`, from the view in which the box scores highest."""
    stage, views = pipeline.cascade.stages[0], []
    if layout.applies_to(image.shape) if use_tiles is None else use_tiles:
        tiles = layout.compute_tiles(image.shape)
        nearest_tile = tiles[np.abs(tiles - box).max(axis=1).argmin()]
        views.append(layout.create_view(image, nearest_tile, pipeline.working_size))
    if not (views and layout.is_trained_on_tiles):
        views.append(View.from_full_image(image, pipeline.working_size))
    image_contexts = {view: ImageContext.from_pixels(view.resized_pixels, jobs) for view in views}

    def compute_margin(view: View) -> float:
        working_box = clip_boxes(view.map_to_working_coordinates(box), view.working_shape)
        return float(stage.score(image_contexts[view], working_box).margins[0, class_index])

    view = max(views, key=compute_margin)
    working_map = stage.compute_attribution(
        image_contexts[view], view.map_to_working_coordinates(box)[0], class_index
    )
    attribution_map = np.zeros(image.shape[:2], np.float32)
    attribution_map[view.slices] = resize_attribution_map(working_map, view.region_shape)
    return attribution_map
