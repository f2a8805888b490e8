import numpy as np
from seldet import train
from seldet.evaluation import evaluate_detections
from seldet.proposals import Search
from seldet.runtime.cache.store import Cache
from seldet.training import Recipe
from seldet.training.context import TrainingContext
from seldet.training.data.copy_paste import add_copy_paste_samples
from seldet.training.data.training_set import TrainingSet
from seldet.training.stages import network


def test_deep_preset_detects_a_crowd_after_training_on_isolated_objects(backbone, discs, monkeypatch):
    monkeypatch.setattr(network, "_MIN_TOTAL_EXAMPLES", 30_000)
    model = train(discs.write_dataset((180, 240), 3, 8), preset="deep", optional=(), side=480)
    crowd_sample = discs.write_sample((180, 240), 70, 20, gap=5)
    assert (
        evaluate_detections([crowd_sample], [model.detect(crowd_sample.path)], thresholds={"disc": 0}).f1[
            "disc"
        ]
        > 0.95
    )


def test_synthetic_samples_are_labelled_and_use_only_their_fold(discs):
    samples = [discs.write_sample((180, 240), 3, seed, radius=6 + 3 * (seed % 2)) for seed in range(4)]
    training_set = TrainingSet(samples, ["disc"], Recipe().get_working_size(), Search(), Cache())
    context = add_copy_paste_samples(
        TrainingContext(training_set, Recipe(), [np.array([0, 2]), np.array([1, 3])], 0, None)
    )
    for fold, expected_side in zip(context.folds, (13, 19), strict=True):
        for sample in (context.training_set.samples[index] for index in fold[2:]):
            np.testing.assert_allclose(sample.boxes[:, 2:] - sample.boxes[:, :2], expected_side)
            is_red, is_labelled = sample.read()[..., 1] < 100, np.zeros(sample.shape, bool)
            for x0, y0, x1, y1 in sample.boxes.astype(int):
                is_labelled[y0:y1, x0:x1] = True
                assert is_red[y0:y1, x0:x1].mean() > 0.6
            assert len(sample.boxes) > 20 and not is_red[~is_labelled].any()
    assert len(context.training_set) == 8 and add_copy_paste_samples(context) is context
