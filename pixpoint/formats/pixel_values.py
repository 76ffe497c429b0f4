"""Converts decoded pixels to 8-bit colours, or to the raw ids of a mask."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from pixpoint.errors import InputError
from pixpoint.paging import iterate_chunks
from pixpoint.scene import NO_LABEL, MaskCoding

LABEL_MAP_REMEDY = (
    "Name each colour in a label map, with lines such as 'road: 128,64,128', and give it with --label-map, or "
    "'label_map' in dataset.yaml."
)
_WHITE_LEVELS = (255, 1023, 4095, 16383, 65535)  # Sensors of 8 to 16 bits share one file type.
_SAMPLE_SIDE = 1024
_CHUNK_ROWS = 256  # An aerial image would not fit in memory as floats.


@dataclass(frozen=True)
class Pixels:
    values: np.ndarray  # (height, width) or (height, width, bands)
    palette: np.ndarray | None = None  # (colours, 3) uint8
    is_nodata: np.ndarray | None = None  # (height, width), from GDAL's mask or from outside the raster's extent
    is_transparent: np.ndarray | None = None  # (height, width)
    bit_depth: int | None = None  # if the header declares fewer bits than the data type has

    def select(self, index: Any) -> "Pixels":
        """`index` is a NumPy index of rows and columns."""
        arrays = {"values": self.values, "is_nodata": self.is_nodata, "is_transparent": self.is_transparent}
        selected: dict[str, Any] = {name: array[index] for name, array in arrays.items() if array is not None}
        return replace(self, **selected)


def find_invalid_pixels(pixels: Pixels) -> np.ndarray | None:
    """Return (height, width) flags of nodata, fully transparent and NaN pixels, or None if there are none."""
    flags = [flag for flag in (pixels.is_nodata, pixels.is_transparent) if flag is not None]
    if pixels.values.dtype.kind == "f":
        flags.append(np.isnan(np.atleast_3d(_get_colour_bands(pixels.values))).all(axis=2))
    is_invalid = np.logical_or.reduce(flags)
    return is_invalid if is_invalid.any() else None


def estimate_white_level(pixels: Pixels) -> float:
    """Return the value of full brightness, from the declared bit depth or else from the valid pixels."""
    if pixels.bit_depth and pixels.values.dtype.kind != "f":
        return float(2**pixels.bit_depth - 1)
    step = max(pixels.values.shape[:2]) // _SAMPLE_SIDE + 1
    pixels = pixels.select(np.s_[::step, ::step])
    sample = _get_colour_bands(pixels.values)
    if (is_invalid := find_invalid_pixels(pixels)) is not None:
        sample = sample[~is_invalid]
    if sample.dtype.kind != "f":
        maximum = sample.max(initial=0, where=sample < np.iinfo(sample.dtype).max)  # That value is often nodata.
    else:
        finite = sample[np.abs(sample) < 1e30]
        maximum = np.quantile(finite, 0.999) if finite.size else 0
        if maximum < 32:  # from 0 to 1, with highlights above 1
            return 1.0 if maximum < 1.5 else float(maximum)
    return float(next((level for level in _WHITE_LEVELS if maximum <= level), maximum))


def has_unknown_white_level(pixels: Pixels) -> bool:
    is_deep_integer = pixels.values.itemsize > 1 and pixels.palette is None and pixels.bit_depth is None
    return pixels.values.dtype.kind == "f" or is_deep_integer


def _get_colour_bands(values: np.ndarray) -> np.ndarray:
    """Return the grey band, or the first three. Any others are alpha or infrared."""
    if values.ndim == 2:
        return values
    return values[..., :3] if values.shape[2] >= 3 else values[..., 0]


def convert_to_uint8(pixels: Pixels, white: float | None = None) -> np.ndarray:
    """Return (height, width) or (height, width, 3) values, with invalid pixels black."""
    values = _get_colour_bands(pixels.values)
    if pixels.palette is not None:
        result = pixels.palette[pixels.values]
    elif values.dtype in (np.uint8, bool) and pixels.bit_depth is None:
        result = values if values.dtype == np.uint8 else np.where(values, np.uint8(255), np.uint8(0))
    else:
        white = white or estimate_white_level(pixels)
        factor = np.float32(255.5 / white if values.dtype.kind == "f" or white < 255 else 256 / (white + 1))
        result = np.empty(values.shape, np.uint8)
        with np.errstate(over="ignore"):
            for rows in iterate_chunks(len(values), _CHUNK_ROWS):
                result[rows] = np.nan_to_num(values[rows] * factor).clip(0, 255)
    return _zero_pixels(result, find_invalid_pixels(pixels))


def _zero_pixels(values: np.ndarray, is_selected: np.ndarray | None) -> np.ndarray:
    if is_selected is not None:
        values = values.copy()
        values[is_selected] = 0
    return values


def is_coloured(pixels: Pixels) -> bool:
    if pixels.values.ndim == 2 or pixels.values.shape[2] < 3:
        return False
    values = _zero_pixels(pixels.values, find_invalid_pixels(pixels))
    return any((values[..., 0] != values[..., band]).any() for band in (1, 2))


def pack_colours(pixels: Pixels) -> np.ndarray:
    """Return (height, width) values 0xRRGGBB, with invalid pixels black."""
    if pixels.palette is not None:
        packed = pack_colours(Pixels(pixels.palette[None]))[0][pixels.values]
    else:
        values = pixels.values[..., :3] if is_coloured(pixels) else _get_id_band(pixels.values)
        if values.dtype != np.uint8:
            values = (values // 256 if values.max() > 255 else values).astype(np.uint8)
        red, green, blue = [values] * 3 if values.ndim == 2 else np.moveaxis(values, -1, 0)
        packed = red * np.uint32(1 << 16) | green * np.uint32(1 << 8) | blue
    return _zero_pixels(packed, find_invalid_pixels(pixels))


def decode_mask_ids(pixels: Pixels, coding: MaskCoding, path: Path) -> np.ndarray:
    """Return (height, width) raw ids, with NO_LABEL for nodata."""
    is_unlabelled = pixels.is_nodata
    if coding.colours or coding.unknown_labels:
        ids = _look_up_colours(pack_colours(pixels), coding, path)
    else:
        ids = get_stored_ids(pixels, path)
        # A transparent palette entry is still an id, and so is a value in the alpha band.
        if pixels.palette is None and not _is_coded_in_alpha(pixels.values):
            is_unlabelled = find_invalid_pixels(pixels)
    return ids if is_unlabelled is None else np.where(is_unlabelled, np.uint8(NO_LABEL), ids)


def get_stored_ids(pixels: Pixels, path: Path) -> np.ndarray:
    """Return the (height, width) integers of a mask without colours, with 0 for nodata."""
    if is_coloured(pixels):
        raise InputError(f"{path}: a colour image, not a mask of class ids. {LABEL_MAP_REMEDY}")
    values = _zero_pixels(_get_id_band(pixels.values), pixels.is_nodata)
    if values.dtype.kind != "f":
        return values.astype(np.uint8) if values.dtype == bool else values
    values = np.where(np.isnan(values), NO_LABEL, values)
    if not ((values == np.rint(values)) & (np.abs(values) < 1 << 31)).all():
        raise InputError(f"{path}: not a mask of class ids, which are integers.")
    return values.astype(np.int32)


def _get_id_band(values: np.ndarray) -> np.ndarray:
    return np.atleast_3d(values)[..., -1 if _is_coded_in_alpha(values) else 0]


def _is_coded_in_alpha(values: np.ndarray) -> bool:
    """Some programs store a mask in the alpha band of a constant image."""
    if values.shape[2:] not in ((2,), (4,)):
        return False
    grey, alpha = values[..., 0], values[..., -1]
    return bool(grey.min() == grey.max() and alpha.min() < alpha.max())


def _look_up_colours(colours: np.ndarray, coding: MaskCoding, path: Path) -> np.ndarray:
    ids = {0: NO_LABEL} | dict(coding.colours)  # Labelling tools leave unlabelled pixels black.
    table = np.zeros(1 << 24, np.uint32)  # It holds id + 1, so that unused memory pages are never allocated.
    table[list(ids)] = [raw_id + 1 for raw_id in ids.values()]
    table[[colour for colour, _ in coding.unknown_labels]] = 0
    entries = table[colours]
    if entries.all():
        return (entries - 1).astype(np.min_scalar_type(max(ids.values())))
    unknown = np.unique(colours[entries == 0])
    if name := next((name for colour, name in coding.unknown_labels if colour in unknown), None):
        raise InputError(f"{path}: its label '{name}' is no class. In the label map, rename it to one, or to 'ignore'.")
    examples = "; ".join(",".join(map(str, int(colour).to_bytes(3))) for colour in unknown[:5])
    raise InputError(
        f"{path}: {len(unknown)} of its colours are not in the label map, such as {examples}. "
        "Add each to a class, or to 'ignore'. If they are blends at edges, export the masks without anti-aliasing."
    )
