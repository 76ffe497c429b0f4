"""Finds the points that are visible in a view. docs/visibility.md explains the method.

Each point has an ellipsoid (`splats`). These are rendered (`splatting`) into z-buffers that cover the view (`faces`),
and each point is tested against them (`occlusion`). All margins are relative to the splat sizes, so nothing depends on
the cloud's units, spacing, origin or extent.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from pixpoint.geometry.cells import merge_indices
from pixpoint.geometry.neighbours.neighbourhoods import RADIUS
from pixpoint.geometry.neighbours.tree import Tree, build_tree
from pixpoint.geometry.surfaces.duplicates import find_originals
from pixpoint.geometry.surfaces.splats import NEIGHBOURS, fit_splats
from pixpoint.geometry.surfaces.wide_planes import PLANE_COLUMNS
from pixpoint.geometry.threads import inline_kernel, map_in_threads
from pixpoint.geometry.views.faces import Face, build_faces, find_blocks_in_frustum
from pixpoint.geometry.views.occlusion import filter_occluded_points
from pixpoint.geometry.views.projection import project_rows
from pixpoint.geometry.views.splatting import render_depth
from pixpoint.paging import allocate_zeros
from pixpoint.scene import View

_MAX_SPLAT_RADIUS = 1.5  # distance of its surface from its point, in neighbourhood radii
_NO_SHIFT = np.zeros(3)


@dataclass(frozen=True)
class Correspondences:
    """The points that are visible in one view."""

    point: np.ndarray  # (n,) in the cloud
    row: np.ndarray  # (n,) in the surface's tree, whose order is cache-friendly
    uv: np.ndarray  # (n, 2): column and row in the calibrated image
    distance: np.ndarray  # (n,)

    def subset(self, selection: np.ndarray) -> "Correspondences":
        return Correspondences(self.point[selection], self.row[selection], self.uv[selection], self.distance[selection])


class Surface:
    """The splats and spatial index of a cloud, for visibility queries from any view."""

    def __init__(self, xyz: np.ndarray, origin: np.ndarray = _NO_SHIFT) -> None:
        """`xyz` is relative to the world `origin`. With it, a tile has the same near duplicates as its whole site."""
        self.tree = build_tree(xyz, origin)
        self._originals, self._duplicates = find_originals(self.tree)
        self._splats = fit_splats(self._originals)
        self._planes = allocate_zeros((len(self._splats), PLANE_COLUMNS), np.float32)
        self._margins = allocate_zeros(len(self.tree.box), np.float32)
        _compute_node_margins(self._originals, self._splats, self._margins)

    def get_spacing(self, visible: Correspondences) -> np.ndarray:
        """Return the local point spacing at each visible point; 0 for an outlier."""
        rows = visible.row if self._duplicates is None else self._duplicates.original[visible.row]
        return self._splats[rows, RADIUS] * math.sqrt(math.pi / NEIGHBOURS)

    def find_visible_points(self, view: View, max_distance: float | None = None) -> Correspondences:
        """`max_distance` does not apply to an orthophoto."""
        face_rows = [self._find_face_rows(face) for face in build_faces(view, max_distance)]
        rows = face_rows[0] if len(face_rows) == 1 else merge_indices(np.empty(0, np.int32), *face_rows)
        if self._duplicates is not None:
            rows = self._duplicates.expand_rows(rows)
        rows, uv, distance = project_rows(view, self.tree.xyz, rows)
        return Correspondences(self.tree.order.take(rows), rows, uv, distance)

    def iterate_visible_points(
        self, views: Sequence[View], max_distance: float | None = None
    ) -> Iterator[Correspondences]:
        return map_in_threads(lambda view: self.find_visible_points(view, max_distance), views)

    def _find_face_rows(self, face: Face) -> np.ndarray:
        blocks = find_blocks_in_frustum(self._originals, self._margins, face)
        if not len(blocks):
            return np.empty(0, np.int32)
        z_buffer = render_depth(face, self._originals.xyz, self._splats, blocks)
        return filter_occluded_points(face, self._originals, self._splats, self._planes, blocks, z_buffer)


@inline_kernel
def _compute_node_margins(tree: Tree, splats: np.ndarray, margins: np.ndarray) -> None:
    for node in range(len(margins) - 1, -1, -1):
        if tree.skip[node] > node + 1:
            margins[node] = max(margins[node + 1], margins[tree.skip[node + 1]])
            continue
        for row in range(tree.start[node], tree.stop[node]):
            margins[node] = max(margins[node], _MAX_SPLAT_RADIUS * splats[row, RADIUS])
