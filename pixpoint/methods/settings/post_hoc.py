"""Settings of the methods that read frozen models' probabilities."""

from typing import Literal

from pydantic import Field, PositiveFloat, PositiveInt, field_validator

from pixpoint.methods.settings.training import LabelFractionSettings, SmoothingSettings, TrainingSettings


class PoolingSettings(SmoothingSettings, LabelFractionSettings):
    views: PositiveInt = 10  # K: the nearest views that are read


class EnsembleSettings(PoolingSettings):
    before_added = {"averaging": "arithmetic", "members": ()}

    averaging: Literal["geometric", "arithmetic"] = "geometric"
    members: tuple[str, ...] = ()  # the methods to combine; empty: the recipe's `point_base` and `base`

    @field_validator("members")
    @classmethod
    def _require_distinct_members(cls, names: tuple[str, ...]) -> tuple[str, ...]:
        if len(names) == 1 or len(set(names)) < len(names):
            raise ValueError("list at least two methods, each once")
        return names


class HybridFusionSettings(EnsembleSettings):
    members: tuple[str, ...] = ("early-fusion", "geometry-mlp", "dino-probe")


class DeepChoiceSettings(TrainingSettings, SmoothingSettings):
    prediction_only = frozenset({"smoothing"})
    before_added = {"balance": 0.0, "camera_dropout": 0.0}

    batch: PositiveInt = 1024
    rate: PositiveFloat = 1e-3
    views: PositiveInt = 10  # K
    inputs: Literal["cues", "scores+cues", "scores+image", "scores+geometry", "scores"] = "scores+cues"
    balance: float = Field(0, ge=0, le=1)  # 1: every class is sampled equally often
    camera_dropout: float = Field(0, ge=0, le=1)  # the probability of dropping each view; a point keeps one


class GatedSettings(TrainingSettings):
    before_added = {"camera_dropout": 0.0}

    steps: PositiveInt = 500
    batch: PositiveInt = 1024
    rate: PositiveFloat = 0.01
    views: PositiveInt = 10
    pools: tuple[PositiveInt, ...] = Field((6, 24, 96), min_length=1)  # sides of the neighbourhoods, in voxels
    rare_boost: float = Field(0.5, ge=0, le=1)  # 1: every class is sampled equally often
    camera_dropout: float = Field(0, ge=0, le=1)  # the probability of dropping each view; a point keeps one
