"""Visualization of results: boxes with captions, and attribution heatmaps."""

import colorsys
import io
from collections.abc import Sequence

import cv2
import numpy as np
from numpy.typing import ArrayLike
from PIL import Image, ImageDraw

from ..runtime.arrays import Array, FloatArray, UInt8Array
from ..runtime.errors import SeldetError
from .boxes import as_boxes, compute_iou_matrix, rescale_boxes
from .io.images import ImageLike, as_image, limit_shape, resize_image
from .text import Colour, render_caption

MIN_DRAWING_SIDE = 320  # an image with a smaller longer side is upscaled, so that captions fit
MAX_EXPLANATION_SIDE = 1600  # a larger image is cropped around the box
# RGB offsets that change the hue of grey and preserve its luminance.
POSITIVE_TINT, NEGATIVE_TINT = (110, -42, -72), (-95, 25, 120)


def draw_boxes(
    image: ImageLike,
    boxes: ArrayLike,
    labels: Sequence[str] | Array | None = None,
    scores: ArrayLike | None = None,
    classes: Sequence[str] = (),
    colours: Sequence[Colour] | None = None,
    line_width: int | None = None,
) -> UInt8Array:
    """Draw boxes on a copy of an image. The line width and font size scale with the image.

    Parameters
    ----------
    image : image-like
    boxes : array-like of shape (N, 4)
        Earlier boxes are drawn on top of later ones.
    labels : sequence of N str, optional
        The captions. Without them, only outlines are drawn.
    scores : array-like of shape (N,), optional
        Appended to the captions.
    classes : sequence of str
        A label's index here selects its colour, so colours are consistent across images.
    colours : sequence of N RGB tuples, optional
        Overrides the class colours.
    line_width : int, optional
        The line width in pixels.

    Returns
    -------
    ndarray of shape (height, width, 3), uint8
        An RGB image, upscaled by an integer factor if its longer side is below `MIN_DRAWING_SIDE`.
    """
    image = as_image(image)
    scale = -(-MIN_DRAWING_SIDE // max(image.shape[:2]))
    canvas_shape = (image.shape[0] * scale, image.shape[1] * scale)
    pixel_boxes = np.round(rescale_boxes(as_boxes(boxes), image.shape, canvas_shape)).astype(int).tolist()
    canvas = Image.fromarray(resize_image(image, canvas_shape))
    if colours is None:
        colour_keys = range(len(pixel_boxes)) if labels is None else labels
        unique_keys = dict.fromkeys([*classes, *sorted(colour_keys)])
        index_by_key = {key: index for index, key in enumerate(unique_keys)}
        colours = [get_palette_colour(index_by_key[key]) for key in colour_keys]
    draw, line_width = ImageDraw.Draw(canvas), line_width or max(2, round(max(canvas_shape) / 300))
    for (x0, y0, x1, y1), colour in reversed(list(zip(pixel_boxes, colours, strict=True))):
        draw.rectangle((x0, y0, max(x0, x1 - 1), max(y0, y1 - 1)), outline=colour, width=line_width)
    if labels is not None:
        caption_texts = [str(label) for label in labels]
        if scores is not None:
            caption_texts = [
                f"{text} {score:.2f}" for text, score in zip(caption_texts, np.asarray(scores), strict=True)
            ]
        font_size = _compute_font_size(canvas_shape)
        captions = [
            render_caption(text, font_size, colour)
            for text, colour in zip(caption_texts, colours, strict=True)
        ]
        _paste_captions(canvas, captions, pixel_boxes)
    return np.array(canvas)


def draw_explanation(
    image: UInt8Array,
    attribution: FloatArray,
    box: Array,
    label: str,
    score: float,
    classes: Sequence[str] = (),
) -> UInt8Array:
    """Draw one detection with its attribution heatmap and a legend.

    Parameters
    ----------
    image : ndarray of shape (height, width, 3), uint8
    attribution : ndarray of shape (height, width), float
        Each pixel's contribution to the score.
    box : ndarray of shape (4,)
    label : str
    score : float
    classes : sequence of str
        As in `draw_boxes`.

    Returns
    -------
    ndarray, uint8
        An RGB crop around the box, at most `MAX_EXPLANATION_SIDE` pixels on each side.
    """
    image_size = np.array(image.shape[1::-1])
    crop_size = np.minimum(image_size, max(MAX_EXPLANATION_SIDE, round(1.5 * max(box[2:] - box[:2]))))
    left, top = np.clip((box[:2] + box[2:] - crop_size) // 2, 0, image_size - crop_size).astype(int)
    crop_slices = np.s_[top : top + crop_size[1], left : left + crop_size[0]]
    output_shape = limit_shape(crop_size[::-1], MAX_EXPLANATION_SIDE)
    boxes = rescale_boxes([box - [left, top, left, top]], crop_size[::-1], output_shape)
    heatmap = draw_attribution(
        resize_image(image[crop_slices], output_shape), resize_image(attribution[crop_slices], output_shape)
    )
    canvas = Image.fromarray(draw_boxes(heatmap, boxes, [label], [score], classes))
    font_size = _compute_font_size(canvas.size)
    is_legend_at_top = boxes[0, 1] + boxes[0, 3] > output_shape[0]  # the edge that is further from the box
    legend_entries = [("raises the score", POSITIVE_TINT), ("lowers the score", NEGATIVE_TINT)]
    for row_index, (text, tint) in enumerate(legend_entries):
        caption = render_caption(text, font_size, (135 + tint[0], 135 + tint[1], 135 + tint[2]))
        legend_top = 0 if is_legend_at_top else canvas.height - 2 * caption.height
        canvas.paste(caption, (0, legend_top + row_index * caption.height))
    return np.array(canvas)


def draw_attribution(image: ImageLike, attribution: FloatArray) -> UInt8Array:
    """Overlay an attribution map on a greyscale copy of an image.

    Parameters
    ----------
    image : image-like
    attribution : ndarray of shape (height, width), float

    Returns
    -------
    ndarray of shape (height, width, 3), uint8
        An RGB image that is red where `attribution` is positive, and blue where it is negative.
    """
    image = as_image(image)
    if attribution.shape != image.shape[:2]:
        raise SeldetError(f"attribution must have shape {image.shape[:2]}, got {attribution.shape}")
    grey_image = cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)[..., None] * np.float32(0.75) + 35
    # The weights of neighbouring visual words vary widely, so smooth them at the scale of the object.
    nonzero_rows, nonzero_columns = (np.flatnonzero(attribution.any(axis=axis)) for axis in (1, 0))
    heatmap = np.zeros(attribution.shape, np.float32)
    if len(nonzero_rows):
        roi = np.s_[nonzero_rows[0] : nonzero_rows[-1] + 1, nonzero_columns[0] : nonzero_columns[-1] + 1]
        roi_shape = attribution[roi].shape
        downsampled_map = resize_image(attribution[roi].astype(np.float32), limit_shape(roi_shape, 240))
        smoothed_map = cv2.GaussianBlur(downsampled_map, (0, 0), max(1.0, np.sqrt(downsampled_map.size) / 60))
        saturation_value = np.percentile(np.abs(smoothed_map), 98) or np.abs(smoothed_map).max() or 1
        heatmap[roi] = resize_image(smoothed_map, roi_shape) / saturation_value
    tint = np.array([NEGATIVE_TINT, POSITIVE_TINT], np.int8)[(heatmap > 0).view(np.uint8)]
    return np.asarray((grey_image + tint * np.minimum(np.abs(heatmap), 1)[..., None]).clip(0, 255), np.uint8)


def get_palette_colour(index: int) -> Colour:
    """Return a light colour. Consecutive indices differ in hue by the golden angle."""
    red, green, blue = colorsys.hls_to_rgb((0.14 + index * 0.381966) % 1, 0.65, 1)
    return round(255 * red), round(255 * green), round(255 * blue)


def encode_jpeg(image: UInt8Array, quality: int = 90, comment: bytes = b"") -> bytes:
    """Encode an RGB image as JPEG, without chroma subsampling, which would blur thin lines."""
    buffer = io.BytesIO()
    Image.fromarray(image).save(buffer, "JPEG", quality=quality, subsampling=0, comment=comment)
    return buffer.getvalue()


def _compute_font_size(shape: tuple[int, int]) -> int:
    return max(12, round(min(max(shape) / 40, min(shape) / 4)))


def _paste_captions(canvas: Image.Image, captions: list[Image.Image], boxes: list[list[int]]) -> None:
    """Paste each caption inside the canvas, at the box edge with the least IoU with earlier captions."""
    caption_boxes: list[list[int]] = []
    for caption, (x0, y0, _, y1) in zip(captions, boxes, strict=True):
        caption.thumbnail(canvas.size)
        width, height = caption.size
        left = max(0, min(x0, canvas.width - width))
        candidate_tops = [
            max(0, min(top, canvas.height - height)) for top in (y0 - height, y0, y1 - height, y1)
        ]
        candidate_boxes = [[left, top, left + width, top + height] for top in candidate_tops]
        caption_boxes.append(
            candidate_boxes[compute_iou_matrix(candidate_boxes, caption_boxes).sum(axis=1).argmin()]
        )
    for caption, (left, top, _, _) in reversed(list(zip(captions, caption_boxes, strict=True))):
        canvas.paste(caption, (left, top))
