import json
import shutil

import cv2
import numpy as np
import pytest
from seldet.detector import Detector
from seldet.imaging import read_image
from seldet.imaging.video import Video


def write_video(path, frames):
    writer = cv2.VideoWriter(str(path), cv2.VideoWriter.fourcc(*"MJPG"), 10, frames[0].shape[1::-1])
    for frame in frames:
        writer.write(cv2.cvtColor(frame, cv2.COLOR_RGB2BGR))
    writer.release()


@pytest.fixture
def video_path(demo_run, files):
    """A video of 20 frames at 10 fps that cycles through the three test images."""
    images = [read_image(path) for path in sorted(demo_run.dataset.glob("JPEGImages/test-*"))]
    path = files.root / "clip.avi"
    write_video(path, [images[frame_index % 3] for frame_index in range(20)])
    assert np.abs(next(Video.open(path).read_frames()).pixels.astype(int) - images[0]).mean() < 8
    return path.rename(path.with_name("12:30 кот %d.avi"))


def test_every_nth_frame_is_recorded_and_drawn(seldet, demo_run, video_path, tmp_path):
    command = ("detect", demo_run.model, video_path.parent, "--every", 8, "--draw", tmp_path / "drawn")
    cli_result, model = seldet(*command), Detector.load(demo_run.model)
    records = [json.loads(line) for line in cli_result.output.splitlines()]
    assert [(record["frame"], record["time"]) for record in records] == [(0, 0), (8, 0.8), (16, 1.6)]
    assert cli_result.status == 0 and " in 3 frames: " in cli_result.messages
    output_video = Video.open(tmp_path / "drawn" / f"{video_path.stem}.mp4")
    assert output_video.frame_rate == 10 / 8
    for record, input_frame, output_frame in zip(
        records, Video.open(video_path).read_frames(8), output_video.read_frames(), strict=True
    ):
        detections = model.detect(input_frame.pixels, jobs=1)
        assert record["detections"] == detections.to_dicts()
        assert np.abs(output_frame.pixels.astype(int) - detections.draw()).mean() < 8
    assert seldet(*command).output == cli_result.output  # an earlier output video may be overwritten


def test_outputs_do_not_overwrite_input_video(seldet, demo_run, video_path):
    input_path = video_path.rename(video_path.with_name("input.mp4"))
    original_content = input_path.read_bytes()
    cli_result = seldet("detect", demo_run.model, input_path, "--draw", input_path.parent, "--overwrite")
    assert cli_result.status == 1 and "would replace the input" in cli_result.messages
    assert seldet("detect", demo_run.model, input_path, "-o", input_path).status == 1
    assert input_path.read_bytes() == original_content


def test_corrupt_videos_are_reported_and_decodable_frames_processed(seldet, demo_run, video_path, files):
    video_path.write_bytes(video_path.read_bytes()[: video_path.stat().st_size // 2])
    inputs = (
        files.write_file("text.mp4", "?"),
        video_path,
        files.root / "absent.mov",
        files.write_image("photo.jpg"),
    )
    cli_result = seldet("detect", demo_run.model, *inputs, "--every", 99, "--format", "counts")
    assert cli_result.status == 1 and len(cli_result.output.splitlines()) == 3
    assert "1 image and 1 frame" in cli_result.messages
    for expected_message in "text.mp4: not a video", "absent.mov: no such", "of about 20":
        assert expected_message in cli_result.messages


def test_format_without_frame_support_is_rejected(seldet, demo_run, video_path):
    cli_result = seldet("detect", demo_run.model, video_path, "--format", "coco")
    assert (cli_result.status, cli_result.output) == (1, "") and "json, csv, counts" in cli_result.messages


def test_video_directory_tolerates_broken_symlinks_and_thumbnails(seldet, demo_run, files):
    write_video(files.root / "a.avi", [read_image(demo_run.dataset / "JPEGImages/test-00.jpg")])
    (
        files.write_image(".thumbnail.jpg"),
        files.write_image(".thumbnails/a.png"),
        files.write_image("@eaDir/a.jpg"),
    )
    shutil.copy(files.root / "a.avi", files.root / ".thumbnails")
    (files.root / "broken.mp4").symlink_to("absent.mp4")
    (files.root / "loop.mp4").symlink_to("loop.mp4")
    for _ in range(2):  # the second run must skip the first run's output video
        cli_result = seldet("detect", demo_run.model, files.root, "--draw", files.root / "drawn")
        assert (
            cli_result.status == 1
            and "broken.mp4" in cli_result.messages
            and "loop.mp4" in cli_result.messages
        )
        assert [json.loads(line)["image"] for line in cli_result.output.splitlines()] == ["a/000000"]
