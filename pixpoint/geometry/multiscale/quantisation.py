"""Quantisation of features in the range -4 to 4 to one byte."""

import numpy as np

from pixpoint.geometry.threads import inline_kernel

STEPS_PER_UNIT = 32


def dequantise(codes: np.ndarray) -> np.ndarray:
    return np.multiply(codes, 1 / STEPS_PER_UNIT, dtype=np.float32)


@inline_kernel
def quantise(value: float) -> np.int8:
    return np.int8(np.rint(min(max(value * STEPS_PER_UNIT, -127.0), 127.0)))


@inline_kernel
def approximate_signed_log2(value: float) -> float:
    """Return sign(value) * log2(1 + |value|), interpolated linearly between powers of two.

    It reinterprets the float's bits as an integer, at a tenth of the cost of a logarithm.
    """
    size = np.float32(1 + abs(value)).view(np.int32) / (1 << 23) - 127
    return size if value >= 0 else -size
