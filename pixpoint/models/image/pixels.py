"""The inputs of image networks: batches, normalization and padding."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from pixpoint.models.image.bilinear import Interpolation

_STRIDE = 32
PATCH_GRID = 8  # the spacing, in pixels, at which a frozen DINOv2's tokens are sampled


class PatchTokens(NamedTuple):
    """Some of a frozen DINOv2's tokens, and the interpolation that reads them."""

    tokens: Tensor  # (patches, channels) float16
    interpolation: Interpolation


class ImageBatch(NamedTuple):
    pixels: Tensor  # (n, height, width, 3) uint8
    patches: PatchTokens | None = None  # sampled every PATCH_GRID pixels of the padded images, in row-major order


class ColourStatistics(NamedTuple):
    """The mean and standard deviation of RGB values in [0, 1] that an encoder was trained with."""

    mean: tuple[float, ...]
    deviation: tuple[float, ...]


IMAGENET = ColourStatistics((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))


def normalize_images(images: Tensor, mean: Tensor, deviation: Tensor) -> Tensor:
    """Convert (n, height, width, 3) uint8 to (n, 3, height, width) floats."""
    return ((images - 255 * mean) / (255 * deviation)).permute(0, 3, 1, 2)


def compute_padded_length(length: int) -> int:
    """Round up to a multiple of the encoder's largest stride."""
    return length + -length % _STRIDE


def normalize_and_pad(images: Tensor, mean: Tensor, deviation: Tensor) -> Tensor:
    """Padding is on the right and at the bottom."""
    height, width = images.shape[1:3]
    padding = (0, compute_padded_length(width) - width, 0, compute_padded_length(height) - height)
    return functional.pad(normalize_images(images, mean, deviation), padding).contiguous(
        memory_format=torch.channels_last
    )
