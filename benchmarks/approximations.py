"""The mAP of each approximation, against that of the exact computation.

python -m benchmarks.approximations tables DATASET TRAIN_SPLIT TEST_SPLIT [NAME=VALUE ...]
python -m benchmarks.approximations words  DATASET TRAIN_SPLIT TEST_SPLIT stride=8
"""

import argparse
import ast
import tempfile
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, cast
from unittest.mock import patch

import numpy as np
from seldet.detector.stages.tables import ScoreTables
from seldet.features import Codebook, Histograms, WordMapper, WordMaps, dense_descriptors
from seldet.runtime.arrays import Array
from seldet.runtime.cache.store import Cache, CacheEntry, compute_digest
from seldet.training import IntersectionSVM, train
from seldet.workflows.evaluate import evaluate


class _FloatTableScorer:
    """A replacement for `ScoreTables` that uses the solver's unquantised tables."""

    def __init__(self, svms: list[IntersectionSVM]) -> None:
        self.svms, self.biases = svms, np.array([svm.intercept_ for svm in svms])

    def score(self, histograms: Histograms) -> Array:
        return np.column_stack([svm.decision_function(histograms) for svm in self.svms]).astype(np.float32)


class _RefittingCache(Cache):
    """The default cache, but with a miss for the first stage's final SVMs, which are stored quantised."""

    def load(self, kind: str, key: object) -> CacheEntry | None:
        entry = super().load(kind, key)
        return None if entry and "1 slopes" in entry else entry


def compare_score_tables(
    root: str, train_split: str, test_split: str, overrides: dict[str, Any]
) -> dict[str, float]:
    """Evaluate one model with its quantised score tables, and with the float tables that they derive from."""
    svms_by_digest, original_fit = {}, IntersectionSVM.fit

    def fit_and_record(svm: IntersectionSVM, *args: Any, **kwargs: Any) -> IntersectionSVM:
        original_fit(svm, *args, **kwargs)
        svms_by_digest[compute_digest(ScoreTables.from_exact(svm.table_, svm.intercept_).scales[:, 0])] = svm
        return svm

    with patch.object(IntersectionSVM, "fit", fit_and_record):
        model = train(root, train_split, cache=_RefittingCache(), **overrides)
    first_stage, *later_stages = cast(tuple[Any, ...], model.pipeline.cascade.stages)
    scorer = _FloatTableScorer(
        [svms_by_digest[compute_digest(scales)] for scales in first_stage.scorer.scales.T]
    )
    svms_by_digest.clear()
    float_stages = (replace(first_stage, scorer=scorer), *later_stages)
    float_model = replace(
        model, pipeline=replace(model.pipeline, cascade=replace(model.pipeline.cascade, stages=float_stages))
    )
    return {
        "quantised tables": evaluate(root, model, test_split).map,
        "float tables": evaluate(root, float_model, test_split).map,
    }


def _map_words_exhaustively(
    mapper: WordMapper, image: Array, codebooks: Mapping[str, Codebook], *_: object
) -> WordMaps:
    """Replace `WordMapper.map_words` with a brute-force nearest-neighbour search."""
    sampling, word_maps = mapper.sampling, {}
    scaled_images = [scaled_image.astype(np.uint8) for scaled_image in mapper.build_image_pyramid(image)]
    for descriptor_name, codebook in codebooks.items():
        descriptor_grids = [
            dense_descriptors(
                scaled_image,
                descriptor_name,
                stride=sampling.stride,
                cell=sampling.cell,
                blur=sampling.blur,
                root=mapper.root,
            )
            for scaled_image in scaled_images
        ]
        descriptors = np.vstack([grid.reshape(-1, grid.shape[2]) for grid in descriptor_grids])
        projections = (descriptors - codebook.mean_) @ codebook.axes_
        similarities = projections @ codebook.leaves_.T - (codebook.leaves_**2).sum(axis=1) / 2
        word_maps[descriptor_name] = similarities.argmax(axis=1).astype(np.uint16)
    map_shapes = np.array([sampling.compute_grid_shape(scaled_image.shape) for scaled_image in scaled_images])
    return WordMaps(word_maps, map_shapes, image.shape[:2])


def compare_word_search(
    root: str, train_split: str, test_split: str, overrides: dict[str, Any]
) -> dict[str, float]:
    """Train and evaluate with the same codebook twice: with the integer tree search, and with brute force."""
    map_by_method = {}
    for method, map_words in ("tree search", WordMapper.map_words), ("exact search", _map_words_exhaustively):
        with (
            patch.object(WordMapper, "map_words", map_words),
            tempfile.TemporaryDirectory() as cache_directory,
        ):
            model = train(root, train_split, cache=cache_directory, **overrides)
            map_by_method[method] = evaluate(root, model, test_split).map
    return map_by_method


COMPARISONS = {"tables": compare_score_tables, "words": compare_word_search}


def main() -> None:
    parser = argparse.ArgumentParser(description="Compare an approximation with the exact computation.")
    parser.add_argument("approximation", choices=COMPARISONS)
    for argument_name in ("root", "train_split", "test_split"):
        parser.add_argument(argument_name)
    parser.add_argument("overrides", nargs="*", metavar="NAME=VALUE", help="overrides of the default preset")
    args = parser.parse_args()
    assignments = (argument.split("=") for argument in args.overrides)
    overrides = {argument_name: ast.literal_eval(literal) for argument_name, literal in assignments}
    map_by_method = COMPARISONS[args.approximation](args.root, args.train_split, args.test_split, overrides)
    for method, mean_ap in map_by_method.items():
        print(f"{method}: mAP (voc07) {mean_ap:.4f}")


if __name__ == "__main__":
    main()
