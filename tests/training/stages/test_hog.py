import numpy as np
from seldet.features.hog import HOGExtractor
from seldet.imaging.boxes import compute_iou_matrix
from seldet.training.stages import hog


def test_sampling_excludes_boxes_on_difficult_objects(training_set, monkeypatch):
    ground_truth = training_set.ground_truth[0]
    difficult_boxes = ground_truth.boxes[ground_truth.difficult]
    recorded_boxes, extract_features = [], HOGExtractor.extract_features

    def record_boxes(extractor, feature_maps, boxes, **kwargs):
        recorded_boxes.extend(boxes)
        return extract_features(extractor, feature_maps, boxes, **kwargs)

    monkeypatch.setattr(HOGExtractor, "extract_features", record_boxes)
    hog._sample_image(training_set, np.arange(3), 0, (0, 300, difficult_boxes))
    assert len(recorded_boxes) == 300
    assert compute_iou_matrix(recorded_boxes, difficult_boxes).max() <= 0.4
