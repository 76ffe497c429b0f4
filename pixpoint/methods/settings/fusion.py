"""Settings of the methods that train on points and images together."""

from typing import Annotated, Self

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveInt, model_validator

from pixpoint.methods.settings.image import Decoder, DecoderSettings, EncoderSettings, FrozenDinoSettings
from pixpoint.methods.settings.sparse import SparseSettings

LevelWidths = Annotated[tuple[NonNegativeInt, ...], Field(min_length=1, max_length=5)]


class FusionSettings(SparseSettings):
    views: PositiveInt = 4  # the nearest views of a point that are read; with crops, only in predicting tiles
    pose_noise: NonNegativeFloat = 0.0  # standard deviation about each camera axis, in degrees
    camera_dropout: float = Field(0.0, ge=0, le=1)  # the probability of dropping each view, and of dropping all


class CropFusionSettings(FusionSettings, EncoderSettings):
    min_crop: PositiveInt = 128  # crops double from this side, up to `crop`, until they contain a view's points
    pixel_budget: PositiveInt = 1 << 20  # per cylinder


class FeatureFusionSettings(CropFusionSettings):
    # Of the pooled features of the encoder's last levels; 0 skips one. Null: the last four, at full width.
    level_widths: LevelWidths | None = (32, 32, 64, 128, 256)
    bilinear: bool = True
    fused_stem: PositiveInt | None = 128  # the width of the backbone's first layer; null: its own
    recompute: bool = False  # run the encoder again in the backward pass, to save memory

    @model_validator(mode="after")
    def _require_positive_width(self) -> Self:
        if self.level_widths is not None and not any(self.level_widths):
            raise ValueError("level_widths needs a width above 0")
        return self


class LateFusionSettings(CropFusionSettings, DecoderSettings):
    decoder: Decoder = "unet"
    from_trained: bool = False  # start from the recipe's trained res16unet and its 2D method of this decoder


class DistillationSettings(SparseSettings, FrozenDinoSettings):
    distillation_weight: NonNegativeFloat = 1.0
    unlabelled_ratio: float = Field(0.5, ge=0, le=16)  # additional cylinders without labels, per labelled one

    @model_validator(mode="after")
    def _reject_colour(self) -> Self:
        if "rgb" in self.features:
            raise ValueError("features includes rgb, which comes from images, but distillation predicts without them")
        return self


class DinoSettings(FusionSettings, FrozenDinoSettings):
    dino_width: PositiveInt = 32  # of the lifted features
    camera_dropout: float = Field(0.2, ge=0, le=1)
    tile_points: PositiveInt = 400_000
