"""Choosing how a model maps images of more than 8 bits to grey levels.

Stretching each image over its own range gives the most contrast, but discards the level, which in thermal and
fluorescence images may be what identifies a class. The alternatives are one curve for all images, applied to
the values themselves or to their offset from the image's median. The choice is the mapping under which the
grey level alone best separates the classes from each other and from the background.
"""

import logging
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import cv2
import numpy as np

from ...datasets import Sample
from ...imaging.boxes import expand_boxes
from ...imaging.io.images import read_value_statistics
from ...imaging.io.tone_mapping import ToneCurve, ValueStatistics
from ...runtime.arrays import Float64Array, IntArray
from ...runtime.parallel.workers import Workers
from ..config import Recipe
from .training_set import get_positive_mask

_MAX_IMAGES, _MAX_OBJECTS_PER_IMAGE = 100, 10
_PROBE_IMAGE_COUNT = 4  # an 8-bit dataset is recognised from this many
_KNOT_COUNT = 65
_LINEAR_RANGE = 3  # background deviations; the curve is logarithmic beyond them
_HEADROOM = 0.1  # of the curve's range, for values beyond those of training
_KERNEL_BANDWIDTH = 24  # grey levels: a detector cannot rely on a smaller difference
_MIN_GAIN = 0.03  # in separability, for a mapping to replace one that tolerates more variation
_BACKGROUND = -1


def fit_tone_curve(recipe: Recipe, samples: Sequence[Sample], workers: Workers) -> ToneCurve | None:
    """Return the curve for all of the model's images, or None if each image should keep its own."""
    selected_samples = [
        samples[index] for index in np.random.default_rng(0).permutation(len(samples))[:_MAX_IMAGES]
    ]
    if not recipe.adapt or not any(map(_read_statistics, selected_samples[:_PROBE_IMAGE_COUNT])):
        return None
    statistics = list(filter(None, workers.map(_read_statistics, selected_samples, "measuring value ranges")))
    curves = [
        None,
        _fit_asinh_curve(statistics, is_relative=True),
        _fit_asinh_curve(statistics, is_relative=False),
    ]
    measurements = workers.map(
        partial(_measure_grey_levels, recipe, curves), selected_samples, "choosing the tone curve"
    )
    grey_levels, class_indices = (
        np.concatenate(image_arrays, axis=-1) for image_arrays in zip(*measurements, strict=True)
    )
    scores = [
        _compute_separability(curve_levels, class_indices) - _MIN_GAIN * rank
        for rank, curve_levels in enumerate(grey_levels)
    ]
    if curve := curves[int(np.argmax(scores))]:
        input_description = "offsets from each image's median" if curve.is_relative else "values"
        logging.getLogger("seldet").info(
            "one tone curve maps %s of %.6g to %.6g to 8 bits",
            input_description,
            curve.values[0],
            curve.values[-1],
        )
    return curve


def _read_statistics(sample: Sample) -> ValueStatistics | None:
    return read_value_statistics(sample.path) if sample.path else None


def _fit_asinh_curve(statistics: Sequence[ValueStatistics], is_relative: bool) -> ToneCurve:
    """Return a curve that is linear over the background's variation and logarithmic beyond it.

    It keeps a faint object visible beside one that is a hundred times as bright.
    """
    medians, noises, interquartile_ranges, lows, _, _, highs = np.array(statistics).T
    offsets = medians * is_relative
    centre, min_value, max_value = (
        np.median(medians - offsets),
        (lows - offsets).min(),
        (highs - offsets).max(),
    )
    deviation = np.linalg.norm(
        [np.median(noises), np.median(interquartile_ranges), (medians - offsets).std()]
    )
    scale = _LINEAR_RANGE * deviation or (max_value - min_value) / 255 or 1
    start, stop = np.arcsinh((np.array([min_value, max_value]) - centre) / scale)
    headroom = _HEADROOM * max(stop - start, 1)
    knot_values = centre + scale * np.sinh(np.linspace(start - headroom, stop + headroom, _KNOT_COUNT))
    return ToneCurve(
        tuple(knot_values.tolist()), tuple(np.linspace(0, 255, _KNOT_COUNT).tolist()), is_relative
    )


def _measure_grey_levels(
    recipe: Recipe, curves: Sequence[ToneCurve | None], sample: Sample
) -> tuple[Float64Array, IntArray]:
    """Return grey levels `(curves, N)` and labels, of object centres and background extremes."""
    object_indices = np.flatnonzero(get_positive_mask(sample, recipe.classes))[:_MAX_OBJECTS_PER_IMAGE]
    is_background = np.ones(sample.shape, bool)
    for x0, y0, x1, y1 in expand_boxes(sample.boxes, 0.25).clip(0).round().astype(int):
        is_background[y0:y1, x0:x1] = False
    centre_boxes, grey_levels = expand_boxes(sample.boxes[object_indices], -0.25).astype(int), []
    for curve in curves:
        grey_image = cv2.medianBlur(
            cv2.cvtColor(replace(sample, tone_curve=curve).read(), cv2.COLOR_RGB2GRAY), 5
        )
        background_levels = (
            np.percentile(grey_image[is_background], [0.1, 99.9]) if is_background.any() else []
        )
        grey_levels.append(
            [
                *(grey_image[y0 : y1 + 1, x0 : x1 + 1].mean() for x0, y0, x1, y1 in centre_boxes),
                *background_levels,
            ]
        )
    class_indices = [recipe.classes.index(label) for label in sample.labels[object_indices]]
    return np.array(grey_levels), np.array(class_indices + [_BACKGROUND] * 2 * bool(is_background.any()), int)


def _compute_separability(grey_levels: Float64Array, class_indices: IntArray) -> float:
    """Return the class-balanced mean posterior of the true label, by kernel density estimation."""
    is_member = class_indices[:, None] == np.unique(class_indices)
    weights = is_member / is_member.sum(axis=0)
    densities = np.exp(-0.5 * ((grey_levels[:, None] - grey_levels) / _KERNEL_BANDWIDTH) ** 2) @ weights
    return float((weights * densities / densities.sum(axis=1, keepdims=True)).sum(axis=0).mean())
