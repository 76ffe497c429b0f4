"""The residual error of `pixpoint align` on real cameras with known added rotations.

    python speed/alignment.py --semantickitti DIR           # the first frames of each drive, one rotation for all
    python speed/alignment.py --survey CLOUD CAMERAS IMAGES # one rotation per image

The published poses count as the truth, so their own error is part of every figure.
"""

import argparse
import time
from pathlib import Path

import numpy as np
from scipy.spatial.transform import Rotation

from pixpoint.alignment.corrections import find_corrections
from pixpoint.alignment.point_attributes import PointAttributeRenderer
from pixpoint.alignment.search import rotate_view
from pixpoint.datasets.kitti.semantickitti import SemanticKitti, SemanticKittiSettings
from pixpoint.formats.cameras import CameraSource, read_views
from pixpoint.formats.clouds import read_cloud


def measure_residuals(name, cloud, views, shared, angles, rng):
    for degrees in angles:
        axes = Rotation.random(1 if shared else len(views), random_state=rng).apply((0, 0, 1))
        errors = Rotation.from_rotvec(degrees * np.broadcast_to(axes, (len(views), 3)).copy(), degrees=True)
        start = time.process_time()
        corrections = find_corrections(
            PointAttributeRenderer(cloud), [rotate_view(view, errors[n]) for n, view in enumerate(views)]
        )
        seconds = time.process_time() - start
        residuals = [c.corrected.rotation @ view.rotation.T for c, view in zip(corrections, views, strict=True)]
        residual_degrees = np.degrees(Rotation.from_matrix(residuals).magnitude())
        changed = sum(correction.changes for correction in corrections)
        print(
            f"{name}: {degrees}° -> median {np.median(residual_degrees):.2f}°, worst {residual_degrees.max():.2f}°; "
            f"{changed} of {len(views)} changed; {seconds:.0f} s of CPU",
            flush=True,
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--semantickitti", type=Path)
    parser.add_argument("--survey", type=Path, nargs=3)
    parser.add_argument("--degrees", type=float, nargs="+", default=[0, 1, 3])
    arguments = parser.parse_args()
    rng = np.random.default_rng(0)
    if arguments.semantickitti:
        scenes = SemanticKitti(arguments.semantickitti, SemanticKittiSettings()).scenes()
        for scene in {scene.place: scene for scene in reversed(scenes)}.values():
            measure_residuals(scene.place, scene.read_cloud(), scene.views, True, arguments.degrees, rng)
    if arguments.survey:
        cloud, cameras, images = arguments.survey
        views = read_views(CameraSource(cameras, images=images), cloud, every_image=True)
        measure_residuals(cloud.name, read_cloud(cloud), views, False, arguments.degrees, rng)
