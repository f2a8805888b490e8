"""The training record of a model file. Every key is a literal, so renaming a field changes no file."""

from collections.abc import Mapping
from typing import Any

from .config import Recipe
from .data.split import DatasetSplit


def build_training_record(
    preset: str,
    recipe: Recipe,
    seed: int,
    dataset_split: DatasetSplit,
    proposal_recall: Mapping[str, float],
    cross_validation: Mapping[str, Any],
) -> dict[str, Any]:
    """Return `Detector.training`, without the metrics of the validation split."""
    return {
        "preset": preset,
        "recipe": encode_recipe(recipe),
        "seed": seed,
        "proposal_recall": proposal_recall,
        "cross_validation": cross_validation,
        "split": dataset_split.training.split,
        "images": len(dataset_split.training),
        "held_out": [sample.id for sample in dataset_split.validation.samples],
        "fingerprints": dataset_split.fingerprints,
    }


def encode_recipe(recipe: Recipe) -> dict[str, Any]:
    return {
        "classes": recipe.classes,
        "stages": recipe.stages,
        "optional": recipe.optional,
        "proposals": recipe.proposals,
        "boxes": recipe.boxes,
        "side": recipe.side,
        "zoom": recipe.zoom,
        "adapt": recipe.adapt,
        "descriptors": recipe.descriptors,
        "stride": recipe.stride,
        "cell": recipe.cell,
        "root": recipe.root,
        "words": recipe.words,
        "ready_words": recipe.ready_words,
        "levels": recipe.levels,
        "context": recipe.context,
        "second_scale": recipe.second_scale,
        "C": recipe.C,
        "mirror": recipe.mirror,
        "near_misses": recipe.near_misses,
        "rounds": recipe.rounds,
        "mined": recipe.mined,
        "mining_overlap": recipe.mining_overlap,
        "fisher": recipe.fisher,
        "refine": recipe.refine,
        "rescore": recipe.rescore,
        "nms": recipe.nms,
        "vote": recipe.vote,
        "vote_once": recipe.vote_once,
        "calibration_images": recipe.calibration_images,
        "memory": recipe.memory,
    }
