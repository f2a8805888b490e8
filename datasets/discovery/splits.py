"""Resolving a dataset's splits from split lists, directories such as `valid/`, and COCO or YAML files."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from ...runtime.errors import SeldetError
from ...runtime.files import PathLike
from ..paths import DEFAULT_SPLIT, infer_directory_split
from ..samples import Problem
from .layout import ImageLabelPair, Layout
from .split_lists import STANDARD_SPLITS, SplitListReader, normalize_split_name

TRAINING_SPLITS = ("trainval", "train")
TESTING_SPLITS = ("test", "val")


@dataclass
class Selection:
    """The files of one split. `name` is None for an entire dataset."""

    name: str | None
    pairs: list[ImageLabelPair]
    problems: list[Problem] = field(default_factory=list)


def merge_selections(selections: list[Selection]) -> Selection:
    """Merge selections, dropping repeated files and problems."""
    names = dict.fromkeys(selection.name for selection in selections if selection.name)
    pair_by_path: dict[Path, ImageLabelPair] = {}
    for selection in selections:
        for pair in selection.pairs:
            pair_by_path.setdefault(pair.path, pair)
    problems = dict.fromkeys(problem for selection in selections for problem in selection.problems)
    return Selection("+".join(names) or None, list(pair_by_path.values()), list(problems))


class SplitResolver:
    """Selects the splits of one scanned dataset.

    Parameters
    ----------
    layout : Layout
        A result of `scan_dataset`.
    """

    def __init__(self, layout: Layout) -> None:
        self.layout = layout
        self._split_lists = {
            split_name: paths
            for split_name, paths in layout.split_lists.items()
            if split_name in STANDARD_SPLITS or not all(map(self._list_reader.is_class_list, paths))
        }
        self._pairs_by_split = self._group_pairs_by_split()
        # CVAT lists an unsplit dataset as `default`, even if its images are in a directory named `train`.
        if {*self._split_lists, *layout.declared_splits} == {DEFAULT_SPLIT}:
            test_count = sum(len(self._pairs_by_split.get(split_name, [])) for split_name in TESTING_SPLITS)
            if 0 < test_count < len(layout.pairs):
                self._split_lists = {}
                self._pairs_by_split.pop(DEFAULT_SPLIT, None)
            else:
                self._pairs_by_split = {
                    split_name: pairs
                    for split_name, pairs in self._pairs_by_split.items()
                    if split_name == DEFAULT_SPLIT
                }
        if set(self.split_names) <= set(TESTING_SPLITS) and any(map(self._is_valid_split, self.split_names)):
            unassigned_pairs = self._find_unassigned_pairs()
            if any(pair.sources for pair in unassigned_pairs):
                self._pairs_by_split["train"] = unassigned_pairs

    @property
    def split_names(self) -> list[str]:
        return sorted({*self._split_lists, *self._pairs_by_split})

    def resolve_split(self, split: PathLike | None, preferred_splits: Sequence[str]) -> Selection:
        """Select the requested split, or a default one.

        Parameters
        ----------
        split : str, path or None
            As for `select_split`.
        preferred_splits : sequence of str
            If `split` is None, the first of these that has labels is selected, or all of an unsplit dataset.

        Returns
        -------
        Selection
            Its `problems` include those of the scan.
        """
        selection = self._select_default(preferred_splits) if split is None else self.select_split(split)
        split_name = None if selection.name in (None, "all") else normalize_split_name(str(selection.name))
        image_problems = [
            Problem(f"{path}: an image with an unsupported format or suffix", kind="unsupported image")
            for path in self.layout.unsupported_images
            if split_name in (None, infer_directory_split(self.layout.root, path))
        ]
        return replace(selection, problems=self.layout.problems + selection.problems + image_problems)

    def select_split(self, split: PathLike) -> Selection:
        """Select the split of this name, or the images that the text file `split` lists."""
        requested_name = str(split)
        split_name = normalize_split_name(requested_name)
        if split_name in self._split_lists:
            return Selection(
                requested_name, *self._list_reader.read_lists(self._split_lists[split_name], split_name)
            )
        if split_name in self._pairs_by_split:
            return Selection(requested_name, self._pairs_by_split[split_name])
        if split_name == "trainval" and {"train", "val"} <= set(self.split_names):
            merged_selection = merge_selections([self.select_split("train"), self.select_split("val")])
            return replace(merged_selection, name=requested_name)
        if split_name == "all":
            return Selection(requested_name, self.layout.pairs)
        for path in (Path(split), self.layout.root / split):
            if path.is_file():
                return Selection(path.stem, *self._list_reader.read_lists([path], path.stem))
        hint = f"its splits are {', '.join(self.split_names)}" if self.split_names else "it has no splits"
        raise SeldetError(
            f"{self.layout.root} has no split {requested_name!r}, and that is not a file; {hint}"
        )

    def report_unassigned_images(self) -> list[Problem]:
        """Return one problem if the dataset has splits and some annotated images are in none."""
        pairs = [pair for pair in self._find_unassigned_pairs() if pair.sources] if self._has_splits() else []
        if not pairs:
            return []
        example_path = pairs[0].path.relative_to(self.layout.root)
        message = f"{len(pairs)} annotated images, such as {example_path}, are in no split and are not used"
        return [Problem(f"{self.layout.root}: {message}")]

    @cached_property
    def _list_reader(self) -> SplitListReader:
        return SplitListReader(self.layout)

    def _group_pairs_by_split(self) -> dict[str, list[ImageLabelPair]]:
        """Collect the splits that have no list. A declared split takes precedence over a directory name."""
        declared_names: dict[ImageLabelPair, set[str]] = defaultdict(set)
        for split_name, pairs in self.layout.declared_splits.items():
            for pair in pairs:
                declared_names[pair].add(split_name)
        pairs_by_split = defaultdict(list)
        for pair in self.layout.pairs:
            names = declared_names.get(pair, set())
            if names <= {DEFAULT_SPLIT} and (
                directory_split := infer_directory_split(self.layout.root, pair.path)
            ):
                names = names | {directory_split}
            for split_name in names:
                pairs_by_split[split_name].append(pair)
        return dict(pairs_by_split)

    def _select_default(self, preferred_splits: Sequence[str]) -> Selection:
        pairs = self.layout.pairs
        if not preferred_splits:
            return Selection(None, pairs)
        if not self._has_splits():
            unlabelled_test_pairs = {
                pair
                for split_name in TESTING_SPLITS
                for pair in self._pairs_by_split.get(split_name, [])
                if not pair.sources
            }
            return Selection(None, [pair for pair in pairs if pair not in unlabelled_test_pairs] or pairs)
        available_splits = [
            split_name for split_name in (*preferred_splits, DEFAULT_SPLIT) if split_name in self.split_names
        ]
        if not available_splits and self.layout.is_single_file:
            return Selection(None, pairs)
        if not available_splits:
            raise SeldetError(
                f"{self.layout.root} has no {' or '.join(preferred_splits)} split; "
                f"choose one with --split: {', '.join(self.split_names)}"
                + "".join(f" ({problem})" for problem in self.layout.problems[:1])
            )
        candidates = [split_name for split_name in available_splits if split_name != DEFAULT_SPLIT]
        split_name = next(
            filter(self._has_objects, candidates if len(candidates) > 1 else []), available_splits[0]
        )
        return (
            self._select_training_split(split_name)
            if "train" in preferred_splits
            else self.select_split(split_name)
        )

    def _has_splits(self) -> bool:
        return any(
            self._is_valid_split(split_name) for split_name in self.split_names if split_name != DEFAULT_SPLIT
        )

    def _is_valid_split(self, name: str) -> bool:
        """Require a list or an object: a directory named `test` may hold only unlabelled demo images."""
        return name in self._split_lists or self._has_objects(name)

    def _has_objects(self, name: str) -> bool:
        for source in (source for pair in self.select_split(name).pairs for source in pair.sources):
            try:
                annotation = source.read()
            except SeldetError:  # unreadable labels must be reported, not skipped
                return True
            if len(annotation.boxes) and not annotation.model_labelled:
                return True
        return False

    def _find_unassigned_pairs(self) -> list[ImageLabelPair]:
        assigned_pairs: set[ImageLabelPair] = set()
        for split_name in self.split_names:
            try:
                assigned_pairs.update(self.select_split(split_name).pairs)
            except SeldetError:  # membership is unknown; reported when that split is requested
                return []
        return [pair for pair in self.layout.pairs if pair not in assigned_pairs]

    def _select_training_split(self, name: str) -> Selection:
        # Of two datasets in one directory, one may have a trainval list and the other only a train list.
        selection = merge_selections(
            [
                self.select_split(split)
                for split in dict.fromkeys([name, "train"])
                if split in self.split_names
            ]
        )
        test_pairs, validation_pairs = (
            set(self.select_split(split).pairs if split in self.split_names else [])
            for split in TESTING_SPLITS
        )
        problems = selection.problems + [
            Problem(f"{pair.path}: also in the test split; excluded", kind="also in test")
            for pair in selection.pairs
            if pair in test_pairs
        ]
        if name == "train" and (leaked_pairs := validation_pairs.intersection(selection.pairs)):
            message = (
                f"{len(leaked_pairs)} training images are also in val, so metrics on val will be too high"
            )
            problems.append(Problem(f"{self.layout.root}: {message}"))
        training_pairs = [pair for pair in selection.pairs if pair not in test_pairs]
        return Selection(name, training_pairs, problems + self.report_unassigned_images())
