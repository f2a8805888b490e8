"""Dataset validation and statistics."""

from ..datasets import DatasetPaths
from ..datasets.report import DatasetReport, build_dataset_report
from ..runtime.cache.store import Cache
from ..runtime.files import PathLike
from ..runtime.parallel.workers import Workers


def check(
    dataset: DatasetPaths,
    split: PathLike | None = None,
    *,
    unlabelled_as_background: bool = False,
    jobs: int | None = None,
    cache: Cache | PathLike | None = None,
    scheduler: str | None = None,
    progress: bool = False,
) -> DatasetReport:
    """Decode every image and validate every annotation of a dataset, as `seldet check` does.

    Parameters
    ----------
    dataset : path or sequence of paths
        Dataset directories, COCO JSON files or `data.yaml` files.
    split : str or path, optional
        A split name, or a text file that lists images. The default is all images.
    unlabelled_as_background : bool
        Treat an image without a label file as having no objects.
    jobs : int, optional
        The total number of threads. The default is all cores.
    cache : Cache or path, optional
        The cache directory. The default is `$SELDET_CACHE`, else the user's cache directory.
    scheduler : str, optional
        The address of a Dask scheduler to run on.
    progress : bool
        Show progress bars on standard error.

    Returns
    -------
    DatasetReport
        The problems, split sizes, per-class statistics and near-duplicates across splits.
    """
    with Workers(jobs, scheduler, progress, cache) as workers:
        return build_dataset_report(
            dataset, split, workers, unlabelled_as_background=unlabelled_as_background
        )
