"""Detects that two clouds are in different units of length, where their files do not state both.

Point spacing alone cannot tell feet from a sparser scan, nor height variation alone from a site with taller objects.
Another unit changes both by the same factor, and map coordinates too.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import permutations
from typing import Self

import numpy as np

from pixpoint.console import log_once
from pixpoint.errors import InputError
from pixpoint.geometry.cells import compute_columns, compute_group_starts, find_unique_cells, sort_rows_by_group
from pixpoint.geometry.regions import compute_extent

UNIT_LENGTHS = {"metres": 1.0, "feet": 0.3048, "centimetres": 0.01, "millimetres": 0.001}  # in metres
_SIDE_EXPONENTS = np.arange(-8, 21)  # Columns have sides of 2 ** exponent units.
_SAMPLE_SIZE = 30_000
_MIN_PAIR_COUNT = 200
_MIN_POINTS_PER_COLUMN = 8  # of the sample, to estimate the spacing
_COMPARED_SIDES = (32, 64, 128)  # in point spacings of the reference
# The largest errors of (spacing, relief) that fit a unit: another site from a like sensor, or a like site from another.
_TOLERANCES = np.log([(1.4, 2.5), (2.3, 1.15)])
_MIN_RELIEF_IMPROVEMENT = math.log(1.2)
_MIN_MAP_COORDINATE = 50_000  # The centres of clouds in local frames tell nothing about their units.
_CENTRE_TOLERANCE = 0.02  # relative, of each coordinate


@dataclass(frozen=True)
class ScaleProfile:
    """Lengths that describe a cloud, in its own unit."""

    point_count: int
    centre: list[float]  # x and y
    spacing: float  # in plan
    relief: list[float]  # per side in _SIDE_EXPONENTS: the mean height difference of two points in one column

    @classmethod
    def measure(cls, xyz: np.ndarray) -> Self | None:
        """Return None if the cloud has too few points. Pairs of points make `relief` independent of the density."""
        rng = np.random.default_rng(0)
        sample = rng.permutation(xyz[np.sort(rng.choice(len(xyz), min(len(xyz), _SAMPLE_SIZE), replace=False))])
        width = compute_extent(sample)[:2].max()
        spacing, relief = None, {}
        for exponent in _SIDE_EXPONENTS[(2 * width >= 2.0**_SIDE_EXPONENTS) & (width / 4096 <= 2.0**_SIDE_EXPONENTS)]:
            side = 2.0**exponent
            first, column = find_unique_cells(compute_columns(sample, side))
            start = compute_group_starts(column, len(first))
            order = sort_rows_by_group(column, start)
            differences = np.abs(np.diff(sample[order, 2]))[np.diff(column[order]) == 0]
            if len(differences) >= _MIN_PAIR_COUNT:
                relief[exponent] = np.minimum(differences, np.quantile(differences, 0.99)).mean()
            neighbour_count = np.median(np.diff(start)[column]) - 1
            if spacing is None and neighbour_count >= _MIN_POINTS_PER_COLUMN:
                spacing = side / math.sqrt(neighbour_count * len(xyz) / len(sample))
        if spacing is None or not relief:
            return None
        relief_by_side = np.interp(_SIDE_EXPONENTS, list(relief), list(relief.values()))
        return cls(len(xyz), np.median(sample[:, :2], axis=0).tolist(), spacing, relief_by_side.tolist())

    @classmethod
    def pool(cls, profiles: Sequence[Self | None]) -> Self | None:
        measured = [profile for profile in profiles if profile]
        if not measured:
            return None
        counts = [profile.point_count for profile in measured]
        spacing = np.exp(np.average(np.log([profile.spacing for profile in measured]), weights=counts))
        relief = np.average([profile.relief for profile in measured], axis=0, weights=counts)
        return cls(sum(counts), measured[0].centre, float(spacing), relief.tolist())

    def compute_relief_error(self, reference: Self, factor: float) -> float:
        """Return the log ratio of this relief to that of `reference`, if all lengths here are `factor` times larger."""
        exponents = np.log2(np.multiply(_COMPARED_SIDES, reference.spacing))
        expected = np.interp(exponents, _SIDE_EXPONENTS, reference.relief)
        actual = np.interp(exponents + math.log2(factor), _SIDE_EXPONENTS, self.relief) / factor
        return float(np.log(actual / expected).mean()) if actual.all() and expected.all() else math.inf

    def is_at_location(self, reference: Self, factor: float) -> bool:
        """Whether the map coordinates here are `factor` times those of `reference`."""
        is_on_map = np.abs([self.centre, reference.centre]).min() > _MIN_MAP_COORDINATE
        return bool(is_on_map and np.allclose(self.centre, np.multiply(reference.centre, factor), _CENTRE_TOLERANCE))


def require_same_unit(
    name: str,
    profile: ScaleProfile | None,
    unit: float | None,
    reference_name: str,
    reference: ScaleProfile | None,
    reference_unit: float | None,
    remedy: str,
) -> None:
    """Raise InputError if the clouds seem to differ in unit, and warn if only their spacing suggests it."""
    if profile is None or reference is None or (unit and reference_unit) or profile.is_at_location(reference, 1):
        return
    if evidence := find_unit_mismatch(profile, unit, reference, reference_unit):
        raise InputError(f"{name} seems to be in another unit than {reference_name}: {evidence}. {remedy}")
    ratio = profile.spacing / reference.spacing
    if abs(math.log(ratio)) > _TOLERANCES[:, 0].max():
        log_once(
            f"Warning: the point spacing of {name} is {ratio:.2g} times that of {reference_name}, so their units may "
            f"differ. {remedy}"
        )


def find_unit_mismatch(
    profile: ScaleProfile, unit: float | None, reference: ScaleProfile, reference_unit: float | None
) -> str | None:
    """Return a clause that describes the mismatch, or None. A unit is a length in metres, or None if it is unknown."""
    max_relief_error = abs(profile.compute_relief_error(reference, 1)) - _MIN_RELIEF_IMPROVEMENT
    candidates = []
    for (name, length), (reference_name, reference_length) in permutations(UNIT_LENGTHS.items(), 2):
        if not np.allclose([length, reference_length], [unit or length, reference_unit or reference_length], 1e-4):
            continue
        factor = reference_length / length
        example = f"{factor:.4g} times as large, like {name} against {reference_name}"
        if profile.is_at_location(reference, factor):
            return f"its coordinates are {example}"
        errors = np.abs(
            [math.log(profile.spacing / reference.spacing / factor), profile.compute_relief_error(reference, factor)]
        )
        # No density explains a factor of 100, so the sites may then differ more.
        extra_tolerance = max(abs(math.log(factor)) - math.log(10), 0) * 0.7
        if (errors < _TOLERANCES + extra_tolerance).all(axis=1).any() and errors[1] < max_relief_error:
            candidates.append((errors.sum(), f"both its point spacing and its heights are about {example}"))
    return min(candidates)[1] if candidates else None
