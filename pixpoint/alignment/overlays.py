"""Draws the cloud's edges on an image, under the given pose and the corrected one."""

import numpy as np
from PIL import Image, ImageDraw, ImageFont
from scipy.ndimage import distance_transform_edt, gaussian_filter, gaussian_gradient_magnitude

from pixpoint.alignment.corrections import Correction
from pixpoint.alignment.point_attributes import PointAttributeRenderer
from pixpoint.formats.images import get_pixel_indices, read_image
from pixpoint.scene import View

_MIN_SIDE, _MAX_SIDE = 640, 1400
_CAPTION_HEIGHT = 32
_EDGE_FRACTION = 0.07  # of the pixels that the cloud covers
_EDGE_COLOUR = np.array([255, 0, 200])


def draw_comparison(renderer: PointAttributeRenderer, correction: Correction) -> Image.Image:
    image = Image.fromarray(read_image(correction.view, _MAX_SIDE))
    scale = max(1.0, _MIN_SIDE / max(image.size))
    image = image.resize((round(image.width * scale), round(image.height * scale)))
    if correction.estimate is None:
        result = "the data cannot tell"
    else:
        result = f"off by {correction.degrees:.2f}° ({correction.pixels:.1f} px)"
    panels = [
        (f"Before: {result}. The cloud's outlines are in pink.", correction.view),
        ("After" if correction.changes else "After: unchanged", correction.corrected),
    ]
    height = _CAPTION_HEIGHT + image.height
    page = Image.new("RGB", (image.width, 2 * height), "white")
    for index, (caption, view) in enumerate(panels):
        ImageDraw.Draw(page).text((8, index * height + 6), caption, "black", font=ImageFont.load_default(18))
        overlay = _draw_edges(np.asarray(image), renderer, view)
        page.paste(Image.fromarray(overlay), (0, index * height + _CAPTION_HEIGHT))
    return page


def _draw_edges(image: np.ndarray, renderer: PointAttributeRenderer, view: View) -> np.ndarray:
    """Mark the pixels where the point attributes have the largest gradient."""
    points, shape = renderer.render_view(view), image.shape[:2]
    if not len(points.uv):
        return image
    columns, rows = get_pixel_indices(points.uv / (view.camera.width, view.camera.height), shape).T
    point_index = np.full(shape, -1)
    point_index[rows, columns] = np.arange(len(rows))
    distance, nearest = distance_transform_edt(point_index < 0, return_indices=True)
    point_index = point_index[tuple(nearest)]
    covered = distance <= 1 + 2 * np.median(distance[distance < max(shape) / 100])
    gradient = np.sum(
        [gaussian_gradient_magnitude(attribute[point_index], 2.5) ** 2 for attribute in points.attributes.T], axis=0
    )
    is_edge = (
        covered & (gradient > 1.15 * gaussian_filter(gradient, 3)) & (gradient > np.quantile(gradient[covered], 0.5))
    )
    threshold = np.quantile(np.where(is_edge, gradient, 0)[covered], 1 - _EDGE_FRACTION)
    overlay = is_edge & (gradient > threshold)
    return np.where(overlay[..., None], 0.3 * image + 0.7 * _EDGE_COLOUR, image).astype(np.uint8)
