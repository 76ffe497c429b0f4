"""Peak memory of `transfer` on a generated zone of 100 million points."""

import os
import resource
import tempfile
from dataclasses import replace
from pathlib import Path

import laspy
import numpy as np
import streets
from measuring import measure_wall_time, run_pixpoint, write_cloud

from pixpoint.datasets.demo.dataset import ORIGIN, write_colmap
from pixpoint.datasets.demo.rendering import compute_pixel_rays
from pixpoint.formats.images import resize_mask, write_mask
from pixpoint.scene import Camera

ROWS, COLUMNS, PITCH = 10, 12, np.array([streets.BLOCK, 24.0, 0])  # copies of one block, side by side


def write_zone(directory):
    """Two 20-megapixel masks per block. They are cast at a quarter of that size, once, since the zone repeats."""
    xyz, labels = streets.sample_points([0])
    shifts = [PITCH * (column, row, 0) for row in range(ROWS) for column in range(COLUMNS)]
    count = write_cloud(directory / "cloud.las", ((xyz + shift, labels) for shift in shifts))
    nearby_solids = [
        (replace(s, centre=s.centre + PITCH * (x, y, 0)), c)
        for s, c in streets.build_block(0)
        for x in range(-3, 4)
        for y in range(-4, 5)
    ]
    solids, classes = (
        streets.Solids([s for s, _ in nearby_solids]),
        np.array([c for _, c in nearby_solids] + [255], np.uint8),
    )
    (directory / "masks").mkdir()
    views, full = [], streets.DRONE_CAMERA
    for view in streets.build_drone_views(streets.BLOCK):
        small = Camera(full.width // 4, full.height // 4, *np.divide((full.fx, full.fy, full.cx, full.cy), 4))
        rays = compute_pixel_rays(replace(view, camera=small))
        mask = classes[solids.cast(view.centre, rays.reshape(-1, 3))[0]].reshape(rays.shape[:2])
        write_mask(directory / view.name, resize_mask(mask, (full.width, full.height)))
        for number, shift in enumerate(shifts):
            views.append(replace(view, name=f"{number}-{view.name}", centre=view.centre + shift))
            os.link(directory / view.name, directory / "masks" / views[-1].name)
    write_colmap(directory, views, ORIGIN)
    return count, len(views)


def main():
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        count, views = write_zone(directory)
        inputs = "--cloud", directory / "cloud.las", "--cameras", directory, "--masks", directory / "masks"
        seconds = measure_wall_time(lambda: run_pixpoint("transfer", *inputs, "--out", directory / "out.las"))[0]
        peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1e6
        with laspy.open(directory / "out.las") as reader:
            chunks = reader.chunk_iterator(5_000_000)
            correct_count, labelled = np.sum(
                [((p.label == p.classification).sum(), (p.label != 255).sum()) for p in chunks], axis=0
            )
        print(
            f"{count:,} points, {views} masks: {seconds:.0f} s, peak {peak:.1f} GB, "
            f"{correct_count / labelled:.1%} right"
        )


if __name__ == "__main__":
    main()
