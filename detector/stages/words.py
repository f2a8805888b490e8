"""The paper's stage: spatial pyramids of visual words, and one intersection-kernel SVM per class."""

from typing import Self

import numpy as np

from ...features import Codebook, Pyramid, Sampling, WordMapper
from ...features.bag_of_words.histograms import LEVEL_BITS, LEVEL_COUNT, QUANTIZATION_LEVELS
from ...features.extractors import PyramidExtractor, Vocabulary
from ...features.image_context import ImageContext
from ...runtime.arrays import Float32Array, Float64Array
from .stage import Stage, StageState, resize_attribution_map
from .tables import ScoreTables


class WordStage(Stage[PyramidExtractor, ScoreTables]):
    """Intersection-kernel SVMs on bag-of-words histograms. See `Stage` for the methods."""

    kind = "words"
    version = 1
    batch_size = 768

    def compute_attribution(
        self, image_context: ImageContext, box: Float64Array, class_index: int
    ) -> Float32Array:
        """Divide each bin's score among its descriptors: an additive kernel's margin is a sum over bins."""
        encoder, tables = self.extractor.encoder, self.scorer
        word_maps = self.extractor.compute_feature_maps(image_context)
        histograms = encoder.transform(word_maps, box[None])
        attribution, cell_index = np.zeros(image_context.shape, np.float32), 0
        for pyramid in encoder.pyramids:
            scale_indices, cell_boxes = pyramid.locate_cells(word_maps, box[None])
            word_map = word_maps.get_map(pyramid.descriptor, scale_indices[0])
            descriptor_scores = np.zeros(word_map.shape, np.float32)
            for x0, y0, x1, y1 in np.maximum(cell_boxes[0], 0):
                codes = histograms.codes[histograms.offsets[cell_index] : histograms.offsets[cell_index + 1]]
                word_scores = np.zeros(encoder.words)
                word_scores[codes >> LEVEL_BITS] = (
                    tables.slopes[cell_index, codes, class_index] * QUANTIZATION_LEVELS[codes % LEVEL_COUNT]
                )
                cell_words = word_map[y0:y1, x0:x1]
                word_counts = np.bincount(cell_words.ravel(), minlength=encoder.words)
                descriptor_scores[y0:y1, x0:x1] += (
                    word_scores[cell_words] / word_counts[cell_words] * tables.scales[cell_index, class_index]
                )
                cell_index += 1
            attribution += resize_attribution_map(descriptor_scores, image_context.shape)
        return attribution

    def get_state(self) -> StageState:
        settings, groups = serialize_vocabulary(self.extractor.vocabulary)
        settings["pyramids"] = [
            {
                "descriptor": pyramid.descriptor,
                "levels": pyramid.levels,
                "span": pyramid.span,
                "margin": pyramid.margin,
                "weight": pyramid.weight,
            }
            for pyramid in self.extractor.pyramids
        ]
        return StageState(settings, {**groups, "tables": self.scorer.to_arrays()})

    @classmethod
    def from_state(cls, state: StageState) -> Self:
        pyramids = tuple(
            Pyramid(
                pyramid_spec["descriptor"],
                pyramid_spec["levels"],
                pyramid_spec["span"],
                pyramid_spec["margin"],
                pyramid_spec["weight"],
            )
            for pyramid_spec in state.settings["pyramids"]
        )
        tables = ScoreTables.from_arrays(state.groups["tables"])
        return cls(PyramidExtractor(deserialize_vocabulary(state), pyramids), tables)


def serialize_vocabulary(vocabulary: Vocabulary) -> StageState:
    """Return the part of a stage's state that describes `vocabulary`: one group per codebook."""
    mapper, sampling = vocabulary.mapper, vocabulary.mapper.sampling
    mapper_settings = {
        "sampling": {"stride": sampling.stride, "cell": sampling.cell, "blur": sampling.blur},
        "root": mapper.root,
        "smallest": mapper.min_side,
        "with_points": mapper.with_points,
        "skipped": mapper.skipped_scale_count,
    }
    groups = {
        f"codebook_{descriptor}": codebook.to_arrays()
        for descriptor, codebook in vocabulary.codebooks.items()
    }
    return StageState({"mapper": mapper_settings, "descriptors": list(vocabulary.codebooks)}, groups)


def deserialize_vocabulary(state: StageState) -> Vocabulary:
    """Invert `serialize_vocabulary`."""
    mapper_settings = state.settings["mapper"]
    sampling_settings = mapper_settings["sampling"]
    mapper = WordMapper(
        Sampling(sampling_settings["stride"], sampling_settings["cell"], sampling_settings["blur"]),
        mapper_settings["root"],
        mapper_settings["smallest"],
        mapper_settings["with_points"],
        mapper_settings["skipped"],
    )
    codebooks = {
        descriptor: Codebook.from_arrays(dict(state.groups[f"codebook_{descriptor}"]))
        for descriptor in state.settings["descriptors"]
    }
    return Vocabulary(mapper, codebooks)
