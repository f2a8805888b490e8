"""Figure 7, right, of the ICCV paper: train on trainval, and measure each class's AP on test.

A *variant* is one way to detect with a trained model: the final model, the SVMs of one hard-negative mining
round, or the final model with a limited number of proposals.
"""

import re
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from ..datasets import Sample, find_images
from ..datasets.results.output_checks import check_replacement
from ..detector import Detector
from ..detector.cascade import Cascade
from ..detector.postprocessing import build_detections
from ..detector.stages import AnyStage, StageOutput
from ..detector.stages.tables import ScoreTables
from ..evaluation import Evaluation, evaluate_rows
from ..features.image_context import ImageContext
from ..imaging.boxes import as_boxes, rescale_boxes
from ..imaging.detections import Detections
from ..runtime.arrays import Float32Array
from ..runtime.cache.store import CacheEntry
from ..runtime.errors import SeldetError
from ..runtime.source_digest import compute_source_digest
from ..training import PRESETS, train
from ..training.record import encode_recipe
from ..workflows.detect.run import detect_images
from .context import ExperimentContext
from .detection_summary import DETECTION_BUDGETS, TITLE, PresetMetrics, summarize_detection_metrics
from .result import ExperimentResult
from .tables import Table

BAG_OF_WORDS_PRESETS = ("default", "paper")


@dataclass
class TrainingResult:
    """A trained model, its training time, and the SVM score tables at the start of each mining round."""

    model: Detector
    elapsed_seconds: float
    round_tables: list[ScoreTables]


def run_detection_experiment(
    context: ExperimentContext, presets: Sequence[str] = BAG_OF_WORDS_PRESETS, train_split: str = "trainval"
) -> ExperimentResult:
    """Figure 7, right: AP per class for each preset, and mAP by mining round and by number of proposals.

    Parameters
    ----------
    context : ExperimentContext
        If its split is "test" and lacks annotations, VOC submission files are written instead of metrics.
    presets : sequence of str
        The presets to train. Each model is saved in the output directory.
    train_split : str
        The split to train on.

    Returns
    -------
    ExperimentResult
    """
    images = find_images(context.root, context.split)[0][: context.limit]
    # Image ids start with a year since VOC2008, and AP is the area under the curve since VOC2010.
    metric = "voc10" if re.fullmatch(r"\d{4}_\d{6}", images[0].id) else "voc07"
    samples = _load_annotated_samples(context, len(images))
    metrics_by_preset, training_rows = {}, []
    for preset in presets:
        model_path = context.output_directory / f"{preset}.h5"
        check_replacement(model_path, "model", context.overwrite, hdf5=True)
        training_result = train_preset(context, preset, train_split)
        training_result.model.save(model_path)
        training_rows.append(
            {
                "preset": preset,
                "training images": training_result.model.training["images"],
                "seconds": round(training_result.elapsed_seconds),
            }
        )
        if samples:
            metrics_by_preset[preset] = _evaluate_preset(context, preset, training_result, samples, metric)
        else:
            detect_images(
                training_result.model,
                context.root,
                context.split,
                output=context.output_directory / preset,
                format="voc",
                **context.workers.get_options(),
            )
    settings = {
        "train_split": train_split,
        "metric": metric,
        **{preset: encode_recipe(PRESETS[preset]) for preset in presets},
    }
    training_table = Table("Training", training_rows)
    if not samples:
        note = "Without annotations there is no AP. Each preset's directory contains its submission files."
        return ExperimentResult(TITLE, len(images), settings, [training_table], notes=[note])
    return summarize_detection_metrics(metrics_by_preset, len(samples), settings, training_table)


def train_preset(context: ExperimentContext, preset: str, split: str) -> TrainingResult:
    """Train `preset` on `split`, recording the elapsed time and each mining round's SVMs."""
    round_tables: list[ScoreTables] = []
    start_time = time.perf_counter()
    model = train(
        context.load_split(split),
        preset=preset,
        seed=context.seed,
        on_round=round_tables.append,
        **context.workers.get_options(),
    )
    return TrainingResult(model, time.perf_counter() - start_time, round_tables)


def compute_model_cache_key(model: Detector) -> list[str]:
    """Return digests of all that detections depend on besides the image: the model and the source code."""
    return [model.digest, compute_source_digest(__file__)]


def pack_detections(detections: Detections, image_context: ImageContext, sample: Sample) -> Float32Array:
    """Convert detections to (N, 6) rows of box, score and class index, in the sample's pixel coordinates."""
    boxes = rescale_boxes(detections.boxes, image_context.shape, sample.shape)
    class_indices = np.searchsorted(detections.classes, detections.labels)
    return np.column_stack([boxes, detections.scores, class_indices]).astype(np.float32)


def reduce_to_first_stage(model: Detector) -> Detector:
    """Return the paper's form of `model`: its first stage, followed only by NMS."""
    identity_weights = np.tile([1.0, 0], (len(model.classes), 1))
    post_processor = replace(
        model.pipeline.post_processor,
        uses_voting=False,
        uses_regressed_boxes=False,
        ranking_weights=identity_weights,
        calibration_weights=identity_weights,
        platt_scaling=None,
    )
    cascade = Cascade.from_stages(
        model.pipeline.cascade.stages[:1], post_processor.nms_iou, has_context_features=False
    )
    return replace(model, pipeline=replace(model.pipeline, cascade=cascade, post_processor=post_processor))


def detect_from_first_stage(model: Detector, image_context: ImageContext, output: StageOutput) -> Detections:
    """Return the detections, in working pixels, that follow from a given `output` of the first stage."""
    cascade, post_processor = model.pipeline.cascade, model.pipeline.post_processor
    candidates = post_processor.apply_nms(
        post_processor.regress_boxes(cascade.find_candidates(image_context, output))
    )
    return build_detections(
        candidates, post_processor.calibrate_scores(candidates, cascade.stages), model.classes
    )


def evaluate_variants(
    samples: Sequence[Sample], entries: Sequence[CacheEntry], classes: Sequence[str], metric: str
) -> dict[str, Evaluation]:
    """Evaluate each variant. `entries[i]` maps variant names to `pack_detections` rows for `samples[i]`."""
    evaluations = {}
    for variant in entries[0]:
        rows = np.vstack([entry[variant] for entry in entries])
        image_indices = np.repeat(np.arange(len(samples)), [len(entry[variant]) for entry in entries])
        boxes, scores, labels = rows[:, :4], rows[:, 4], np.array(classes)[rows[:, 5].astype(int)]
        evaluations[variant] = evaluate_rows(samples, image_indices, boxes, scores, labels, metric, classes)
    return evaluations


def _load_annotated_samples(context: ExperimentContext, expected_count: int) -> Sequence[Sample]:
    """Load the split's samples, or none if it is a test split whose annotations are not published."""
    images = find_images(context.root, context.split)[0]
    annotation_paths = (context.root / "Annotations" / f"{image.id}.xml" for image in images)
    if context.split == "test" and not all(path.exists() for path in annotation_paths):
        return ()
    samples = context.load_split().samples
    if len(samples) != expected_count:
        raise SeldetError(f"split {context.split} has {expected_count} images but {len(samples)} annotations")
    return samples


def _evaluate_preset(
    context: ExperimentContext,
    preset: str,
    training_result: TrainingResult,
    samples: Sequence[Sample],
    metric: str,
) -> PresetMetrics:
    model = training_result.model
    first_stage = model.pipeline.cascade.stages[0]
    all_rounds_stage = replace(
        first_stage, scorer=ScoreTables.concatenate([*training_result.round_tables, first_stage.scorer])
    )
    entries = context.map_cached(
        f"detecting, {preset}",
        [compute_model_cache_key(model), DETECTION_BUDGETS],
        partial(_detect_variants, model, all_rounds_stage),
        samples,
    )
    evaluations = evaluate_variants(samples, list(entries), model.classes, metric)

    def collect_maps(prefix: str) -> dict[int, float]:
        return dict(
            sorted(
                (int(variant.removeprefix(prefix)), evaluation.map)
                for variant, evaluation in evaluations.items()
                if variant.startswith(prefix)
            )
        )

    return PresetMetrics(evaluations["final"], collect_maps("round "), collect_maps("boxes "))


def _detect_variants(model: Detector, all_rounds_stage: AnyStage, sample: Sample) -> CacheEntry:
    """Detect with every variant, extracting the proposals' first-stage features only once."""
    image_context = ImageContext.from_pixels(model.pipeline.working_size.resize(sample.read()))
    first_stage_model = reduce_to_first_stage(model)
    proposals = as_boxes(model.pipeline.search.run(image_context.get_pixels()).boxes)
    boxes, margins = all_rounds_stage.score(image_context, proposals)
    margins_per_round = np.hsplit(margins, margins.shape[1] // len(model.classes))
    variants = {
        f"round {round_index}": (first_stage_model, StageOutput(boxes, round_margins))
        for round_index, round_margins in enumerate(margins_per_round)
    }
    max_boxes = model.pipeline.search.max_boxes or np.inf
    budgets = {f"boxes {budget}": budget for budget in DETECTION_BUDGETS if budget < max_boxes}
    for variant, budget in (budgets | {"final": len(boxes)}).items():
        variants[variant] = model, StageOutput(boxes[:budget], margins_per_round[-1][:budget])

    entry: CacheEntry = {}
    for variant, (detector, stage_output) in variants.items():
        detections = detect_from_first_stage(detector, image_context, stage_output)
        entry[variant] = pack_detections(detections, image_context, sample)
    return entry
