"""review.html: the page on which the user labels check points and suggested locations, one at a time.

It holds each point's surroundings and image crops, and none of the model's labels.
"""

import base64
import io
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from PIL import Image

from pixpoint.console import track_progress
from pixpoint.formats.images import read_image
from pixpoint.geometry.threads import map_in_threads
from pixpoint.geometry.views.projection import compute_camera_distances, project
from pixpoint.preparation.tiles import PreparedScene, Tile
from pixpoint.reports.client.point_lists import CheckRow, PointRow, Review
from pixpoint.reports.render.page import render_template
from pixpoint.scene import ClassSet, View

# These limits bound the page: 450 items of at most 6,000 points (9 bytes each) and 2 crops are 47 MB in base64.
MAX_CHECK_ITEMS = 400  # any prefix of the check points is a random sample, and the next page has the rest
MAX_CONTEXT_POINTS = 6000
_MAX_CROPS = 2
_MAX_CROP_BYTES = 12_000
_RADII_VOXELS = (32, 64, 128, 256)  # a tile has a margin of 256 voxels
_STEPS_PER_RADIUS = 2048  # of an int16 coordinate, so heights reach 16 radii
_CROP_VOXELS = 100
_CROP_PIXELS = 320
_MAX_IMAGE_SIDE = 4096
_SCRIPTS = ("elements.js", "painter.js", "viewer.js", "review.js")


@dataclass(frozen=True, eq=False)
class ReviewItem:
    row: PointRow  # one of the Review's
    scene: PreparedScene
    voxel: int
    xyz: np.ndarray  # in the working frame
    unit: tuple[str, float]  # from `get_display_unit`


def render_review_page(name: str, classes: ClassSet, review: Review, items: Sequence[ReviewItem]) -> str:
    """`items` are the rows of `review` that have no answer yet."""
    checks = [item for item in items if isinstance(item.row, CheckRow)]
    items = [*checks[:MAX_CHECK_ITEMS], *(item for item in items if not isinstance(item.row, CheckRow))]
    row_indices = {id(row): index for index, row in enumerate([*review.checks, *review.locations])}
    rng = np.random.default_rng(0)
    data = {
        "classes": [{"name": class_name, "id": ids[0]} for class_name, ids in classes.table().items()],
        "review": review.model_dump(),
        "items": [
            {"row": row_indices[id(item.row)], "crops": crops} | _encode_surroundings(item, rng)
            for item, crops in zip(items, _crop_images(items), strict=True)
        ],
    }
    deferred_count = len(checks[MAX_CHECK_ITEMS:])
    return render_template("review.html", _SCRIPTS, title=name, data=data, deferred_count=deferred_count)


def _encode_surroundings(item: ReviewItem, rng: np.random.Generator) -> dict[str, Any]:
    """Sample a vertical cylinder around the point, more densely near it. Offsets are from the point."""
    scene = item.scene
    centre = item.xyz - scene.summary["origin"]
    for radius_voxels in _RADII_VOXELS:
        radius = radius_voxels * scene.summary["voxel"]
        tile = scene.cylinder(centre, radius)
        if len(tile) > 2 * MAX_CONTEXT_POINTS:
            break
    offsets = (tile["xyz"] - centre) / radius
    priority = rng.random(len(tile)) * np.einsum("ij,ij->i", offsets, offsets) ** 0.75
    rows = np.argsort(priority)[:MAX_CONTEXT_POINTS]
    steps = np.round(offsets[rows] * _STEPS_PER_RADIUS)
    is_in_range = np.abs(steps[:, 2]) <= np.iinfo(np.int16).max
    tile = tile.subset(rows[is_in_range])
    symbol, factor = item.unit
    data = {"radius": radius * factor, "unit": symbol, "xyz": _encode_bytes(steps[is_in_range].astype("<i2").tobytes())}
    if tile.has("rgb"):
        data["rgb"] = _encode_bytes(tile["rgb"].astype(np.uint8).tobytes())
    elif tile.has("intensity") and len(tile):
        low, high = np.quantile(tile["intensity"], [0.02, 0.98])
        levels = 255 * np.clip((tile["intensity"] - low) / max(high - low, 1e-9), 0, 1)
        data["intensity"] = _encode_bytes(levels.astype(np.uint8).tobytes())
    return data


def _crop_images(items: Sequence[ReviewItem]) -> list[list[dict[str, Any]]]:
    """Return each item's crops from its nearest views. Each image is decoded once."""
    requests: dict[tuple[object, str], list[tuple[int, int, View]]] = defaultdict(list)
    for index, item in enumerate(items):
        tile = Tile(item.scene, np.array([item.voxel]))
        if tile.view_counts[0]:
            for rank, view in enumerate(map(tile.view, tile.pairs(_MAX_CROPS)["view"].tolist())):
                requests[view.image, view.name].append((index, rank, view))

    def crop_image(group: list[tuple[int, int, View]]) -> dict[tuple[int, int], dict[str, Any]]:
        image = Image.fromarray(read_image(group[0][2], _MAX_IMAGE_SIDE))
        return {(index, rank): _crop_around(items[index], view, image) for index, rank, view in group}

    crops: dict[tuple[int, int], dict[str, Any]] = {}
    for group in track_progress(map_in_threads(crop_image, requests.values()), "Cropping images", len(requests)):
        crops |= group
    return [[crops[index, rank] for rank in range(_MAX_CROPS) if (index, rank) in crops] for index in range(len(items))]


def _crop_around(item: ReviewItem, view: View, image: Image.Image) -> dict[str, Any]:
    """Return a square JPEG crop, and the point's position in it as fractions of its side."""
    scale = image.width / view.camera.width
    position = np.clip(project(view, item.xyz[None])[0][0] * scale, 0, image.size)
    is_orthophoto = view.camera.projection == "orthographic"
    distance = 1.0 if is_orthophoto else max(float(compute_camera_distances(view, item.xyz[None])[0]), 1e-6)
    voxel_pixels = scale * abs(view.camera.fx) * item.scene.summary["voxel"] / distance
    side = int(min(max(_CROP_VOXELS * voxel_pixels, _CROP_PIXELS / 3), *image.size))
    left, top = np.clip(position - side / 2, 0, np.subtract(image.size, side)).astype(int).tolist()
    size = min(side, _CROP_PIXELS)
    while True:
        buffer = io.BytesIO()
        image.resize((size, size), box=(left, top, left + side, top + side)).save(buffer, "JPEG", quality=70)
        if buffer.tell() <= _MAX_CROP_BYTES:
            break
        size = size * 7 // 8
    x, y = ((position - (left, top)) / side).round(4).tolist()
    return {"name": view.image_name, "x": x, "y": y, "jpeg": _encode_bytes(buffer.getvalue())}


def _encode_bytes(content: bytes) -> str:
    return base64.b64encode(content).decode()
