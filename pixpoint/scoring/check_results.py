"""The results of `check`."""

from dataclasses import dataclass, field

import numpy as np


@dataclass(frozen=True)
class SceneSummary:
    name: str
    split: str
    points: int
    photographs: int
    coverage: float
    views_per_seen_point: float
    mask_agreement: float | None


@dataclass(frozen=True)
class Overlay:
    name: str
    photograph: np.ndarray
    position: np.ndarray
    labels: np.ndarray


@dataclass
class CheckResults:
    classes: list[str]
    counts: dict[str, np.ndarray] = field(default_factory=dict)  # labelled points per class, by split
    scenes: list[SceneSummary] = field(default_factory=list)
    overlays: list[Overlay] = field(default_factory=list)
    missing_data: list[str] = field(default_factory=list)  # the parts of a public dataset that were not downloaded
    remarks: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
