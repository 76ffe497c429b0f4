from types import SimpleNamespace

import numpy as np
import pytest
import torch

from pixpoint.preparation.tiles import TilePairs
from pixpoint.sampling.camera_augmentation import drop_views, perturb_projections
from pixpoint.sampling.crop_selection import _CandidateView
from pixpoint.sampling.image_crops import ImageCrop, collate_crops
from pixpoint.scene import Camera

PANORAMA = Camera.panorama(256, 128)
PINHOLE = Camera(256, 128, 100, 100, 128, 64)
# Red is the column and green the row.
IMAGE = np.dstack([*np.meshgrid(np.arange(256), np.arange(128)), np.zeros((128, 256))]).astype(np.uint8)


def make_tile(camera):
    return SimpleNamespace(view=lambda _: SimpleNamespace(camera=camera), photograph=lambda *_: IMAGE)


def make_pairs(point, **columns):
    scene = SimpleNamespace(arrays={f"pair_{name}": values for name, values in columns.items()})
    return TilePairs(scene, np.arange(len(point)), point)


@pytest.mark.parametrize("mirror", [False, True])
def test_a_frozen_encoders_features_follow_the_pixels_through_zoom_and_mirror(mirror):
    crop = ImageCrop.from_image(make_tile(PINHOLE), 0, IMAGE, np.array([40, 20]), np.array([96, 48])).resize((64, 32))
    features = IMAGE.reshape(16, 8, 32, 8, 3).mean(axis=(1, 3)).astype(np.float16)
    pixels, (tokens, interpolation) = collate_crops([crop.mirror() if mirror else crop] * 2, lambda *_: features)
    expected = pixels.reshape(2, 4, 8, 8, 8, 3).float().mean(dim=(2, 4))
    torch.testing.assert_close(interpolation.apply(tokens).reshape(2, 4, 8, 3), expected, atol=0.6, rtol=0)
    assert len(tokens) < 16 * 32


def test_a_crop_straddles_a_panoramas_seam(monkeypatch):
    position = np.array([[250.5, 60.5], [3.5, 70.5], [255.5, 64.5]]) / (256, 128)
    pairs = make_pairs(np.arange(3))
    monkeypatch.setattr(TilePairs, "__getitem__", lambda self, name: np.zeros((len(self), 8)))
    settings = SimpleNamespace(image_side=None, crop=(128, 128), min_crop=32)
    mapped = _CandidateView(make_tile(PANORAMA), 0, pairs, position, 1).extract_crop(settings)
    columns, rows = mapped.xy.astype(int).T
    assert mapped.crop.pixels.shape == (32, 32, 3)
    assert mapped.crop.pixels[rows, columns, :2].tolist() == [[250, 60], [3, 70], [255, 64]]
    assert mapped.crop.compute_position(mapped.xy) == pytest.approx(position)


def test_a_perturbed_panorama_shifts_equally_at_the_centre_and_the_seam():
    rng = np.random.default_rng(0)
    position = np.array([[0.5, 0.5], [0.999, 0.5]])
    shifts = (
        np.array([perturb_projections(position, PANORAMA, 1, rng) - position for _ in range(500)]) + 0.5
    ) % 1 - 0.5
    assert shifts.std(axis=0) * (360, 180) == pytest.approx(np.ones((2, 2)), rel=0.15)


def test_a_point_that_loses_all_its_views_keeps_the_nearest():
    pairs = make_pairs(np.array([0, 0, 2, 2, 2]), view=np.array([1, 0, 2, 1, 0]))
    assert drop_views(pairs, 1, np.random.default_rng(0))["view"].tolist() == [1, 2]
