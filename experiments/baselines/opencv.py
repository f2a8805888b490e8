"""OpenCV's implementation of selective search."""

from typing import Any

import cv2
import numpy as np

from ...runtime.arrays import Array
from ...runtime.errors import SeldetError

OPENCV_MODES = ("fast", "quality")


def run_opencv_search(image: Array, mode: str) -> Array:
    """Run OpenCV's selective search.

    Parameters
    ----------
    image : (H, W, 3) ndarray of uint8
        RGB image.
    mode : {"fast", "quality"}

    Returns
    -------
    (N, 4) ndarray of int32
        Boxes as `x0, y0, x1, y1`, in OpenCV's order.
    """
    ximgproc: Any = getattr(cv2, "ximgproc", None)
    if ximgproc is None:
        raise SeldetError(
            "cv2.ximgproc is missing: install opencv-contrib-python-headless as the only OpenCV package"
        )
    search = ximgproc.segmentation.createSelectiveSearchSegmentation()
    search.setBaseImage(cv2.cvtColor(image, cv2.COLOR_RGB2BGR))
    {"fast": search.switchToSelectiveSearchFast, "quality": search.switchToSelectiveSearchQuality}[mode]()
    boxes_xywh = np.asarray(search.process())
    return np.hstack([boxes_xywh[:, :2], boxes_xywh[:, :2] + boxes_xywh[:, 2:]])
