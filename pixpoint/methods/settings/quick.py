"""Settings of the methods that train in seconds, on features that are computed once."""

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt

from pixpoint.methods.settings.image import FrozenDinoSettings
from pixpoint.methods.settings.training import TrainingSettings

POINTS_PER_SAMPLE = 128


class QuickSettings(TrainingSettings):
    before_added = {"ground_features": False}

    steps: PositiveInt = 600
    batch: PositiveInt = 4  # samples of POINTS_PER_SAMPLE points
    rate: PositiveFloat = 6e-3
    weight_decay: NonNegativeFloat = 0.05
    balance: float = Field(0.5, ge=0, le=1)  # 1: every class is sampled equally often; 0: every point
    feature_noise: NonNegativeFloat = 0.3  # standard deviation, on every input
    hidden_width: PositiveInt = 256  # of both hidden layers of an MLP
    pools: tuple[PositiveInt, ...] = (8, 20, 48)  # sides, in voxels, of the cells in which predictions are averaged
    self_training: bool = True  # applies if most points are unlabelled
    ground_features: bool = True  # use the height above the ground surface, and return numbers


class GeometryMlpSettings(QuickSettings):
    def cloud_fields(self) -> frozenset[str]:
        return frozenset({"intensity"})


class DinoProbeSettings(QuickSettings, FrozenDinoSettings):
    views: PositiveInt = 4  # the nearest views of a point that are read


class ProbeFusionSettings(GeometryMlpSettings, DinoProbeSettings):
    pass
