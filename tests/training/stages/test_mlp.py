import numpy as np
from seldet.detector.stages.box_coder import split_outputs
from seldet.detector.stages.network import MLPHead
from seldet.training.stages.mlp import MLPTrainer
from seldet.training.stages.targets import Targets


def test_mlp_fits_xor():
    rng, example_count, epoch_count = np.random.default_rng(0), 4096, 60
    features = rng.normal(size=(example_count, 2)).astype(np.float32)
    targets = Targets(
        class_targets=(features[:, :1] * features[:, 1:] > 0).astype(np.float32),
        class_mask=np.ones((example_count, 1), bool),
        delta_targets=np.hstack([features, -features]),
        regression_mask=np.ones(example_count, bool),
    )
    trainer = MLPTrainer(2, 32, 1, rng, apply_dropout=lambda features: None)
    for epoch in range(epoch_count):
        progress_range = epoch / epoch_count, (epoch + 1) / epoch_count
        trainer.partial_fit(features, targets, np.arange(example_count), *progress_range)
    logits, deltas = split_outputs(MLPHead.from_quantized(trainer.head.quantize_weights()).score(features))
    assert np.mean((logits > 0) == targets.class_targets) > 0.9
    assert np.abs(deltas - targets.delta_targets).mean() < 0.1
