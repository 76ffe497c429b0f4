"""Selects each camera's correction: the rig's rotation, its sensor's, its own, or none.

A rotation shared by more images is more precise, so a more specific one replaces it only if it differs significantly.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import Literal

import numpy as np
from scipy.spatial.transform import Rotation

from pixpoint.alignment.point_attributes import PointAttributeRenderer
from pixpoint.alignment.search import RotationEstimate, estimate_rotation, rotate_view
from pixpoint.console import track_progress
from pixpoint.geometry.threads import map_in_threads
from pixpoint.geometry.views.projection import project, to_pixels
from pixpoint.scene import Camera, View

Per = Literal["auto", "rig", "photograph"]
Basis = Literal["rig", "sensor", "photograph"]
_SHARED_VIEWS = 16  # used to estimate a shared rotation
_NEGLIGIBLE_DEGREES = 0.05  # degrees
_IDENTITY = Rotation.identity()


@dataclass(frozen=True)
class Correction:
    view: View  # as it was given
    estimate: RotationEstimate | None = None  # None: the images do not determine it
    basis: Basis = "photograph"

    @property
    def degrees(self) -> float:
        """The estimated rotation error of the given pose."""
        return self.estimate.compute_degrees_from(_IDENTITY) if self.estimate else math.nan

    @property
    def pixels(self) -> float:
        """The estimated error as the median pixel shift over the calibrated image."""
        return _compute_pixel_shift(self.view.camera, self.estimate.rotation) if self.estimate else math.nan

    @property
    def changes(self) -> bool:
        if self.estimate is None:
            return False
        if self.basis == "photograph":
            return _differs_significantly(self.estimate, _IDENTITY)
        return self.degrees > _NEGLIGIBLE_DEGREES + 1.5 * self.estimate.uncertainty

    @property
    def corrected(self) -> View:
        return rotate_view(self.view, self.estimate.rotation) if self.estimate and self.changes else self.view


def find_corrections(renderer: PointAttributeRenderer, views: Sequence[View], per: Per = "auto") -> list[Correction]:
    individual: list[RotationEstimate | None] = [None] * len(views)
    if per != "rig":
        estimates = map_in_threads(lambda view: estimate_rotation(renderer, [view]) if view.image else None, views)
        individual = list(track_progress(estimates, "Aligning", len(views)))
    corrections = [Correction(view) for view in views]
    if per != "photograph":
        _assign_shared_rotation(renderer, corrections, individual, list(range(len(views))), "rig")
        sensors = _group_by_sensor(views)
        for members in sensors if len(sensors) > 1 else []:
            _assign_shared_rotation(renderer, corrections, individual, members, "sensor")
    for index, estimate in enumerate(individual):
        inherited = corrections[index].estimate
        if estimate and (inherited is None or _differs_significantly(estimate, inherited.rotation)):
            corrections[index] = Correction(views[index], estimate)
    return corrections


def describe_errors(corrections: Sequence[Correction]) -> str:
    """Format the range of the estimated errors and their median uncertainty."""
    ordered = sorted((correction for correction in corrections if correction.estimate), key=lambda c: c.degrees)
    smallest, largest = (f"{c.degrees:.2f}° ({c.pixels:.1f} px)" for c in (ordered[0], ordered[-1]))
    uncertainty = np.median([c.estimate.uncertainty for c in ordered if c.estimate])
    return (
        f"{largest if smallest == largest else f'{smallest} to {largest}'}, give or take {max(uncertainty, 0.01):.2f}°"
    )


def _assign_shared_rotation(
    renderer: PointAttributeRenderer,
    corrections: list[Correction],
    individual: list[RotationEstimate | None],
    members: list[int],
    basis: Basis,
) -> None:
    """Assign one rotation to `members` if most agree on it and it differs from the one they inherited."""
    votes = [estimate for index in members if (estimate := individual[index])]
    is_inconsistent = votes and not any(
        _has_majority(votes, vote.rotation) for vote in select_evenly(votes, _SHARED_VIEWS)
    )
    if is_inconsistent or (len(members) < 2 and votes):
        return
    estimated = [index for index in members if individual[index]]
    chosen = estimated if len(estimated) >= _SHARED_VIEWS else members
    image_views = [corrections[index].view for index in chosen if corrections[index].view.image]
    estimate = estimate_rotation(renderer, _select_covering_views(renderer, image_views))
    if estimate is None or not _has_majority(votes, estimate.rotation):
        return
    inherited = corrections[members[0]].estimate
    if inherited is None or _differs_significantly(estimate, inherited.rotation):
        for index in members:
            corrections[index] = Correction(corrections[index].view, estimate, basis)


def _differs_significantly(estimate: RotationEstimate, rotation: Rotation) -> bool:
    """The threshold is 3 standard errors, since many images are tested."""
    return estimate.compute_degrees_from(rotation) > _NEGLIGIBLE_DEGREES + 3 * estimate.uncertainty


def _has_majority(votes: Sequence[RotationEstimate], rotation: Rotation) -> bool:
    return not votes or 2 * sum(not _differs_significantly(vote, rotation) for vote in votes) > len(votes)


def _select_covering_views(renderer: PointAttributeRenderer, views: Sequence[View]) -> list[View]:
    """Select evenly among the views that see many points. A tile is seen by few of a site's cameras."""
    if len(views) <= _SHARED_VIEWS:
        return list(views)
    candidates = select_evenly(views, 20 * _SHARED_VIEWS)
    counts = np.array([len(visible.row) for visible in renderer.surface.iterate_visible_points(candidates)])
    return select_evenly([candidates[index] for index in np.flatnonzero(counts >= counts.max() / 10)], _SHARED_VIEWS)


def select_evenly[T](items: Sequence[T], count: int) -> list[T]:
    return [items[index] for index in np.unique(np.linspace(0, len(items) - 1, min(count, len(items))).astype(int))]


def _group_by_sensor(views: Sequence[View]) -> list[list[int]]:
    """Group view indices by directory and lens, or by directory and image size if most lenses are unique."""
    lenses_are_shared = 2 * len({view.camera for view in views}) <= len(views)
    sensors = defaultdict(list)
    for index, view in enumerate(views):
        lens = view.camera if lenses_are_shared else (view.camera.width, view.camera.height)
        sensors[PurePosixPath(view.name).parent, lens].append(index)
    return list(sensors.values())


def sample_rays(camera: Camera) -> np.ndarray:
    """Return (n, 3) unit vectors in the camera frame, distributed over the image."""
    half_diagonal = math.hypot(camera.width / camera.fx, camera.height / camera.fy) / 2
    rng = np.random.default_rng(0)
    cosine = rng.uniform(math.cos(min(1.2 * half_diagonal, math.pi)), 1, 3000)
    azimuth = rng.uniform(0, math.tau, len(cosine))
    sine = np.sqrt(1 - cosine**2)
    rays = np.column_stack([sine * np.cos(azimuth), sine * np.sin(azimuth), cosine])
    return rays[project(View("", camera, np.eye(3), np.zeros(3)), rays)[1]]


def _compute_pixel_shift(camera: Camera, rotation: Rotation) -> float:
    rays = sample_rays(camera)
    shifts = to_pixels(camera, rotation.apply(rays)) - to_pixels(camera, rays)
    return float(np.nanmedian(np.linalg.norm(shifts, axis=1)))
