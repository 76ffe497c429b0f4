"""Multi-scale point features beside pgeof and jakteristics, in CPU seconds.

    python speed/point_features.py CLOUD.laz VOXEL

The peers describe shapes only. pixpoint adds heights, intensities and each point's position in its shape. Each peer is
timed on as many grids as pixpoint uses, and on one upright grid for each scale.
"""

import sys
import time
from functools import partial

import laspy
import numpy as np
from peer_features import (
    average_by_cell,
    compute_rotated_shape_features,
    compute_shape_features,
    run_jakteristics,
    run_pgeof,
)

from pixpoint.geometry.multiscale.features import compute_point_features


def measure_cpu_seconds(function):
    times = []
    for _ in range(3):
        started = time.process_time()
        function()
        times.append(time.process_time() - started)
    return min(times)


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    voxel = float(sys.argv[2])
    xyz = laspy.read(sys.argv[1]).xyz
    xyz = average_by_cell(xyz - xyz.mean(axis=0), voxel)[0]
    intensity = np.ones(len(xyz), np.float32)
    seconds = measure_cpu_seconds(lambda: compute_point_features(xyz, intensity, voxel))
    print(f"{len(xyz):,} voxels: {seconds:.2f} s")
    for name, library in (("pgeof", run_pgeof), ("jakteristics", run_jakteristics)):
        rotated = measure_cpu_seconds(partial(compute_rotated_shape_features, xyz, voxel, library))
        upright = measure_cpu_seconds(partial(compute_shape_features, xyz, voxel, library))
        print(f"{name}: {rotated / seconds:.1f} times ours; {upright / seconds:.1f} on upright grids alone")
