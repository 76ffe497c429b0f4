"""Precision and recall of (point, image) pairs against exact ray casting, with default settings."""

import numpy as np
import streets
from z_buffer import find_visible_points

from pixpoint.geometry.views.projection import project
from pixpoint.geometry.views.visibility import Surface

BLOCKS = [2, 3]
ROUNDING = 1e-6  # metres; there is no other tolerance


def cast_visibility_rays(solids, xyz, view, max_distance):
    seen = project(view, xyz)[1] & (np.linalg.norm(xyz - view.centre, axis=1) <= max_distance)
    rays = xyz[seen] - view.centre
    distances = np.linalg.norm(rays, axis=1)
    seen[seen] = solids.cast(view.centre, rays / distances[:, None])[1] > distances - ROUNDING
    return seen


def format_precision_recall(predictions, truths):
    correct_count = sum(truth[points].sum() for points, truth in zip(predictions, truths, strict=True))
    return (
        f"{correct_count / sum(map(len, predictions)):.1%} / {correct_count / sum(truth.sum() for truth in truths):.1%}"
    )


def main():
    solids = streets.build_solids(BLOCKS)[0]
    rng = np.random.default_rng(0)
    regular = streets.sample_points(BLOCKS)[0]
    dense = streets.sample_points(BLOCKS, 0.02)[0]
    clouds = {
        "even": (regular, 0),
        "random": (dense[rng.random(len(dense)) < 0.16], 0),
        "5 mm noise": (regular, 0.005),
        "1 cm noise": (regular, 0.01),
    }
    start = BLOCKS[0] * streets.BLOCK
    platforms = {
        "car": ([view for view in streets.build_car_views(start + 60, 10) if view.centre[0] >= start], 30),
        "drone": ([view for view in streets.build_drone_views(start + 60) if view.centre[0] >= start], np.inf),
    }
    print("precision / recall")
    for name, (xyz, noise) in clouds.items():
        measured = xyz + rng.normal(0, noise, xyz.shape)
        surface = Surface(measured)
        for platform, (views, max_distance) in platforms.items():
            truths = [cast_visibility_rays(solids, xyz, view, max_distance) for view in views]
            pixpoint_scores = format_precision_recall(
                [visible.point for visible in surface.iterate_visible_points(views, max_distance)], truths
            )
            baseline = format_precision_recall(
                [find_visible_points(measured, view, max_distance)[0] for view in views], truths
            )
            print(f"{name:11} {platform:6} ours {pixpoint_scores}   z-buffer {baseline}")


if __name__ == "__main__":
    main()
