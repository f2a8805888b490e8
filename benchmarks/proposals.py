"""Speed of proposal generation. Run on an idle machine, from the checkout:

python -m benchmarks.proposals VOC2007 [--growth]
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

from seldet.datasets import find_images
from seldet.experiments.hardware import describe_hardware
from seldet.experiments.tables import Table
from seldet.proposals import DEFAULT_MODE, MODES, selective_search
from seldet.workflows.propose import propose

from .timing import REFERENCE_IMAGE_COUNT, ImageFunction, load_images, make_opencv_search, time_functions

_QUALITY_IMAGE_COUNT = 10  # OpenCV's quality mode takes seconds per image
_BATCH_IMAGE_COUNT = 1000
_REPEAT_COUNT = 5
_MEGAPIXELS = (1.5, 6, 24)

# Runs in a subprocess, so that the peak memory is that of one search.
_GROWTH_SCRIPT = """
import json, resource, sys, time
import cv2, numpy as np
from seldet.proposals import selective_search
image_type, mode, megapixels, image_path = sys.argv[1:]
cv2.setNumThreads(1)
height = round((float(megapixels) * 1e6 * 2 / 3) ** 0.5)
shape = height, height * 3 // 2, 3
tile = cv2.imread(image_path)[..., ::-1]
padding = [(0, size - tile_size) for size, tile_size in zip(shape, tile.shape)]
image = {
    "noise": lambda: np.random.default_rng(0).integers(0, 256, shape, np.uint8),
    "uniform": lambda: np.full(shape, 128, np.uint8),
    "tiled photo": lambda: np.pad(tile, padding, "symmetric"),
}[image_type]()
selective_search(tile, mode, jobs=1)
start_time = time.perf_counter()
selective_search(image, mode, max_side=None, jobs=1)
seconds = time.perf_counter() - start_time
peak_bytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
print(json.dumps([seconds, peak_bytes]))
"""


def benchmark_against_opencv(root: Path, split: str) -> Table:
    """Time every mode on one thread, from a decoded image to boxes, interleaved with OpenCV."""
    images = load_images(root, REFERENCE_IMAGE_COUNT, split)
    searches: dict[str, ImageFunction] = {
        mode: partial(selective_search, mode=mode, jobs=1) for mode in MODES
    }
    searches["ranked, 600 boxes"] = partial(selective_search, max_boxes=600, jobs=1)
    timings = time_functions({"OpenCV fast (T)": make_opencv_search("fast"), **searches}, images)
    reference_seconds = timings["OpenCV fast (T)"]
    rows = [
        {
            "mode": method,
            "ms per image": round(1000 * seconds),
            "speed-up": f"{reference_seconds / seconds:.1f}× OpenCV fast",
        }
        for method, seconds in timings.items()
    ]
    quality_searches = {"OpenCV": make_opencv_search("quality"), "seldet": searches["quality"]}
    opencv_seconds, seldet_seconds = time_functions(quality_searches, images[:_QUALITY_IMAGE_COUNT]).values()
    rows.append(
        {
            "mode": f"quality, first {_QUALITY_IMAGE_COUNT} images",
            "ms per image": round(1000 * seldet_seconds),
            "speed-up": f"{opencv_seconds / seldet_seconds:.1f}× OpenCV quality ({opencv_seconds:.2f} s)",
        }
    )
    return Table(f"One thread, {len(images)} images", rows)


def benchmark_parallel_speedup(image_paths: list[Path]) -> Table:
    """Time image files to an HDF5 file, with one job and with two, from an empty cache."""
    rows = []
    for mode in ("fast", DEFAULT_MODE):
        serial_seconds, parallel_seconds = (_time_batch(image_paths, mode, job_count) for job_count in (1, 2))
        rows.append(
            {
                "mode": mode,
                "one job, s": serial_seconds,
                "two jobs, s": parallel_seconds,
                "speed-up": f"{serial_seconds / parallel_seconds:.2f}×",
            }
        )
    return Table(f"A batch of {len(image_paths)} images", rows)


def _time_batch(image_paths: list[Path], mode: str, job_count: int) -> float:
    with tempfile.TemporaryDirectory() as directory:
        start_time = time.perf_counter()
        propose(image_paths, Path(directory, "out.h5"), mode=mode, jobs=job_count, cache=directory)
        return time.perf_counter() - start_time


def benchmark_propose_command(image_path: Path) -> Table:
    """Time `seldet propose` on one image, from interpreter start-up to exit, with an empty cache."""
    executable, timings = Path(sys.executable).with_name("seldet"), []
    for _ in range(_REPEAT_COUNT):
        with tempfile.TemporaryDirectory() as cache_directory:
            command: list[str | Path] = [executable, "propose", image_path, "--cache", cache_directory]
            start_time = time.perf_counter()
            subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
            timings.append(time.perf_counter() - start_time)
    row = {"command": "seldet propose photo.jpg", f"median of {_REPEAT_COUNT}, s": statistics.median(timings)}
    return Table("End-to-end process time", [row])


def benchmark_growth(image_path: Path) -> Table:
    """Measure time and peak memory per megapixel at full resolution: constant, if growth is linear."""
    rows = []
    for mode in ("fast", DEFAULT_MODE):
        for image_type in ("noise", "uniform", "tiled photo"):
            row = {"mode": mode, "image": image_type}
            for megapixels in _MEGAPIXELS:
                arguments = image_type, mode, str(megapixels), str(image_path)
                output = subprocess.check_output([sys.executable, "-P", "-c", _GROWTH_SCRIPT, *arguments])
                seconds, peak_bytes = json.loads(output)
                row[f"{megapixels} MP"] = (
                    f"{seconds / megapixels:.2f} s, {peak_bytes / 1e6 / megapixels:.0f} MB"
                )
            rows.append(row)
    return Table("Per megapixel, at full resolution", rows)


def run_proposal_benchmarks(root: Path, split: str = "val", include_growth: bool = False) -> list[Table]:
    """Run the benchmarks of this module, in about four minutes; `include_growth` adds two."""
    tables = [benchmark_against_opencv(root, split)]
    image_paths = [image.path for image in find_images(root, split)[0][:_BATCH_IMAGE_COUNT] if image.path]
    tables += [benchmark_parallel_speedup(image_paths), benchmark_propose_command(image_paths[0])]
    return [*tables, benchmark_growth(image_paths[0])] if include_growth else tables


def main() -> None:
    parser = argparse.ArgumentParser(description="Benchmark the speed of proposal generation.")
    parser.add_argument("root", type=Path, help="VOC2007, or a subset")
    parser.add_argument("--split", default="val")
    parser.add_argument("--growth", action="store_true", help="also benchmark images of up to 24 megapixels")
    args = parser.parse_args()
    print(describe_hardware())
    for table in run_proposal_benchmarks(args.root, args.split, args.growth):
        print(f"\n{table.to_markdown()}")


if __name__ == "__main__":
    main()
