"""The annotated images and videos of `detect --draw`, which never replace a user's files."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from ...datasets import ImageFile
from ...detector import Detector
from ...detector.batch import ImageResult
from ...imaging import Detections
from ...imaging.io.signature import SIGNATURE, is_drawing
from ...imaging.video import open_video_writer
from ...runtime.arrays import UInt8Array
from ...runtime.errors import SeldetError
from ...runtime.files import atomic_write, check_replaceable
from .inputs import Inputs

MAX_EXPLANATIONS_PER_IMAGE = 5

# For an image, JPEG files: the detections, then each explanation. For a video, one RGB frame.
type Drawing = list[bytes] | UInt8Array


def draw_detections(model: Detector, result: ImageResult, detections: Detections, explain: bool) -> Drawing:
    """Draw `detections` on the image of `result`; with `explain`, also the top ones' attribution maps."""
    from ...imaging.drawing import draw_explanation, encode_jpeg  # slow to import, and most runs draw nothing

    annotated_image = detections.draw(result.pixels)
    if result.image.frame is not None:
        return annotated_image
    encoded_images = [encode_jpeg(annotated_image, comment=SIGNATURE)]
    top_detections = detections[: MAX_EXPLANATIONS_PER_IMAGE if explain else 0]
    for box, label, score in zip(
        top_detections.boxes, top_detections.labels.tolist(), top_detections.scores.tolist(), strict=True
    ):
        attribution_map = model.explain(result.pixels, box, label, result.jobs, tiles=detections.tiles > 0)
        explanation = draw_explanation(result.pixels, attribution_map, box, label, score, model.classes)
        encoded_images.append(encode_jpeg(explanation, comment=SIGNATURE))
    return encoded_images


@contextmanager
def open_drawing_writer(directory: Path, inputs: Inputs) -> Iterator[Callable[[ImageFile, Drawing], None]]:
    """Yield a function that saves the output of `draw_detections`. Frames must arrive in order."""
    pending_videos = {
        video.path: (_get_video_path(directory, video_id), video.frame_rate / inputs.frame_stride)
        for video_id, video in inputs.videos.items()
    }
    with ExitStack() as video_stack:
        write_frame: Callable[[UInt8Array], object]

        def write_drawing(image: ImageFile, drawing: Drawing) -> None:
            nonlocal write_frame
            if isinstance(drawing, list):
                for path, encoded_image in zip(_get_image_paths(directory, image), drawing, strict=False):
                    with atomic_write(path, sync=False) as temporary_path:
                        temporary_path.write_bytes(encoded_image)
                return
            if image.path in pending_videos:  # the first frame of the next video
                path, frame_rate = pending_videos.pop(image.path)
                video_stack.close()
                write_frame = video_stack.enter_context(
                    open_video_writer(path, drawing.shape, frame_rate, SIGNATURE)
                )
            write_frame(drawing)

        yield write_drawing


def check_drawing_paths(inputs: Inputs, directory: Path, explain: bool, overwrite: bool) -> None:
    """Raise if a drawing would replace a user's image or video, or a write-protected file."""
    input_paths = {image.path.resolve() for image in inputs.images if image.path}
    input_paths |= {video.path.resolve() for video in inputs.videos.values()}
    output_paths = [
        path
        for image in inputs.images
        for path in _get_image_paths(directory, image)[: None if explain else 1]
    ]
    output_paths += [_get_video_path(directory, video_id) for video_id in inputs.videos]
    for path in output_paths:
        check_replaceable(path)
        if path.exists() and not is_drawing(path):
            if path.resolve() in input_paths:
                raise SeldetError(f"drawing would replace the input {path}; choose another directory")
            if not overwrite:
                raise SeldetError(
                    f"drawing would replace {path}; choose another directory, or pass --overwrite"
                )


def _get_image_paths(directory: Path, image: ImageFile) -> list[Path]:
    """Return the output path of the annotated image, then those of its explanations."""
    suffixes = ["", *(f".explain-{rank}" for rank in range(1, MAX_EXPLANATIONS_PER_IMAGE + 1))]
    return [directory / f"{image.id}{suffix}.jpg" for suffix in suffixes]


def _get_video_path(directory: Path, video_id: str) -> Path:
    return directory / f"{video_id}.mp4"
