"""Speed of descriptor extraction, detection and training, in units of the reference time T."""

import ctypes
import ctypes.util
import math
import os
import statistics
import subprocess
import sys
import tempfile
import time
import timeit
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from seldet.datasets import find_images
from seldet.detector import Detector
from seldet.experiments.tables import Table
from seldet.features import dense_descriptors
from seldet.runtime.arrays import Array

from .timing import ImageFunction, make_opencv_search, time_functions


class ResourceUsage(NamedTuple):
    """Wall-clock time and peak resident memory of a process."""

    seconds: float
    peak_gigabytes: float


def run_seldet(*arguments: object) -> ResourceUsage:
    """Run `seldet` with `arguments` in a subprocess, and measure it."""
    start_time = time.perf_counter()
    command = [str(Path(sys.executable).with_name("seldet")), *map(str, arguments), "--quiet"]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        _, wait_status, usage = os.wait4(process.pid, 0)
    if wait_status:
        raise SystemExit(f"command failed: {' '.join(command)}")
    peak_bytes = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return ResourceUsage(time.perf_counter() - start_time, peak_bytes / 1e9)


def write_subset_split(directory: Path, root: Path, split: str, image_count: int) -> Path:
    """Write a split file that lists the first `image_count` images of `split`, and return its path."""
    path = directory / "subset.txt"
    path.write_text("".join(f"{image.id}\n" for image in find_images(root, split)[0][:image_count]))
    return path


def time_training(root: Path, split_path: Path, model_path: Path, *options: object) -> ResourceUsage:
    """Measure `seldet train` with an empty cache."""
    with tempfile.TemporaryDirectory() as cache_directory:
        return run_seldet(
            "train", root, "--split", split_path, "-o", model_path, "--cache", cache_directory, *options
        )


def benchmark_dense_sift(images: Sequence[Array]) -> Table:
    """Time one-channel SIFT at stride 1, against VLFeat's flat-window `vl_dsift` if it is installed."""
    functions: dict[str, ImageFunction] = {"seldet": partial(dense_descriptors, stride=1, cell=4)}
    if library_path := ctypes.util.find_library("vl"):
        functions["VLFeat"] = partial(_run_vlfeat_dsift, ctypes.CDLL(library_path))
    timings = time_functions(functions, images)
    row = {f"{library_name}, ms": round(1000 * seconds) for library_name, seconds in timings.items()}
    speedup = (
        f"{timings['VLFeat'] / timings['seldet']:.1f}×" if library_path else "install libvlfeat to compare"
    )
    return Table("Dense SIFT at every pixel, one thread", [row | {"speed-up": speedup}])


def _run_vlfeat_dsift(vlfeat: ctypes.CDLL, image: Array) -> None:
    grey_image = np.ascontiguousarray(image[..., 1], np.float32)
    vlfeat.vl_dsift_new_basic.restype = ctypes.c_void_p
    dsift_filter = ctypes.c_void_p(vlfeat.vl_dsift_new_basic(grey_image.shape[1], grey_image.shape[0], 1, 4))
    # `vl_dsift_set_flat_window` is inline, so set its field: the 14th int of `VlDsiftFilter`.
    fields = ctypes.cast(dsift_filter, ctypes.POINTER(ctypes.c_int))
    assert fields[8:13] == [8, 4, 4, 4, 4], "VlDsiftFilter does not have the layout of VLFeat 0.9"
    fields[13] = 1
    vlfeat.vl_dsift_process(dsift_filter, grey_image.ctypes.data_as(ctypes.c_void_p))
    vlfeat.vl_dsift_delete(dsift_filter)


def benchmark_detection(model_paths: Mapping[str, Path], images: Sequence[Array]) -> tuple[Table, float]:
    """Time the API on decoded images, with no score threshold. Return the table, and T in seconds."""
    functions = {"T": make_opencv_search("fast")}
    for model_name, path in model_paths.items():
        model = Detector.load(path)
        functions[model_name] = partial(model.detect, threshold=-math.inf, jobs=1)
        functions[f"{model_name} proposals"] = partial(model.propose, jobs=1)
        functions[f"{model_name} all cores"] = partial(model.detect, threshold=-math.inf)
    timings = time_functions(functions, images)
    rows = [
        {
            "model": model_name,
            "one thread, ms": round(1000 * timings[model_name]),
            "in T": timings[model_name] / timings["T"],
            "proposals, ms": round(1000 * timings[f"{model_name} proposals"]),
            "all cores, ms": round(1000 * timings[f"{model_name} all cores"]),
            "file, MB": round(path.stat().st_size / 1e6),
            "load, s": statistics.median(timeit.repeat(partial(Detector.load, path), number=1, repeat=3)),
        }
        for model_name, path in model_paths.items()
    ]
    title = f"Detection through the API, {len(images)} images, T = {timings['T']:.3f} s"
    return Table(title, rows), timings["T"]


def benchmark_detect_command(
    model_path: Path, root: Path, image_count: int, reference_seconds: float
) -> Table:
    """Time `seldet detect` end to end, from interpreter start-up to the written results files."""
    with tempfile.TemporaryDirectory() as directory:
        split_path = write_subset_split(Path(directory), root, "val", image_count)
        command = ["detect", model_path, root, "--split", split_path, "--format", "voc"]
        serial_seconds, parallel_seconds = (
            run_seldet(*command, "-o", Path(directory, str(job_count)), "--jobs", job_count).seconds
            for job_count in (1, 2)
        )
    row = {
        "one job, T per image": serial_seconds / image_count / reference_seconds,
        "two jobs": parallel_seconds / image_count / reference_seconds,
        "speed-up": f"{serial_seconds / parallel_seconds:.2f}×",
    }
    return Table(f"`seldet detect` on {image_count} images, `{model_path.stem}` preset", [row])
