"""The interface of a stage's trainer: its inputs, its result and its requirements."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from ..datasets import Sample
from ..detector.stages import AnyStage
from ..runtime.arrays import Array, IntArray
from ..runtime.parallel.workers import Workers
from .config import Recipe
from .data.training_set import TrainingSet

FOLD_COUNT = 4


class TrainingContext(NamedTuple):
    """`folds` are arrays of image indices. `on_round` receives the scorer that starts a mining round."""

    training_set: TrainingSet
    recipe: Recipe
    folds: Sequence[IntArray]
    seed: int
    workers: Workers
    on_round: Callable[[Any], object] | None = None

    def get_calibration_folds(self) -> Sequence[IntArray]:
        """Return only as many folds as hold `recipe.calibration_images`, since each one costs a fit."""
        return self.folds[: -(-self.recipe.calibration_images * FOLD_COUNT // len(self.training_set))]


class FittedStage(NamedTuple):
    """A `stage` fitted to all images, its `fold_stages` fitted without each fold, and their cache `key`.

    `examples` are its training boxes, from which the next stage starts.
    """

    stage: AnyStage
    fold_stages: Sequence[AnyStage]
    key: str
    examples: Array


class ResourceEstimate(NamedTuple):
    disk_bytes: float
    memory_bytes: float


class StageTrainer(NamedTuple):
    """How one kind of stage is trained.

    Attributes
    ----------
    fit : callable
        Takes the context and the previous stage, if any. Returns None if the dataset does not need the stage.
    estimate_resources : callable
        Takes the recipe, the samples and their total working pixel count.
    required_predecessors : tuple of str
        If not empty, the previous stage must be of one of these kinds.
    required_setting : str or None
        A boolean `Recipe` field that disables the stage when false.
    """

    fit: Callable[[TrainingContext, FittedStage | None], FittedStage | None]
    estimate_resources: Callable[[Recipe, Sequence[Sample], float], ResourceEstimate]
    required_predecessors: tuple[str, ...] = ()
    required_setting: str | None = None
