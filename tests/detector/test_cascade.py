import numpy as np
from seldet.detector.cascade import Cascade
from seldet.detector.stages import StageOutput
from seldet.features.image_context import ImageContext


def test_candidate_nms_is_per_class():
    boxes = np.array([[0.0, 0, 10, 10], [1, 0, 11, 10], [30, 0, 40, 10]])
    pairs = Cascade((), 0.3, False).select_top_candidates(
        StageOutput(boxes, np.array([[2.0, 0], [1, 3], [0, -1]])), 3
    )
    assert boxes[pairs.box_indices, 0].tolist() == [0, 30, 1, 30]
    assert pairs.class_indices.tolist() == [0, 0, 1, 1]


def test_no_proposals_give_no_detections(model, image):
    cascade, post_processor = model.pipeline.cascade, model.pipeline.post_processor
    image_context = ImageContext.from_pixels(image)
    output = cascade.score_proposals(image_context, np.empty((0, 4)))
    candidates = post_processor.apply_nms(cascade.find_candidates(image_context, output))
    assert len(post_processor.calibrate_scores(candidates, cascade.stages)) == 0


def test_each_stage_margin_is_a_named_feature(model, image):
    cascade, image_context, box = (
        model.pipeline.cascade,
        ImageContext.from_pixels(image),
        np.array([[30.0, 20, 150, 140]]),
    )
    candidates = cascade.find_candidates(image_context, cascade.score_proposals(image_context, box))
    for stage in cascade.stages:
        expected_margins = stage.score_pairs(image_context, box, np.zeros(3, int), np.arange(3)).margins
        np.testing.assert_allclose(candidates.get_feature(stage.kind), expected_margins, atol=1e-6)


def test_hog_stage_regresses_a_box_toward_its_object(disc_model, discs):
    sample, stage = discs.write_sample((180, 240), 3, 25), disc_model.pipeline.cascade.stages[-1]
    image_context = ImageContext.from_pixels(sample.read())
    regressed_boxes, margins = stage.score(image_context, sample.boxes + np.array([3, -2, 3, -2]))
    assert np.abs(regressed_boxes - sample.boxes).mean() < 1
    assert (stage.score(image_context, regressed_boxes).margins > margins).all()
