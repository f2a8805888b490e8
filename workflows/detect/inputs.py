"""Discovery of the input images and videos of `detect`, and iteration over them as one stream."""

import logging
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from ...datasets import DatasetPaths, ImageFile, Problem, find_images
from ...datasets.discovery.files import walk_files
from ...datasets.loading import convert_to_paths
from ...datasets.pages import decode_animations
from ...datasets.paths import assign_image_ids, make_absolute
from ...detector.batch import InMemoryImage
from ...imaging.io.images import IMAGE_SUFFIXES
from ...imaging.io.signature import is_drawing
from ...imaging.video import VIDEO_SUFFIXES, Video
from ...runtime.errors import SeldetError
from ...runtime.files import PathLike

logger = logging.getLogger("seldet")


@dataclass(frozen=True)
class Inputs:
    """Still `images`, and `videos` by id, sampled at frames 0, `frame_stride`, 2 × `frame_stride`..."""

    images: list[ImageFile]
    videos: dict[str, Video]
    frame_stride: int

    def estimate_image_count(self) -> int | None:
        """Return the approximate number of images and sampled frames, or None if a frame count is unknown."""
        frame_counts = [video.frame_count for video in self.videos.values()]
        if not all(frame_counts):
            return None
        return len(self.images) + sum(
            math.ceil(frame_count / self.frame_stride) for frame_count in frame_counts
        )

    def iterate_images(self, jobs: int, report_problem: Callable[[Problem], None]) -> Iterator[ImageFile]:
        """Yield the images, then each video's frames. Report a decoding error and go on to the next video."""
        yield from decode_animations(self.images)
        for video_id, video in self.videos.items():
            try:
                for frame_index, timestamp, pixels in video.read_frames(self.frame_stride, jobs):
                    frame_id = f"{video_id}/{frame_index:06}"
                    yield InMemoryImage(frame_id, video.path, pixels, frame=frame_index, time=timestamp)
            except SeldetError as error:
                report_problem(Problem(str(error)))


def find_inputs(
    roots: DatasetPaths, split: PathLike | None, frame_stride: int
) -> tuple[Inputs, list[Problem]]:
    """Find the images and videos in `roots`, and raise if there are none.

    Parameters
    ----------
    roots : path or sequence of paths
        Images, videos, directories or datasets. A directory contributes videos only if it has no images.
    split : str or path or None
        A split name, or a text file that lists images.
    frame_stride : int
        The sampling interval of videos, in frames.

    Returns
    -------
    inputs : Inputs
    problems : list of Problem
        The paths that could not be opened.
    """
    image_roots: list[Path] = []
    video_paths: list[Path] = []
    for root in convert_to_paths(roots):
        paths = walk_files(root) if root.is_dir() else []
        nested_video_paths = list(filter(_is_video, paths))
        if _is_video(root) and not is_drawing(root):  # `find_images` reports a drawing
            video_paths.append(root)
        elif nested_video_paths and not any(path.suffix.lower() in IMAGE_SUFFIXES for path in paths):
            video_paths += nested_video_paths
        else:
            image_roots.append(root)
            if nested_video_paths and split is None:
                logger.warning("%s has images, so its videos are skipped; name them to include them", root)
    images, problems, videos = list[ImageFile](), list[Problem](), {}
    try:
        if image_roots or not video_paths:
            images, problems = find_images(image_roots, split)
    except SeldetError as error:
        problems.append(Problem(str(error)))
    video_paths = list(dict.fromkeys(map(make_absolute, video_paths)))
    for video_id, path in zip(assign_image_ids(video_paths), video_paths, strict=True):
        try:
            videos[video_id] = Video.open(path)
        except SeldetError as error:
            problems.append(Problem(str(error)))
    if not images and not videos:
        raise SeldetError(str(problems[0]))
    return Inputs(images, videos, frame_stride), problems


def _is_video(path: Path) -> bool:
    return path.suffix.lower() in VIDEO_SUFFIXES and not path.is_dir()
