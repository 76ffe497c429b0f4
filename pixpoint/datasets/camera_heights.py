"""Checks by photo-consistency that the cameras and the cloud have the same vertical datum."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache

import numpy as np

from pixpoint.datasets.sites import get_cloud_summary
from pixpoint.errors import InputError
from pixpoint.formats.clouds import CloudSource
from pixpoint.formats.clouds.frames import get_working_frame, resolve_georeference
from pixpoint.formats.images import get_pixel_values, read_image, read_mask
from pixpoint.geometry.cells import compute_columns, find_unique_cells
from pixpoint.geometry.regions import compute_extent
from pixpoint.geometry.views.projection import project
from pixpoint.paging import get_cache_directory, subsample_evenly
from pixpoint.scene import Neighbour, Scene, View
from pixpoint.store.files import write_text
from pixpoint.store.keys import hash_module, hash_scene, hash_values

OFFSET_REMEDY = "with --height-offset, or 'height_offset' in dataset.yaml"
_SAMPLE_SIZE = 6000
_MAX_GEOID_HEIGHT = 110.0  # metres, the largest on Earth
_COMPARED_VIEW_COUNT = 8
_COMPARED_TILE_COUNT = 4
_MAX_COLOUR_DIFFERENCE = 16  # grey levels. Larger differences are clipped, since occlusion causes them too.
_CHANCE_MISMATCH = 0.9  # At a larger mismatch, the images do not agree.
_GOOD_MISMATCH = 0.5
_MAX_MISMATCH_RATIO = 0.75  # a ratio of two mismatches
_MIN_GEOID_SHIFT = 1.0  # metres
_MIN_OTHER_SHIFT = 5.0  # metres. A smaller one may only compensate for an error in the cameras' rotations.


def require_same_heights(
    source: CloudSource, tiles: Sequence[Neighbour], views: Sequence[View], height_offset: float | None
) -> None:
    """Raise InputError if the cameras need another `height_offset`, or if they are ellipsoidal and may need one.

    Other cameras are checked if they look down on a cloud that has a CRS.
    """
    is_ellipsoidal = any(view.ellipsoidal for view in views)
    georeference = resolve_georeference(source)
    compared = _select_views(views)
    is_aerial = bool(compared) and compared[0].rotation[2, 2] < -0.5
    if not is_ellipsoidal and not (is_aerial and georeference.crs is not None and height_offset != 0):
        return
    metres = get_working_frame(source).metres or 1.0
    shift = None
    if compared:
        with suppress(InputError):  # A damaged file is reported when it is used, with all others.
            shift = _estimate_shift_cached(tiles, compared, metres, is_ellipsoidal)
    if shift is None and is_ellipsoidal:
        raise InputError(
            f"{source.path}: the camera heights are ellipsoidal, and no images confirm that the cloud's are too. If "
            f"they are above the geoid, give minus the geoid height {OFFSET_REMEDY}; otherwise give 0."
        )
    file_shift = (shift or 0) * metres / (georeference.units or (1.0, 1.0))[1]
    # A given offset is trusted, unless the images show that its sign is wrong.
    if file_shift and (height_offset is None or np.isclose(file_shift, -2 * height_offset, rtol=0.1)):
        raise InputError(
            f"{source.path}: the cameras fit the cloud best when moved by {file_shift + (height_offset or 0):+.1f} or "
            f"so in height. One may be above the ellipsoid and the other above the geoid. Give the exact offset "
            f"{OFFSET_REMEDY}."
        )


def _select_views(views: Sequence[View]) -> list[View]:
    """Return the central view and the nearest with a similar direction; all with masks, or else all with images."""
    candidates = [view for view in views if (view.image or view.mask) and view.camera.projection != "orthographic"]
    if not candidates:
        return []
    centres = np.array([view.centre for view in candidates])
    anchor = candidates[int(np.linalg.norm(centres - np.median(centres, axis=0), axis=1).argmin())]
    candidates.sort(key=lambda v: (v.rotation[2] @ anchor.rotation[2] < 0.5, np.linalg.norm(v.centre - anchor.centre)))
    selected = candidates[:_COMPARED_VIEW_COUNT]
    if not all(view.mask for view in selected):
        selected = [replace(view, mask=None) for view in selected if view.image]
    return selected if len(selected) > 1 else []


def _estimate_shift_cached(
    tiles: Sequence[Neighbour], views: Sequence[View], metres: float, is_ellipsoidal: bool
) -> float | None:
    """Use the tiles nearest to the first view. Only a shift of 0 is cached."""
    if len(tiles) > _COMPARED_TILE_COUNT:
        centre = views[0].centre[:2]
        tiles = sorted(
            tiles,
            key=lambda tile: np.linalg.norm(centre - centre.clip(*get_cloud_summary(tile).inner_box[:, :2])).item(),
        )
    scene = Scene("", "", tuple(views), None, neighbours=tuple(tiles[:_COMPARED_TILE_COUNT]))
    marker = (
        get_cache_directory()
        / "checked"
        / hash_values(hash_scene(scene), metres, is_ellipsoidal, hash_module(__name__))
    )
    if marker.exists():
        return 0.0
    xyz = np.concatenate([subsample_evenly(tile.read().xyz, 30 * _SAMPLE_SIZE).copy() for tile in scene.neighbours])
    compute_mismatch = _make_mismatch_function(xyz, views, _MAX_GEOID_HEIGHT / metres)
    shift = _estimate_shift(compute_mismatch, metres, is_ellipsoidal)
    if shift == 0:
        write_text(marker, "")
    return shift


def _estimate_shift(compute_mismatch: Callable[[float], float], metres: float, is_ellipsoidal: bool) -> float | None:
    """Return the shift of all cameras at which the images agree: 0 if none is clearly better, None if none fits."""
    if not is_ellipsoidal and compute_mismatch(0) < _GOOD_MISMATCH:
        return 0.0
    best = min(np.arange(-_MAX_GEOID_HEIGHT, _MAX_GEOID_HEIGHT, 0.5) / metres, key=compute_mismatch)
    best = min(best + np.arange(-0.5, 0.51, 0.1) / metres, key=compute_mismatch)
    if compute_mismatch(best) > _CHANCE_MISMATCH:
        return None if is_ellipsoidal else 0.0
    if abs(best) * metres <= (_MIN_GEOID_SHIFT if is_ellipsoidal else _MIN_OTHER_SHIFT):
        return 0.0
    # Real images differ in exposure and parallax, so their mismatch stays near 1: compare 1 - mismatch too.
    best_mismatch, given_mismatch = compute_mismatch(best), compute_mismatch(0)
    if best_mismatch < _MAX_MISMATCH_RATIO * given_mismatch or 1 - best_mismatch > 2 * (1 - given_mismatch):
        return float(best)
    return None if is_ellipsoidal else 0.0


def _make_mismatch_function(xyz: np.ndarray, views: Sequence[View], max_shift: float) -> Callable[[float], float]:
    by_colour = views[0].mask is None
    images = [normalise_exposure(read_image(view, 384)) if by_colour else read_mask(view)[..., None] for view in views]
    if views[0].rotation[2, 2] < -0.5:  # From the air, all but the top of the cloud may be occluded.
        xyz = xyz[np.argsort(-xyz[:, 2])]
        xyz = xyz[find_unique_cells(compute_columns(xyz, compute_extent(xyz).max() / 100 or 1))[0]]
    distances = np.linalg.norm((xyz - views[0].centre)[:, :2], axis=1)
    sample = sample_points(xyz[distances <= 2 * max_shift + distances.min()])

    @cache
    def compute_mismatch(shift: float) -> float:
        shifted = [replace(view, centre=view.centre + (0, 0, shift)) for view in views]
        return _compute_view_mismatch(sample, shifted, images, by_colour)

    return compute_mismatch


def sample_points(xyz: np.ndarray) -> np.ndarray:
    return xyz[np.random.default_rng(0).integers(len(xyz), size=_SAMPLE_SIZE)]


def _compute_view_mismatch(
    xyz: np.ndarray, views: Sequence[View], images: Sequence[np.ndarray], by_colour: bool
) -> float:
    previous = np.full((len(xyz), images[0].shape[2]), np.nan)
    first, second = [], []
    for view, image in zip(views, images, strict=True):
        uv, is_inside = project(view, xyz)
        values = get_pixel_values(image, uv[is_inside] / (view.camera.width, view.camera.height))
        was_seen = ~np.isnan(previous[is_inside, 0])
        first.append(previous[is_inside][was_seen])
        second.append(values[was_seen])
        previous[is_inside] = values
    return compute_colour_mismatch(np.concatenate(first), np.concatenate(second), by_colour)


def compute_colour_mismatch(first: np.ndarray, second: np.ndarray, by_colour: bool = True) -> float:
    """Return the mean difference of paired values, relative to that of shuffled pairs. Too few pairs give 1."""
    if len(first) < _SAMPLE_SIZE // 10:
        return 1.0

    def compute_difference(other: np.ndarray) -> float:
        differences = np.abs(first.astype(float) - other).mean(axis=1)
        return float(
            np.minimum(differences / _MAX_COLOUR_DIFFERENCE, 1).mean() if by_colour else (differences > 0).mean()
        )

    shuffled_difference = compute_difference(np.random.default_rng(0).permutation(second))
    return compute_difference(second) / shuffled_difference if shuffled_difference > 0.05 else 1.0


def normalise_exposure(image: np.ndarray) -> np.ndarray:
    return image * np.float32(110 / max(image.mean(), 1))
