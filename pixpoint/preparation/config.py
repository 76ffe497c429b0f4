"""The settings with which all scenes of a run are prepared."""

from dataclasses import dataclass

from pixpoint.scene import ClassSet


@dataclass(frozen=True)
class PreparationConfig:
    classes: ClassSet
    pixel_classes: ClassSet
    voxel: float
    max_distance: float
    block: float
    intensity: tuple[float, float] | None = None  # mean and deviation to which intensity is rescaled
    world_grid: bool = True  # False: grids start at each cloud's centre, as for the models of format 1
    excludes_outliers: bool = True  # False: noise points enter heights and intensity, as for the models of 0.1.0
    ground_surface: bool = True  # False: `height` is from `quartile_heights`, as for the models of 0.1.0
