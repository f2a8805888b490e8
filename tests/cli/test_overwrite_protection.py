"""No command overwrites a user's files, or loads its own drawings as input."""

import shutil
import stat

import pytest
from seldet import Detector, SeldetError
from seldet.datasets import find_images, load_dataset
from seldet.experiments.context import ExperimentContext
from seldet.experiments.result import ExperimentResult, run_experiment
from seldet.runtime.files import atomic_write

YOLO_ROW = "0 0.5 0.5 0.25 0.25\n"


def test_drawings_are_not_loaded_as_input(seldet, demo_run, files, jpeg_bytes):
    files.write_file("images/a.jpg", jpeg_bytes), files.write_file("labels/a.txt", YOLO_ROW)
    assert (
        seldet("detect", demo_run.model, files.root, "--draw", files.root / "drawn", "--explain").status == 0
    )
    assert [image.id for image in find_images(files.root)[0]] == ["a"]
    dataset = load_dataset(files.root, unlabelled_as_background=True)
    assert [(sample.id, len(sample.boxes)) for sample in dataset.samples] == [("a", 1)]
    cli_result = seldet("propose", files.root / "drawn/a.jpg")
    assert cli_result.status == 1 and "drawn by seldet" in cli_result.messages


def test_output_does_not_overwrite_model_or_labels(seldet, demo_run, files):
    model_path, label_path = shutil.copy(demo_run.model, files.root), files.write_file("a.txt", YOLO_ROW)
    assert seldet("propose", files.write_image("a.jpg"), "-o", model_path).status == 1 and Detector.load(
        model_path
    )
    assert seldet("detect", model_path, files.root / "a.jpg", "-o", label_path).status == 1
    assert label_path.read_text() == YOLO_ROW


@pytest.mark.parametrize("command", ["detect", "propose", "train", "evaluate"])
def test_output_does_not_overwrite_split_list(seldet, demo_run, files, command):
    path = files.write_file("train.txt", "a\nb\n")
    arguments = {
        "detect": (demo_run.model, demo_run.dataset, "-o"),
        "evaluate": (demo_run.dataset, demo_run.model, "--report"),
    }.get(command, (demo_run.dataset, "-o"))
    cli_result = seldet(command, *arguments, path)
    assert cli_result.status == 1 and "--overwrite" in cli_result.messages and path.read_text() == "a\nb\n"


@pytest.mark.parametrize(
    ("command", "format"),
    [("detect", format) for format in ("json", "csv", "counts", "coco", "voc")]
    + [("propose", format) for format in ("hdf5", "json", "mat", "detectron", "detectron2", "npy")]
    + [("evaluate", None)],
)
def test_only_earlier_output_is_overwritten(seldet, demo_run, files, jpeg_bytes, tmp_path, command, format):
    image_path, output = files.write_file("a.jpg", jpeg_bytes), tmp_path / "output"
    files.write_xml("a.xml", size=(0, 0))
    arguments = {
        "detect": (demo_run.model, image_path, "--format", format, "-o"),
        "propose": (image_path, "--max-boxes", 5, "--format", format, "-o"),
        "evaluate": (files.root, files.write_file("out/cat.txt", "a 0.05 11 11 30 40"), "--report"),
    }[command]
    assert seldet(command, *arguments, output).status == 0
    path = min(output.iterdir()) if output.is_dir() else output
    path.chmod(0o600)
    assert seldet(command, *arguments, output).status == 0 and stat.S_IMODE(path.stat().st_mode) == 0o600
    path.write_text("notes")
    assert seldet(command, *arguments, output).status == 1
    path.chmod(0o400)
    cli_result = seldet(command, *arguments, output, "--overwrite")
    assert cli_result.status == 1 and "write-protected" in cli_result.messages and path.read_text() == "notes"
    path.chmod(0o600)
    assert seldet(command, *arguments, output, "--overwrite").status == 0 and path.read_bytes() != b"notes"


def test_reproduce_overwrites_only_earlier_results(tmp_path):
    arguments = (
        "recall",
        lambda context: ExperimentResult("Recall", 1, {}, []),
        ExperimentContext(tmp_path, tmp_path),
    )
    run_experiment(*arguments), run_experiment(*arguments)
    (tmp_path / "recall.md").write_text("# Notes\n")
    with pytest.raises(SeldetError, match="--overwrite"):
        run_experiment(*arguments)


@pytest.mark.parametrize("mode", [0o600, 0o640, 0o666])
def test_atomic_write_uses_private_temporary_file_and_preserves_mode(files, mode):
    path = files.write_file("output", "old")
    path.chmod(mode)
    with atomic_write(path) as temporary_path:
        temporary_path.write_text("new")
        assert stat.S_IMODE(temporary_path.stat().st_mode) == 0o600
    assert (path.read_text(), stat.S_IMODE(path.stat().st_mode)) == ("new", mode)
