"""An end-to-end run on a small synthetic dataset that needs no download."""

import logging
from pathlib import Path

from ..evaluation import Evaluation
from ..runtime.cache.store import Cache
from ..runtime.errors import SeldetError
from ..runtime.files import PathLike, check_writable
from ..training import train
from .demo_dataset import make_demo_dataset
from .detect.run import detect_images
from .evaluate import evaluate

logger = logging.getLogger("seldet")

_MARKER_FILE_NAME = ".seldet-demo"


def run_demo(
    output_directory: PathLike,
    jobs: int | None = None,
    cache: Cache | PathLike | None = None,
    progress: bool = False,
) -> Evaluation:
    """Generate a dataset, train on its train split, then detect and evaluate on its test split.

    Parameters
    ----------
    output_directory : path
        Receives the dataset, model, detections, drawings and report. It must be absent, empty, or the
        output of an earlier demo.
    jobs, cache, progress
        As for `seldet.check`.

    Returns
    -------
    Evaluation
        The metrics on the test split.
    """
    directory = Path(output_directory)
    marker_path, dataset_directory = directory / _MARKER_FILE_NAME, directory / "dataset"
    check_writable(directory, is_directory=True)
    if directory.exists() and any(directory.iterdir()) and not marker_path.exists():
        raise SeldetError(
            f"{directory} contains files that the demo did not create; choose another directory with -o"
        )
    directory.mkdir(parents=True, exist_ok=True)
    marker_path.touch()
    logger.info("generating a dataset in %s; the first run also compiles the kernels", dataset_directory)
    make_demo_dataset(dataset_directory)
    # The objects are large and distinct, so the images need no upscaling.
    model = train(dataset_directory, "train", zoom=1, jobs=jobs, cache=cache, progress=progress)
    model.save(directory / "model.h5")
    detect_images(
        model,
        dataset_directory,
        "test",
        output=directory / "detections.jsonl",
        draw=directory / "detections",
        jobs=jobs,
        cache=cache,
        progress=progress,
    )
    report_path = directory / "report.html"
    return evaluate(
        dataset_directory, model, "test", report=report_path, jobs=jobs, cache=cache, progress=progress
    )
