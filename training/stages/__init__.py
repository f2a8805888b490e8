"""The trainer of each kind of stage, and what it requires."""

from ..context import StageTrainer
from . import fisher, hog, network, out_of_distribution, words

STAGE_TRAINERS = {
    "words": StageTrainer(words.fit_stage, words.estimate_resources),
    "fisher": StageTrainer(
        fisher.fit_stage,
        fisher.estimate_resources,
        required_predecessors=("words",),
        required_setting="fisher",
    ),
    "templates": StageTrainer(
        hog.fit_stage, hog.estimate_resources, required_predecessors=("words", "fisher", "word-typicality")
    ),
    "word-typicality": StageTrainer(
        out_of_distribution.fit_word_stage,
        out_of_distribution.estimate_resources,
        required_predecessors=("words", "fisher"),
    ),
    "patch-typicality": StageTrainer(
        out_of_distribution.fit_patch_stage,
        out_of_distribution.estimate_resources,
        required_predecessors=("network",),
    ),
    "network": StageTrainer(network.fit_stage, network.estimate_resources),
}
