"""Video decoding and encoding."""

import struct
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import NamedTuple, Self

import cv2
import numpy as np

from ..runtime.arrays import UInt8Array
from ..runtime.errors import SeldetError
from ..runtime.files import atomic_write
from .io.images import check_image_size

VIDEO_SUFFIXES = frozenset(
    [".avi", ".flv", ".m2ts", ".m4v", ".mkv", ".mov", ".mp4", ".mpeg", ".mpg", ".mts", ".ts", ".webm", ".wmv"]
)

_DEFAULT_FRAME_RATE = 25  # for a header without a frame rate
# The header often gives the duration of the audio stream, which may be slightly longer than the video stream.
_DURATION_TOLERANCE_SECONDS, _DURATION_TOLERANCE_FRACTION = 0.5, 0.05


class Frame(NamedTuple):
    """A frame's 0-based `number`, its `timestamp` in seconds, and its upright RGB `pixels`."""

    number: int
    timestamp: float
    pixels: UInt8Array


class Video(NamedTuple):
    """A video file and its header metadata.

    Attributes
    ----------
    path : Path
    frame_rate : float
        Frames per second.
    frame_count : int
        The count in the header, or 0 if there is none.
    """

    path: Path
    frame_rate: float
    frame_count: int

    @classmethod
    def open(cls, path: Path) -> Self:
        """Read the header of the video at `path`."""
        with _open_capture(path, 1) as capture:
            frame_shape = capture.get(cv2.CAP_PROP_FRAME_HEIGHT), capture.get(cv2.CAP_PROP_FRAME_WIDTH)
            check_image_size(str(path), tuple(map(int, frame_shape)))
            frame_rate, frame_count = capture.get(cv2.CAP_PROP_FPS), capture.get(cv2.CAP_PROP_FRAME_COUNT)
            return cls(path, frame_rate if frame_rate > 0 else _DEFAULT_FRAME_RATE, max(0, int(frame_count)))

    def read_frames(self, stride: int = 1, jobs: int = 1) -> Iterator[Frame]:
        """Decode frames lazily.

        Parameters
        ----------
        stride : int
            Yield the frames 0, `stride`, 2 × `stride` and so on.
        jobs : int
            The decoder's thread count.

        Yields
        ------
        Frame

        Raises
        ------
        SeldetError
            After the last decodable frame, if the file is truncated or corrupt.
        """
        timestamp = 0.0
        with _open_capture(self.path, jobs) as capture:
            for frame_index in count():
                if not capture.grab():
                    break
                timestamp = capture.get(cv2.CAP_PROP_POS_MSEC) / 1000 or frame_index / self.frame_rate
                if frame_index % stride == 0:
                    is_decoded, bgr = capture.retrieve()
                    if not is_decoded:
                        raise SeldetError(f"{self.path}: frame {frame_index} cannot be decoded")
                    rgb = np.asarray(cv2.cvtColor(bgr, cv2.COLOR_BGR2RGB), np.uint8)
                    yield Frame(frame_index, round(timestamp, 6), rgb)
        header_duration = self.frame_count / self.frame_rate
        decoded_duration = max(timestamp, frame_index / self.frame_rate)
        tolerance = max(_DURATION_TOLERANCE_SECONDS, _DURATION_TOLERANCE_FRACTION * header_duration)
        if not frame_index or header_duration - decoded_duration > tolerance:
            raise SeldetError(
                f"{self.path}: only {frame_index} of about {self.frame_count} frames could be decoded"
            )


@contextmanager
def open_video_writer(
    path: Path, shape: tuple[int, ...], frame_rate: float, comment: bytes
) -> Iterator[Callable[[UInt8Array], object]]:
    """Write an MP4 file atomically.

    Parameters
    ----------
    path : Path
        The output file.
    shape : tuple of int
        The `(height, width, ...)` of every frame.
    frame_rate : float
        Frames per second.
    comment : bytes
        Appended to the end of the file.

    Yields
    ------
    callable
        A function that appends one RGB uint8 frame.
    """
    with atomic_write(path) as temporary_path:
        codec = cv2.VideoWriter.fourcc(*"mp4v")  # OpenCV's wheels have no H.264 encoder
        writer = cv2.VideoWriter(str(temporary_path), cv2.CAP_FFMPEG, codec, frame_rate, (shape[1], shape[0]))
        if not writer.isOpened():
            raise SeldetError(f"cannot write {path} as MPEG-4 at {shape[1]}×{shape[0]}, {frame_rate:g} fps")
        try:
            yield lambda pixels: writer.write(cv2.cvtColor(pixels, cv2.COLOR_RGB2BGR))
        finally:
            writer.release()
        try:
            Video.open(temporary_path)  # OpenCV reports no write errors, but the MP4 index is written last
        except SeldetError:
            raise SeldetError(f"cannot write {path}; the disk may be full") from None
        with temporary_path.open("ab") as file:  # players skip an MP4 box of type "free"
            file.write(struct.pack(">I4s", 8 + len(comment), b"free") + comment)


@contextmanager
def _open_capture(path: Path, jobs: int) -> Iterator[cv2.VideoCapture]:
    if not path.is_file():
        raise SeldetError(f"{path}: no such file")
    # FFmpeg would parse the start of a relative path such as "12:30.mp4" as a protocol.
    capture = cv2.VideoCapture(str(path.absolute()), cv2.CAP_FFMPEG, [cv2.CAP_PROP_N_THREADS, jobs])
    try:
        if not capture.isOpened():
            raise SeldetError(f"{path}: not a video that FFmpeg can read")
        capture.set(cv2.CAP_PROP_ORIENTATION_AUTO, 1)
        yield capture
    finally:
        capture.release()
