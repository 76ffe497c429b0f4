import numpy as np
import pytest
from matplotlib.colors import rgb_to_hsv
from scipy import ndimage

from pixpoint.geometry.views import view_features
from pixpoint.geometry.views.image_quality import WINDOW, compute_image_quality
from pixpoint.geometry.views.pairs import gather_pairs
from pixpoint.geometry.views.visibility import Surface
from pixpoint.scene import Camera, View
from tests.support import SyntheticSite


def compute_pair_features(tree, xyz, pairs, views):
    arguments = (
        view_features.describe_pairs(tree, pairs, views, None, 0.3, 20) | {"xyz": xyz},
        np.arange(len(pairs.by_view)),
        pairs["point"],
    )
    return {
        "pair_conditions": view_features.compute_viewing_conditions(*arguments),
        "pair_cues": view_features.compute_view_quality(*arguments),
    }


def test_image_quality_matches_full_image_filters():
    rng = np.random.default_rng(0)
    image = ndimage.gaussian_filter(rng.uniform(0, 255, (40, 50, 3)), (0.7, 0.7, 0)).astype(np.uint8)
    grey = image @ (0.299, 0.587, 0.114) / 255

    def apply_mean_filter(values):
        return ndimage.uniform_filter(values, WINDOW)

    deviation, edges = np.sqrt(apply_mean_filter(grey**2) - apply_mean_filter(grey) ** 2), ndimage.laplace(grey)
    expected = [
        2 * deviation,
        1 / (1 + (apply_mean_filter(edges**2) - apply_mean_filter(edges) ** 2) / 0.05**2),
        np.clip(20 * np.log10((apply_mean_filter(grey) + 1e-3) / (deviation + 1e-3)) / 50, 0, 1),
        apply_mean_filter(rgb_to_hsv(image / 255)[..., 1]),
    ]
    pixels = rng.integers((4, 4), (46, 36), (200, 2))
    assert compute_image_quality(image, pixels) == pytest.approx(
        np.stack(expected, axis=2)[pixels[:, 1], pixels[:, 0]], abs=1e-5
    )
    assert np.isfinite(compute_image_quality(np.zeros((2, 2, 3), np.uint8), np.array([[0, 0], [1, 1]]))).all()


def test_viewing_conditions_match_their_formulas():
    site = SyntheticSite(1, noise=0.01)
    xyz, surface = site.xyz, Surface(site.xyz)
    per_view = [
        {"point": s.point, "distance": s.distance, "position": s.uv / (96, 72), "image_cues": np.ones((len(s.uv), 4))}
        for s in surface.iterate_visible_points(site.views)
    ]
    pairs = gather_pairs(per_view, {name: values[:0] for name, values in per_view[0].items()}, len(xyz))
    assert (np.lexsort((pairs["distance"], pairs["point"])) == np.arange(len(pairs.by_view))).all()
    assert (pairs["point"][pairs.by_view[pairs.view_start[1] : pairs.view_start[2]]] == per_view[1]["point"]).all()
    features = compute_pair_features(surface.tree, xyz, pairs, site.views)
    conditions, geometric = features["pair_conditions"], features["pair_cues"][:, :2]
    for pair in range(0, len(pairs["point"]), 97):
        point, view = xyz[pairs["point"][pair]], pairs["view"][pair]
        distances = np.linalg.norm(xyz - point, axis=1)
        nearest, ray = np.argsort(distances)[:50], point - site.views[view].centre
        values, vectors = np.linalg.eigh(np.cov(xyz[nearest].T, bias=True))
        (s0, s1, s2), distance = np.sqrt(values), np.linalg.norm(ray)
        incidence_cosine, visible_neighbour_count = (
            abs(vectors[:, 0] @ ray) / distance,
            np.isin(nearest, pairs["point"][pairs["view"] == view]).sum(),
        )
        shape, density = [(s2 - s1) / s2, (s1 - s0) / s2, s0 / s2], 51 * 0.3**2 / (np.pi * distances[nearest[-1]] ** 2)
        expected = [
            distance / 20,
            *shape,
            incidence_cosine,
            pairs["position"][pair, 1],
            density,
            (1 + visible_neighbour_count) / 51,
        ]
        assert conditions[pair] == pytest.approx(expected, abs=2e-3, rel=2e-3)
        assert geometric[pair] == pytest.approx(
            [np.degrees(np.arccos(incidence_cosine)) / 90, min(distance / 20, 1)], abs=5e-3
        )


def test_image_quality_wraps_around_the_panorama_seam():
    image = np.random.default_rng(0).integers(0, 255, (20, 40, 3), np.uint8)
    at_seam = np.array([[0, 10], [2, 5], [39, 12]])
    expected = compute_image_quality(np.roll(image, 20, axis=1), (at_seam + (20, 0)) % 40)
    assert compute_image_quality(image, at_seam, wraps=True) == pytest.approx(expected)


def test_orthophoto_viewing_direction_is_constant():
    x, y = np.random.default_rng(0).uniform(-5, 5, (2, 2000))
    roof = np.column_stack([x, y, x * np.tan(np.radians(30))])
    camera = Camera(100, 100, 10, 10, 50, 50, projection="orthographic")
    view = View("", camera, np.diag([1.0, -1, -1]), np.array([0, 0, 4.0]))
    columns = {"point": np.arange(2000), "distance": np.full(2000, 100.0), "position": roof[:, :2] / 10 + 0.5}
    columns["image_cues"] = np.ones((2000, 4))
    pairs = gather_pairs([columns], {name: values[:0] for name, values in columns.items()}, 2000)
    features = compute_pair_features(Surface(roof).tree, roof, pairs, [view])
    assert features["pair_cues"][:, 0] == pytest.approx(30 / 90, abs=2e-3)
    assert (features["pair_conditions"][:, [0, 5]] == (1, 0.5)).all()
