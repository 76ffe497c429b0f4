"""The per-point input features of a 3D backbone."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np
import torch
from torch import Tensor

from pixpoint.errors import InputError
from pixpoint.geometry.multiscale import INTENSITY_WIDTH, WIDTH
from pixpoint.models.sparse.packing import PackedFeatures
from pixpoint.preparation.tiles import Tile
from pixpoint.sampling.multiscale import compute_intensity_features, read_multiscale_codes

_HEIGHT_UNIT_VOXELS = 10
_NOISE_ROWS = 8192


@dataclass(frozen=True)
class PointInputs:
    names: Sequence[str]
    voxel: float
    intensity: tuple[float, float] | None  # training mean and standard deviation; None: the model does not read it
    colour_dropout: float
    feature_noise: float

    def pack_features(
        self, tiles: Sequence[Tile], stretches: Sequence[float], rng: np.random.Generator | None
    ) -> PackedFeatures:
        """Return the features of all `tiles`, augmented if `rng` is given."""
        tile_arrays = [self._pack_tile(tile, stretch, rng) for tile, stretch in zip(tiles, stretches, strict=True)]
        before, codes, after, noise_row = (
            torch.from_numpy(np.concatenate(arrays)) for arrays in zip(*tile_arrays, strict=True)
        )
        width = before.shape[1] + codes.shape[1] + after.shape[1]
        noise = torch.zeros(1, width)
        if rng is not None and self.feature_noise and "multiscale" in self.names:
            noisy_count = WIDTH + (INTENSITY_WIDTH if "intensity" in self.names else 0)
            noise = _make_noise_table(before.shape[1], noisy_count, width, self.feature_noise)
        return PackedFeatures(before, codes, after, noise, noise_row)

    def _pack_tile(self, tile: Tile, stretch: float, rng: np.random.Generator | None) -> tuple[np.ndarray, ...]:
        """Return one tile's `before`, `codes`, `after` and `noise_row` of PackedFeatures."""
        no_columns = np.empty((len(tile), 0), np.int8)
        before = [no_columns]
        codes = no_columns
        after = [no_columns]
        noise_row = np.zeros(len(tile), np.int32)
        columns = before
        for name in self.names:
            if name == "multiscale":
                codes = read_multiscale_codes(tile)
                columns = after
                if "intensity" in self.names:
                    columns.append(compute_intensity_features(tile, self.intensity))
                if rng is not None and self.feature_noise:
                    noise_row[:] = rng.integers(_NOISE_ROWS, size=len(tile))
            else:
                feature = self._read_feature(name, tile, stretch, rng)
                columns.append(feature[:, None] if feature.ndim == 1 else feature)
        return np.hstack(before, dtype=np.float32), codes, np.hstack(after, dtype=np.float32), noise_row

    def _read_feature(self, name: str, tile: Tile, stretch: float, rng: np.random.Generator | None) -> np.ndarray:
        match name:
            case "one":
                return np.ones(len(tile))
            case "height":
                return np.arcsinh(tile["height"] * stretch / (_HEIGHT_UNIT_VOXELS * self.voxel)) - 1
            case "altitude":
                return (tile["xyz"][:, 2] + tile.origin[2]) * stretch
            case "verticality":
                return 1 - 2 * np.abs(tile["normal"][:, 2])
            case "shape":
                return 3 * tile["shape"] - 1
            case "intensity":
                return self._read_intensity(tile)
        if rng is not None and rng.random() < self.colour_dropout:
            return np.zeros((len(tile), 3))
        return _read_colours(tile)

    def _read_intensity(self, tile: Tile) -> np.ndarray:
        if self.intensity is None:
            return np.zeros(len(tile))
        if not tile.has("intensity"):
            raise InputError(
                "The model reads each point's intensity, but this cloud has none. See the setting 'features'."
            )
        mean, deviation = self.intensity
        return (tile["intensity"] - mean) / deviation


@cache
def _make_noise_table(first_column: int, noisy_count: int, width: int, deviation: float) -> Tensor:
    """Return noise in `noisy_count` columns and zeros elsewhere. Sampling its rows is faster than generating noise."""
    noise = np.float32(deviation) * np.random.default_rng(0).standard_normal((_NOISE_ROWS, noisy_count), np.float32)
    return torch.from_numpy(np.pad(noise, ((0, 0), (first_column, width - first_column - noisy_count))))


def _read_colours(tile: Tile) -> np.ndarray:
    """Return the cloud's colours, or else each point's pixel in its nearest view, which is black if it has none."""
    for name in ("rgb", "seen_rgb"):
        if tile.has(name):
            return tile[name] / 255
    raise InputError(
        "The model reads each point's rgb, but this cloud has no colours, and no images to take them from."
    )
