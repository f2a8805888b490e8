"""Timing utilities. The reference time T is that of OpenCV's fast selective search on one thread."""

import time
from collections.abc import Callable, Mapping, Sequence
from functools import partial

from seldet.datasets import find_images
from seldet.experiments.baselines.opencv import run_opencv_search
from seldet.runtime.arrays import Array
from seldet.runtime.files import PathLike
from seldet.runtime.parallel.workers import Workers

REFERENCE_IMAGE_COUNT = 30  # the number of images that T is averaged over

type ImageFunction = Callable[[Array], object]


def load_images(root: PathLike, image_count: int = REFERENCE_IMAGE_COUNT, split: str = "val") -> list[Array]:
    """Decode the first `image_count` images of `split`."""
    images, problems = find_images(root, split)
    if not images:
        raise SystemExit(str(problems[0]))
    return [image.read() for image in images[:image_count]]


def make_opencv_search(mode: str) -> ImageFunction:
    """Return OpenCV's selective search in `mode`, "fast" or "quality"."""
    return partial(run_opencv_search, mode=mode)


def time_functions(functions: Mapping[str, ImageFunction], images: Sequence[Array]) -> dict[str, float]:
    """Measure each function's mean wall-clock seconds per image, after a warm-up call.

    Libraries are limited to one thread. The functions are interleaved on each image, so that a drift in the
    machine's speed affects them equally.
    """
    total_seconds = dict.fromkeys(functions, 0.0)
    with Workers(jobs=1):
        for function in functions.values():
            function(images[0][:200, :200].copy())
        for image in images:
            for function_name, function in functions.items():
                start_time = time.perf_counter()
                function(image)
                total_seconds[function_name] += time.perf_counter() - start_time
    return {function_name: seconds / len(images) for function_name, seconds in total_seconds.items()}
