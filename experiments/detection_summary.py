"""The tables, plots and notes of the detection experiment."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from ..evaluation import Evaluation
from .plots import Plot, make_series
from .result import ExperimentResult
from .tables import Table

TITLE = "Object recognition"
DETECTION_BUDGETS = (100, 300, 1000)
# VOC2007 test. The mAPs are from the IJCV paper, which uses different proposals.
_PUBLISHED_AP = {"car": 0.547, "cat": 0.392}
_PUBLISHED_MAP_BY_BUDGET = {500: 0.283, 2000: 0.347, 10_097: 0.360}


class PresetMetrics(NamedTuple):
    """The final model's evaluation, and mAP by number of mining rounds and by number of proposals."""

    evaluation: Evaluation
    map_by_round: dict[int, float]
    map_by_budget: dict[int, float]


def summarize_detection_metrics(
    metrics_by_preset: Mapping[str, PresetMetrics],
    image_count: int,
    settings: Mapping[str, Any],
    training_table: Table,
) -> ExperimentResult:
    """Build the experiment's result. Published values are included only for their metric, voc07."""
    is_comparable = settings["metric"] == "voc07"
    ap_by_preset = {
        preset: metrics.evaluation.ap | {"mAP": metrics.evaluation.map}
        for preset, metrics in metrics_by_preset.items()
    }
    class_rows = [
        {
            "class": class_name,
            **{preset: ap.get(class_name) for preset, ap in ap_by_preset.items()},
            "published": _PUBLISHED_AP.get(class_name) if is_comparable else None,
        }
        for class_name in next(iter(ap_by_preset.values()))
    ]
    round_rows = [
        {
            "preset": preset,
            **{f"{round_count} rounds": mean_ap for round_count, mean_ap in metrics.map_by_round.items()},
        }
        for preset, metrics in metrics_by_preset.items()
    ]
    budget_rows = [
        {
            "preset": preset,
            **{f"{budget:,}": metrics.map_by_budget.get(budget) for budget in DETECTION_BUDGETS},
            "all": metrics.evaluation.map,
        }
        for preset, metrics in metrics_by_preset.items()
    ]
    tables = [
        Table(f"AP ({settings['metric']})", class_rows),
        Table("mAP after each mining round", round_rows),
        Table("mAP by number of proposals", budget_rows),
        training_table,
    ]

    ap_series = {preset: make_series(ap) for preset, ap in ap_by_preset.items()}
    budget_series = {
        preset: make_series(metrics.map_by_budget) for preset, metrics in metrics_by_preset.items()
    }
    published_series = {"journal paper": make_series(_PUBLISHED_MAP_BY_BUDGET)} if is_comparable else {}
    plots = [
        Plot("detection", "class", "AP", ap_series, is_bar_chart=True),
        Plot("detection-boxes", "proposals", "mAP", budget_series, published_series, log_x=True),
    ]

    notes = [
        "Mining rounds are compared using only their SVM margins, without a second stage or rescoring.",
        "Training reuses cached results, and its time excludes their computation.",
    ]
    if is_comparable:
        published_text = ", ".join(
            f"{mean_ap:.3f} with {budget:,}" for budget, mean_ap in _PUBLISHED_MAP_BY_BUDGET.items()
        )
        notes.append(f"Published mAP by number of proposals (Uijlings et al., 2013): {published_text}.")
    return ExperimentResult(TITLE, image_count, settings, tables, plots, notes)
