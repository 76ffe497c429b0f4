"""The image features of the quick methods: DINOv2's token at a point's pixel, and the colours around that pixel."""

from collections.abc import Callable

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from pixpoint.models.image.bilinear import sample_map
from pixpoint.preparation.tiles import Tile
from pixpoint.sampling.views import compute_inverse_distance_weights, iterate_decoded_views

COLOUR_WIDTH = 12
_BLUR_PIXELS = (1, 4, 16, 64)
_LOG_OFFSET = 8  # added before the logarithm, since the darkest values are mostly noise


def lift_probe_features(
    tile: Tile, read_tokens: Callable[[Tile, int], np.ndarray], channels: int, side: int, views: int
) -> Tensor:
    """Return (points, channels + COLOUR_WIDTH): the mean over each point's nearest views, or zeros if it has none."""
    lifted = torch.zeros(len(tile), channels + COLOUR_WIDTH)
    pairs = tile.pairs(views)
    positions = torch.from_numpy(pairs["position"].astype(np.float32))
    weights = torch.from_numpy(compute_inverse_distance_weights(pairs).astype(np.float32))
    for view, rows in iterate_decoded_views(pairs, side):
        tokens = sample_map(torch.tensor(read_tokens(tile, view)), positions[rows])
        colours = [sample_map(level, positions[rows]) for level in build_blur_pyramid(tile.photograph(view, side))]
        features = torch.cat([tokens, compute_colour_features(colours)], dim=1)
        lifted.index_add_(0, torch.from_numpy(pairs.point[rows]), features.mul_(weights[rows, None]))
    return lifted


def build_blur_pyramid(pixels: np.ndarray) -> list[Tensor]:
    """Return (rows, columns, 3) uint8 copies of `pixels`, downscaled by each of _BLUR_PIXELS."""
    image = Image.fromarray(pixels)
    levels = []
    for blur in _BLUR_PIXELS:
        size = -(-pixels.shape[1] // blur), -(-pixels.shape[0] // blur)
        image = image.resize(size, Image.Resampling.BOX)
        levels.append(torch.from_numpy(np.array(image)))
    return levels


def compute_colour_features(colours: list[Tensor]) -> Tensor:
    """Return (..., COLOUR_WIDTH) from the (..., 3) colours of one location in each level of the blur pyramid.

    All but the first are ratios, which are invariant to shadows and exposure. A road marking is narrower than a patch,
    and appears as a pixel that is brighter than its surroundings.
    """
    logs = torch.stack(colours, dim=-2).add_(_LOG_OFFSET).log_()
    luminance = logs.mean(dim=-1)
    hues = logs[..., :3, ::2] - logs[..., :3, 1:2]
    features = [
        1.5 * (luminance[..., :1] - 4.4),
        4 * (luminance[..., :1] - luminance[..., 1:]),
        4 * (luminance[..., 1:3] - luminance[..., 2:]),
        6 * hues.flatten(-2),
    ]
    return torch.cat(features, dim=-1)
