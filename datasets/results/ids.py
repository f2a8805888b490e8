"""The image and class ids in written results. A dataset's own ids are used where it has them."""

import logging
import re
from collections.abc import Mapping, Sequence

from ...runtime.errors import SeldetError
from ..samples import ImageFile

_logger = logging.getLogger("seldet")


def assign_coco_image_ids(images: Sequence[ImageFile]) -> Mapping[str, int | str]:
    """Return the ids in the images' COCO file. Without one, use their names if all are distinct integers."""
    coco_ids = {image.id: image.coco_id for image in images if image.coco_id is not None}
    if not coco_ids:
        numeric_ids = {image.id: int(image.id) for image in images if image.id.isdecimal()}
        return numeric_ids if len(set(numeric_ids.values())) == len(images) else {}
    if len(set(coco_ids.values())) < len(images) or any(
        image.class_ids != images[0].class_ids for image in images
    ):
        raise SeldetError(
            "COCO results take their ids from one COCO file, and these images are not all in one "
            "(a page of a multi-page file never is); pass that file as the input, "
            "or choose a split with --split"
        )
    return coco_ids


def assign_coco_category_ids(images: Sequence[ImageFile], classes: Sequence[str]) -> dict[str, int]:
    """Return the category ids in the images' COCO file. Without one, number `classes` from 1."""
    class_ids = next((image.class_ids for image in images if image.coco_id is not None), None)
    if class_ids is None:
        _logger.info("no COCO file is among the inputs, so category_id is the model's class index plus 1")
    elif new_classes := [class_name for class_name in classes if class_name not in class_ids]:
        _logger.warning(
            "the COCO file has no category %s, only %s; assigning new ids",
            ", ".join(new_classes),
            ", ".join(class_ids),
        )
    return _extend_class_ids(class_ids or {}, classes, first_id=1)


def build_yolo_class_list(
    existing_names: Mapping[int, str], images: Sequence[ImageFile], classes: Sequence[str]
) -> list[str]:
    """List names by class id: `existing_names` or else those of the images' YOLO dataset, then new ones."""
    existing_ids: Mapping[str, int] = {
        class_name: class_id for class_id, class_name in existing_names.items()
    }
    dataset_ids = (image.class_ids for image in images if image.class_ids and image.coco_id is None)
    # A class that was trained without a name is named by its id.
    numeric_ids = {
        class_name: int(class_name) for class_name in classes if re.fullmatch("0|[1-9][0-9]{0,3}", class_name)
    }
    class_ids = _extend_class_ids(existing_ids or next(dataset_ids, numeric_ids), classes, first_id=0)
    class_names = {**existing_names, **{class_id: class_name for class_name, class_id in class_ids.items()}}
    return [class_names.get(class_id, str(class_id)) for class_id in range(max(class_names) + 1)]


def _extend_class_ids(class_ids: Mapping[str, int], classes: Sequence[str], first_id: int) -> dict[str, int]:
    """Assign the next unused ids to the `classes` that are not in `class_ids`."""
    new_classes = [class_name for class_name in classes if class_name not in class_ids]
    next_id = max(class_ids.values(), default=first_id - 1) + 1
    return {**class_ids, **{class_name: class_id for class_id, class_name in enumerate(new_classes, next_id)}}
