import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from seldet.datasets import Sample
from seldet.evaluation import evaluate_rows


def evaluate_with_pycocotools(samples, image_indices, boxes, scores, labels):
    def make_record(image_index, label, box, **fields):
        bbox = [*box[:2], *(box[2:] - box[:2])]
        return {"image_id": samples[image_index].coco_id, "category_id": ord(label), "bbox": bbox, **fields}

    annotations = [
        make_record(image_index, label, box, iscrowd=int(is_crowd), area=area)
        for image_index, sample in enumerate(samples)
        for label, box, is_crowd, area in zip(
            sample.labels, sample.boxes, sample.crowd, sample.areas, strict=True
        )
    ]
    ground_truth = COCO()
    ground_truth.dataset = {
        "info": {},
        "images": [{"id": sample.coco_id} for sample in samples],
        "categories": [{"id": ord(label)} for label in "abc"],
        "annotations": [
            annotation | {"id": annotation_id} for annotation_id, annotation in enumerate(annotations, 1)
        ],
    }
    ground_truth.createIndex()
    detections = [
        make_record(*row, score=score)
        for *row, score in zip(image_indices, labels, boxes, scores, strict=True)
    ]
    evaluator = COCOeval(ground_truth, ground_truth.loadRes(detections), "bbox")
    evaluator.evaluate()
    evaluator.accumulate()
    evaluator.summarize()
    return [
        None if metric_value < 0 else pytest.approx(metric_value, abs=1e-9)
        for metric_value in evaluator.stats
    ]


def generate_samples(rng, image_count):
    samples = []
    for image_index, coco_id in enumerate(rng.permutation(image_count).tolist()):
        object_count = rng.integers(1 if image_index == 0 else 0, 12)
        origins = 16.0 * rng.integers(0, 3, (object_count, 2))
        sizes = rng.choice([16, 32, 48, 96, 112], (object_count, 2))
        is_crowd = (rng.random(object_count) < 0.2) & (np.arange(object_count) > 0)
        areas = sizes.prod(axis=1) * rng.choice([1, 0.5], object_count)
        boxes, labels = np.hstack([origins, origins + sizes]), rng.choice(["a", "b"], object_count)
        coco_fields = {"coco_id": coco_id, "crowd": is_crowd, "areas": areas}
        samples.append(Sample(str(image_index), None, boxes, labels, is_crowd, (200, 200), **coco_fields))
    return samples


@given(st.integers(0, 2**32), st.integers(1, 4), st.sampled_from([1, 20, 400]))
def test_coco_metrics_match_pycocotools(seed, image_count, detection_count):
    """A coarse box grid and few distinct scores produce many ties in IoU, area and rank."""
    rng = np.random.default_rng(seed)
    samples = generate_samples(rng, image_count)
    object_boxes = np.vstack([sample.boxes for sample in samples])
    object_image_indices = np.repeat(np.arange(image_count), [len(sample.boxes) for sample in samples])
    target_indices = rng.integers(len(object_boxes), size=detection_count)
    boxes = object_boxes[target_indices] + rng.choice([-8, 0, 0, 4, 8], (detection_count, 4))
    image_indices = np.where(
        rng.random(detection_count) < 0.9,
        object_image_indices[target_indices],
        rng.integers(image_count, size=detection_count),
    )
    scores = rng.integers(8, size=detection_count) / 8
    labels = rng.choice(["a", "a", "a", "b", "c"], detection_count)

    evaluation = evaluate_rows(samples, image_indices, boxes, scores, labels, "coco")
    assert list(evaluation.coco.values()) == evaluate_with_pycocotools(
        samples, image_indices, boxes, scores, labels
    )
    assert evaluation.map == evaluation.coco["ap"]
