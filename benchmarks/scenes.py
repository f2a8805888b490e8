"""Accuracy under distribution shift: mosaics, upscaled images, and photographs without the target classes.

python -m benchmarks.scenes MODEL DATASET SPLIT [--others VOC2007]
"""

import argparse
import math
import time
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from seldet import Detector
from seldet.datasets import Sample, load_dataset
from seldet.evaluation import evaluate_detections
from seldet.imaging import resize_image
from seldet.runtime.arrays import UInt8Array

_ANIMAL_CLASSES = {"bird", "cat", "cow", "dog", "horse", "sheep"}
_NEGATIVE_IMAGE_COUNT = 150
_LARGE_IMAGE_COUNT = 10
_LARGE_IMAGE_SHAPE = 3000, 4000


def build_mosaic(samples: Sequence[Sample], column_count: int) -> tuple[UInt8Array, Sample]:
    """Arrange equally sized images in a grid of complete rows. Return the image and its ground truth."""
    row_count, (height, width) = len(samples) // column_count, samples[0].shape
    samples = samples[: row_count * column_count]
    rows = (samples[offset : offset + column_count] for offset in range(0, len(samples), column_count))
    image = np.vstack([np.hstack([sample.read() for sample in row]) for row in rows])
    boxes = [
        sample.boxes + [i % column_count * width, i // column_count * height] * 2
        for i, sample in enumerate(samples)
    ]
    labels = np.concatenate([sample.labels for sample in samples])
    is_difficult = np.concatenate([sample.difficult for sample in samples])
    return image, Sample("mosaic", None, np.vstack(boxes), labels, is_difficult, image.shape[:2])


def print_accuracy(
    name: str, model: Detector, images: Sequence[UInt8Array], samples: Sequence[Sample]
) -> None:
    """Print the mAP, the number of images that used tiled inference, and the detection time."""
    start_time = time.perf_counter()
    detections_per_image = list(model.detect_many(images, -math.inf))
    seconds = time.perf_counter() - start_time
    tiled_count = sum(detections.tiles > 0 for detections in detections_per_image)
    mean_ap = evaluate_detections(samples, detections_per_image, classes=model.classes).map
    print(
        f"{name}: mAP {mean_ap:.3f}, {tiled_count} of {len(detections_per_image)} tiled, {seconds:.1f} s",
        flush=True,
    )


def print_large_image_time(model: Detector, images: Sequence[UInt8Array]) -> None:
    """Print the single-threaded time per image after upscaling to 12 megapixels."""
    start_time = time.perf_counter()
    tiled_count = sum(
        model.detect(resize_image(image, _LARGE_IMAGE_SHAPE), jobs=1).tiles > 0 for image in images
    )
    seconds = (time.perf_counter() - start_time) / len(images)
    print(f"12 megapixels, one thread: {seconds:.2f} s per image, {tiled_count} of {len(images)} tiled")


def print_false_positive_rate(model: Detector, voc_root: str) -> None:
    """Print the fraction of VOC val images without animals that have any detection."""
    samples = load_dataset(voc_root, "val").samples
    negative_paths = [
        sample.path for sample in samples if sample.path and not _ANIMAL_CLASSES & set(sample.labels)
    ]
    detections_per_image = model.detect_many(negative_paths[:_NEGATIVE_IMAGE_COUNT])
    false_positive_rate = np.mean([len(detections) > 0 for detections in detections_per_image])
    print(f"false positives on {false_positive_rate:.0%} of negative images")


def main() -> None:
    parser = argparse.ArgumentParser(description="Evaluate a model on mosaics, upscaled and negative images.")
    for argument_name in ("model", "dataset", "split"):
        parser.add_argument(argument_name)
    parser.add_argument("--images", type=int, default=40, help="number of images to use (default: 40)")
    parser.add_argument("--others", help="VOC2007, whose val images without animals are used as negatives")
    args = parser.parse_args()
    model, samples = Detector.load(args.model), load_dataset(args.dataset, args.split).samples[: args.images]
    images = [sample.read() for sample in samples]
    print_accuracy("original", model, images, samples)
    upscaled_images = [resize_image(image, (3 * image.shape[0], 3 * image.shape[1])) for image in images]
    upscaled_samples = [replace(sample, boxes=3 * sample.boxes) for sample in samples]
    print_accuracy("upscaled 3×", model, upscaled_images, upscaled_samples)
    if len({sample.shape for sample in samples}) == 1:
        mosaic, mosaic_sample = build_mosaic(samples, math.isqrt(len(samples)))
        print_accuracy(f"mosaic of {mosaic.shape[1]} × {mosaic.shape[0]}", model, [mosaic], [mosaic_sample])
    print_large_image_time(model, images[:_LARGE_IMAGE_COUNT])
    if args.others:
        print_false_positive_rate(model, args.others)


if __name__ == "__main__":
    main()
