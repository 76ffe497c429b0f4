"""The data of the client's page."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pyproj

from pixpoint.formats.clouds.frames import WorkingFrame
from pixpoint.scene import ClassSet
from pixpoint.scoring.estimate import SiteAccuracy
from pixpoint.scoring.held_out import HeldOutPredictions


@dataclass(frozen=True)
class SiteSample:
    """A uniform sample of one site's points, as delivered."""

    name: str
    crs: pyproj.CRS | None
    frame: WorkingFrame
    xyz: np.ndarray  # (n, 3) in the working frame
    given_labels: np.ndarray
    delivered_labels: np.ndarray  # class indices; NO_LABEL for a point of none of the classes
    confidence: np.ndarray


@dataclass(frozen=True)
class LabelResult:
    name: str
    classes: ClassSet
    method: str
    min_confidence: float
    given_counts: np.ndarray  # the user's labelled points per class
    code_counts: Mapping[str, np.ndarray]  # by delivered file: its points per value of `classification`
    held_out: Mapping[str, HeldOutPredictions]  # by method
    accuracy: SiteAccuracy | None
    sites: Sequence[SiteSample]
    has_heights: bool = False

    @property
    def total_code_counts(self) -> np.ndarray:
        return np.sum(list(self.code_counts.values()), axis=0)
