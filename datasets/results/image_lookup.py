"""Resolving image names in result files, where other tools write a file name or path instead of an id."""

from collections.abc import Mapping, Sequence
from itertools import takewhile

from ..paths import split_path, strip_known_suffixes
from ..samples import ImageFile


def find_image_index(image_name: str, index_by_id: Mapping[str, int]) -> int | None:
    """Return the index of the id that `image_name` equals or ends with."""
    if image_name in index_by_id:
        return index_by_id[image_name]
    *directories, filename = split_path(image_name) or [""]
    stems = (filename, strip_known_suffixes(filename))
    image_ids = (
        "/".join([*directories[start:], stem]) for start in range(len(directories) + 1) for stem in stems
    )
    return next((index_by_id[image_id] for image_id in image_ids if image_id in index_by_id), None)


def find_name_collisions(index_by_name: Mapping[str, int], images: Sequence[ImageFile]) -> set[str]:
    """Return the names that resolved to an index in `images` but refer to a file in another directory.

    A directory mismatch is tolerated, as a path from another machine, unless another name matches more
    directories of that image, or all of its own directories against any image.
    """
    match_depths, exact_names = {}, set()
    for image_name, image_index in index_by_name.items():
        path, directories = images[image_index].path, split_path(image_name)[:-1]
        directory_pairs = zip(
            reversed(directories), reversed(path.parts[:-1] if path else directories), strict=False
        )
        match_depths[image_name] = len(list(takewhile(lambda pair: pair[0] == pair[1], directory_pairs)))
        if match_depths[image_name] == len(directories) or image_name == images[image_index].id:
            exact_names.add(image_name)
    max_depths: dict[int, int] = {}
    for image_name, image_index in index_by_name.items():
        max_depths[image_index] = max(max_depths.get(image_index, 0), match_depths[image_name])
    exact_indices = {index_by_name[image_name] for image_name in exact_names}
    has_local_paths = any(match_depths[image_name] for image_name in exact_names)
    return {
        image_name
        for image_name, image_index in index_by_name.items()
        if image_name not in exact_names
        and (
            has_local_paths
            or image_index in exact_indices
            or match_depths[image_name] < max_depths[image_index]
        )
    }
