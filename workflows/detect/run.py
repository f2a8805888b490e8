"""Batch detection on images and videos, with results, drawings and a summary."""

import logging
import math
from contextlib import ExitStack
from dataclasses import replace
from numbers import Integral
from pathlib import Path

from ...datasets import DatasetPaths, ImageFile, Problem, condense
from ...datasets.loading import convert_to_paths
from ...datasets.results.output_checks import check_output, check_replacement
from ...datasets.results.prelabelling import find_labelled_images, scan_affected_datasets
from ...datasets.results.writers import RESULT_FORMATS, WriterContext, get_devkit_path, is_replaceable
from ...detector import Detector
from ...detector.batch import detect_batch, get_checkpoint_namespace
from ...detector.thresholds import Threshold
from ...runtime.cache.store import Cache
from ...runtime.errors import SeldetError
from ...runtime.files import PathLike, check_writable, is_write_protected
from ...runtime.parallel.workers import Workers
from .drawing import check_drawing_paths, open_drawing_writer
from .inputs import find_inputs
from .precompilation import precompile_kernels
from .rendering import OutputRenderer
from .summary import Summary, log_summary

_VIDEO_RESULT_FORMATS = ("json", "csv", "counts")  # the formats that can store a frame's timestamp

logger = logging.getLogger("seldet")


def detect_images(
    model: Detector | PathLike,
    inputs: DatasetPaths,
    split: PathLike | None = None,
    *,
    output: PathLike | None = None,
    format: str | None = None,
    threshold: Threshold = None,
    tiles: bool | None = None,
    every: int = 1,
    draw: PathLike | None = None,
    explain: bool = False,
    overwrite: bool = False,
    jobs: int | None = None,
    cache: Cache | PathLike | None = None,
    scheduler: str | None = None,
    progress: bool = False,
) -> list[Problem]:
    """Detect objects in images and videos and write the results, as `seldet detect` does.

    Parameters
    ----------
    model : Detector or path
        A model, a model file, or "voc" for the pretrained model.
    inputs : path or sequence of paths
        Images, videos, directories or datasets.
    split : str or path, optional
        A split name, or a text file that lists images. The default is all images.
    output : path, optional
        A directory for `voc`, `xml` and `yolo`. For the other formats a file, by default standard output.
    format : str, optional
        One of `RESULT_FORMATS`. The default is `csv` if `output` has that suffix, else `json`.
    threshold, tiles
        As for `Detector.detect`. Without `threshold`, `voc` results include the low-score detections.
    every : int
        The frame stride of videos.
    draw : path, optional
        A directory for annotated images and videos.
    explain : bool
        Also draw the attribution maps of the top detections. Requires `draw`.
    overwrite : bool
        Allow replacing files other than seldet's own results, drawings and unedited labels, and writing a
        label file into a dataset in which a person has already labelled the image.
    jobs, cache, scheduler, progress
        As for `seldet.check`. An interrupted run resumes from `cache`.

    Returns
    -------
    list of Problem
        The inputs that failed or were skipped. An unreadable image does not stop the others.
    """
    model = model if isinstance(model, Detector) else Detector.load(model)
    output, draw = (None if path is None else Path(path) for path in (output, draw))
    format = format or ("csv" if output and output.suffix.lower() == ".csv" else "json")
    display_thresholds = model.resolve_thresholds(threshold)
    min_thresholds = model.resolve_thresholds(-math.inf)
    output_thresholds = min_thresholds if threshold is None and format == "voc" else display_thresholds
    _validate_arguments(output, format, every, draw, explain, overwrite)
    split_name = Path(split or "test").name.removesuffix(".txt")
    if output is not None and format == "voc":
        for class_name in model.classes:
            check_replacement(get_devkit_path(output, split_name, class_name), "devkit results", overwrite)

    sources, problems = find_inputs(inputs, split, every)
    if sources.videos and (format not in _VIDEO_RESULT_FORMATS or explain):
        raise SeldetError(
            f"video input supports only the formats {', '.join(_VIDEO_RESULT_FORMATS)}, and not --explain"
        )
    if draw is not None:
        check_drawing_paths(sources, draw, explain, overwrite)
    result_format = RESULT_FORMATS[format]
    is_prelabelling = bool(result_format.label_suffix)
    layouts = (
        scan_affected_datasets(convert_to_paths(inputs), sources.images, output)
        if output and is_prelabelling
        else []
    )
    labelled_images = {} if overwrite else find_labelled_images(layouts)
    writer_context = WriterContext(
        output, sources.images, model.classes, output_thresholds, split_name, bool(sources.videos), layouts
    )

    def find_label_conflict(image: ImageFile) -> Problem | None:
        """Return the reason why the label file of `image` must not be written, if there is one."""
        if not is_prelabelling or output is None:
            return None
        label_path = result_format.get_label_path(output, image)
        if not overwrite and not is_replaceable(label_path):
            message = f"{label_path}: exists and is kept, since it may contain manual edits"
        elif image.path in labelled_images:
            message = f"{image.path}: skipped, since it has labels in {labelled_images[image.path].path}"
        elif is_write_protected(label_path):
            message = f"{label_path}: is write-protected and is kept"
        else:
            return None
        return Problem(message, kind="label conflict")

    def report_problem(problem: Problem) -> None:
        logger.error("%s", problem)
        problems.append(problem)

    pending_images = []
    for image in sources.images:
        if conflict := find_label_conflict(image):
            problems.append(conflict)
        else:
            pending_images.append(image)
    sources = replace(sources, images=pending_images)
    for problem in condense(problems):
        logger.error("%s", problem)

    # Estimating the false negatives of a label file requires the low-score detections.
    inference_thresholds = min_thresholds if is_prelabelling else output_thresholds
    renderer = OutputRenderer(
        model, output_thresholds, display_thresholds, is_prelabelling, draw is not None, explain
    )
    image_count, summary = sources.estimate_image_count(), Summary()
    checkpoint_settings = [inference_thresholds, tiles, str(output or inputs)]
    checkpoint_namespace = None if image_count == 1 else get_checkpoint_namespace(model, checkpoint_settings)
    with Workers(jobs, scheduler, progress, cache) as workers:
        precompile_kernels(model.pipeline.cascade, workers)
        with ExitStack() as stack:
            write_record = stack.enter_context(result_format.open_writer(writer_context))
            write_drawing = stack.enter_context(open_drawing_writer(draw, sources)) if draw else None
            for outputs in detect_batch(
                model,
                sources.iterate_images(workers.jobs, report_problem),
                renderer,
                workers,
                inference_thresholds,
                tiles,
                count=image_count,
                checkpoints=checkpoint_namespace,
            ):
                if isinstance(outputs, SeldetError):
                    report_problem(Problem(str(outputs)))
                    continue
                image, image_shape, detections = outputs.record
                if conflict := find_label_conflict(image):  # the label file was edited during the run
                    report_problem(conflict)
                    continue
                write_record(image, image_shape, detections)
                summary.update(outputs.summary)
                if write_drawing:
                    write_drawing(image, outputs.drawing)
            if not summary.input_counts and output is not None:  # do not replace valid results with none
                raise SeldetError(f"no image was processed, so {output} is unchanged")
        if checkpoint_namespace:
            workers.cache.delete_namespace(checkpoint_namespace)
    log_summary(summary)
    return problems


def _validate_arguments(
    output: Path | None, format: str, every: int, draw: Path | None, explain: bool, overwrite: bool
) -> None:
    if format not in RESULT_FORMATS:
        raise SeldetError(f"unknown format {format!r}; choose from {', '.join(RESULT_FORMATS)}")
    if not isinstance(every, Integral) or every < 1:
        raise SeldetError(f"every must be a positive integer, got {every!r}")
    if explain and draw is None:
        raise SeldetError("--explain requires --draw DIR")
    if RESULT_FORMATS[format].is_directory:
        if output is None:
            raise SeldetError(f"format {format} requires an output directory; specify it with -o")
        check_writable(output, is_directory=True)
    elif output is not None:
        check_output(output, "detections", overwrite)
    if draw is not None:
        check_writable(draw, is_directory=True)
