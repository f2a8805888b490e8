import itertools
import math

import numpy as np
import pytest
from seldet import SeldetError
from seldet.features.image_context import ImageContext
from seldet.imaging import read_image
from seldet.imaging.boxes import compute_iou_matrix


def test_detect_applies_and_validates_thresholds(model, image):
    assert model.detect(image, {"cat": 1}).labels.tolist() == ["cup"]
    for threshold, message in (60, "at most 1, got 60"), (math.nan, "got nan"), ({"dog": 0.5}, "'dog'"):
        with pytest.raises(SeldetError, match=message):
            model.detect(image, threshold)


def test_detections_do_not_depend_on_thread_count(model, image):
    serial_detections, parallel_detections = (model.detect(image, -math.inf, jobs) for jobs in (1, 3))
    assert len(serial_detections) > 3
    np.testing.assert_array_equal(serial_detections.boxes, parallel_detections.boxes)
    np.testing.assert_array_equal(serial_detections.scores, parallel_detections.scores)


def test_propose_and_detect_matches_propose(model, image):
    upscaled_image = image.repeat(5, 0).repeat(5, 1)
    proposals, detections = model.propose_and_detect(upscaled_image)
    np.testing.assert_array_equal(proposals.boxes, model.propose(upscaled_image).boxes)
    assert compute_iou_matrix(detections.boxes, proposals.boxes).max(axis=1).min() > 0.7
    assert (proposals.boxes[:, 2:] <= upscaled_image.shape[1::-1]).all()


def test_boxes_are_in_image_coordinates(model, image):
    detections, upscaled_detections = model.detect(image), model.detect(image.repeat(5, 0).repeat(5, 1))
    assert sorted(detections.labels) == ["cat", "cup"]
    np.testing.assert_allclose(upscaled_detections.boxes, detections.boxes * 5, atol=1e-6)


@pytest.mark.parametrize("shape", [(1, 1), (1, 900), (900, 2), (50, 60)])
def test_blank_image_has_no_detections(model, shape):
    blank_image = np.full((*shape, 3), 90, np.uint8)
    assert len(model.detect(blank_image)) == 0
    detections = model.detect(blank_image, -math.inf)
    assert np.isfinite(detections.boxes).all() and (detections.scores >= 0).all()


def test_attribution_map_sums_to_the_margin(model, image):
    box, stage = [30, 20, 150, 140], model.pipeline.cascade.stages[0]
    margin = stage.score(ImageContext.from_pixels(image), np.array([box], float)).margins[0, 1]
    attribution_map = model.explain(image, box, model.classes[1])
    assert attribution_map.shape == image.shape[:2]
    assert attribution_map.sum() + stage.scorer.biases[1] == pytest.approx(margin, abs=3e-3)


def test_detect_many_matches_detect_on_an_infinite_stream_with_one_buffer(model, demo_run):
    paths = sorted(demo_run.dataset.glob("JPEGImages/test-*"))

    def generate_frames():
        buffer = np.empty_like(read_image(paths[0]))
        for path in itertools.cycle(paths):
            buffer[:] = read_image(path)
            yield buffer

    detection_stream = itertools.islice(model.detect_many(generate_frames(), 0.1, 2), 3)
    expected_records = [model.detect(path, 0.1, jobs=1).to_dicts() for path in paths]
    assert [detections.to_dicts() for detections in detection_stream] == expected_records


def test_detect_many_raises_in_input_order(model, demo_run):
    path = demo_run.dataset / "JPEGImages/test-00.jpg"
    detection_stream = model.detect_many([path, "absent.jpg"], jobs=2)
    assert (np.asarray(next(detection_stream).image) == read_image(path)).all()
    with pytest.raises(SeldetError, match=r"absent\.jpg"):
        next(detection_stream)
    with pytest.raises(SeldetError, match="many images"):
        next(model.detect_many(str(path)))
