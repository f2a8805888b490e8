"""Batch generation of region proposals, written to a file or standard output."""

from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

import numpy as np

from ..datasets import DatasetPaths, ImageFile, Problem, find_images
from ..datasets.pages import decode_animations, is_animation_frame
from ..datasets.results.output_checks import check_output, check_replacement
from ..datasets.results.proposal_files import choose_format, get_npy_path, write_proposals
from ..imaging.detections import ScoredBoxes
from ..proposals import DEFAULT_MODE
from ..proposals.search import DEFAULT_MAX_SIDE, Mode, Search
from ..runtime.cache.store import Cache
from ..runtime.errors import SeldetError
from ..runtime.files import PathLike, check_writable
from ..runtime.parallel.workers import Workers, call_or_return_error


def propose(
    inputs: DatasetPaths,
    output: PathLike | None = None,
    split: PathLike | None = None,
    *,
    format: str | None = None,
    mode: Mode = DEFAULT_MODE,
    max_boxes: int | None = None,
    seed: int = 0,
    max_side: int | None = DEFAULT_MAX_SIDE,
    min_side: int | None = None,
    overwrite: bool = False,
    jobs: int | None = None,
    cache: Cache | PathLike | None = None,
    scheduler: str | None = None,
    progress: bool = False,
) -> list[Problem]:
    """Run selective search on many images and write the proposals, as `seldet propose` does.

    Parameters
    ----------
    inputs : path or sequence of paths
        Images, directories or datasets.
    output : path, optional
        The output file, or the output directory for `npy`. The default is JSON Lines on standard output.
    split : str or path, optional
        A split name, or a text file that lists images. The default is all images.
    format : str, optional
        One of `PROPOSAL_FORMATS`. The default is `json` or `mat` by the suffix of `output`, else `hdf5`.
    mode, max_boxes, seed, max_side, min_side
        As for `seldet.selective_search`.
    overwrite : bool
        Allow `output` to replace a file that is not an earlier proposal file.
    jobs, cache, scheduler, progress
        As for `seldet.check`.

    Returns
    -------
    list of Problem
        The inputs that failed. An unreadable image does not stop the others.
    """
    search = Search(mode, max_boxes, seed, max_side, min_side)
    with Workers(jobs, scheduler, progress, cache) as workers:
        format = choose_format(output, format)
        if output is not None and format != "npy":
            check_output(output, "proposals", overwrite, hdf5=format == "hdf5")
        images, problems = find_images(inputs, split)
        if output is not None and format == "npy":
            check_writable(output, is_directory=True)
            for image in images:
                check_replacement(get_npy_path(Path(output), image.id), "proposals", overwrite)
        write_proposals(
            output, _generate_records(search, images, workers, problems), format, search.describe()
        )
    return problems


def propose_for_file(search: Search, cache: Cache, image: ImageFile, jobs: int = 1) -> ScoredBoxes:
    """Return the proposals of one image file, from the cache if possible.

    Parameters
    ----------
    search : Search
        The selective search settings.
    cache : Cache
        Stores proposals by image content and settings.
    image : ImageFile
        The image, which is decoded only on a cache miss.
    jobs : int
        The number of threads.

    Returns
    -------
    ScoredBoxes
        `(N, 4)` boxes and `(N,)` scores, best first.
    """
    return search.run_cached(cache, image.compute_digest(), image.read, jobs)


def _generate_records(
    search: Search, images: Sequence[ImageFile], workers: Workers, problems: list[Problem]
) -> Iterator[tuple[str, ScoredBoxes]]:
    """Yield each image's id and proposals, append failures to `problems`, and raise if every image fails.

    An unreadable image gets an empty record, since some consumers match records to images by index.
    """
    jobs_per_image = workers.get_jobs_per_item(len(images))
    compute_proposals = partial(propose_for_file, search, workers.cache, jobs=jobs_per_image)
    proposals_per_image = workers.map(
        partial(call_or_return_error, compute_proposals),
        decode_animations(images),
        "computing proposals",
        # `is_lightweight` materializes the iterable, which would hold every decoded frame in memory.
        is_lightweight=not any(map(is_animation_frame, images)),
        count=len(images),
    )
    success_count = 0
    for image, proposals_or_error in zip(images, proposals_per_image, strict=True):
        if isinstance(proposals_or_error, SeldetError):
            problems.append(Problem(str(proposals_or_error)))
            yield image.id, ScoredBoxes(np.empty((0, 4), np.int32), np.empty(0, np.float32))
        else:
            success_count += 1
            yield image.id, proposals_or_error
    if not success_count:
        raise SeldetError(str(problems[-1]))
