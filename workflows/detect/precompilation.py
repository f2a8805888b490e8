"""Background JIT compilation, which shortens the first detection after installation.

Numba compiles one kernel at a time per process. A second process therefore compiles the stages' kernels into
the on-disk cache while the main process compiles the proposal kernels.
"""

from functools import partial

import numpy as np

from ...detector.cascade import Cascade
from ...features.image_context import ImageContext
from ...imaging.boxes import run_greedy_nms
from ...runtime.jit.kernels import is_compiled
from ...runtime.parallel.workers import Workers


def precompile_kernels(cascade: Cascade, workers: Workers) -> None:
    """Start compiling the kernels of `cascade` in a background process, unless they are cached."""
    if not is_compiled(run_greedy_nms):  # every detection runs this kernel
        workers.start_in_background(partial(_warm_up_cascade, cascade))


def _warm_up_cascade(cascade: Cascade) -> None:
    """Score one box in a blank image, which compiles the kernels of every stage."""
    context = ImageContext.from_pixels(np.zeros((64, 64, 3), np.uint8))
    cascade.find_candidates(context, cascade.score_proposals(context, np.array([[0, 0, 32, 32]])))
