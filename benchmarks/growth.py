"""Check for superlinear running time: each workload on synthetic data, at a base size and at 10× that size.

python -m benchmarks.growth
"""

import json
import tempfile
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

import cv2
import numpy as np
import seldet
from seldet.datasets import Dataset, Sample, load_dataset
from seldet.datasets.duplicates import FINGERPRINT_DTYPE, group_duplicates
from seldet.evaluation import evaluate_detections
from seldet.experiments.hardware import describe_hardware
from seldet.experiments.tables import Table
from seldet.imaging import Detections
from seldet.runtime.arrays import UInt8Array

_RNG = np.random.default_rng(0)
_IMAGE_SIDE, _CELL_SIDE, _DISC_RADIUS = 500, 36, 14
_OBJECTS_PER_IMAGE = 7

type Workload = Callable[[], object]


def generate_disc_image(disc_count: int, width: int = _IMAGE_SIDE) -> tuple[UInt8Array, Sample]:
    """Draw red discs in random grid cells of a noise image. Return the image and its ground truth."""
    image = _RNG.integers(150, 190, (_IMAGE_SIDE, width, 3), np.uint8)
    cells = np.argwhere(np.ones((width // _CELL_SIDE, _IMAGE_SIDE // _CELL_SIDE)))
    centres = _RNG.permutation(cells)[:disc_count] * _CELL_SIDE + _CELL_SIDE // 2
    for x, y in centres.tolist():
        cv2.circle(image, (x, y), _DISC_RADIUS, (170, 30, 30), -1)
    boxes = np.hstack([centres - _DISC_RADIUS, centres + _DISC_RADIUS + 1]).astype(float)
    labels, is_difficult = np.full(disc_count, "disc"), np.zeros(disc_count, bool)
    return image, Sample("", None, boxes, labels, is_difficult, (_IMAGE_SIDE, width))


def train_disc_detector(directory: Path) -> seldet.Detector:
    samples = []
    for image_index in range(8):
        image, sample = generate_disc_image(5)
        path = directory / f"{image_index}.png"
        cv2.imwrite(str(path), image[..., ::-1])
        samples.append(replace(sample, id=path.stem, path=path))
    return seldet.train(Dataset(tuple(samples), "train"), cache=directory / "cache")


def prepare_tiled_inference(model: seldet.Detector, directory: Path, width_multiplier: int) -> Workload:
    image, _ = generate_disc_image(5 * width_multiplier, width_multiplier * _IMAGE_SIDE)
    return partial(model.detect, image, jobs=1, tiles=True)


def prepare_dense_scene(model: seldet.Detector, directory: Path, object_count: int) -> Workload:
    return partial(model.detect, generate_disc_image(object_count)[0], jobs=1)


def prepare_video(model: seldet.Detector, directory: Path, frame_count: int) -> Workload:
    video_path = directory / "clip.avi"
    writer = cv2.VideoWriter(str(video_path), cv2.VideoWriter.fourcc(*"MJPG"), 10, (_IMAGE_SIDE, _IMAGE_SIDE))
    for _ in range(frame_count):
        writer.write(generate_disc_image(5)[0][..., ::-1].copy())
    writer.release()
    return partial(seldet.detect_images, model, video_path, output=directory / "out.jsonl", cache=directory)


def prepare_coco_loading(model: seldet.Detector, directory: Path, image_count: int) -> Workload:
    images = [
        {"id": image_id, "file_name": path.name, "width": 64, "height": 64}
        for image_id, path in enumerate(_write_blank_images(directory, image_count))
    ]
    annotations = [
        {"id": i + 1, "image_id": i % image_count, "category_id": 1, "bbox": [i // image_count, 5, 20, 20]}
        for i in range(image_count * _OBJECTS_PER_IMAGE)
    ]
    document = {"images": images, "annotations": annotations, "categories": [{"id": 1, "name": "disc"}]}
    (directory / "instances.json").write_text(json.dumps(document))
    return partial(load_dataset, directory)


def prepare_yolo_loading(model: seldet.Detector, directory: Path, image_count: int) -> Workload:
    (directory / "classes.txt").write_text("disc\n")
    label_text = "".join(f"0 0.{i + 2} 0.5 0.1 0.1\n" for i in range(_OBJECTS_PER_IMAGE))
    for path in _write_blank_images(directory, image_count):
        path.with_suffix(".txt").write_text(label_text)
    return partial(load_dataset, directory)


def prepare_near_duplicates(model: seldet.Detector, directory: Path, image_count: int) -> Workload:
    fingerprints = np.zeros(image_count, FINGERPRINT_DTYPE)
    fingerprints["signs"] = _RNG.integers(0, 256, fingerprints["signs"].shape)
    fingerprints[::10] = fingerprints[1::10]
    return partial(group_duplicates, [generate_disc_image(1)[1]] * image_count, fingerprints)


def prepare_fixed_camera(model: seldet.Detector, directory: Path, image_count: int) -> Workload:
    """Build the worst case: all signs are equal, so every neighbour in every sort order is verified."""
    fingerprints = np.zeros(image_count, FINGERPRINT_DTYPE)
    fingerprints["signs"] = _RNG.integers(0, 256, fingerprints["signs"].shape[1])
    fingerprints["boxes"][:, :, 0] = _RNG.integers(-120, 120, fingerprints["boxes"][:, :, 0].shape)
    fingerprints["boxes"][:, :, 1] = 3
    fingerprints["cells"] = _RNG.integers(0, 64, fingerprints["cells"].shape)
    fingerprints[::10] = fingerprints[1::10]
    return partial(group_duplicates, [generate_disc_image(1)[1]] * image_count, fingerprints)


def prepare_coco_evaluation(model: seldet.Detector, directory: Path, image_count: int) -> Workload:
    _, sample = generate_disc_image(_OBJECTS_PER_IMAGE)
    boxes, labels = np.tile(sample.boxes, (10, 1)), np.tile(sample.labels, 10)
    detections = [
        Detections(boxes + _RNG.normal(0, 3, boxes.shape), np.sort(_RNG.random(len(boxes)))[::-1], labels)
        for _ in range(image_count)
    ]
    return partial(evaluate_detections, [sample] * image_count, detections, "coco")


def _write_blank_images(directory: Path, image_count: int) -> list[Path]:
    png_bytes = cv2.imencode(".png", np.zeros((64, 64), np.uint8))[1].tobytes()
    paths = [directory / f"{image_index}.png" for image_index in range(image_count)]
    for path in paths:
        path.write_bytes(png_bytes)
    return paths


# Description, with the unit of size, to the set-up function and the base size.
WORKLOADS: dict[str, tuple[Callable[[seldet.Detector, Path, int], Workload], int]] = {
    "tiled inference, in training-image areas": (prepare_tiled_inference, 2),
    "a dense scene, in objects": (prepare_dense_scene, 16),
    "a video, in frames": (prepare_video, 4),
    "loading COCO, in images": (prepare_coco_loading, 1200),
    "loading YOLO, in images": (prepare_yolo_loading, 1200),
    "near-duplicates, in images": (prepare_near_duplicates, 5000),
    "near-duplicates of one fixed camera, in images": (prepare_fixed_camera, 500),
    "COCO AP, in images": (prepare_coco_evaluation, 500),
}


def main() -> None:
    rows = []
    with tempfile.TemporaryDirectory() as directory:
        model = train_disc_detector(Path(directory))
        for description, (prepare_workload, base_size) in WORKLOADS.items():
            timings = []
            for size in (base_size, base_size, 10 * base_size):  # the first run is a warm-up
                workload = prepare_workload(model, Path(tempfile.mkdtemp(dir=directory)), size)
                start_time = time.perf_counter()
                workload()
                timings.append(time.perf_counter() - start_time)
            rows.append(
                {
                    "workload": description,
                    "size": base_size,
                    "seconds": timings[1],
                    "seconds at 10× size": timings[2],
                }
            )
    print(f"{describe_hardware()}\n\n{Table('Growth', rows).to_markdown()}")


if __name__ == "__main__":
    main()
