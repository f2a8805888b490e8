"""The configuration of a selective search: colour spaces, segmentation thresholds and similarity weights."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import product
from typing import Any, Literal

from ..imaging.colour import check_colour_space
from ..runtime.errors import SeldetError
from .histograms import TEXTURE_QUANTIZERS


@dataclass(frozen=True)
class Similarity:
    """The weights of the terms in the similarity of two adjacent regions.

    The `grouping` module gives each term's formula. Weights are non-negative, and at least one is positive.

    Parameters
    ----------
    colour, texture, size, fill : float
        Weights of the papers' four terms.
    border, compactness, extent : float
        Weights of the three terms that seldet adds.
    """

    colour: float = 0
    texture: float = 0
    size: float = 0
    fill: float = 0
    border: float = 0
    compactness: float = 0
    extent: float = 0

    def __post_init__(self) -> None:
        weights = self.weights
        if not all(0 <= weight < math.inf for weight in weights) or not any(weights):
            raise SeldetError(f"similarity weights must be finite, at least 0 and not all 0, got {weights}")

    @property
    def weights(self) -> tuple[float, ...]:
        """The seven weights, in parameter order."""
        return self.colour, self.texture, self.size, self.fill, self.border, self.compactness, self.extent

    def to_dict(self) -> dict[str, float]:
        """Serialize the weights. The keys are part of the file formats."""
        return {
            "colour": self.colour,
            "texture": self.texture,
            "size": self.size,
            "fill": self.fill,
            "border": self.border,
            "compactness": self.compactness,
            "extent": self.extent,
        }

    @classmethod
    def from_dict(cls, values: Mapping[str, float]) -> Similarity:
        """Deserialize the result of `to_dict`."""
        return cls(
            colour=values["colour"],
            texture=values["texture"],
            size=values["size"],
            fill=values["fill"],
            border=values["border"],
            compactness=values["compactness"],
            extent=values["extent"],
        )


@dataclass(frozen=True)
class Grouping:
    """The parameters of one hierarchy.

    Parameters
    ----------
    colour_space : str
        Colour space in which the image is segmented.
    k : float
        Segmentation threshold, which is also the minimum region size in pixels.
    similarity : Similarity
        Weights of the similarity by which regions are merged.
    shrink : float
        Factor by which the image's height and width are downscaled first; at least 1.
    """

    colour_space: str
    k: float
    similarity: Similarity
    shrink: float = 1

    def __post_init__(self) -> None:
        check_colour_space(self.colour_space)
        if not 0 < self.k < math.inf:
            raise SeldetError(f"k must be finite and positive, got {self.k}")
        if not 1 <= self.shrink < math.inf:
            raise SeldetError(f"shrink must be finite and at least 1, got {self.shrink}")

    def to_dict(self) -> dict[str, Any]:
        """Serialize the parameters. The keys are part of the file formats."""
        return {
            "colour_space": self.colour_space,
            "k": self.k,
            "similarity": self.similarity.to_dict(),
            "shrink": self.shrink,
        }

    @classmethod
    def from_dict(cls, values: Mapping[str, Any]) -> Grouping:
        """Deserialize the result of `to_dict`."""
        return cls(
            colour_space=values["colour_space"],
            k=values["k"],
            similarity=Similarity.from_dict(values["similarity"]),
            shrink=values["shrink"],
        )


@dataclass(frozen=True)
class Strategy:
    """The hierarchies to build, and how to filter and order their boxes.

    Parameters
    ----------
    groupings : tuple of Grouping
        One for each hierarchy.
    texture : {"derivatives", "orientations"}
        Texture descriptor: that of the IJCV paper or that of the ICCV paper.
    order : {"position", "colour_space"}
        "position" sorts the boxes of all hierarchies by position in the hierarchy × a random number.
        "colour_space" sorts by colour space first.
    min_side : int
        Boxes with a side shorter than this, in pixels, are discarded.
    grid : int
        Deduplication step in pixels. A box is discarded if its coordinates round to the same multiples of
        `grid` as those of an earlier box.
    """

    groupings: tuple[Grouping, ...]
    texture: str = "derivatives"
    order: Literal["position", "colour_space"] = "position"
    min_side: int = 10
    grid: int = 1

    def __post_init__(self) -> None:
        if not self.groupings:
            raise SeldetError("a strategy requires at least one colour space, threshold and similarity")
        if self.texture not in TEXTURE_QUANTIZERS:
            raise SeldetError(f"texture must be one of {', '.join(TEXTURE_QUANTIZERS)}, got {self.texture!r}")
        if self.order not in ("position", "colour_space"):
            raise SeldetError(f"order must be one of position, colour_space, got {self.order!r}")
        if self.min_side < 0:
            raise SeldetError(f"min_side must be at least 0, got {self.min_side}")
        if self.grid < 1:
            raise SeldetError(f"grid must be at least 1, got {self.grid}")

    @classmethod
    def combine(
        cls,
        colour_spaces: Iterable[str],
        thresholds: Iterable[float],
        similarities: Iterable[Similarity],
        **options: Any,
    ) -> Strategy:
        """Create a strategy from the Cartesian product of three parameter lists.

        Parameters
        ----------
        colour_spaces : iterable of str
        thresholds : iterable of float
            Values of the segmentation threshold `k`.
        similarities : iterable of Similarity
        **options
            The other parameters of `Strategy`.

        Returns
        -------
        Strategy
            With one grouping for each combination.

        Examples
        --------
        >>> len(Strategy.combine(["hsv", "lab"], [50, 100], [Similarity(colour=2, size=1)]).groupings)
        4
        """
        combinations = product(colour_spaces, thresholds, similarities)
        return cls(tuple(Grouping(*combination) for combination in combinations), **options)

    def to_dict(self) -> dict[str, Any]:
        """Serialize the strategy.

        Returns
        -------
        dict
            JSON-serializable. The keys are stored in model files and ranker files, and must not change.
        """
        return {
            "groupings": [grouping.to_dict() for grouping in self.groupings],
            "texture": self.texture,
            "order": self.order,
            "min_side": self.min_side,
            "grid": self.grid,
        }

    @classmethod
    def from_dict(cls, values: Mapping[str, Any]) -> Strategy:
        """Deserialize a strategy.

        Parameters
        ----------
        values : mapping
            The result of `to_dict`.

        Returns
        -------
        Strategy
        """
        return cls(
            groupings=tuple(Grouping.from_dict(grouping) for grouping in values["groupings"]),
            texture=values["texture"],
            order=values["order"],
            min_side=values["min_side"],
            grid=values["grid"],
        )


_COLOUR_TEXTURE_SIZE_FILL = Similarity(colour=1, texture=1, size=1, fill=1)
_TEXTURE_SIZE_FILL = Similarity(texture=1, size=1, fill=1)

STRATEGIES = {
    "paper": Strategy.combine(
        ["rgb", "opponent", "normalised_rgb", "hue"],
        [100, 200],
        [Similarity(texture=1, size=1)],
        texture="orientations",
        order="colour_space",
    ),
    "single": Strategy.combine(["hsv"], [100], [_COLOUR_TEXTURE_SIZE_FILL]),
    "fast": Strategy.combine(
        ["hsv", "lab"], [50, 100], [_COLOUR_TEXTURE_SIZE_FILL, _TEXTURE_SIZE_FILL], min_side=12, grid=7
    ),
    "quality": Strategy.combine(
        ["hsv", "lab", "rgi", "hue", "intensity"],
        [50, 100, 150, 300],
        [_COLOUR_TEXTURE_SIZE_FILL, _TEXTURE_SIZE_FILL, Similarity(fill=1), Similarity(size=1)],
        min_side=12,
        grid=7,
    ),
}
