"""Does `predict` label tiles as it does the merged cloud, and at what cost?

    python speed/tiles.py RUN METHOD CLOUD COLUMNS ROWS [--cameras P --images DIR]

Cuts a LAS or LAZ file into a grid of tiles, each with an offset of its own and its points shuffled. Both variants run
as commands, so that each has its own peak of memory.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import laspy
import numpy as np


def split_into_tiles(cloud: laspy.LasData, columns: int, rows: int, directory: Path) -> dict[str, np.ndarray]:
    """Each tile's rows in the cloud."""
    xy = cloud.xyz[:, :2]
    boundaries = [np.quantile(xy[:, axis], np.arange(1, count) / count) for axis, count in enumerate((columns, rows))]
    tile = np.digitize(xy[:, 0], boundaries[0]) * rows + np.digitize(xy[:, 1], boundaries[1])
    tiles = {}
    for index in np.unique(tile):
        tile_rows = np.random.default_rng(index).permutation(np.flatnonzero(tile == index))
        tile_cloud = laspy.LasData(cloud.header.copy(), cloud.points[tile_rows].copy())
        tile_cloud.change_scaling(offsets=cloud.header.offsets + 7 * (1 + index))
        tile_cloud.write(directory / f"{index}.laz")
        tiles[f"{index}.laz"] = tile_rows
    return tiles


def predict_labels(*arguments: str | Path) -> tuple[float, float]:
    """CPU seconds, and the peak of memory in GB."""
    process = subprocess.Popen([sys.executable, "-m", "pixpoint", "predict", *arguments], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit("predict failed")
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1e6


def main(run: str, method: str, cloud: str, columns: str, rows: str, *camera_options: str) -> None:
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        (directory / "tiles").mkdir()
        tiles = split_into_tiles(laspy.read(cloud), int(columns), int(rows), directory / "tiles")
        common = run, "--method", method, *camera_options
        merged = predict_labels(*common, "--cloud", cloud, "--out", directory / "merged.laz")
        tiled = predict_labels(*common, "--cloud", directory / "tiles", "--out", directory / "out")
        labels = np.array(laspy.read(directory / "merged.laz").label)
        equal = sum(
            (laspy.read(directory / "out" / tile).label == labels[tile_rows]).sum() for tile, tile_rows in tiles.items()
        )
    print(f"{method}: {equal / len(labels):.4%} of {len(labels):,} labels are equal in {len(tiles)} tiles")
    print(f"tiles take {tiled[0] / merged[0]:.1f} times the CPU time; {tiled[1]:.2f} GB against {merged[1]:.2f} GB")


if __name__ == "__main__":
    main(*sys.argv[1:])
