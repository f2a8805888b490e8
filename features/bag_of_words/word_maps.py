"""Word maps: the visual word at every grid sample of an image, for each descriptor and scale.

Word maps are small, and the histograms of all boxes derive from them. They are computed in strips that fit
the CPU cache, so neither pooled planes nor descriptors are ever held for the full image.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from ...imaging.io.images import ImageLike, as_image, resize_image
from ...runtime.arrays import Float32Array, Int8Array, Int64Array, UInt8Array, UInt16Array
from ...runtime.errors import SeldetError
from ...runtime.jit.aligned import aligned_empty
from ...runtime.parallel.threads import map_threads
from ..sift.descriptors import (
    DESCRIPTORS,
    PLANE_DIM,
    compute_descriptors,
    extract_descriptors,
    get_plane_names,
)
from ..sift.planes import HistogramPlanes, Sampling
from .codebook import Codebook
from .counting import RunLengthEncoding
from .word_search import CHUNK_SIZE, INPUT_SCALE, PCA_DIM, POINT_DIM, quantize_projections

SCALE_STEP = math.sqrt(2)
POINT_STRIDE = 3


@dataclass(frozen=True, eq=False)
class WordMaps:
    """The visual words of one image. Scale `s` is the image downsampled by `SCALE_STEP ** s`.

    Parameters
    ----------
    words : mapping of str to ndarray of shape (sample_count,), uint16
        For each descriptor, the flattened maps of all scales, finest first. A descriptor may omit the finest
        scales.
    shapes : ndarray of shape (scale_count, 2), int64
        The (rows, columns) of each scale's map.
    image_shape : tuple of int
        The image's (height, width).
    points : ndarray of shape (ceil(sample_count / POINT_STRIDE), 32), int8, optional
        For Fisher vectors: the first descriptor's leading principal components, at every `POINT_STRIDE`th
        sample.
    """

    words: Mapping[str, UInt16Array]
    shapes: Int64Array
    image_shape: tuple[int, int]
    points: Int8Array | None = None

    @cached_property
    def scale_offsets(self) -> Int64Array:
        """The offset of each scale's first sample, followed by the total sample count."""
        return np.concatenate([[0], np.cumsum(self.shapes.prod(axis=1))])

    @cached_property
    def runs(self) -> RunLengthEncoding:
        """The run-length encoding of all descriptors' `words`, concatenated."""
        words = np.concatenate(list(self.words.values())).astype(np.uint16, copy=False)
        return RunLengthEncoding.from_words(words)

    @cached_property
    def max_word_index(self) -> int:
        return max(int(words.max(initial=0)) for words in self.words.values())

    def get_finest_scale(self, descriptor: str) -> int:
        """Return the index of the first scale for which `descriptor` has a map."""
        if descriptor not in self.words:
            raise SeldetError(f"word maps have no descriptor {descriptor!r}")
        sample_count = len(self.words[descriptor])
        valid_counts = (self.scale_offsets[-1] - self.scale_offsets[:-1]).tolist()
        if sample_count not in valid_counts:
            raise SeldetError(f"words[{descriptor!r}] has length {sample_count}, which does not match shapes")
        return int(valid_counts.index(sample_count))

    def get_map(self, descriptor: str, scale_index: int = 0) -> UInt16Array:
        """Return a (rows, columns) view of the visual words of `descriptor` at one scale."""
        skipped_sample_count = self.scale_offsets[self.get_finest_scale(descriptor)]
        start, end = self.scale_offsets[scale_index : scale_index + 2] - skipped_sample_count
        return self.words[descriptor][start:end].reshape(self.shapes[scale_index])


@dataclass(frozen=True)
class WordMapper:
    """Samples descriptors densely over an image pyramid, and quantizes them to visual words.

    Parameters
    ----------
    sampling : Sampling
        The descriptor geometry at every scale.
    root : bool
        Use RootSIFT.
    min_side : float
        The image is downsampled until the square root of its area is about this many pixels. With 0, only
        the original scale is used.
    with_points : bool
        Also compute `WordMaps.points`, which Fisher vectors require.
    skipped_scale_count : int
        Number of finest scales to omit for every descriptor but the first.
    """

    sampling: Sampling = Sampling()  # noqa: RUF009 (frozen)
    root: bool = True
    min_side: float = 0
    with_points: bool = False
    skipped_scale_count: int = 0

    def map_words(
        self, image: ImageLike, codebooks: Mapping[str, Codebook], jobs: int | None = 1
    ) -> WordMaps:
        """Compute the word maps of an image.

        Parameters
        ----------
        image : ImageLike
            An RGB array, path, encoded bytes or PIL image.
        codebooks : mapping of str to Codebook
            Fitted codebooks by descriptor name.
        jobs : int or None
            Number of threads; None uses all cores.

        Returns
        -------
        WordMaps
            With maps for each key of `codebooks`.
        """
        _validate_codebooks(codebooks)
        image_pyramid = self.build_image_pyramid(as_image(image))
        shapes = np.array([self.sampling.compute_grid_shape(pixels.shape) for pixels in image_pyramid])
        sample_counts, skipped_count = shapes.prod(axis=1), min(self.skipped_scale_count, len(shapes) - 1)
        words = {
            descriptor: np.empty(sample_counts[skipped_count if index else 0 :].sum(), np.uint16)
            for index, descriptor in enumerate(codebooks)
        }
        point_count = -(-sample_counts.sum() // POINT_STRIDE)
        points = np.empty((point_count, POINT_DIM), np.int8) if self.with_points else None
        height, width = image_pyramid[0].shape[:2]
        word_maps = WordMaps(words, shapes, (height, width), points)
        for scale_index, pixels in enumerate(image_pyramid):
            active_codebooks = (
                codebooks if scale_index >= skipped_count else dict(list(codebooks.items())[:1])
            )
            planes = HistogramPlanes(pixels, get_plane_names(active_codebooks), self.sampling, self.root)
            strips = planes.split_rows()
            quantize_strip = partial(_quantize_strip, planes, active_codebooks, word_maps, scale_index)
            map_threads(quantize_strip, strips, jobs if len(strips) > 1 else 1)
        return word_maps

    def sample_descriptors(
        self, image: ImageLike, descriptors: list[str], count: int, seed: int
    ) -> dict[str, Float32Array]:
        """Compute descriptors at random grid positions of all scales, for fitting codebooks.

        Parameters
        ----------
        image : ImageLike
            An RGB array, path, encoded bytes or PIL image.
        descriptors : list of str
            Keys of `DESCRIPTORS`. All are sampled at the same positions.
        count : int
            Approximate number of positions.
        seed : int
            Seed for sampling the positions.

        Returns
        -------
        dict of str to ndarray of shape (about count, 128 or 384), float32
        """
        rng = np.random.default_rng(seed)
        image_pyramid, plane_names = self.build_image_pyramid(as_image(image)), get_plane_names(descriptors)
        # Coarse scales have fewer samples but encode as many boxes, so weight by side length, not by area.
        scale_weights = SCALE_STEP ** -np.arange(len(image_pyramid))
        samples_by_scale = []
        for pixels, fraction in zip(image_pyramid, scale_weights / scale_weights.sum(), strict=True):
            planes = HistogramPlanes(pixels, plane_names, self.sampling, self.root)
            sampled_indices = rng.permutation(math.prod(planes.grid_shape))[: math.ceil(count * fraction)]
            sorted_indices, inverse_indices = np.unique(sampled_indices, return_inverse=True)
            samples_by_scale.append(compute_descriptors(planes, sorted_indices)[inverse_indices])
        samples = np.vstack(samples_by_scale).reshape(-1, len(plane_names), PLANE_DIM)
        return {
            descriptor: samples.take(_get_plane_indices(descriptor, plane_names), axis=1).reshape(
                len(samples), -1
            )
            for descriptor in descriptors
        }

    def build_image_pyramid(self, image: UInt8Array) -> list[UInt8Array]:
        """Build the image pyramid, finest scale first."""
        height, width = image.shape[:2]
        scale_count = 1
        if self.min_side:
            scale_count += max(0, round(math.log(math.sqrt(height * width) / self.min_side, SCALE_STEP)))
        image_pyramid = [image]
        for scale_index in range(1, scale_count):
            scaled_height, scaled_width = (
                max(1, round(side / SCALE_STEP**scale_index)) for side in (height, width)
            )
            source_image = image_pyramid[max(0, scale_index - 2)]
            image_pyramid.append(resize_image(source_image, (scaled_height, scaled_width)))
        return image_pyramid


def _validate_codebooks(codebooks: Mapping[str, Codebook]) -> None:
    for descriptor, codebook in codebooks.items():
        descriptor_dim, codebook_dim = len(get_plane_names([descriptor])) * PLANE_DIM, len(codebook.mean_)
        if codebook_dim != descriptor_dim:
            raise SeldetError(
                f"{descriptor} descriptors have dimension {descriptor_dim}, "
                f"but their codebook has {codebook_dim}"
            )


def _get_plane_indices(descriptor: str, plane_names: list[str]) -> list[int]:
    return [plane_names.index(plane_name) for plane_name in DESCRIPTORS[descriptor]]


def _quantize_strip(
    planes: HistogramPlanes,
    codebooks: Mapping[str, Codebook],
    word_maps: WordMaps,
    scale_index: int,
    strip: range,
) -> None:
    """Fill the rows `strip` of `word_maps` at one scale."""
    grid_width = planes.grid_shape[1]
    histograms, indices = planes.pool_histograms(strip), np.arange(len(strip) * grid_width)
    chunk_buffer = aligned_empty((CHUNK_SIZE, len(planes.names) * PLANE_DIM), np.int16)
    projections = dict(
        zip(codebooks, aligned_empty((len(codebooks), len(indices), PCA_DIM), np.int16), strict=True)
    )
    for offset in range(0, len(indices), CHUNK_SIZE):
        chunk = chunk_buffer[: len(indices) - offset]
        extract_descriptors(planes, histograms, indices[offset : offset + CHUNK_SIZE], chunk, INPUT_SCALE)
        for descriptor, codebook in codebooks.items():
            plane_indices = _get_plane_indices(descriptor, planes.names)
            codebook.projector_.project_chunk(chunk, plane_indices, projections[descriptor][offset:])
    for descriptor, codebook in codebooks.items():
        words = codebook.assign_words(projections[descriptor])
        word_maps.get_map(descriptor, scale_index)[strip.start : strip.stop] = words.reshape(len(strip), -1)
    if word_maps.points is not None:
        scale_offset = int(word_maps.scale_offsets[scale_index])
        start, end = scale_offset + strip.start * grid_width, scale_offset + strip.stop * grid_width
        points = word_maps.points[-(-start // POINT_STRIDE) : -(-end // POINT_STRIDE)]
        quantize_projections(next(iter(projections.values())), -start % POINT_STRIDE, POINT_STRIDE, points)
