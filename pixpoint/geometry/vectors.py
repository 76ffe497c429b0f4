"""3-vectors as tuples, which kernels keep in registers."""

from collections.abc import Callable
from typing import SupportsInt, cast

import numpy as np

from pixpoint.geometry.threads import inline_kernel

Vector = tuple[float, float, float]

# An unsigned index skips numba's check for negative indices.
unsigned = cast(Callable[[SupportsInt], int], np.uint32)


@inline_kernel
def dot(a: Vector, b: Vector) -> float:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


@inline_kernel
def cross(a: Vector, b: Vector) -> Vector:
    return a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]


@inline_kernel
def subtract(a: Vector, b: Vector) -> Vector:
    return a[0] - b[0], a[1] - b[1], a[2] - b[2]


@inline_kernel
def get_vector(array: np.ndarray, row: int, column: int) -> Vector:
    return np.float64(array[row, column]), np.float64(array[row, column + 1]), np.float64(array[row, column + 2])


@inline_kernel
def load_lane(lanes: np.ndarray, width: int, slot: int, lane: int) -> Vector:
    """Read from a flat array of `width` lanes per slot. With constant slots, a loop over lanes is vectorised."""
    return lanes[slot * width + lane], lanes[(slot + 1) * width + lane], lanes[(slot + 2) * width + lane]


@inline_kernel
def store_lane(lanes: np.ndarray, width: int, slot: int, lane: int, values: Vector) -> None:
    lanes[slot * width + lane], lanes[(slot + 1) * width + lane], lanes[(slot + 2) * width + lane] = values
