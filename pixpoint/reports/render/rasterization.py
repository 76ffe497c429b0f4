"""Draws labels on an image and on a cloud, and composes such images into one figure."""

import base64
import io
import math
from collections.abc import Mapping, Sequence

import numpy as np
from PIL import Image, ImageDraw, ImageOps

from pixpoint.geometry.views.label_rasterization import rasterize_labels
from pixpoint.reports.render import fonts
from pixpoint.reports.render.blocks import Legend
from pixpoint.reports.render.colours import UNLABELLED, to_hex
from pixpoint.scene import NO_LABEL

OUTCOMES = {"right": (186, 194, 204), "wrong": (228, 38, 20), "unlabelled": UNLABELLED}
ERROR_LEGEND = [(name, to_hex(colour)) for name, colour in OUTCOMES.items()]
_MAX_DOT_SIZE = 7  # pixels


def resize_to_width(image: np.ndarray, width: int) -> np.ndarray:
    size = width, max(1, image.shape[0] * width // image.shape[1])
    return np.asarray(Image.fromarray(image).resize(size, Image.Resampling.LANCZOS))


def crop_to_size(image: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """Scale and centre-crop `image` to `size`, which is (width, height)."""
    return np.asarray(ImageOps.fit(Image.fromarray(image), size, Image.Resampling.LANCZOS))


class ImageOverlay:
    """Draws points on an image. With `cover` 1 the dots about touch; less leaves the image visible."""

    def __init__(self, image: np.ndarray, position: np.ndarray, cover: float = 1.0) -> None:
        """`position` is (N, 2), as fractions of the image's width and height."""
        self.image = image
        self._size = image.shape[1], image.shape[0]
        self._uv = position.astype(np.float32) * self._size
        self._radii = cover * np.minimum(0.8 * _estimate_spacing(self._uv, 40), max(self._size) / 130)

    def draw(self, labels: np.ndarray, colours: np.ndarray) -> np.ndarray:
        """`colours` is (256, 3), by label."""
        mask = rasterize_labels(self._uv, self._radii, labels, self._size)
        blended = self.image // 4 + (0.75 * colours).astype(np.uint8)[mask]
        return np.where((mask != NO_LABEL)[..., None], blended, self.image)


class CloudRenderer:
    """An orthographic view of a cloud, with its long axis horizontal. A `pitch` of 90° looks straight down."""

    def __init__(
        self, xyz: np.ndarray, width: int = 720, pitch: float = 90, height: int | None = None, reach: float = math.inf
    ) -> None:
        """`xyz` is (N, 3). Without a `height`, the cloud's shape sets it.

        `reach` crops the sparse periphery of a scan, in interquartile ranges from the centre: 1 just contains a
        uniform cloud.
        """
        self._centre = np.median(xyz, axis=0)
        self._axes = _compute_view_axes(xyz - self._centre, math.radians(pitch))
        projected = (xyz - self._centre) @ self._axes.T  # right, down, forward
        low, lower, upper, high = np.quantile(projected[:, :2], [0.002, 0.25, 0.75, 0.998], axis=0)
        half = reach * np.maximum(upper - lower, 1e-6)
        low = np.maximum(low, (lower + upper) / 2 - half)
        high = np.minimum(high, (lower + upper) / 2 + half)
        sides = 1.06 * np.maximum(high - low, 1e-6)
        if height is None:
            height = int(np.clip(width * sides[1] / sides[0], width // 8, width))
        self.size = width, height
        self.scale = float(min(width / sides[0], height / sides[1]))  # pixels per metre
        self._view_centre = (low + high) / 2
        self._point_index = _rasterize_point_indices(self.pixels(xyz), projected[:, 2], self.size)
        self._shading = _compute_eye_dome_lighting(np.append(projected[:, 2] * self.scale, np.nan)[self._point_index])

    def pixels(self, xyz: np.ndarray) -> np.ndarray:
        """Return the (N, 2) column and row of each point."""
        return ((xyz - self._centre) @ self._axes[:2].T - self._view_centre) * self.scale + np.divide(self.size, 2)

    def draw(self, colours: np.ndarray) -> np.ndarray:
        """Return a (height, width, 4) image from (N, 3) colours. The background is transparent."""
        shaded = (colours[self._point_index] * self._shading[..., None]).astype(np.uint8)
        opaque = np.dstack([shaded, np.full(self._point_index.shape, 255, np.uint8)])
        return np.where((self._point_index >= 0)[..., None], opaque, np.uint8(0))


def _compute_view_axes(xyz: np.ndarray, pitch: float) -> np.ndarray:
    """Return the right, down and forward axes as rows. A top view keeps the map's axes, or rotates them by 90°."""
    if math.isclose(pitch, math.pi / 2):
        low, high = np.quantile(xyz[:, :2], [0.01, 0.99], axis=0)
        yaw = 0.0 if 1.5 * (high - low)[0] >= (high - low)[1] else math.pi / 2
    else:
        longest = np.linalg.eigh(xyz[:, :2].T @ xyz[:, :2])[1][:, -1]
        yaw = math.atan2(longest[1], longest[0]) % math.pi + 0.35  # the offset shows two sides of each object
    right = np.array([math.cos(yaw), math.sin(yaw), 0])
    forward = np.array([-math.sin(yaw) * math.cos(pitch), math.cos(yaw) * math.cos(pitch), -math.sin(pitch)])
    return np.array([right, np.cross(forward, right), forward])


def _estimate_spacing(uv: np.ndarray, side: int) -> np.ndarray:
    """Return each point's spacing in pixels, from the point count of its grid cell of `side` pixels."""
    cells = np.floor(np.clip(uv, -side, 1e5) / side).astype(np.int64)
    _, cell, counts = np.unique(cells[:, 0] * 100_003 + cells[:, 1], return_inverse=True, return_counts=True)
    return side / np.sqrt(counts[cell])


def _rasterize_point_indices(uv: np.ndarray, depth: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """Return (height, width): the index of the nearest point whose dot covers each pixel, or -1."""
    width, height = size
    back_to_front = np.argsort(-depth, kind="stable")
    spacing = np.median(_estimate_spacing(uv, 16))
    dot_size = int(np.clip(round(2.2 * spacing), 2, _MAX_DOT_SIZE))  # the spacing is uneven, and counts occluded points
    columns, rows = np.floor(uv[back_to_front] - dot_size / 2 + 0.5).astype(np.int64).T
    rank = np.full(height * width, -1)
    for row_offset, column_offset in np.ndindex(dot_size, dot_size):
        row, column = rows + row_offset, columns + column_offset
        inside = np.flatnonzero((row >= 0) & (row < height) & (column >= 0) & (column < width))
        np.maximum.at(rank, row[inside] * width + column[inside], inside)
    return np.append(back_to_front, -1)[rank].reshape(height, width)


def _compute_eye_dome_lighting(depth: np.ndarray) -> np.ndarray:
    """Boucheny's eye-dome lighting: a pixel is darker the further it is behind its neighbours, in pixels."""
    padded = np.pad(depth, 2, constant_values=np.nan)
    neighbours = (padded[:-4, 2:-2], padded[4:, 2:-2], padded[2:-2, :-4], padded[2:-2, 4:])
    behind = sum(np.nan_to_num(np.clip(depth - other, 0, 12)) for other in neighbours)
    return (0.5 + 0.5 * np.exp(-behind / 16)).astype(np.float32)


def classify_outcomes(truth: np.ndarray, predicted: np.ndarray) -> np.ndarray:
    """Return (N,) indices into OUTCOMES."""
    return np.where(truth == NO_LABEL, 2, truth != predicted).astype(np.uint8)


def get_error_colours(truth: np.ndarray, predicted: np.ndarray) -> np.ndarray:
    return np.array(list(OUTCOMES.values()), np.uint8)[classify_outcomes(truth, predicted)]


def encode_data_uri(pixels: np.ndarray) -> str:
    buffer = io.BytesIO()
    Image.fromarray(pixels).save(buffer, "WEBP", quality=80, method=1)
    return f"data:image/webp;base64,{base64.b64encode(buffer.getvalue()).decode()}"


def compose_image_grid(
    images: Mapping[str, np.ndarray], legend: Legend, columns: int, placeholders: Mapping[str, str]
) -> Image.Image:
    """Arrange images of one size in a grid on white, each above its caption, with the legend underneath."""
    height, width = next(iter(images.values())).shape[:2]
    total_width = columns * width
    size = max(13, total_width // (75 if columns > 1 else 60))  # about 7 pt across a paper's page
    gap, line = size // 2, 2 * size
    rows = math.ceil(len(images) / columns)
    names = [fonts.to_renderable_text(name, placeholders.get(name, "")) for name, _ in legend]
    positions = _wrap_items([2.6 * size + fonts.load_font(name, size).getlength(name) for name in names], total_width)
    top = rows * (height + line)
    legend_lines = positions[-1][1] + 1 if positions else 0
    page = Image.new("RGB", (total_width + (columns - 1) * gap, top + legend_lines * line), "white")
    drawing = ImageDraw.Draw(page)
    for index, (caption, pixels) in enumerate(images.items()):
        left, upper = index % columns * (width + gap), index // columns * (height + line)
        tile = Image.fromarray(pixels).convert("RGBA")
        page.paste(tile, (left, upper), tile)
        text = fonts.to_renderable_text(caption)
        font_size = min(size, int(size * width / max(fonts.load_font(text, size).getlength(text), 1)))
        font = fonts.load_font(text, max(font_size, 6))
        drawing.text((left + width / 2, upper + height + 0.9 * size), text, "black", font, anchor="mm")
    for name, (_, colour), (start, row) in zip(names, legend, positions, strict=True):
        middle = top + (row + 0.5) * line
        drawing.rectangle((start, middle - size / 2, start + size, middle + size / 2), colour, "#888888")
        drawing.text((start + 1.4 * size, middle), name, "black", fonts.load_font(name, size), anchor="lm")
    return page


def _wrap_items(widths: Sequence[float], max_width: float) -> list[tuple[float, int]]:
    """Return the x offset and the line index of each item."""
    positions = []
    start, line = 0.0, 0
    for width in widths:
        if start and start + width > max_width:
            start, line = 0.0, line + 1
        positions.append((start, line))
        start += width
    return positions
