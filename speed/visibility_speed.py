"""The whole `map` command beside the NumPy z-buffer, and on ten times the street.

--quick skips the long street, and times the z-buffer on every tenth image only.
"""

import os
import sys
import tempfile
import time
from pathlib import Path

import h5py
import laspy
import numpy as np
import streets
from measuring import run_pixpoint, write_cloud
from z_buffer import find_visible_points

from pixpoint.datasets.demo.dataset import ORIGIN, write_colmap
from pixpoint.formats.cameras.colmap import read_colmap
from pixpoint.geometry.threads import map_in_threads

MAX_DISTANCE = 20  # metres, as DeepViewAgg has it; without a limit the pairs alone grow with the square of the length
QUICK = "--quick" in sys.argv


def measure_seconds(function):
    """Return wall-clock and CPU seconds, child processes included."""
    started = time.perf_counter(), sum(os.times()[:4])
    function()
    return np.subtract((time.perf_counter(), sum(os.times()[:4])), started)


def time_baseline(directory):
    """With as many threads as pixpoint. It projects the whole cloud for each image, so all cost about the same."""
    step = 10 if QUICK else 1
    cloud = []

    def map_views():
        results = map_in_threads(
            lambda view: find_visible_points(cloud[0], view, MAX_DISTANCE), read_colmap(directory)[step // 2 :: step]
        )
        with h5py.File(directory / "baseline.h5", "w") as file:
            for image, (point, uv) in enumerate(results):
                file[f"{image}/point"] = point.astype(np.int32)
                file[f"{image}/uv"] = uv.astype(np.float32)

    return measure_seconds(lambda: cloud.append(laspy.read(directory / "cloud.las").xyz)) + step * measure_seconds(
        map_views
    )


def time_map(length, with_baseline):
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        views = streets.build_car_views(length)
        count = write_cloud(
            directory / "cloud.las", (streets.sample_points([n]) for n in range(int(length / streets.BLOCK)))
        )
        write_colmap(directory, views, ORIGIN)
        files = "--cloud", directory / "cloud.las", "--cameras", directory, "--out", directory / "m.h5"
        repeats = 3 if with_baseline else 1
        seconds = np.min(
            [
                measure_seconds(lambda: run_pixpoint("map", *files, "--max-distance", MAX_DISTANCE))
                for _ in range(repeats)
            ],
            axis=0,
        )
        print(f"{length} m, {count:,} points, {len(views)} images: {seconds[0]:.1f} s, {seconds[1]:.1f} CPU seconds")
        if with_baseline:
            baseline_seconds = time_baseline(directory)
            print(f"NumPy z-buffer: {baseline_seconds[0]:.1f} s, {baseline_seconds[1]:.1f} CPU seconds")
            print("That is {:.1f} times ours, and {:.1f} times in CPU seconds".format(*baseline_seconds / seconds))
        return seconds


if __name__ == "__main__":
    short = time_map(400, with_baseline=True)
    if not QUICK:
        growth = time_map(4000, with_baseline=False) / short
        print("Ten times the street takes {:.1f} times as long, and {:.1f} times the CPU seconds".format(*growth))
