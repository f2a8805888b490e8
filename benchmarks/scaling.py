"""Time and memory as functions of the number of images, classes and pixels.

python -m benchmarks.scaling VOC2007 [--images 500 5000]
"""

import argparse
import math
import tempfile
import time
import tracemalloc
from dataclasses import replace
from pathlib import Path

from seldet.detector import Detector
from seldet.experiments.hardware import describe_hardware
from seldet.experiments.tables import Table
from seldet.imaging.io.images import resize_image
from seldet.runtime.arrays import Array

from .recognition import time_training, write_subset_split
from .timing import load_images


def benchmark_training(root: Path, image_counts: list[int], model_path: Path) -> Table:
    """Train on each of `image_counts`, and on the first with one class. `model_path` is overwritten."""
    runs = [(image_counts[0], ["--classes", "car"]), *((image_count, []) for image_count in image_counts)]
    rows = []
    for image_count, options in runs:
        split_path = write_subset_split(model_path.parent, root, "trainval", image_count)
        usage = time_training(root, split_path, model_path, *options)
        rows.append(
            {
                "images": image_count,
                "classes": len(Detector.load(model_path).classes),
                "seconds": round(usage.seconds),
                "peak memory, GB": usage.peak_gigabytes,
            }
        )
    return Table("`seldet train` on all cores, from an empty cache", rows)


def benchmark_resolutions(model: Detector, images: list[Array]) -> Table:
    """Time detection with the working size set to the image size, as in a model of very small objects."""
    rows = []
    model.detect(images[0], jobs=1)
    for megapixels in (0.2, 0.6, 2):
        height = round(math.sqrt(megapixels * 1e6 * 3 / 4))
        width = height * 4 // 3
        full_resolution_model = replace(
            model,
            pipeline=replace(model.pipeline, working_size=replace(model.pipeline.working_size, side=width)),
        )
        resized_images = [resize_image(image, (height, width)) for image in images]
        start_time = time.perf_counter()
        for image in resized_images:
            full_resolution_model.detect(image, -math.inf, jobs=1, tiles=False)
        seconds = (time.perf_counter() - start_time) / len(resized_images)
        tracemalloc.start()
        full_resolution_model.detect(resized_images[0], -math.inf, jobs=1, tiles=False)
        _, peak_bytes = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        rows.append(
            {
                "megapixels": str(megapixels),
                "seconds": seconds,
                "peak allocation, MB": round(peak_bytes / 1e6),
            }
        )
    return Table("Detection on one thread", rows)


def main() -> None:
    parser = argparse.ArgumentParser(description="Measure how seldet's time and memory scale.")
    parser.add_argument("root", type=Path, help="VOC2007")
    parser.add_argument("--images", type=int, nargs="+", default=[500, 5000], help="training set sizes")
    args = parser.parse_args()
    print(describe_hardware())
    with tempfile.TemporaryDirectory() as directory:
        model_path = Path(directory, "model.h5")
        for table in (
            benchmark_training(args.root, args.images, model_path),
            benchmark_resolutions(Detector.load(model_path), load_images(args.root, 5)),
        ):
            print(f"\n{table.to_markdown()}")


if __name__ == "__main__":
    main()
