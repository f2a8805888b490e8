"""The stage types. A new type needs a module here, a trainer in `training.stages`, and a preset."""

from .fisher import FisherStage
from .hog import HOGStage
from .network import NetworkStage
from .out_of_distribution import PatchOutOfDistributionStage, WordOutOfDistributionStage
from .stage import AnyStage, ArrayGroups, Stage, StageOutput, StageState
from .words import WordStage

STAGE_TYPES: dict[str, type[AnyStage]] = {
    stage_type.kind: stage_type
    for stage_type in (
        WordStage,
        FisherStage,
        HOGStage,
        NetworkStage,
        WordOutOfDistributionStage,
        PatchOutOfDistributionStage,
    )
}

__all__ = [
    "STAGE_TYPES",
    "AnyStage",
    "ArrayGroups",
    "FisherStage",
    "NetworkStage",
    "Stage",
    "StageOutput",
    "StageState",
    "WordStage",
]
