"""The result of scanning a dataset."""

from dataclasses import dataclass, field
from pathlib import Path

from ..formats.annotation import LabelSource
from ..paths import split_path
from ..samples import Problem


@dataclass(frozen=True, eq=False)
class ImageLabelPair:
    """An image and its label sources. Either may be missing.

    Attributes
    ----------
    image_path : Path or None
    sources : tuple of LabelSource
        In the order VOC, COCO, YOLO.
    may_have_labels : bool
        Whether an image without `sources` may have labels that could not be read or paired with it.
    """

    image_path: Path | None
    sources: tuple[LabelSource, ...] = ()
    may_have_labels: bool = False

    @property
    def path(self) -> Path:
        """`image_path`, or a substitute derived from the first label source."""
        if self.image_path is not None:
            return self.image_path
        source = self.sources[0]
        return (
            source.path.parent.joinpath(*split_path(source.image_name)) if source.image_name else source.path
        )


@dataclass(frozen=True)
class Layout:
    """The files of one dataset.

    Attributes
    ----------
    root : Path
    pairs : list of ImageLabelPair
    split_lists : dict of str to list of Path
        The text files that list each split's images.
    declared_splits : dict of str to list of ImageLabelPair
        The splits that COCO and YAML files define.
    problems : list of Problem
    unsupported_images : list of Path
        Images whose format or suffix seldet does not read.
    is_single_file : bool
        Whether the dataset was specified by its COCO file.
    """

    root: Path
    pairs: list[ImageLabelPair]
    split_lists: dict[str, list[Path]] = field(default_factory=dict)
    declared_splits: dict[str, list[ImageLabelPair]] = field(default_factory=dict)
    problems: list[Problem] = field(default_factory=list)
    unsupported_images: list[Path] = field(default_factory=list)
    is_single_file: bool = False
