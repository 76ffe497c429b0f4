"""The resampling units: whole sites if there are enough of them, otherwise compact groups of blocks."""

import numpy as np

MIN_REGIONS = 5
BLOCKS_PER_REGION = 4
_MAX_REGIONS = 10  # few and large, because the errors of neighbouring blocks are correlated


def assign_regions(locations: np.ndarray, point_counts: np.ndarray) -> np.ndarray:
    """Return a region index per block. `locations` is (blocks, 4): site, coordinate frame, x and y."""
    region_index = np.zeros(len(locations), int)
    occupied = np.flatnonzero(point_counts)
    sites, site_index = np.unique(locations[occupied, 0], return_inverse=True)
    if len(sites) >= MIN_REGIONS:
        region_index[occupied] = site_index
        return region_index
    region_count = min(_MAX_REGIONS, max(1, len(occupied) // BLOCKS_PER_REGION))
    for index, blocks in enumerate(_split_blocks(occupied, region_count, locations, point_counts)):
        region_index[blocks] = index
    return region_index


def _split_blocks(
    blocks: np.ndarray, region_count: int, locations: np.ndarray, point_counts: np.ndarray
) -> list[np.ndarray]:
    """Bisect into regions of similar point counts: between sites, then between frames, then along the longer axis."""
    extents = np.ptp(locations[blocks], axis=0)
    if region_count == 1 or not extents.any():
        return [blocks]
    axis = int(np.flatnonzero(extents[:2])[0] if extents[:2].any() else 2 + extents[2:].argmax())
    values, value_index = np.unique(locations[blocks, axis], return_inverse=True)
    fractions = np.cumsum(np.bincount(value_index, point_counts[blocks]))[:-1] / point_counts[blocks].sum()
    split_index = int(np.abs(fractions - (region_count // 2) / region_count).argmin())
    is_lower = locations[blocks, axis] <= values[split_index]
    lower_count = int(np.clip(round(region_count * fractions[split_index]), 1, region_count - 1))
    return [
        *_split_blocks(blocks[is_lower], lower_count, locations, point_counts),
        *_split_blocks(blocks[~is_lower], region_count - lower_count, locations, point_counts),
    ]
