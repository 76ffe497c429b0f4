"""The baseline: a NumPy z-buffer with a 9 x 9 minimum filter over the whole cloud, as GridNet-HD's baseline has it."""

import numpy as np
from scipy.ndimage import minimum_filter


def find_visible_points(xyz, view, max_distance=np.inf, tolerance=1.0):
    camera = view.camera
    q = (xyz - view.centre) @ view.rotation.T
    rows = np.flatnonzero(q[:, 2] > 0)
    q = q[rows]
    u, v = camera.fx * q[:, 0] / q[:, 2] + camera.cx, camera.fy * q[:, 1] / q[:, 2] + camera.cy
    inside = (u >= 0) & (u < camera.width) & (v >= 0) & (v < camera.height)
    rows = rows[inside]
    q = q[inside]
    u = u[inside]
    v = v[inside]
    pixel = (v.astype(int), u.astype(int))
    depth = np.full((camera.height, camera.width), np.inf)
    np.minimum.at(depth, pixel, q[:, 2])
    seen = (q[:, 2] - minimum_filter(depth, 9)[pixel] <= tolerance) & (np.einsum("ij,ij->i", q, q) <= max_distance**2)
    return rows[seen], np.column_stack([u[seen], v[seen]])
