"""The pretrained backbone: locating its weights, and its forward pass."""

import hashlib
import logging
import os
import threading
from functools import cache
from pathlib import Path

import cv2
import numpy as np

from ...runtime.arrays import Float32Array, UInt8Array
from ...runtime.errors import SeldetError

MODEL_ID = "facebook/dinov2-small"
REVISION = "ed25f3a31f01632728cabb09d1542f84ab7b0056"
SHA256 = "ae1e99fcefd534ed978cdeb8326f08030c96e28b7a81ffcbc98a857c84d14be1"
PATCH_SIZE = 14
EMBEDDING_DIM = 384
_MAX_TIMEOUT_SECONDS = 2**31 // 1000  # the hub client passes its timeout to poll(), which takes int32 ms

_WEIGHTS_FILENAME = "model.safetensors"
_IMAGENET_MEAN = np.array([0.485, 0.456, 0.406], np.float32) * 255
_IMAGENET_STD = np.array([0.229, 0.224, 0.225], np.float32) * 255
_load_lock = threading.Lock()


class Backbone:
    """DINOv2-small on ONNX Runtime. It is thread-safe.

    Parameters
    ----------
    weights_path : Path
        The safetensors file, whose checksum must be `SHA256`.
    quantized : bool
        Use int8 matrix products. Otherwise run in float32 as upstream does, which is slower.
    """

    def __init__(self, weights_path: Path, quantized: bool = True) -> None:
        os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # read once, when ONNX Runtime initializes
        import onnxruntime
        from safetensors.numpy import load

        from .graph import build_graph

        weights_bytes = weights_path.read_bytes()
        if hashlib.sha256(weights_bytes).hexdigest() != SHA256:
            raise SeldetError(
                f"{weights_path}: checksum mismatch; the weights of {MODEL_ID} have SHA-256 {SHA256}"
            )
        weights = load(weights_bytes)
        session_options = onnxruntime.SessionOptions()
        session_options.intra_op_num_threads = 1  # callers parallelize over images
        session_options.enable_mem_pattern = False  # it would cache an allocation plan for every input shape
        onnxruntime.disable_telemetry_events()  # in case the calling program initialized it earlier
        graph = build_graph(weights, quantized)
        self._session = onnxruntime.InferenceSession(
            graph, session_options, providers=["CPUExecutionProvider"]
        )
        position_embeddings = weights["embeddings.position_embeddings"][0]
        self._class_embedding = weights["embeddings.cls_token"][0] + position_embeddings[0]
        grid_size = round(len(position_embeddings) ** 0.5)
        bias = weights["embeddings.patch_embeddings.projection.bias"]
        position_grid = (position_embeddings[1:] + bias).reshape(grid_size, grid_size, EMBEDDING_DIM)
        self._position_chunks = np.dsplit(position_grid, EMBEDDING_DIM // 4)  # 4 channels per `cv2.resize`

    def compute_embeddings(self, image: UInt8Array) -> Float32Array:
        """Run the forward pass, in time that is quadratic in the pixel count.

        Parameters
        ----------
        image : ndarray of shape (height, width, 3), uint8
            RGB image whose sides are multiples of `PATCH_SIZE`.

        Returns
        -------
        ndarray of shape (height / PATCH_SIZE, width / PATCH_SIZE, EMBEDDING_DIM), float32
            The last block's layer-normalized patch tokens.
        """
        row_count, column_count = image.shape[0] // PATCH_SIZE, image.shape[1] // PATCH_SIZE
        pixels = (image - _IMAGENET_MEAN) / _IMAGENET_STD
        patches = pixels.reshape(row_count, PATCH_SIZE, column_count, PATCH_SIZE, 3).transpose(0, 2, 4, 1, 3)
        patches = np.pad(patches.reshape(row_count * column_count, -1), [(1, 0), (0, 0)])
        # OpenCV's bicubic interpolation matches PyTorch's, which upstream applies to position embeddings.
        position_grid = np.dstack(
            [
                cv2.resize(chunk, (column_count, row_count), interpolation=cv2.INTER_CUBIC)
                for chunk in self._position_chunks
            ]
        )
        offsets = np.vstack([self._class_embedding, position_grid.reshape(-1, EMBEDDING_DIM)])
        (tokens,) = self._session.run(None, {"patches": patches[None], "offsets": offsets[None]})
        return np.asarray(tokens[0, 1:].reshape(row_count, column_count, EMBEDDING_DIM))


def get_backbone() -> Backbone:
    """Return this process's backbone, loading it on first use from `$SELDET_BACKBONE` or the hub."""
    with _load_lock:
        return _load_backbone(os.environ.get("SELDET_BACKBONE"))


@cache
def _load_backbone(weights_directory: str | None) -> Backbone:
    try:
        return Backbone(resolve_weights_path(weights_directory))
    except ImportError as error:
        hint = 'in a clone of seldet, run: pip install ".[deep]"'
        raise SeldetError(f"the deep preset requires {error.name}; {hint}") from None
    except OSError as error:
        raise SeldetError(
            f"{error.filename}: {error.strerror}; expected the weights of {MODEL_ID}"
        ) from error


def resolve_weights_path(weights_directory: str | None) -> Path:
    """Return the path of the weights file.

    Parameters
    ----------
    weights_directory : str or None
        The directory that contains `model.safetensors`. With None, the Hugging Face cache is used, and the
        file is downloaded on a cache miss.

    Returns
    -------
    Path
    """
    if weights_directory:
        return Path(weights_directory, _WEIGHTS_FILENAME).expanduser()
    from huggingface_hub import constants, hf_hub_download, try_to_load_from_cache

    cached_path = try_to_load_from_cache(MODEL_ID, _WEIGHTS_FILENAME, revision=REVISION)  # makes no request
    if isinstance(cached_path, str):
        return Path(cached_path)
    # The client reads the environment variable of this name only on import, which may have happened already.
    constants.HF_HUB_DISABLE_TELEMETRY = True
    constants.HF_HUB_ETAG_TIMEOUT = min(constants.HF_HUB_ETAG_TIMEOUT, _MAX_TIMEOUT_SECONDS)
    logging.getLogger("seldet").info("downloading %s (88 MB) from huggingface.co, once", MODEL_ID)
    try:
        return Path(hf_hub_download(MODEL_ID, _WEIGHTS_FILENAME, revision=REVISION))
    except Exception as error:  # the exception types differ between versions of the hub client
        hint = f"copy its {_WEIGHTS_FILENAME} into a directory, and set $SELDET_BACKBONE to that directory"
        raise SeldetError(f"cannot download {MODEL_ID} ({type(error).__name__}); {hint}") from error
