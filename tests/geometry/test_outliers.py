"""Noise points are found, and change no feature of another point."""

import numpy as np
import pytest

from pixpoint import paging
from pixpoint.geometry.multiscale import FIRST_CONTEXT, FIRST_HEIGHT
from pixpoint.geometry.multiscale.features import compute_point_features
from pixpoint.geometry.outliers import find_outliers
from pixpoint.geometry.quartile_heights import compute_quartile_heights

VOXEL = 0.25


def generate_site():
    """A slope of 40 by 40 m, a roof without walls, and a pole."""
    rng = np.random.default_rng(0)
    x, y = np.mgrid[0:40:VOXEL, 0:40:VOXEL].reshape(2, -1)
    z = np.where((x > 10) & (x < 16) & (y > 10) & (y < 16), 9, 0.1 * x)
    pole = np.column_stack([np.full((40, 2), 30), 3 + VOXEL * np.arange(40)])
    xyz = np.vstack([np.column_stack([x, y, z]), pole])
    return xyz + rng.uniform(0, 0.05, xyz.shape)


def generate_noise(count, low, high):
    return np.random.default_rng(1).uniform(low, high, (count, 3))


NOISE = {
    "low": generate_noise(20, (0, 0, -35), (40, 40, -25)),
    "shallow": generate_noise(20, (0, 0, -3), (40, 40, -2)),
    "high": generate_noise(20, (0, 0, 30), (40, 40, 300)),
    "layer": generate_noise(200, (0, 0, -10.2), (40, 40, -10)),
    "cluster": generate_noise(80, (20, 20, -12), (22, 22, -10)),
    "beside": generate_noise(10, (45, 0, -35), (100, 40, -25)),
}


@pytest.mark.parametrize("kind", NOISE)
def test_only_noise_is_flagged_in_any_chunk_size(kind, monkeypatch):
    site = generate_site()
    xyz = np.vstack([site, NOISE[kind]])
    expected = np.arange(len(xyz)) >= len(site)
    assert (find_outliers(xyz, VOXEL) == expected).all()
    monkeypatch.setattr(paging, "CHUNK_ROWS", 1000)
    assert (find_outliers(xyz, VOXEL) == expected).all()


@pytest.mark.parametrize("kind", ["shallow", "cluster", "beside"])
def test_outliers_change_no_feature_of_an_inlier(kind):
    site = generate_site()
    xyz = np.vstack([site, NOISE[kind]])
    is_outlier = np.arange(len(xyz)) >= len(site)
    intensity = np.where(is_outlier, 1e4, np.arange(len(xyz)) % 100)
    actual = compute_point_features(xyz, intensity, VOXEL, is_outlier)
    expected = compute_point_features(site, intensity[~is_outlier], VOXEL)
    assert (actual.codes[~is_outlier] == expected.codes).all()
    assert actual.intensity[~is_outlier] == pytest.approx(expected.intensity)
    assert (
        compute_quartile_heights(xyz, 10, is_outlier)[~is_outlier]
        == compute_quartile_heights(site, 10, is_outlier[: len(site)])
    ).all()

    # A wire may be flagged too, so an outlier keeps its height above the other points.
    heights = slice(FIRST_HEIGHT, FIRST_CONTEXT)
    assert (
        actual.codes[is_outlier, heights] == compute_point_features(xyz, None, VOXEL).codes[is_outlier, heights]
    ).all()


def test_cloud_of_only_outliers_has_finite_features():
    xyz = NOISE["high"]
    is_outlier = find_outliers(xyz, VOXEL)
    assert is_outlier.all() and not compute_quartile_heights(xyz, 10, is_outlier).any()
    assert np.isfinite(compute_point_features(xyz, np.ones(len(xyz)), VOXEL, is_outlier).intensity).all()
