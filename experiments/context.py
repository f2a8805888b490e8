"""The input of every experiment: the dataset, the output directory, the cache and the workers."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

import numpy as np

from ..datasets import Dataset, Sample, load_dataset
from ..evaluation.recall import Coverage, Recall
from ..proposals.search import SEARCH_CACHE_VERSION
from ..runtime.cache.store import Cache, CacheEntry
from ..runtime.errors import SeldetError
from ..runtime.files import PathLike
from ..runtime.parallel.workers import Workers

EXPERIMENT_CACHE_VERSION = 1  # increment when the names or the meaning of the cached arrays change

type SampleFunction = Callable[[Sample], CacheEntry]
type CoverageFunction = Callable[[Sample], Mapping[str, Coverage]]


@dataclass(frozen=True)
class ExperimentContext:
    """The settings that all experiments have in common.

    Attributes
    ----------
    root : Path
        Directory of a PASCAL VOC dataset.
    output_directory : Path
    split : str
        The split to evaluate on.
    limit : int or None
        Use only the first `limit` images of each split.
    seed : int
    cache : Cache
    workers : Workers
    overwrite : bool
        Allow replacing files that are not earlier experiment outputs.
    """

    root: Path
    output_directory: Path
    split: str = "test"
    limit: int | None = None
    seed: int = 0
    cache: Cache = field(default_factory=Cache)
    workers: Workers = field(default_factory=Workers)
    overwrite: bool = False

    def load_split(self, split: PathLike | None = None) -> Dataset:
        """Load the first `limit` samples of `split`, which defaults to the evaluation split."""
        dataset = load_dataset(self.root, split or self.split)
        if errors := [problem for problem in dataset.problems if problem.affects_ground_truth]:
            raise SeldetError(f"experiments require complete annotations: {errors[0]}")
        return replace(dataset, samples=dataset.samples[: self.limit])

    def map_cached(
        self, name: str, settings: object, function: SampleFunction, samples: Sequence[Sample]
    ) -> Iterator[CacheEntry]:
        """Apply `function` to each sample in parallel, and cache the results.

        Parameters
        ----------
        name : str
            The progress label, which is also part of the cache key.
        settings : object
            Everything that the result depends on, apart from the sample's image and boxes.
        function : callable
            Maps a sample to named arrays.
        samples : sequence of Sample

        Returns
        -------
        iterator of dict of str to ndarray
            One entry per sample, in order.
        """
        key = [EXPERIMENT_CACHE_VERSION, SEARCH_CACHE_VERSION, name, settings]
        return self.workers.map(partial(_call_cached, self.cache, key, function), samples, name)

    def measure_recalls(
        self,
        name: str,
        settings: object,
        function: CoverageFunction,
        samples: Sequence[Sample],
        budgets: Sequence[int] = (),
    ) -> dict[str, Recall]:
        """Measure the recall of several proposal methods in one cached pass over `samples`.

        Parameters
        ----------
        name, settings, samples
            As in `map_cached`.
        function : callable
            Maps a sample to each method's `Coverage`, keyed by method name.
        budgets : sequence of int
            The proposal counts at which `function` computes the coverage.

        Returns
        -------
        dict of str to Recall
            Keyed by method name.
        """
        entries = list(
            self.map_cached(name, [settings, budgets], partial(_stack_coverages, function), samples)
        )
        recalls = {}
        for method_index, method in enumerate(entries[0]["methods"]):
            coverages = (
                {array_name: array[method_index] for array_name, array in entry.items()} for entry in entries
            )
            recalls[method.decode()] = Recall.from_coverages(samples, coverages, budgets)
        return recalls


def _call_cached(cache: Cache, key: object, function: SampleFunction, sample: Sample) -> CacheEntry:
    return cache.get_or_compute(
        "experiments", [key, sample.compute_digest(), sample.boxes], partial(function, sample)
    )


def _stack_coverages(function: CoverageFunction, sample: Sample) -> CacheEntry:
    """Stack the coverages of all methods into one cache entry, with one row per method."""
    coverages = function(sample)
    array_names = next(iter(coverages.values()))
    arrays = {
        array_name: np.stack([coverage[array_name] for coverage in coverages.values()])
        for array_name in array_names
    }
    return arrays | {"methods": np.array([method.encode() for method in coverages])}
