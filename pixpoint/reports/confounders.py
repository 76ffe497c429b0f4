"""The confounding settings of two rows, and the rows that score below the baseline."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from pixpoint.reports.glossary import IMAGES
from pixpoint.reports.scores import RowKey, SplitScores
from pixpoint.store.runs import Row

BASELINE = "geometry-mlp"
Settings = Mapping[str, Any]

# A setting that is neither here nor in _NO_EFFECT has the category "other".
SETTING_CATEGORIES = {
    "encoder": ("encoder", "weights", "encoder_widths", "frozen_encoder", "dino_depth", "dino_antialias"),
    "resolution": ("image_side", "dino_side", "crop"),
    "backbone": (
        "network", "down_widths", "down_blocks", "up_widths", "coarsen", "fine_head", "hidden_width", "fused_stem",
        "embedded",
    ),
    "inputs": ("features", "views"),
    "loss": ("loss", "branch_losses"),
    "balancing": ("balance", "rare_boost", "rare_weight"),
    "augmentations": (
        "colour_jitter", "zoom", "stretch", "noise", "mix", "feature_noise", "pose_noise", "camera_dropout",
        "points_per_voxel", "mirror", "turns", "paste_instances",
    ),
    "budget": ("steps", "batch", "accumulate", "devices", "label_fraction"),
}  # fmt: skip
_NO_EFFECT = {"engine", "recompute", "tile_points", "window", "loaders"}
_CATEGORY_BY_SETTING = {name: category for category, names in SETTING_CATEGORIES.items() for name in names}
_ALIASES = {"dino": "encoder", "dino_weights": "weights"}  # of the methods that take only a DINOv2
# These differ even if only one of two rows has them, unless they are switched off there.
_OPTIONAL_SETTINGS = (*SETTING_CATEGORIES["balancing"], "camera_dropout", "pose_noise", "mix")
IMAGE_MODEL, POINT_MODEL, HEAD = "image model", "3D model", "head"


class SettingDifference(NamedTuple):
    category: str
    setting: str
    first: str
    second: str


def _format_setting(value: object) -> str:
    if isinstance(value, list):
        return "/".join(map(_format_setting, value))
    return f"{value:g}" if isinstance(value, float) else str(value).replace("None", "none")


def get_component_settings(row: Row) -> dict[str, Settings]:
    """Return the settings of a row's image model and 3D model. A fusion network is both."""
    components: dict[str, Settings] = {}
    settings = _get_effective_settings(row.settings)
    if "encoder" in settings:
        components[IMAGE_MODEL] = settings
    if "network" in settings or row.paradigm in ("3D only", "fusion"):
        built_in_network = "MLP" if "hidden_width" in settings else f"that of {row.method}"
        components[POINT_MODEL] = {"network": built_in_network, **settings}
    if not components:
        components[HEAD] = settings
    for role, component in (("base", IMAGE_MODEL), ("point_base", POINT_MODEL)):
        if role in row.bases:
            components[component] = _get_effective_settings(row.bases[role].settings)
    return components


def _get_effective_settings(settings: Settings) -> Settings:
    """Resolve _ALIASES, and drop the settings that have no effect."""
    effective = {_ALIASES.get(name, name): value for name, value in settings.items()}
    is_dino = "dinov2" in str(effective.get("encoder"))
    if "encoder" in effective and effective.get("frozen_encoder") is None:
        # By default only a pretrained DINOv2 is frozen. A method that takes no other encoder always freezes it.
        effective["frozen_encoder"] = "dino" in settings or (is_dino and effective.get("weights") != "random")
    unused = set(_NO_EFFECT)
    if not is_dino:
        unused |= {"dino_side", "dino_depth", "dino_antialias"}
    if "ohem" not in str(effective.get("loss")):
        unused |= {"ohem_threshold", "ohem_keep"}
    if effective.get("schedule") != "step":
        unused.add("milestones")
    return {name: value for name, value in effective.items() if name not in unused}


def find_setting_differences(first: Row, second: Row) -> list[SettingDifference]:
    """Compare the components that both rows have or, if they have none in common, their primary ones."""
    rows = get_component_settings(first), get_component_settings(second)
    pairs = [[row[component] for row in rows] for component in rows[0] if component in rows[1]]
    pairs = pairs or [[row.get(IMAGE_MODEL) or row.get(POINT_MODEL) or row[HEAD] for row in rows]]
    values = [(name, a[name], b[name]) for a, b in pairs for name in a if name in b and a[name] != b[name]]
    for name in _OPTIONAL_SETTINGS:
        first_values, second_values = ([s[name] for s in row.values() if name in s] for row in rows)
        if not (first_values and second_values) and any(first_values + second_values):
            values.append((name, max(first_values, default=None), max(second_values, default=None)))
    return sorted(
        {
            SettingDifference(_CATEGORY_BY_SETTING.get(name, "other"), name, _format_setting(a), _format_setting(b))
            for name, a, b in values
        }
    )


def describe_confounders(first: Row, second: Row) -> str:
    if not (first.model and second.model):
        return "Another tool's settings are not known."
    by_category: dict[str, list[str]] = {}
    for category, setting, first_value, second_value in find_setting_differences(first, second):
        by_category.setdefault(category, []).append(f"{setting} {first_value} against {second_value}")
    text = "; ".join(f"{category} ({', '.join(differences)})" for category, differences in by_category.items())
    return f"The rows also differ in {text}." if text else "The rows agree in every setting that both have."


def find_baseline(scores: SplitScores, compared: RowKey | None = None) -> RowKey | None:
    """Return the row of BASELINE that is no variant, or else its best variant, with no more labels than `compared`."""
    fractions = {key: scores.get_row(key).settings.get("label_fraction", 1) for key in scores.ranked}
    max_fraction = fractions[compared] if compared else 1
    candidates = (key for key in scores.ranked if key[0] == BASELINE and fractions[key] <= max_fraction)
    return min(candidates, key=lambda key: bool(key[1]), default=None)


def find_undertrained_rows(scores: SplitScores) -> dict[RowKey, str]:
    """Return the trained rows that score below the baseline, with the scope: "seen" for an image-only row."""
    undertrained = {}
    for key in (key for key in scores.ranked if key[0] != BASELINE):
        baseline = find_baseline(scores, key)
        is_trained = any("steps" in settings for settings in get_component_settings(scores.get_row(key)).values())
        scope = "seen" if scores.get_modality(key) == IMAGES else "all"
        if (
            baseline
            and is_trained
            and round(scores.get_mean(key, scope), 1) < round(scores.get_mean(baseline, scope), 1)
        ):
            undertrained[key] = scope
    return undertrained
