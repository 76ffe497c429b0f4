"""Timing helpers for the scripts in this directory."""

import os
import resource
import subprocess
import sys
import time
from pathlib import Path

import laspy
import numpy as np

from pixpoint.datasets.demo.dataset import ORIGIN


def measure_wall_time(function, repeats=1):
    """Return the shortest time in seconds, and the last result."""
    times = []
    for _ in range(repeats):
        started = time.perf_counter()
        result = function()
        times.append(time.perf_counter() - started)
    return min(times), result


def time_on_gpu(function, *arguments, repeats=20):
    """Return the median wall time in seconds of `function(*arguments)` after warming up, and its last result."""
    import torch

    times = []
    for _ in range(3 + repeats):
        torch.cuda.synchronize()
        started = time.perf_counter()
        result = function(*arguments)
        torch.cuda.synchronize()
        times.append(time.perf_counter() - started)
    return float(np.median(times[3:])), result


def measure_cpu_time(function):
    """Return the CPU seconds of this process and of the children that `function` waits for."""

    def get_cpu_seconds():
        return sum(sum(resource.getrusage(who)[:2]) for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))

    before = get_cpu_seconds()
    function()
    return get_cpu_seconds() - before


def run_pixpoint(*arguments, **options):
    return subprocess.run([sys.executable, "-m", "pixpoint", *map(str, arguments)], check=True, **options)


def get_kitti_directory():
    if len(sys.argv) < 2:
        sys.exit(f"usage: python {sys.argv[0]} SEMANTICKITTI_DIRECTORY")
    return Path(sys.argv[1])


def write_cloud(path, chunks):
    """Streams (xyz, labels) chunks into a LAS file in UTM-sized coordinates. Returns the number of points."""
    header = laspy.LasHeader(point_format=6, version="1.4")
    header.offsets, header.scales = ORIGIN, np.full(3, 1e-3)
    with laspy.open(path, "w", header=header) as writer:
        for xyz, labels in chunks:
            points = laspy.ScaleAwarePointRecord.zeros(len(xyz), header=header)
            points.x, points.y, points.z = (xyz + ORIGIN).T
            points.classification = labels
            writer.write_points(points)
    os.sync()  # so that no timing includes flushing this file
    return writer.header.point_count
