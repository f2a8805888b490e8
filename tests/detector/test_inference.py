from dataclasses import replace

from seldet.evaluation import evaluate_detections


def test_proposal_expansion_applies_only_to_crowded_images(disc_model, discs):
    sample = discs.write_sample((180, 240), 70, 20, gap=4)
    fixed_budget_model = replace(disc_model, pipeline=replace(disc_model.pipeline, expands_proposals=False))
    expanded_f1, fixed_budget_f1 = (
        evaluate_detections([sample], [model.detect(sample.path)], thresholds={"disc": 0}).f1["disc"]
        for model in (disc_model, fixed_budget_model)
    )
    assert expanded_f1 > 0.95 > fixed_budget_f1
    proposals, _ = disc_model.propose_and_detect(discs.write_sample((180, 240), 3, 21).path)
    assert len(proposals) == disc_model.pipeline.search.max_boxes
