"""Reads the image and the mask of a view, in the pixel grid that its camera describes."""

from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

import numpy as np
from PIL import Image

from pixpoint.errors import InputError, wrap_read_errors
from pixpoint.formats import rasters
from pixpoint.formats.pixel_values import (
    Pixels,
    convert_to_uint8,
    decode_mask_ids,
    estimate_white_level,
    find_invalid_pixels,
    has_unknown_white_level,
)
from pixpoint.formats.rasters import TO_STORED, TO_UPRIGHT, ImageHeader, read_image_header
from pixpoint.scene import MaskCoding, View

_WHITE_LEVEL_SAMPLE_SIZE = 6  # images of a directory
_ROUNDING_TOLERANCE = 1e-6  # pixels. A position on the border of two pixels belongs to the second.


def read_image_size(path: Path) -> tuple[int, int]:
    return read_image_header(path).size


def has_same_aspect_ratio(first: tuple[int, int], second: tuple[int, int]) -> bool:
    """Whether the size `first` is a scaled `second`, up to rounding."""
    return abs(first[0] * second[1] - first[1] * second[0]) <= sum(second)


def _matches_camera(size: tuple[int, int], view: View) -> bool:
    return has_same_aspect_ratio(size, (view.camera.width, view.camera.height))


def _make_shape_error(path: Path, size: tuple[int, int], view: View) -> InputError:
    window = view.window
    width, height = (window.raster_width, window.raster_height) if window else (view.camera.width, view.camera.height)
    return InputError(
        f"{path}: its size, {size[0]} x {size[1]}, does not have the shape of its camera's calibration, "
        f"{width} x {height}. It may be scaled, but not cropped or rotated."
    )


def limit_image_size(size: tuple[int, int], max_side: int | None) -> tuple[int, int]:
    factor = min(1.0, (max_side or max(size)) / max(size))
    return max(1, round(size[0] * factor)), max(1, round(size[1] * factor))


def read_image(view: View, max_side: int | None = None) -> np.ndarray:
    """Return (height, width, 3) uint8 RGB, with no side over `max_side`. Invalid pixels are black.

    Poses describe the stored pixels, so the EXIF orientation applies only if the calibration has the upright shape.
    """
    header = _read_view_header(view)
    transpose = _get_transpose(view, header)
    if view.window or header.is_deep or header.may_have_invalid_pixels:
        pixels = _read_view_pixels(view, header)
        white = _estimate_view_white_level(view, header, pixels) if has_unknown_white_level(pixels) else None
        image = Image.fromarray(convert_to_uint8(pixels, white))
        return _convert_to_rgb_array(image, limit_image_size(image.size, max_side), transpose)
    size = limit_image_size(header.size, max_side)
    with rasters.open_pillow_image(header) as image:
        image.draft("RGB", size)
        return _convert_to_rgb_array(image, size, transpose)


def read_invalid_pixels(view: View) -> np.ndarray | None:
    """Return (height, width) flags of the pixels without data, at any scale, or None if there are none."""
    if view.image is None or not (header := _read_view_header(view)).may_have_invalid_pixels:
        return None
    is_invalid = find_invalid_pixels(_read_view_pixels(view, header))
    return None if is_invalid is None else _transpose_mask(is_invalid, _get_transpose(view, header))


def _read_view_header(view: View) -> ImageHeader:
    if view.image is None:
        raise InputError(f"The camera '{view.name}' has no image.")
    if view.embedded is None:
        return read_image_header(view.image)
    from pixpoint.formats.clouds.e57 import read_image_blobs  # The cloud readers are slow to import.

    with wrap_read_errors(view.image, "an E57 file with images"):
        content, mask_content = read_image_blobs(view.image, view.embedded)
    return replace(read_image_header(view.image, content), mask_content=mask_content)


def _get_transpose(view: View, header: ImageHeader) -> Image.Transpose | None:
    """Return the EXIF transpose that gives the stored pixels the shape of the calibration, if one is needed."""
    if view.window or _matches_camera(header.size, view):
        return None
    if not (header.swaps_axes and _matches_camera(header.size[::-1], view)):
        raise _make_shape_error(header.path, header.size, view)
    return TO_UPRIGHT[header.orientation]


def _read_view_pixels(view: View, header: ImageHeader) -> Pixels:
    if view.window:
        return _read_view_window(view, header)
    pixels = rasters.read_pixels(header)
    if header.mask_content is None:
        return pixels
    mask = rasters.read_pixels(read_image_header(header.path, header.mask_content)).values
    return replace(pixels, is_nodata=resize_mask(np.atleast_3d(mask)[..., 0] == 0, header.size))


def _estimate_view_white_level(view: View, header: ImageHeader, pixels: Pixels) -> float:
    """A dark image looks like one of fewer bits, so the estimate includes other images in its directory."""
    if view.window:
        pixels = rasters.read_overview(header)
    level = estimate_white_level(pixels)
    if pixels.values.dtype.kind == "f" or level >= 65535:
        return level
    directory, layout = header.path.parent, (pixels.values.dtype, pixels.values.shape[2:])
    size = None if view.window else header.size  # The tiles of an orthophoto may differ in size.
    modified = directory.stat().st_mtime_ns
    return max(level, _estimate_directory_white_level(directory, header.path.suffix, size, layout, modified))


@lru_cache(maxsize=64)
def _estimate_directory_white_level(
    directory: Path, suffix: str, size: tuple[int, int] | None, layout: tuple[object, ...], _modified: int
) -> float:
    """Return the highest level in a sample of the images that have `size`, and the dtype and bands of `layout`."""
    paths = sorted(path for path in directory.iterdir() if path.suffix == suffix)
    level = 0.0
    for path in paths[:: len(paths) // _WHITE_LEVEL_SAMPLE_SIZE + 1]:
        with suppress(InputError):  # A damaged image is reported when its own view is read.
            header = read_image_header(path)
            if size is None or (header.is_deep and header.size == size):
                pixels = rasters.read_pixels(header) if size else rasters.read_overview(header)
                if (pixels.values.dtype, pixels.values.shape[2:]) == layout:
                    level = max(level, estimate_white_level(pixels))
    return level


def _convert_to_rgb_array(image: Image.Image, size: tuple[int, int], transpose: Image.Transpose | None) -> np.ndarray:
    if image.mode != "RGB":
        image = image.convert("RGB")
    if image.size != size:
        image = image.resize(size, Image.Resampling.BILINEAR)
    return np.array(image if transpose is None else image.transpose(transpose))


def _read_view_window(view: View, header: ImageHeader, transform: np.ndarray | None = None) -> Pixels:
    """Resample the file to the pixels of the view's window. Those outside the file's extent are nodata.

    `transform`, (2, 3), maps the view's (column, row, 1) to the file's. Without it, the file is the raster, scaled.
    """
    window, width, height = view.window, view.camera.width, view.camera.height
    assert window is not None
    if transform is None:
        raster_size = window.raster_width, window.raster_height
        if header.size == raster_size:
            rows, columns = slice(window.row, window.row + height), slice(window.column, window.column + width)
            return rasters.read_window(header, rows, columns)
        if not has_same_aspect_ratio(header.size, raster_size):
            raise _make_shape_error(header.path, header.size, view)
        transform = np.diag(np.divide(header.size, raster_size)) @ [[1, 0, window.column], [0, 1, window.row]]
    u, v = np.arange(width) + 0.5, np.arange(height)[:, None] + 0.5
    x, y = (np.floor(a * u + b * v + offset + _ROUNDING_TOLERANCE) for a, b, offset in transform)
    x_index, y_index = (axis.clip(0, side - 1).astype(np.intp) for axis, side in zip((x, y), header.size, strict=True))
    left, top = x_index.min(), y_index.min()
    pixels = rasters.read_window(header, slice(top, y_index.max() + 1), slice(left, x_index.max() + 1))
    pixels = pixels.select((y_index - top, x_index - left))
    is_outside = (x != x_index) | (y != y_index)
    return replace(pixels, is_nodata=is_outside if pixels.is_nodata is None else is_outside | pixels.is_nodata)


def _read_mask_header(path: Path) -> ImageHeader:
    header = read_image_header(path)
    if header.format in ("JPEG", "MPO"):
        raise InputError(f"{path}: JPEG compression changes class ids. Save masks as PNG.")
    return header


def read_mask_pixels(path: Path) -> Pixels:
    return rasters.read_pixels(_read_mask_header(path))


def read_mask_values(path: Path) -> np.ndarray:
    """Return the stored integers of a grey, palette or 16-bit image."""
    return decode_mask_ids(read_mask_pixels(path), MaskCoding(), path)


def read_mask(view: View) -> np.ndarray:
    """Return (height, width) raw ids. A mask drawn on the upright image is transposed to match the camera."""
    assert view.mask is not None
    if view.window is not None:
        pixels = _read_view_window(view, _read_mask_header(view.mask), view.mask_transform)
        return decode_mask_ids(pixels, view.mask_coding, view.mask)
    ids = decode_mask_ids(read_mask_pixels(view.mask), view.mask_coding, view.mask)
    size = ids.shape[1], ids.shape[0]
    is_matching = _matches_camera(size, view)
    if view.image is not None and (view.mask_coding.upright if is_matching else _matches_camera(size[::-1], view)):
        header = _read_view_header(view)
        if is_matching or header.swaps_axes:
            transposes = TO_STORED if _matches_camera(header.size, view) else TO_UPRIGHT
            return _transpose_mask(ids, transposes.get(header.orientation))
    if not is_matching:
        raise _make_shape_error(view.mask, size, view)
    return ids


def _transpose_mask(mask: np.ndarray, transpose: Image.Transpose | None) -> np.ndarray:
    if transpose is None:
        return mask
    return np.array(Image.fromarray(mask if mask.itemsize <= 2 else mask.astype(np.int32)).transpose(transpose))


def write_mask(path: Path, mask: np.ndarray) -> None:
    Image.fromarray(mask).save(path, format="PNG", compress_level=2)


def resize_mask(mask: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """Resample to `size`, (width, height), by the nearest pixel."""
    if mask.shape[::-1] == size:
        return mask
    rows, columns = (
        ((np.arange(new) + 0.5) * old / new).astype(np.intp) for new, old in zip(size[::-1], mask.shape, strict=True)
    )
    return mask.take(rows, axis=0).take(columns, axis=1)


def get_pixel_indices(position: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Return (n, 2) columns and rows in an array of `shape`, for `position` in fractions of its width and height."""
    size = np.array([shape[1], shape[0]])
    return np.minimum((position * size).astype(np.int64), size - 1)


def get_pixel_values(array: np.ndarray, position: np.ndarray) -> np.ndarray:
    columns, rows = get_pixel_indices(position, array.shape).T
    return array[rows, columns]
