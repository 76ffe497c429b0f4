"""Settings of the methods that have a 3D backbone."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from pixpoint.errors import make_unknown_name_error
from pixpoint.geometry import multiscale
from pixpoint.methods.settings.components import BACKBONES
from pixpoint.methods.settings.training import NetworkPredictionSettings, TrainingSettings
from pixpoint.models.sparse.layouts import LAYOUTS, Layout

Feature = Literal["one", "height", "altitude", "intensity", "verticality", "shape", "rgb", "multiscale"]
Widths = Annotated[tuple[PositiveInt, ...], Field(min_length=1)]

_UNET = "res16unet34"
_COLUMNS = {"shape": 3, "rgb": 3, "multiscale": multiscale.WIDTH}  # any other feature has one


class SparseSettings(TrainingSettings, NetworkPredictionSettings):
    prediction_only = frozenset(
        {
            "engine",
            "inference",
            "inference_step",
            "full_resolution",
            "tile_points",
            "turns",
            "smoothing",
            "window",
            "prediction_precision",
        }
    )
    before_added = {
        "embedded": False,
        "fine_head": 0,
        "radius_voxels": 50,
        "branch_losses": False,
        "points_per_voxel": None,
        "mix": 0.0,
        "backbone_dropout": 0.0,
        "paste_instances": 0.0,
        "feature_noise": 0.0,
        "turns": 1,
    }

    batch: PositiveInt = 2
    network: str = _UNET  # one of LAYOUTS, or your own backbone
    down_widths: Widths | None = None  # these three replace the network's own
    down_blocks: Widths | None = None
    up_widths: Widths | None = None
    engine: Literal["torch", "minkowski"] = "torch"
    features: tuple[Feature, ...] = Field(("one", "height", "intensity", "verticality"), min_length=1)
    coarsen: float = Field(1, ge=1)  # the network's voxel, in voxels of the protocol
    embedded: bool = False  # a linear layer narrows each voxel's inputs before the first convolution
    fine_head: NonNegativeInt = 0  # the width of a per-point head; 0: none
    backbone_dropout: float = Field(0.0, ge=0, lt=1)  # the probability that the head gets none of a voxel's features
    branch_losses: bool = False  # a point MLP and the image branch get their own losses, and vote
    radius: PositiveFloat | None = None  # of a cylinder, in metres; null: `radius_voxels`
    radius_voxels: PositiveInt = 50  # the same in the network's voxels, which suits a survey of any scale
    balance: float = Field(1, ge=0, le=1)  # 1: classes are equally frequent at cylinder centres
    points_per_voxel: PositiveInt | None = None  # the mean number kept per network voxel in training; null: all
    mix: float = Field(0, ge=0, le=1)  # the probability of merging a pair of cylinders (Mix3D)
    paste_instances: float = Field(0.0, ge=0, le=16)  # instances of rare classes per cylinder
    stretch: float = Field(0.2, ge=0, lt=1)
    noise: NonNegativeFloat = 0.001
    feature_noise: NonNegativeFloat = 0.0  # standard deviation, on the multi-scale features
    colour_dropout: float = Field(0.2, ge=0, le=1)
    inference: Literal["tiles", "cylinders"] = "tiles"
    tile_points: PositiveInt = 1_000_000
    turns: PositiveInt = 1  # the number of test-time augmentations: rotated and mirrored copies
    inference_step: PositiveFloat = 1.0  # metres between cylinders
    full_resolution: bool = True  # False: only one raw point per voxel is scored

    @model_validator(mode="after")
    def _validate_network(self) -> Self:
        if self.network not in LAYOUTS and self.network not in BACKBONES.entries:
            raise ValueError(
                str(make_unknown_name_error("network", self.network, [*LAYOUTS, *BACKBONES.entries])).rstrip(".")
            )
        if not len(self.layout.down) == len(self.layout.blocks) == len(self.layout.up):
            raise ValueError("down_widths, down_blocks and up_widths must be equally long")
        if self.layout.attending and self.engine != "torch":
            raise ValueError(f"the network {self.network} needs engine=torch")
        if self.features.count("multiscale") > 1:
            raise ValueError("features lists multiscale twice")
        return self

    def cloud_fields(self) -> frozenset[str]:
        return frozenset(self.features) & {"intensity", "rgb"}

    @property
    def layout(self) -> Layout:
        """For a user's backbone, this only says how many levels the batch's grid has."""
        named = LAYOUTS.get(self.network, LAYOUTS[_UNET])
        down = self.down_widths or named.down
        blocks = self.down_blocks or named.blocks
        up = self.up_widths or named.up
        return replace(named, stem=down[0], down=down, blocks=blocks, up=up, embedded=self.embedded)

    @property
    def inputs(self) -> int:
        columns = sum(_COLUMNS.get(feature, 1) for feature in self.features)
        if "multiscale" in self.features and "intensity" in self.features:
            columns += multiscale.INTENSITY_WIDTH
        return columns


class PointSettings(SparseSettings):
    point_weights: str | None = None  # a checkpoint to start from: ours, or a state dict of torch-points3d

    def files(self) -> dict[str, list[Path]]:
        return super().files() | ({"point_weights": [Path(self.point_weights)]} if self.point_weights else {})

    @model_validator(mode="after")
    def _reject_colour(self) -> Self:
        if "rgb" in self.features and not isinstance(self, ColourSettings):
            raise ValueError("features includes rgb, which comes from images; use the method res16unet-rgb")
        return self


class TransformerSettings(PointSettings):
    network: str = "point-transformer"


class ColourSettings(PointSettings):
    features: tuple[Feature, ...] = Field(("rgb", "height"), min_length=1)
