"""The report of `seldet check`: problems, splits, class counts, box sizes and duplicates."""

from collections import defaultdict
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from ..imaging.boxes import compute_box_areas
from ..runtime.errors import SeldetError
from ..runtime.files import PathLike
from ..runtime.parallel.workers import Workers
from .discovery.scanning import scan_dataset
from .discovery.splits import Selection, SplitResolver, merge_selections
from .duplicates import compute_fingerprints, find_near_duplicates, parse_roboflow_source
from .loading import DatasetPaths, convert_to_paths
from .paths import DISJOINT_SPLITS, parse_split_name
from .reading import read_selection
from .samples import Dataset, Problem, Sample, condense
from .validation import check_dataset


@dataclass(frozen=True)
class ClassStatistics:
    """Statistics of one class. The field names are the keys of `seldet check --json`.

    Attributes
    ----------
    images : int
        The number of images that contain the class.
    objects, difficult : int
        The numbers of its usable objects and of its difficult objects.
    sides : tuple of float
        The minimum, median and maximum square root of its box areas, in pixels.
    """

    images: int
    objects: int
    difficult: int
    sides: tuple[float, float, float]


@dataclass(frozen=True)
class DatasetReport:
    """The result of checking a dataset. The field names are the keys of `seldet check --json`.

    Attributes
    ----------
    images : int
        The number of usable images.
    splits : dict of str to int
        The number of usable images per split.
    classes : dict of str to ClassStatistics
    problems : list of str
        Messages, with many of one kind summarized in one line.
    duplicates : list of str
        One message per image that has a near-duplicate in another split.
    model_labelled : int
        The number of images excluded because their labels are unedited pseudo-labels.
    all_problems : list of str
        One message per problem.
    """

    images: int
    splits: dict[str, int]
    classes: dict[str, ClassStatistics]
    problems: list[str]
    duplicates: list[str]
    model_labelled: int
    all_problems: list[str]


def build_dataset_report(
    roots: DatasetPaths,
    split: PathLike | None = None,
    workers: Workers | None = None,
    *,
    unlabelled_as_background: bool = False,
) -> DatasetReport:
    """Validate one or more datasets and compute their statistics.

    Parameters
    ----------
    roots, unlabelled_as_background
        As for `load_dataset`.
    split : str or path, optional
        The split to check. By default, all images.
    workers : Workers, optional

    Returns
    -------
    DatasetReport
    """
    resolvers = [SplitResolver(scan_dataset(root)) for root in convert_to_paths(roots)]
    merged_selection = merge_selections(
        [resolver.resolve_split(split, preferred_splits=()) for resolver in resolvers]
    )
    if not merged_selection.pairs and not merged_selection.problems:
        raise SeldetError(f"{', '.join(map(str, convert_to_paths(roots)))}: no images and no annotations")
    selections_by_split: dict[str, list[Selection]] = defaultdict(list)
    for resolver in resolvers if split is None else []:
        merged_selection.problems += resolver.report_unassigned_images()
        for split_name in resolver.split_names:
            try:
                selections_by_split[split_name].append(resolver.select_split(split_name))
            except SeldetError as error:
                merged_selection.problems.append(Problem(str(error)))
    selection_by_split = {
        split_name: merge_selections(selections) for split_name, selections in selections_by_split.items()
    }
    merged_selection.problems += [
        problem for selection in selection_by_split.values() for problem in selection.problems
    ]

    workers = workers or Workers()
    dataset = check_dataset(read_selection(merged_selection, unlabelled_as_background), workers)
    sample_by_path = {sample.path: sample for sample in dataset.samples}
    samples_by_split = {
        split_name: [
            sample_by_path[pair.image_path] for pair in selection.pairs if pair.image_path in sample_by_path
        ]
        for split_name, selection in selection_by_split.items()
    }
    statistics = _compute_class_statistics(dataset)
    problems = [
        *dict.fromkeys(dataset.problems),
        *map(Problem, _report_similar_class_names(list(statistics))),
    ]
    return DatasetReport(
        len(dataset),
        {split_name: len(samples) for split_name, samples in samples_by_split.items()},
        statistics,
        list(map(str, condense(problems))),
        _report_cross_split_duplicates(dataset, samples_by_split, workers),
        len(dataset.model_labelled),
        list(map(str, problems)),
    )


def _compute_class_statistics(dataset: Dataset) -> dict[str, ClassStatistics]:
    rows_by_class = defaultdict(list)
    for image_index, sample in enumerate(dataset.samples):
        sides = np.sqrt(compute_box_areas(sample.boxes))
        for label, difficult, side in zip(sample.labels.tolist(), sample.difficult, sides, strict=True):
            rows_by_class[label].append((image_index, difficult, side))
    statistics = {}
    for label in sorted(rows_by_class):
        image_indices, difficult, sides = map(np.array, zip(*rows_by_class[label], strict=True))
        usable_sides = sides if difficult.all() else sides[~difficult]
        min_side, median_side, max_side = np.percentile(usable_sides, [0, 50, 100]).tolist()
        statistics[label] = ClassStatistics(
            len(set(image_indices)),
            int((~difficult).sum()),
            int(difficult.sum()),
            (min_side, median_side, max_side),
        )
    return statistics


def _report_similar_class_names(classes: list[str]) -> list[str]:
    spellings_by_key = defaultdict(list)
    for class_name in classes:
        spellings_by_key[class_name.casefold().replace("_", " ").replace("-", " ")].append(repr(class_name))
    groups = [" and ".join(spellings) for spellings in spellings_by_key.values() if len(spellings) > 1]
    return [f"{spellings} are separate classes; use one spelling to merge them" for spellings in groups]


def _report_cross_split_duplicates(
    dataset: Dataset, samples_by_split: dict[str, list[Sample]], workers: Workers
) -> list[str]:
    split_pairs = [
        split_pair
        for split_pair in combinations(samples_by_split, 2)
        if set(map(parse_split_name, split_pair)) in DISJOINT_SPLITS
    ]
    if not split_pairs:
        return []
    fingerprints = compute_fingerprints(dataset.samples, workers)
    index_by_sample = {sample: index for index, sample in enumerate(dataset.samples)}
    messages: dict[frozenset[Sample], str] = {}
    for split_pair in split_pairs:
        query_split, reference_split = sorted(split_pair, key=lambda name: len(samples_by_split[name]))
        queries, references = samples_by_split[query_split], samples_by_split[reference_split]
        pairs = find_near_duplicates(
            *(
                fingerprints[[index_by_sample[sample] for sample in samples]]
                for samples in (queries, references)
            )
        )
        matches = []
        for pair_index in np.unique(pairs.query_indices, return_index=True)[1]:  # each query's closest match
            query, reference = (
                queries[pairs.query_indices[pair_index]],
                references[pairs.reference_indices[pair_index]],
            )
            is_identical = query.compute_file_digest() == reference.compute_file_digest()
            matches.append(
                (query, "the same image as" if is_identical else "nearly the same image as", reference)
            )
        reference_by_source = {
            name: sample for sample in references if (name := parse_roboflow_source(sample))
        }
        for query in queries:
            if (match := reference_by_source.get(parse_roboflow_source(query) or "")) and match is not query:
                matches.append((query, "named as a copy of the same source image as", match))
        for query, relation, reference in matches:
            message = f"{query.path} ({query_split}) is {relation} {reference.path} ({reference_split})"
            messages.setdefault(frozenset([reference, query]), message)
    return list(messages.values())
