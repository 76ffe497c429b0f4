"""Diagnoses why the cameras and the cloud are not registered to each other."""

from collections.abc import Sequence

import numpy as np
from numpy.linalg import norm

from pixpoint.datasets.camera_heights import OFFSET_REMEDY, sample_points
from pixpoint.datasets.units import UNIT_LENGTHS
from pixpoint.geometry.regions import compute_extent
from pixpoint.geometry.views.projection import compute_camera_distances, project
from pixpoint.scene import View


def explain_unseen_cloud(xyz: np.ndarray, views: Sequence[View], max_distance: float | None) -> str:
    """Return the most likely reason why `views` see few or none of the points `xyz`."""
    sample, centres = sample_points(xyz), np.array([view.centre for view in views])
    cloud, rig = np.median(sample, axis=0), np.median(centres, axis=0)
    size, rig_size = float(norm(compute_extent(sample))), float(norm(compute_extent(centres)))
    extents = (
        f"The cloud is around {_format_point(cloud)} and {size:.4g} across; "
        f"the cameras are around {_format_point(rig)} and {rig_size:.4g} across."
    )
    separation = norm((cloud - rig)[:2])
    if separation > 3 * max(size, rig_size) or max(size, rig_size) > 80 * min(size, rig_size or size):
        for unit, length in reversed(UNIT_LENGTHS.items()):
            for source, metric, scaled, radius in (("cloud", rig, cloud, size), ("cameras", cloud, rig, size / length)):
                if length != 1 and norm(metric / length - scaled) < 2 * radius and norm(scaled) > 10 * radius:
                    return f"The units differ: the {source} may be in {unit}, and the other in metres. {extents}"
        if norm(cloud[1::-1] - rig[:2]) < 3 * size < separation:
            return f"Easting and northing seem to be swapped in one of the two. {extents}"
        return (
            f"The cameras and the cloud are in different coordinate frames or units. {extents} "
            "If the cloud's CRS is missing or wrong, give it with --crs, or 'crs' in dataset.yaml."
        )
    if rig[2] < np.quantile(sample[:, 2], 0.01):
        return f"The cameras lie below the cloud. Give minus the geoid height {OFFSET_REMEDY}. {extents}"
    # max_distance does not apply to orthophotos.
    perspective = [view for view in views[:: max(1, len(views) // 200)] if view.camera.projection != "orthographic"]
    ranges = [compute_camera_distances(view, sample[project(view, sample)[1]]) for view in perspective]
    distances = np.concatenate([[], *ranges])
    if max_distance and len(distances) and np.quantile(distances, 0.01) > max_distance:
        nearest = distances.min()
        return f"The points in view are {nearest:.4g} or more away, beyond the maximum distance of {max_distance:g}."
    return f"The cameras look away from the cloud: the poses may be inverted, or in another frame or units. {extents}"


def _format_point(point: np.ndarray) -> str:
    return f"({point[0]:.1f}, {point[1]:.1f}, {point[2]:.1f})"
