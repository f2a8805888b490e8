"""Applying a user's settings to a preset, and checking its stages against what their trainers require."""

from collections.abc import Mapping, Sequence
from dataclasses import fields, replace
from typing import Any

from ..runtime.errors import SeldetError
from .config import PRESETS, Recipe, to_unique_tuple
from .stages import STAGE_TRAINERS


def apply_overrides(preset: str, overrides: Mapping[str, Any]) -> Recipe:
    """Return the recipe of `preset` with `overrides` applied, or raise `SeldetError` if that is invalid."""
    if preset not in PRESETS:
        raise SeldetError(f"unknown preset {preset!r}; choose from {', '.join(PRESETS)}")
    setting_names = [setting.name for setting in fields(Recipe)]
    if unknown_names := [setting_name for setting_name in overrides if setting_name not in setting_names]:
        raise SeldetError(
            f"unknown setting {unknown_names[0]!r}; the settings are {', '.join(setting_names)}"
        )
    recipe = replace(PRESETS[preset], **{**_infer_stage_settings(PRESETS[preset], overrides), **overrides})
    kinds = get_enabled_kinds(recipe, recipe.stages + recipe.optional)
    for previous_kind, kind in zip((None, *kinds), kinds, strict=False):
        predecessors = STAGE_TRAINERS[kind].required_predecessors
        if predecessors and previous_kind not in predecessors:
            raise SeldetError(
                f"a {kind} stage must follow {' or '.join(predecessors)}, whose results it uses"
            )
    return recipe


def get_enabled_kinds(recipe: Recipe, kinds: Sequence[str]) -> tuple[str, ...]:
    """Return the stage `kinds` that no setting of `recipe` disables."""
    required_settings = {kind: STAGE_TRAINERS[kind].required_setting for kind in kinds}
    return tuple(
        kind
        for kind, setting_name in required_settings.items()
        if setting_name is None or getattr(recipe, setting_name)
    )


def _infer_stage_settings(preset: Recipe, overrides: Mapping[str, Any]) -> dict[str, Any]:
    """Return the changes to `preset` that keep its settings from disabling the stages in `overrides`."""
    stages, optional_stages = (
        to_unique_tuple(overrides.get(list_name, ())) for list_name in ("stages", "optional")
    )
    inferred_settings: dict[str, Any] = {
        "optional": tuple(kind for kind in preset.optional if kind not in stages)
    }
    for kind, trainer in STAGE_TRAINERS.items():
        if (setting_name := trainer.required_setting) is None:
            continue
        if kind in stages + optional_stages:
            if not overrides.get(setting_name, True):
                raise SeldetError(
                    f"{setting_name} is false, but the stages include {kind}; give only one of the two"
                )
            inferred_settings[setting_name] = True
        elif (
            overrides.get(setting_name) and stages and kind not in overrides.get("optional", preset.optional)
        ):
            raise SeldetError(
                f"{setting_name} is true, but the stages {', '.join(stages)} do not include {kind}"
            )
    return inferred_settings
