"""Converting the contents of an older model file to the current format, one version at a time.

Values are literals: they record what each release did, and must not follow later changes of a constant.
"""

from collections.abc import Callable
from typing import Any

from ..proposals import Ranker, Search
from ..runtime.arrays import Array

type Settings = dict[str, Any]
type MutableArrayGroups = dict[str, dict[str, Array]]


def migrate_model(format_version: int, settings: Settings, groups: MutableArrayGroups) -> Settings:
    """Return `settings` in the current format, and update `groups` in place."""
    for migrate in _MIGRATIONS[format_version - 1 :]:
        settings = migrate(settings, groups)
    return settings


def _migrate_format_1(settings: Settings, groups: MutableArrayGroups) -> Settings:
    """Format 1 named its proposal mode, whose results the tests pin, and had one threshold for all models.

    It has no proposal expansion and no training image size, so it uses tiles only on request.
    """
    search_settings = settings["search"]
    method = Search(search_settings["mode"]).method
    if isinstance(method, Ranker):
        groups["ranker"] = method.to_arrays()
    vocabulary_settings = {
        "version": 1,
        "mapper": settings["mapper"] | {"skipped": 0},
        "descriptors": settings["descriptors"],
    }
    stage_settings = [vocabulary_settings | {"kind": "words", "pyramids": settings["pyramids"]}]
    if "fisher" in groups:
        stage_settings.append(vocabulary_settings | {"kind": "fisher"})
    strategy = None if isinstance(method, Ranker) else method.to_dict()
    return settings | {
        "seldet": "0.1.0",
        "size": search_settings,
        "tiling": {
            "shape": [search_settings["side"]] * 2,
            "overlap": [search_settings["side"] // 3] * 2,
            "above": None,
            "always": False,
            "spectrum": [],
            "spread": [],
        },
        "search": search_settings | {"strategy": strategy, "looks_further": False, "object_size": None},
        "vote": settings["nms"],
        "refinements": 0,
        "stages": stage_settings,
        "thresholds": dict.fromkeys(settings["classes"], 0.6),
    }


def _migrate_format_2(settings: Settings, groups: MutableArrayGroups) -> Settings:
    """Format 2 did not record how much the objects vary in scale, so their size is a proxy for that.

    Objects too large for a size prior and for the tile overlap mean that the photographs were framed on them.
    """
    tiling_settings, search_settings = settings["tiling"], settings["search"]
    is_overlap_clipped = any(
        overlap == side // 2
        for overlap, side in zip(tiling_settings["overlap"], tiling_settings["shape"], strict=True)
    )
    if not tiling_settings["always"] and is_overlap_clipped and search_settings["object_size"] is None:
        tiling_settings = tiling_settings | {"above": None}
    defaults = {"votes_once": False, "suppresses_voters": False, "moves": False, "tone_curve": None}
    return (
        defaults
        | settings
        | {"tiling": tiling_settings, "search": search_settings | {"min_list_length": 2000}}
    )


_MIGRATIONS: list[Callable[[Settings, MutableArrayGroups], Settings]] = [_migrate_format_1, _migrate_format_2]
