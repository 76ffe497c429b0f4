"""Point-pixel correspondences: the points that a view sees, on pixels that hold image data."""

import numpy as np

from pixpoint.formats.images import get_pixel_values, read_invalid_pixels
from pixpoint.geometry.views.visibility import Correspondences, Surface
from pixpoint.scene import View


def find_correspondences(surface: Surface, view: View, max_distance: float | None = None) -> Correspondences:
    """Return the visible points of `view`, without those on nodata or transparent pixels."""
    visible = surface.find_visible_points(view, max_distance)
    is_invalid = read_invalid_pixels(view) if len(visible.point) else None
    if is_invalid is None:
        return visible
    position = visible.uv / np.array([view.camera.width, view.camera.height], np.float32)
    return visible.subset(~get_pixel_values(is_invalid, position))
