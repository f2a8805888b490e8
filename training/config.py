"""Training settings. A preset is a frozen `Recipe`, any field of which can be overridden."""

import math
from dataclasses import dataclass, field, fields, replace
from typing import Any

import numpy as np

from ..detector.resizing import WorkingSize
from ..detector.stages import STAGE_TYPES
from ..features import Pyramid, Sampling, WordMapper
from ..features.bag_of_words.codebook import MAX_WORDS
from ..features.sift.descriptors import get_plane_names
from ..proposals import MODES
from ..runtime.errors import SeldetError

_MAX_WORKING_SIDE = 4000
_MAX_BOX_SPAN = 160  # pixels: a larger box is encoded at a coarser scale, which bounds its cost


def _define_setting(
    default: Any, help_text: str, minimum: float = -math.inf, maximum: float = math.inf
) -> Any:
    return field(default=default, metadata={"help": help_text, "range": (minimum, maximum)})


def _to_python_scalar(value: Any) -> Any:
    return value.item() if isinstance(value, np.generic) else value


def to_unique_tuple(value: Any) -> tuple[Any, ...]:
    """Return the distinct items of a list setting, which may be given as a single item."""
    items = (value,) if isinstance(value, str | int | np.generic) else value
    return tuple(dict.fromkeys(map(_to_python_scalar, items)))


@dataclass(frozen=True)
class Recipe:
    """The settings that determine a model. The defaults are the `default` preset.

    Each field is a keyword argument of `seldet.train` and an option of `seldet train`, whose `--help`
    describes it. An invalid value raises `SeldetError`.
    """

    classes: tuple[str, ...] = _define_setting((), "the classes to train on; by default all")

    stages: tuple[str, ...] = _define_setting(
        ("words", "fisher", "word-typicality", "templates"),
        f"the stages, in order: any of {', '.join(STAGE_TYPES)}",
    )
    optional: tuple[str, ...] = _define_setting(
        (), "further stages, enabled only if they raise the cross-validated mAP"
    )

    proposals: str = _define_setting("ranked", "the selective search mode")
    boxes: int = _define_setting(600, "proposals scored in an image that is not crowded; 0 means all", 0)
    side: int = _define_setting(500, "the longer side of the working image, in pixels", 16, _MAX_WORKING_SIDE)
    zoom: float = _define_setting(4.0, "the maximum upscaling factor for a small image", 1e-3, 16)
    adapt: bool = _define_setting(
        True,
        "fit the proposal sizes, and any of side, boxes, nms and refine that is not given, to the objects; "
        "handle crowds, large-area images and images of more than 8 bits",
    )

    descriptors: tuple[str, ...] = _define_setting(
        ("sift", "opponent", "colour"), "any of sift, opponent, rgb and colour"
    )
    stride: int = _define_setting(2, "the descriptor sampling stride, in pixels", 1, 32)
    cell: int = _define_setting(3, "the side of each of a descriptor's 4 × 4 cells, in pixels", 1, 32)
    root: bool = _define_setting(True, "use RootSIFT")
    words: int = _define_setting(MAX_WORDS, "the codebook size for each descriptor", 1, MAX_WORDS)
    ready_words: bool = _define_setting(True, "use the pretrained codebooks if they fit the images")
    levels: tuple[int, ...] = _define_setting((1, 2, 4), "cells per side at each spatial pyramid level")
    context: bool = _define_setting(True, "add pyramids over the context around a box")
    second_scale: bool = _define_setting(True, "encode a box at two scales that depend on its size")

    C: float = _define_setting(10.0, "the SVM's regularisation parameter", 1e-6, 1e6)
    mirror: bool = _define_setting(True, "augment with horizontal flips")
    near_misses: int = _define_setting(8, "initial negatives per object; 0 means all", 0)
    rounds: int = _define_setting(2, "rounds of hard-negative mining", 0, 20)
    mined: int = _define_setting(2, "hard negatives per image, class and round", 1)
    mining_overlap: float = _define_setting(
        0.3,
        "the maximum IoU of a hard negative with an object; 0 mines only images without the class",
        0,
        0.5,
    )

    fisher: bool = _define_setting(
        True, "rescore the top candidates with Fisher vectors of the first descriptor"
    )
    refine: int = _define_setting(
        1, "box refinement iterations; unless given, 0 where no object is small", 0, 10
    )
    rescore: bool = _define_setting(True, "use geometry and context features, and box voting")
    nms: float = _define_setting(0.45, "the IoU threshold of non-maximum suppression", 0, 1)
    vote: float = _define_setting(
        0.45, "the IoU threshold of box voting; with vote_once, nms also applies", 0, 1
    )
    vote_once: bool = _define_setting(
        True, "let a box vote for one detection only, and use neighbour features"
    )
    calibration_images: int = _define_setting(2500, "the maximum number of images for score calibration", 1)
    memory: float = _define_setting(5.0, "the memory budget for training examples, in gigabytes", 1e-6)

    def __post_init__(self) -> None:
        for setting in fields(self):
            value, (minimum, maximum) = getattr(self, setting.name), setting.metadata["range"]
            if isinstance(setting.default, tuple):
                object.__setattr__(self, setting.name, to_unique_tuple(value))
                continue
            object.__setattr__(self, setting.name, value := _to_python_scalar(value))
            if not isinstance(value, (int, float) if setting.type is float else type(setting.default)):
                raise SeldetError(
                    f"{setting.name} must be of type {type(setting.default).__name__}, got {value!r}"
                )
            if not isinstance(value, str) and not minimum <= value <= maximum:
                range_text = (
                    f"at least {minimum:g}" if maximum == math.inf else f"from {minimum:g} to {maximum:g}"
                )
                raise SeldetError(f"{setting.name} must be {range_text}, got {value}")
        if self.proposals not in MODES:
            raise SeldetError(f"unknown proposal mode {self.proposals!r}; choose from {', '.join(MODES)}")
        stage_kinds = self.stages + self.optional
        if not self.stages or len(set(stage_kinds) & set(STAGE_TYPES)) < len(stage_kinds):
            raise SeldetError(
                f"stages must be some of {', '.join(STAGE_TYPES)}, each once, got {stage_kinds}"
            )
        if not get_plane_names(self.descriptors):
            raise SeldetError("descriptors must name at least one descriptor")
        self.build_pyramids()

    def get_working_size(self) -> WorkingSize:
        return WorkingSize(self.side, self.zoom)

    def build_word_mapper(self) -> WordMapper:
        min_span = min((pyramid.span for pyramid in self.build_pyramids() if pyramid.span), default=0)
        # Blur in proportion to the cell, by VLFeat's ratio, so that descriptors are comparable across sizes.
        sampling = Sampling(self.stride, self.cell, self.cell / 6)
        return WordMapper(
            sampling, self.root, min_span, self.fisher, skipped_scale_count=int(self.second_scale)
        )

    def build_pyramids(self) -> tuple[Pyramid, ...]:
        """The additional pyramids use the first two descriptors, by default the two SIFT variants."""
        first_descriptor, second_descriptor = (self.descriptors * 2)[:2]
        span = _MAX_BOX_SPAN if self.second_scale else 0
        pyramids = [Pyramid(descriptor, self.levels, span) for descriptor in self.descriptors]
        if self.second_scale:
            pyramids.append(Pyramid(first_descriptor, self.levels, span=80, weight=0.7))
        if self.context:
            pyramids[0] = replace(pyramids[0], margin=0.1)  # includes the object's outline
            pyramids += [
                Pyramid(first_descriptor, (4,), span=80, margin=0.5),
                Pyramid(second_descriptor, (3,), span=56, margin=1.0),
            ]
        return tuple(pyramids)


PRESETS = {
    "default": Recipe(),
    "paper": Recipe(
        stages=("words", "fisher"),
        proposals="paper",
        boxes=0,
        zoom=1.0,
        adapt=False,
        descriptors=("sift", "opponent", "rgb"),
        stride=1,
        cell=4,
        root=False,
        ready_words=False,
        levels=(1, 2, 3, 4),
        context=False,
        second_scale=False,
        mirror=False,
        near_misses=0,
        rounds=2,
        mined=1,
        mining_overlap=0.0,
        fisher=False,
        refine=0,
        rescore=False,
        nms=0.3,
        calibration_images=300,
        memory=6.0,
    ),
    "deep": Recipe(
        stages=("network", "patch-typicality"),
        optional=("words", "fisher"),
        refine=0,
        vote=0.6,
        vote_once=False,
        calibration_images=600,
        memory=2.0,
    ),
}
