"""The input of feature extractors, and the protocol that they implement."""

from collections.abc import Callable
from typing import Any, Protocol, Self, cast

from ..runtime.arrays import Float64Array, UInt8Array
from ..runtime.cache.store import Cache, CacheEntry


class ImageContext:
    """A lazily loaded image or tile at the working size, with its memoized feature maps.

    Parameters
    ----------
    load_pixels : callable
        Returns the uint8 RGB image of shape (height, width, 3). It is called at most once, and never if all
        requested feature maps are in `cache`.
    shape : tuple of int
        The image's (height, width).
    jobs : int
        Number of threads that extractors may use.
    cache : Cache, optional
        Disk cache for feature maps.
    content_key : object, optional
        Identifies the image's pixels in `cache`.
    """

    def __init__(
        self,
        load_pixels: Callable[[], UInt8Array],
        shape: tuple[int, int],
        jobs: int = 1,
        cache: Cache | None = None,
        content_key: object = None,
    ) -> None:
        self.shape, self.jobs, self.cache, self.content_key = shape, jobs, cache, content_key
        self._load_pixels = load_pixels
        self._memo: dict[object, Any] = {}

    @classmethod
    def from_pixels(cls, pixels: UInt8Array, jobs: int = 1) -> Self:
        """Wrap a uint8 RGB array of shape (height, width, 3), with no disk cache."""
        return cls(lambda: pixels, (pixels.shape[0], pixels.shape[1]), jobs)

    def get_pixels(self) -> UInt8Array:
        """Return the uint8 RGB image of shape (height, width, 3), loading it on first use."""
        return self.memoize("pixels", lambda context: context._load_pixels())

    def memoize[Value](self, key: str, compute: Callable[[ImageContext], Value]) -> Value:
        """Return `compute(self)`, evaluated once per `key` for the lifetime of this context."""
        if key not in self._memo:
            self._memo[key] = compute(self)
        return cast(Value, self._memo[key])

    def get_or_compute(
        self, namespace: str, key: str, compute: Callable[[ImageContext], dict[str, CacheEntry]]
    ) -> CacheEntry:
        """Return a cache entry from memory or disk, or compute and store it.

        Parameters
        ----------
        namespace : str
            Cache namespace of the requested entry.
        key : str
            Digest of everything that the entry depends on, except the image.
        compute : callable
            Called with this context on a cache miss. It returns entries by namespace, all of which are
            stored under `key`.

        Returns
        -------
        CacheEntry
            The entry of `namespace`.
        """
        if (namespace, key) not in self._memo:
            cached_entry = self.cache.load(namespace, (self.content_key, key)) if self.cache else None
            entries = {namespace: cached_entry} if cached_entry else compute(self)
            for entry_namespace, entry in entries.items():
                self._memo[entry_namespace, key] = entry
                if self.cache and not cached_entry:
                    self.cache.store(entry_namespace, (self.content_key, key), entry)
        return cast(CacheEntry, self._memo[namespace, key])


class Extractor[FeatureMaps, Features](Protocol):
    """Computes feature maps once per image, and from them a feature vector per box."""

    @property
    def digest(self) -> str:
        """A hash of everything that the features depend on, except the image and the boxes."""

    def compute_feature_maps(self, image_context: ImageContext) -> FeatureMaps:
        """Return the feature maps of an image, which all of its boxes share."""

    def extract_features(self, feature_maps: FeatureMaps, boxes: Float64Array) -> Features:
        """Return one feature vector for each of `boxes`, of shape (N, 4), in the image's pixels."""
