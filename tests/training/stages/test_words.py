from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from seldet import train
from seldet.datasets import load_dataset
from seldet.evaluation import evaluate_detections
from seldet.experiments.detection import reduce_to_first_stage
from seldet.training.stages.words import HistogramBackend
from seldet.workflows.demo_dataset import make_demo_dataset


def compute_mean_ap(model, scorer, samples):
    """Return the mAP of `model`'s first stage alone, with its scorer replaced by `scorer`."""
    model = reduce_to_first_stage(model)
    stage = replace(model.pipeline.cascade.stages[0], scorer=scorer)
    model = replace(
        model, pipeline=replace(model.pipeline, cascade=replace(model.pipeline.cascade, stages=(stage,)))
    )
    detections = [model.detect(sample.read(), -np.inf, jobs=1) for sample in samples]
    return evaluate_detections(samples, detections, "voc10").map


def test_table_quantization_preserves_held_out_map(demo_run, tmp_path, monkeypatch):
    svms_by_scales, export_parameters = {}, HistogramBackend.export_parameters

    def record_svm(backend, svm):
        parameters = export_parameters(backend, svm)
        svms_by_scales[parameters["scales"].tobytes()] = svm
        return parameters

    monkeypatch.setattr(HistogramBackend, "export_parameters", record_svm)
    settings = {"descriptors": "opponent", "words": 64, "levels": (1, 2), "side": 256, "boxes": 200}
    model = train(demo_run.dataset, stages="words", rounds=1, jobs=1, cache=tmp_path / "cache", **settings)
    quantized_scorer = model.pipeline.cascade.stages[0].scorer
    svms = [svms_by_scales[scales.tobytes()] for scales in quantized_scorer.scales.T]
    exact_scorer = SimpleNamespace(
        biases=quantized_scorer.biases,
        score=lambda histograms: np.column_stack([svm.decision_function(histograms) for svm in svms]),
    )
    make_demo_dataset(tmp_path / "held_out", train=0, test=30, seed=1)
    samples = load_dataset(tmp_path / "held_out", "test").samples
    exact_map = compute_mean_ap(model, exact_scorer, samples)
    assert 0.5 < exact_map < 1  # a saturated mAP would hide a loss
    assert compute_mean_ap(model, quantized_scorer, samples) == pytest.approx(exact_map, abs=0.005)
