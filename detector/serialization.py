"""The model file: HDF5 with JSON settings and groups of plain arrays, so that loading runs no code.

Every key is a literal, here or in a stage's `get_state`, so renaming a field changes no file. A constant that
determines a saved model's output is covered by a stored version: a stage's and its extractor's by
`Stage.version`, the ranker's by its own, and all others by `FORMAT_VERSION`. Changing one needs a new version
and a step in `migrations.py`. The tests pin the detections of each released format.
"""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from ..imaging.io.tone_mapping import ToneCurve
from ..proposals import Ranker, Search, Strategy
from ..runtime.arrays import Array
from ..runtime.checksummed_hdf5 import read_checksummed_hdf5, write_checksummed_hdf5
from ..runtime.errors import SeldetError
from ..runtime.files import PathLike
from .cascade import Cascade
from .inference import Pipeline
from .migrations import MutableArrayGroups, Settings, migrate_model
from .postprocessing import PostProcessor
from .resizing import WorkingSize
from .stages import STAGE_TYPES, AnyStage, ArrayGroups, StageState
from .tile_layout import TileLayout

FORMAT_VERSION = 3
_FILE_TITLE = "seldet model"
_PRETRAINED_DIRECTORY = Path(__file__).with_name("models")


def resolve_model_path(name_or_path: PathLike) -> Path:
    """Return the file `name_or_path` if it exists, else the pretrained model of that name if there is one."""
    pretrained_paths = {path.stem: path for path in _PRETRAINED_DIRECTORY.glob("*.h5")}
    return (
        Path(name_or_path)
        if Path(name_or_path).is_file()
        else pretrained_paths.get(str(name_or_path), Path(name_or_path))
    )


def encode_model(
    pipeline: Pipeline, layout: TileLayout, curve: ToneCurve | None
) -> tuple[Settings, ArrayGroups]:
    """Return the settings and arrays that determine a model's detections."""
    search, method, post_processor = pipeline.search, pipeline.search.method, pipeline.post_processor
    weights = {"ranking": post_processor.ranking_weights, "calibration": post_processor.calibration_weights}
    if post_processor.platt_scaling is not None:
        weights["platt_scaling"] = post_processor.platt_scaling
    groups: dict[str, Mapping[str, Array]] = {"rescorer": weights}
    if isinstance(method, Ranker):
        groups["ranker"] = method.to_arrays()
    stage_settings = []
    for stage in pipeline.cascade.stages:
        state = stage.get_state()
        stage_settings.append({"kind": stage.kind, "version": stage.version} | state.settings)
        groups |= state.groups
    settings = {
        "classes": pipeline.classes,
        "tone_curve": curve
        and {"values": curve.values, "levels": curve.levels, "relative": curve.is_relative},
        "size": {"side": pipeline.working_size.side, "zoom": pipeline.working_size.zoom},
        "tiling": {
            "shape": layout.shape,
            "overlap": layout.overlap,
            "above": layout.max_untiled_side,
            "always": layout.is_trained_on_tiles,
            "spectrum": layout.spectrum_mean,
            "spread": layout.spectrum_std,
        },
        "search": {
            "looks_further": pipeline.expands_proposals,
            "strategy": None if isinstance(method, Ranker) else method.to_dict(),
            "boxes": search.max_boxes,
            "min_side": search.min_side,
            "object_size": search.object_size,
            "min_list_length": search.min_list_length,
        },
        "stages": stage_settings,
        "nms": post_processor.nms_iou,
        "rescore": post_processor.uses_voting,
        "vote": post_processor.vote_iou,
        "votes_once": post_processor.votes_once,
        "suppresses_voters": post_processor.suppresses_voters,
        "refinements": pipeline.cascade.refinement_count,
        "moves": post_processor.uses_regressed_boxes,
        "thresholds": dict(pipeline.thresholds),
    }
    return settings, groups


def write_model(
    path: PathLike,
    pipeline: Pipeline,
    layout: TileLayout,
    curve: ToneCurve | None,
    training_record: Mapping[str, Any],
    seldet_version: str,
) -> None:
    settings, groups = encode_model(pipeline, layout, curve)
    arrays = {
        f"{group_name}/{array_name}": array
        for group_name, group_arrays in groups.items()
        for array_name, array in group_arrays.items()
    }
    settings_json = json.dumps(settings | {"seldet": seldet_version, "training": training_record})
    arrays |= {"format_version": np.array(FORMAT_VERSION), "settings": np.array(settings_json.encode())}
    write_checksummed_hdf5(path, _FILE_TITLE, arrays)


def read_model(path: PathLike) -> tuple[Pipeline, TileLayout, ToneCurve | None, Mapping[str, Any], str]:
    """Return the arguments that `write_model` was given after `path`, from a file of any released format."""
    arrays = read_checksummed_hdf5(resolve_model_path(path), _FILE_TITLE)
    format_version = int(arrays.pop("format_version"))
    if format_version > FORMAT_VERSION:
        raise SeldetError(
            f"{path}: model format {format_version} is newer than format {FORMAT_VERSION}; upgrade seldet"
        )
    settings = json.loads(arrays.pop("settings").item())
    groups: MutableArrayGroups = {}
    for array_path, array in arrays.items():
        group_name, array_name = array_path.split("/")
        groups.setdefault(group_name, {})[array_name] = array
    settings = migrate_model(format_version, settings, groups)

    tiling_settings, curve_settings = settings["tiling"], settings["tone_curve"]
    layout = TileLayout(
        shape=tuple(tiling_settings["shape"]),
        overlap=tuple(tiling_settings["overlap"]),
        max_untiled_side=tiling_settings["above"],
        is_trained_on_tiles=tiling_settings["always"],
        spectrum_mean=tuple(tiling_settings["spectrum"]),
        spectrum_std=tuple(tiling_settings["spread"]),
    )
    tone_curve = curve_settings and ToneCurve(
        tuple(curve_settings["values"]), tuple(curve_settings["levels"]), curve_settings["relative"]
    )
    return (
        _decode_pipeline(path, settings, groups),
        layout,
        tone_curve,
        settings["training"],
        settings["seldet"],
    )


def _decode_pipeline(path: PathLike, settings: Settings, groups: ArrayGroups) -> Pipeline:
    search_settings, weights = settings["search"], groups["rescorer"]
    stages = [_decode_stage(path, stage_settings, groups) for stage_settings in settings["stages"]]
    return Pipeline(
        classes=tuple(settings["classes"]),
        working_size=WorkingSize(settings["size"]["side"], settings["size"]["zoom"]),
        search=Search(
            Ranker.from_arrays(groups["ranker"])
            if "ranker" in groups
            else Strategy.from_dict(search_settings["strategy"]),
            max_boxes=search_settings["boxes"],
            max_side=None,
            min_side=search_settings["min_side"],
            object_size=search_settings["object_size"],
            min_list_length=search_settings["min_list_length"],
        ),
        expands_proposals=search_settings["looks_further"],
        cascade=Cascade.from_stages(stages, settings["nms"], settings["rescore"], settings["refinements"]),
        post_processor=PostProcessor(
            nms_iou=settings["nms"],
            vote_iou=settings["vote"],
            uses_voting=settings["rescore"],
            votes_once=settings["votes_once"],
            uses_regressed_boxes=settings["moves"],
            ranking_weights=weights["ranking"],
            calibration_weights=weights["calibration"],
            platt_scaling=weights.get("platt_scaling"),
            suppresses_voters=settings["suppresses_voters"],
        ),
        thresholds=settings["thresholds"],
    )


def _decode_stage(path: PathLike, settings: Settings, groups: ArrayGroups) -> AnyStage:
    stage_type = STAGE_TYPES.get(settings["kind"])
    if stage_type is None or stage_type.version != settings["version"]:
        description = f"a {settings['kind']} stage of version {settings['version']}"
        raise SeldetError(f"{path}: has {description}, which this seldet does not support; upgrade seldet")
    return stage_type.from_state(StageState(settings, groups))
