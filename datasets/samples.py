"""The in-memory representation of a dataset."""

import hashlib
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from ..imaging.io.decoding import Page
from ..imaging.io.images import DECODING_VERSION, read_image
from ..imaging.io.tone_mapping import ToneCurve
from ..runtime.arrays import BoolArray, Float64Array, StrArray, UInt8Array
from ..runtime.cache.store import compute_digest
from ..runtime.errors import SeldetError

_MAX_UNGROUPED_PROBLEMS = 5


@dataclass(frozen=True, eq=False)
class ImageFile:
    """An input image, decoded on demand.

    Attributes
    ----------
    id : str
        Unique among the images of a run.
    path : Path or None
        None if only the annotation exists.
    apply_orientation : bool
        Whether `read` applies the EXIF orientation. False if the boxes were drawn without it.
    coco_id : int, str or None
        The image id in its COCO file.
    class_ids : mapping of str to int, or None
        The class ids of its COCO or YOLO dataset.
    frame : int or None
        The frame index in a video.
    time : float or None
        The frame's timestamp in seconds.
    page : Page or None
        The page of a multi-page file.
    tone_curve : ToneCurve or None
        A model's tone mapping for images of more than 8 bits.
    """

    id: str
    path: Path | None
    apply_orientation: bool = field(default=True, kw_only=True)
    coco_id: int | str | None = field(default=None, kw_only=True)
    class_ids: Mapping[str, int] | None = field(default=None, kw_only=True)
    frame: int | None = field(default=None, kw_only=True)
    time: float | None = field(default=None, kw_only=True)
    page: Page | None = field(default=None, kw_only=True)
    tone_curve: ToneCurve | None = field(default=None, kw_only=True)

    def read(self, min_side: int | None = None) -> UInt8Array:
        """Decode the image.

        Parameters
        ----------
        min_side : int, optional
            Allows decoding at a reduced size, as in `imaging.io.images.read_image`.

        Returns
        -------
        ndarray of uint8, shape (height, width, 3)
            RGB pixels.
        """
        return read_image(self._require_path(), self.apply_orientation, min_side, self.page, self.tone_curve)

    def compute_digest(self) -> str:
        """Return a cache key for the result of `read`, independent of the file's name and date."""
        if self.page:  # hashing the file once per page would take quadratic time
            pixels = self.read()
            return f"{hashlib.sha256(pixels.tobytes()).hexdigest()}-{pixels.shape[1]}"
        return compute_digest(
            [self.compute_file_digest(), DECODING_VERSION, self.apply_orientation, self.tone_curve]
        )

    def compute_file_digest(self) -> str:
        """Return the SHA-256 of the file's bytes, which is stable across seldet versions."""
        try:
            with self._require_path().open("rb") as file:
                return hashlib.file_digest(file, "sha256").hexdigest()
        except OSError as error:
            raise SeldetError(f"{self.path}: {error.strerror}") from error

    def _require_path(self) -> Path:
        if self.path is None:
            raise SeldetError(f"{self.id}: there is an annotation but no image file")
        return self.path


@dataclass(frozen=True, eq=False)
class Sample(ImageFile):
    """An image with its ground truth.

    Attributes
    ----------
    boxes : ndarray of float64, shape (N, 4)
        `x0, y0, x1, y1`, 0-based and half-open.
    labels : ndarray of str, shape (N,)
        Class names.
    difficult : ndarray of bool, shape (N,)
        Objects that are neither positives nor negatives.
    shape : tuple of int
        `(height, width)` of the image that `boxes` refer to.
    annotation_path : Path or None
        The annotation file.
    model_labelled : bool
        Whether the labels are unedited pseudo-labels written by seldet.
    crowd : ndarray of bool, shape (N,), or None
        COCO's `iscrowd` flags. Crowd regions are also `difficult`.
    areas : ndarray of float64, shape (N,), or None
        COCO's object areas.
    region : ndarray of float64, shape (4,), or None
        Set if training divides the image between folds: only boxes centred in it belong to this sample.
    """

    boxes: Float64Array
    labels: StrArray
    difficult: BoolArray
    shape: tuple[int, int]
    annotation_path: Path | None = None
    model_labelled: bool = field(default=False, kw_only=True)
    crowd: BoolArray | None = field(default=None, kw_only=True)
    areas: Float64Array | None = field(default=None, kw_only=True)
    region: Float64Array | None = field(default=None, kw_only=True)


@dataclass(frozen=True)
class Problem:
    """A non-fatal error in a dataset.

    Attributes
    ----------
    message : str
        One line, starting with the file's path.
    affects_ground_truth : bool
        Whether objects may be missing from the samples, which makes any metric on them incomplete.
    kind : str
        An arbitrary grouping key. Problems of one kind may be summarized in one line.
    """

    message: str
    affects_ground_truth: bool = False
    kind: str = ""

    def __str__(self) -> str:
        return self.message


def condense(problems: Iterable[Problem]) -> list[Problem]:
    """Summarize problems for display.

    Parameters
    ----------
    problems : iterable of Problem

    Returns
    -------
    list of Problem
        Grouped by `kind`. A group of more than five is replaced by its first, with a count and examples.
    """
    groups: dict[str | int, list[Problem]] = defaultdict(list)
    for index, problem in enumerate(problems):
        groups[problem.kind or index].append(problem)
    summaries = []
    for group in groups.values():
        if len(group) > _MAX_UNGROUPED_PROBLEMS:
            first_problem = group[0]
            examples = " and ".join(
                dict.fromkeys(problem.message.partition(": ")[0] for problem in group[1:3])
            )
            message = f"{first_problem} ({len(group):,} similar problems in total, such as {examples})"
            group = [
                Problem(message, any(problem.affects_ground_truth for problem in group), first_problem.kind)
            ]
        summaries += group
    return summaries


@dataclass(frozen=True, eq=False)
class Dataset:
    """The annotated images of one split.

    Attributes
    ----------
    samples : tuple of Sample
    split : str or None
        None for an unsplit dataset.
    problems : tuple of Problem
    model_labelled : tuple of Sample
        Images with unedited pseudo-labels. These are not ground truth, so they are not in `samples`.
    """

    samples: tuple[Sample, ...]
    split: str | None = None
    problems: tuple[Problem, ...] = ()
    model_labelled: tuple[Sample, ...] = field(default=(), kw_only=True)

    @property
    def classes(self) -> list[str]:
        """The sorted names of the classes that have an object not marked difficult."""
        return sorted({str(label) for sample in self.samples for label in sample.labels[~sample.difficult]})

    def __len__(self) -> int:
        return len(self.samples)

    def __repr__(self) -> str:
        return f"<Dataset: {len(self)} images, {len(self.classes)} classes, split {self.split}>"
