import numpy as np

from pixpoint.geometry.views.label_rasterization import rasterize_labels
from pixpoint.scene import NO_LABEL, Camera


def compute_rays(uv):
    azimuth, depression_angle = ((uv - (100, 50)) * np.pi / 100).T
    return np.column_stack(
        [
            np.cos(depression_angle) * np.sin(azimuth),
            np.sin(depression_angle),
            np.cos(depression_angle) * np.cos(azimuth),
        ]
    )


def test_a_panorama_is_rasterized_by_the_angle_between_rays():
    rng = np.random.default_rng(0)
    uv = np.vstack([rng.uniform((0, 0), (200, 100), (100, 2)), [[0.2, 40], [199.9, 70], [30, 0.4], [120, 99.9]]])
    mask = rasterize_labels(uv, np.full(len(uv), 3.0), np.arange(len(uv)), (200, 100), Camera.panorama(800, 400))
    pixels = np.indices((100, 200)).reshape(2, -1).T[:, ::-1] + 0.5
    angles = np.arccos(np.clip(compute_rays(pixels) @ compute_rays(uv).T, -1, 1))
    expected = np.where(angles.min(axis=1) <= 3 * np.pi / 100, angles.argmin(axis=1), NO_LABEL)
    assert (mask.ravel() != expected).sum() <= 2
    assert mask[40, -1] == 100 and (mask[[0, -1]] != NO_LABEL).all()
