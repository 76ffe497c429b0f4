"""Renders the direction and attributes of each point that is visible in a view."""

from dataclasses import dataclass

import numpy as np

from pixpoint.datasets.correspondences import find_correspondences
from pixpoint.geometry.neighbours.neighbourhoods import COLUMNS, NORMAL, compute_shape_features, fit_ellipsoids
from pixpoint.geometry.neighbours.search import map_neighbourhoods
from pixpoint.geometry.views.projection import to_camera
from pixpoint.geometry.views.visibility import Surface
from pixpoint.paging import allocate_zeros, subsample_evenly
from pixpoint.scene import Cloud, View

_NEIGHBOURS = 16
_MAX_POINTS = 250_000  # of one view
# Each attribute is divided by a difference that would be clearly visible in an image.
_LOG_DISTANCE_STEP = 0.1
_NORMAL_STEP = 0.5
_ROUGHNESS_STEP = 0.2
_INTENSITY_STEP = 0.5  # standard deviations
_COLOUR_STEP = 12.0


@dataclass(frozen=True)
class RenderedPoints:
    view: View
    uv: np.ndarray  # (n, 2)
    rays: np.ndarray  # (n, 3) unit vectors in the camera's frame
    attributes: np.ndarray  # (n, attributes)


class PointAttributeRenderer:
    """A cloud with the attributes that can correlate with an image: depth, normal, roughness, intensity and colour."""

    def __init__(self, cloud: Cloud) -> None:
        self.cloud = cloud
        self.surface = Surface(cloud.xyz)
        tree = self.surface.tree
        self._shapes = allocate_zeros((len(cloud), 4), np.float32)  # the normal and the roughness, in the tree's order
        self._intensity_spread = (
            0.0 if cloud.intensity is None else float(subsample_evenly(cloud.intensity, 100_000).std())
        )

        def fit_chunk(first: int, neighbours: np.ndarray) -> None:
            ellipsoids = np.empty((len(neighbours), COLUMNS), np.float32)
            fit_ellipsoids(tree.xyz, first, neighbours, ellipsoids)
            self._shapes[first : first + len(neighbours), :3] = ellipsoids[:, NORMAL : NORMAL + 3]
            self._shapes[first : first + len(neighbours), 3] = compute_shape_features(ellipsoids)[:, 2]

        map_neighbourhoods(tree, _NEIGHBOURS, fit_chunk)

    def render_view(self, view: View) -> RenderedPoints:
        visible = find_correspondences(self.surface, view)
        kept = np.flatnonzero(visible.distance > 0)
        visible = visible.subset(kept[:: len(kept) // _MAX_POINTS + 1])
        rays = to_camera(view, self.surface.tree.xyz[visible.row]) / visible.distance[:, None]
        shapes = self._shapes[visible.row]
        normals = shapes[:, :3] @ view.rotation.T
        normals[(normals * rays).sum(axis=1) > 0] *= -1  # toward the camera
        attributes = [
            np.log(visible.distance) / _LOG_DISTANCE_STEP,
            normals / _NORMAL_STEP,
            shapes[:, 3] / _ROUGHNESS_STEP,
        ]
        if self.cloud.intensity is not None and self._intensity_spread > 0:
            attributes.append(self.cloud.intensity[visible.point] / (_INTENSITY_STEP * self._intensity_spread))
        if self.cloud.rgb is not None:
            attributes.append(self.cloud.rgb[visible.point] / _COLOUR_STEP)
        return RenderedPoints(view, visible.uv, rays, np.nan_to_num(np.column_stack(attributes)))
