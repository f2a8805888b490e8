"""Finding the existing labels that `detect --format xml` or `yolo` must neither duplicate nor reinterpret."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from ...runtime.errors import SeldetError
from ..discovery.layout import Layout
from ..discovery.scanning import DATASET_SUFFIXES, scan_dataset
from ..formats import yolo
from ..formats.annotation import LabelSource
from ..formats.yolo_config import CLASS_LIST_FILENAME, YoloConfig, find_nearest_config, read_directory_config
from ..paths import is_generic_directory, make_absolute
from ..samples import ImageFile
from .ids import build_yolo_class_list

_LABEL_DIRECTORY_NAMES = ("labels", "annotations", "Annotations")


def scan_affected_datasets(
    inputs: Sequence[Path], images: Sequence[ImageFile], output_directory: Path
) -> list[Layout]:
    """Scan `output_directory`, and each dataset of `inputs` or `images` that contains it."""
    output_directory = make_absolute(output_directory)
    candidates = {make_absolute(path) for path in inputs}
    for directory in {image.path.parent for image in images if image.path}:
        candidates.update(_find_dataset_roots(directory, output_directory))
    roots = [path for path in (output_directory, *output_directory.parents) if path in candidates]
    outermost_root = roots[-1] if roots else output_directory
    dataset_files = [path for path in inputs if path.suffix.lower() in DATASET_SUFFIXES and path.is_file()]
    layouts = [
        layout for layout in map(scan_dataset, dataset_files) if output_directory.is_relative_to(layout.root)
    ]
    return layouts + ([scan_dataset(outermost_root)] if outermost_root.is_dir() else [])


def find_labelled_images(layouts: Sequence[Layout]) -> dict[Path, LabelSource]:
    """Map each image that has readable manual labels to their source."""
    source_by_image = {}
    for pair in (pair for layout in layouts for pair in layout.pairs):
        for source in reversed(pair.sources):
            with suppress(SeldetError):  # such as a caption in `a.txt`
                if pair.image_path and not source.read().model_labelled:
                    source_by_image[pair.image_path] = source
    return source_by_image


def choose_class_names(
    output_directory: Path, layouts: Sequence[Layout], images: Sequence[ImageFile], classes: Sequence[str]
) -> list[str]:
    """Return the lines of a `classes.txt` that has `classes` and preserves all existing class ids."""
    class_names = find_nearest_config(output_directory).class_names
    # A class that was trained without a name is named by its id.
    is_numeric = all(map(str.isdecimal, classes))
    numeric_names = (
        {int(class_name): class_name for class_name in classes} if is_numeric and not class_names else {}
    )
    path_by_class_id: dict[int, Path] = {}
    for source in _find_affected_sources(make_absolute(output_directory), layouts):
        source_names = {class_id: class_name for class_name, class_id in (source.class_ids or {}).items()}
        with suppress(SeldetError):  # unreadable under any class list
            class_ids = yolo.read_rows(source.path).class_ids.tolist()
            path_by_class_id |= dict.fromkeys(class_ids, source.path)
            if is_numeric and not source_names:
                source_names = numeric_names | {class_id: str(class_id) for class_id in class_ids}
        if any(
            class_names.setdefault(class_id, class_name) != class_name
            for class_id, class_name in source_names.items()
        ):
            raise SeldetError(
                f"{source.path}: a {CLASS_LIST_FILENAME} in {output_directory} would rename its classes; "
                "choose an output directory outside the dataset"
            )
    if unnamed_ids := path_by_class_id.keys() - class_names.keys():
        raise SeldetError(
            f"{path_by_class_id[min(unnamed_ids)]}: class id {min(unnamed_ids)} has no name; "
            f"list the class names in {CLASS_LIST_FILENAME} first"
        )
    return build_yolo_class_list(class_names, images, classes)


def _find_dataset_roots(image_directory: Path, output_directory: Path) -> Iterator[Path]:
    """Yield the parents of a directory such as `images/train` that have a label directory."""
    for directory in (image_directory, *image_directory.parents[:-1]):
        if not is_generic_directory(directory.name):
            return
        siblings = map(directory.with_name, _LABEL_DIRECTORY_NAMES)
        if any(sibling != output_directory and sibling.is_dir() for sibling in siblings):
            yield directory.parent


def _find_affected_sources(output_directory: Path, layouts: Sequence[Layout]) -> Iterator[LabelSource]:
    """Yield the manual YOLO labels that have no class list nearer than `output_directory`."""
    placeholder = YoloConfig({-1: CLASS_LIST_FILENAME})

    def read_config(directory: Path) -> YoloConfig:
        return placeholder if directory == output_directory else read_directory_config(directory)

    for layout in layouts:
        is_affected: dict[Path, bool] = {}
        for source in (source for pair in layout.pairs for source in pair.sources):
            if source.path.suffix.lower() == ".txt" and not source.model_labelled:
                if (directory := source.path.parent) not in is_affected:
                    class_names = find_nearest_config(directory, layout.root, read_config).class_names
                    is_affected[directory] = class_names in ({}, placeholder.class_names)
                if is_affected[directory]:
                    yield source
