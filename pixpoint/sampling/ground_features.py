"""What the quick methods derive from a point's height above the ground and from its lidar return."""

import numpy as np

from pixpoint.preparation.tiles import Tile

_OCTAVE_COUNT = 7
GROUND_WIDTH = _OCTAVE_COUNT + 2
_LAYER_BOUNDS = (0.7, 2, 6)  # in voxels above the ground


def compute_height_octaves(tile: Tile) -> np.ndarray:
    """Return a signed log2 of the height above the ground: 0 on it, 1 at half a voxel, and 7 at 64 voxels."""
    heights = _read_heights(tile)
    return np.sign(heights) * np.log2(1 + 2 * np.abs(heights))


def compute_ground_features(tile: Tile) -> np.ndarray:
    """Return (points, GROUND_WIDTH): a ramp per octave of height, then whether earlier and later returns exist.

    A single height column would be lost among the other inputs, and blurred by the training noise. A cloud without
    return numbers counts as single returns.
    """
    ramps = np.clip(compute_height_octaves(tile)[:, None] - np.arange(_OCTAVE_COUNT), -1, 1)
    returns = tile["returns"] if tile.has("returns") else np.zeros((len(tile), 2))
    return np.hstack([1.5 * ramps, 3 * returns], dtype=np.float32)


def compute_height_layers(tile: Tile) -> np.ndarray:
    """Return each point's layer above the ground, from 0 to 3."""
    return np.digitize(_read_heights(tile), _LAYER_BOUNDS)


def _read_heights(tile: Tile) -> np.ndarray:
    return tile["ground_height"] / np.float32(tile._scene.summary["voxel"])
