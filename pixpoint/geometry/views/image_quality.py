"""DeepChoice's image quality features, from the window around each mapped pixel. docs/methods.md gives the formulas.

speed/cues_and_weighting.py compares this with scipy's filters, which must process the whole image.
"""

import math

import numpy as np

from pixpoint.geometry.threads import inline_kernel, kernel

WINDOW = 7
_SIDE = WINDOW + 2  # the Laplacian reaches one pixel further
_LANES = 64  # windows per block, so that the arithmetic vectorises
_MAX_DECIBELS = 50.0
_SHARP_LAPLACIAN = 0.05  # the deviation at which blur is one half
_SUMS = _SIDE * _SIDE * _LANES  # offset of the five sums, after the grey levels


def compute_image_quality(image: np.ndarray, pixels: np.ndarray, wraps: bool = False) -> np.ndarray:
    """Return contrast, blur, SNR and saturation in [0, 1] per (column, row) of `pixels`. `wraps`: a 360° image."""
    return _compute_window_features(image, pixels, wraps)


@kernel
def _compute_window_features(image: np.ndarray, pixels: np.ndarray, wraps: bool) -> np.ndarray:
    features = np.empty((len(pixels), 4), np.float32)
    colours = np.zeros(3 * _SUMS, np.uint8)
    values = np.empty(_SUMS + 5 * _LANES, np.float32)
    for first in range(0, len(pixels), _LANES):
        size = min(_LANES, len(pixels) - first)
        for lane in range(size):
            _copy_window(image, pixels[first + lane, 0], pixels[first + lane, 1], wraps, colours, lane)
        _accumulate_sums(colours, values)
        for lane in range(size):
            _write_features(values, lane, features, first + lane)
    return features


@inline_kernel
def _copy_window(image: np.ndarray, column: int, row: int, wraps: bool, colours: np.ndarray, lane: int) -> None:
    left = column - _SIDE // 2
    top = row - _SIDE // 2
    inside = 0 <= left <= image.shape[1] - _SIDE
    for a in range(_SIDE):
        y = np.uint64(min(max(top + a, 0), image.shape[0] - 1))
        for b in range(_SIDE):
            x = np.uint64(left + b if inside else _wrap_column(left + b, image.shape[1], wraps))
            for channel in range(3):
                colours[np.uint64(channel * _SUMS + (a * _SIDE + b) * _LANES + lane)] = image[y, x, channel]


@inline_kernel
def _wrap_column(column: int, width: int, wraps: bool) -> int:
    return column % width if wraps else min(max(column, 0), width - 1)


@inline_kernel
def _accumulate_sums(colours: np.ndarray, values: np.ndarray) -> None:
    """Grey levels are relative to the centre pixel, which keeps float32 precise enough for the variance."""
    for n in range(_SUMS):
        red = np.float32(colours[n])
        green = np.float32(colours[_SUMS + n])
        blue = np.float32(colours[2 * _SUMS + n])
        values[n] = np.float32(0.299 / 255) * red + np.float32(0.587 / 255) * green + np.float32(0.114 / 255) * blue
    for n in range(_SUMS, _SUMS + 5 * _LANES):
        values[n] = 0
    middle = _SIDE * _SIDE // 2 * _LANES
    for a in range(1, WINDOW + 1):
        for b in range(1, WINDOW + 1):
            base = np.uint64((a * _SIDE + b) * _LANES)
            up = np.uint64(_SIDE * _LANES)
            for lane in range(_LANES):
                index = base + np.uint64(lane)
                step = np.uint64(_LANES)
                laplacian = (
                    values[index - up]
                    + values[index + up]
                    + values[index - step]
                    + values[index + step]
                    - np.float32(4) * values[index]
                )
                grey = values[index] - values[middle + lane]
                rgb = colours[index], colours[np.uint64(_SUMS) + index], colours[np.uint64(2 * _SUMS) + index]
                brightest = np.float32(max(rgb))
                darkest = np.float32(min(rgb))
                values[_SUMS + lane] += grey
                values[_SUMS + _LANES + lane] += grey * grey
                values[_SUMS + 2 * _LANES + lane] += laplacian
                values[_SUMS + 3 * _LANES + lane] += laplacian * laplacian
                values[_SUMS + 4 * _LANES + lane] += (brightest - darkest) / max(brightest, np.float32(1))


@inline_kernel
def _write_features(values: np.ndarray, lane: int, features: np.ndarray, row: int) -> None:
    index = _SUMS + lane
    size = WINDOW * WINDOW
    offset = values[index] / size
    laplacian = values[index + 2 * _LANES] / size
    mean = max(values[_SIDE * _SIDE // 2 * _LANES + lane] + offset, 0.0)
    deviation = math.sqrt(max(values[index + _LANES] / size - offset * offset, 0.0))
    features[row, 0] = 2 * deviation
    features[row, 1] = 1 / (
        1 + max(values[index + 3 * _LANES] / size - laplacian * laplacian, 0.0) / _SHARP_LAPLACIAN**2
    )
    features[row, 2] = min(max(20 * math.log10((mean + 1e-3) / (deviation + 1e-3)) / _MAX_DECIBELS, 0.0), 1.0)
    features[row, 3] = values[index + 4 * _LANES] / size
