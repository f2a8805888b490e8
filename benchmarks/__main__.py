"""All speed benchmarks, with their baselines. Run on an idle machine, from the checkout:

python -m benchmarks VOC2007 [--models DIR]
"""

import argparse
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path

from seldet.experiments.hardware import describe_hardware
from seldet.experiments.tables import Table

from .proposals import run_proposal_benchmarks
from .recognition import (
    ResourceUsage,
    benchmark_dense_sift,
    benchmark_detect_command,
    benchmark_detection,
    time_training,
    write_subset_split,
)
from .timing import load_images

SUITES = "proposals", "detection", "training"
_BATCH_IMAGE_COUNT = 120
_TRAINING_RUNS = ("default", 1), ("default", 2), ("paper", 2), ("deep", 2)  # preset, job count


def run_benchmarks(
    root: Path, model_directory: Path | None, suites: list[str], image_count: int, temporary_directory: Path
) -> Iterator[Table]:
    """Yield the tables of `suites`. Training uses `image_count` images."""
    if "proposals" in suites:
        yield from run_proposal_benchmarks(root)
    split_path = write_subset_split(temporary_directory, root, "train", image_count)
    training_usage = {}
    if "training" in suites:
        for preset, job_count in _TRAINING_RUNS:
            model_path = temporary_directory / f"{preset}.h5"
            training_usage[preset, job_count] = time_training(
                root, split_path, model_path, "--preset", preset, "--jobs", job_count
            )
    model_paths = {
        path.stem: path
        for directory in (temporary_directory, model_directory or temporary_directory)
        for path in sorted(directory.glob("*.h5"))
    }
    images = load_images(root)
    detection_table, reference_seconds = benchmark_detection(model_paths, images)
    yield detection_table
    if "detection" in suites:
        yield benchmark_dense_sift(images[:10])
        yield benchmark_detect_command(model_paths["default"], root, _BATCH_IMAGE_COUNT, reference_seconds)
    if training_usage:
        yield _build_training_table(training_usage, image_count, reference_seconds)


def _build_training_table(
    training_usage: Mapping[tuple[str, int], ResourceUsage], image_count: int, reference_seconds: float
) -> Table:
    rows = []
    for (preset, job_count), usage in training_usage.items():
        serial_usage = training_usage.get((preset, 1))
        rows.append(
            {
                "preset": preset,
                "jobs": job_count,
                "seconds": round(usage.seconds),
                "T per image": usage.seconds / image_count / reference_seconds,
                "peak memory, GB": usage.peak_gigabytes,
                "speed-up": f"{serial_usage.seconds / usage.seconds:.2f}×" if serial_usage else None,
            }
        )
    return Table(f"`seldet train` on {image_count} images, from an empty cache", rows)


def main() -> None:
    parser = argparse.ArgumentParser(description="Benchmark seldet's speed against its baselines.")
    parser.add_argument("root", type=Path, help="VOC2007, or a subset with train and val splits")
    parser.add_argument("--models", type=Path, help="directory of models to benchmark, including default.h5")
    parser.add_argument("--images", type=int, default=300, help="number of training images (default: 300)")
    parser.add_argument("--only", nargs="+", choices=SUITES, default=list(SUITES))
    args = parser.parse_args()
    if args.models is None and "training" not in args.only:
        parser.error("--models is required unless --only includes training")
    print(describe_hardware())
    with tempfile.TemporaryDirectory() as directory:
        for table in run_benchmarks(args.root, args.models, args.only, args.images, Path(directory)):
            print(f"\n{table.to_markdown()}", flush=True)


if __name__ == "__main__":
    main()
