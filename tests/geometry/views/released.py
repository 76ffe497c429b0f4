"""Replays the point-pixel pairs that the first release found in the surveys of the stored format 1 runs.

The stored labels depend on those pairs. Replaying them restricts the tests of stored models to weights, settings and
inputs; visibility is tested against exact rays. Each file holds, per image, the visible points in the camera frame.
"""

from pathlib import Path

import numpy as np
from scipy.spatial import cKDTree

from pixpoint.geometry.views.projection import project_rows, to_camera
from pixpoint.geometry.views.visibility import Correspondences, Surface


def replay_correspondences(monkeypatch, survey):
    """`survey` is "store" or "methods", the subdirectory of tests/ that holds it."""
    recorded = dict(np.load(Path(__file__).with_name(f"released-{survey}.npz")))

    def find_visible_points(surface, view, max_distance=None):
        distances = cKDTree(recorded[view.name]).query(to_camera(view, surface.tree.xyz))[0]
        rows, uv, distance = project_rows(view, surface.tree.xyz, np.flatnonzero(distances < 1e-4).astype(np.int32))
        return Correspondences(surface.tree.order[rows], rows, uv, distance)

    monkeypatch.setattr(Surface, "find_visible_points", find_visible_points)
