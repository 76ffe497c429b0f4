"""A small prepared street with every input that a method reads, and settings that train on it in seconds."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from PIL import Image

from pixpoint.datasets.demo.rendering import make_camera_path, render_view, simulate_exposure
from pixpoint.datasets.demo.street import Street
from pixpoint.formats.images import write_mask
from pixpoint.methods import METHODS
from pixpoint.methods.base import Method
from pixpoint.preparation.labelled_scene import LabelledScene
from pixpoint.preparation.scenes import PreparationConfig, prepare_scene
from pixpoint.preparation.tiles import Tile
from pixpoint.runners.checkpoints import make_context, make_method
from pixpoint.sampling.training import TrainingData
from pixpoint.scene import Camera, ClassSet, Cloud, Scene, View
from pixpoint.store.arrays import write_arrays

CLASSES = ClassSet.of({"ground": [0, 1, 2], "plant": [3, 4], "built": [5, 6, 7, 8, 9, 10]})

_PREPARATION = PreparationConfig(CLASSES, CLASSES, voxel=0.3, max_distance=30, block=10)
_CAMERA = Camera(320, 64, 150, 60, 160, 32)  # past column 256, bfloat16 could not tell neighbouring pixels apart
_ALTITUDE = 400.0

# A method takes those of these settings that it has. None of them downloads anything.
SMALL_SETTINGS = {
    "steps": 20,
    "rate": 0.005,
    "encoder": "resnet10t",
    "encoder_widths": [16, 16, 16, 16],
    "weights": "random",
    "decoder_width": 16,
    "atrous_rates": [1, 2, 3],
    "crop": [320, 64],
    "min_crop": 320,
    "zoom": [1, 1],
    "down_widths": [16, 32],
    "down_blocks": [1, 1],
    "up_widths": [32, 16],
    "level_widths": [4, 4, 4, 4, 4],
    "fused_stem": 16,
    "dino_weights": "random",
    "dino_depth": 1,
    "dino_side": 322,
    "pools": [2, 6],
    "radius": 4,
    "pixel_budget": 320 * 64,
}

# Components that recipes enable, and that no method has by default.
ALL_COMPONENTS = {
    "encoder": "facebook/dinov2-small",
    "encoder_widths": None,
    "frozen_encoder": True,
    "features": ["one", "height", "intensity", "multiscale"],
    "embedded": True,
    "fine_head": 16,
    "branch_losses": True,
    "loss": "lovasz",
    "weight_averaging": 0.2,
}


@dataclass(frozen=True)
class SmokeTestFixture:
    directory: Path
    scene: LabelledScene

    @classmethod
    def prepare(cls, directory: Path) -> "SmokeTestFixture":
        rng = np.random.default_rng(2)
        street = Street(rng, 12)
        xyz, ids = street.cloud(0.3, noise=0.005)
        labels = CLASSES.to_index(ids, "the street")
        colours = rng.integers(0, 200, xyz.shape, np.uint8)
        cloud = Cloud(xyz + (0, 0, _ALTITUDE), labels, rgb=colours, intensity=rng.random(len(xyz), np.float32))
        views = tuple(_render_view(street, view, directory, rng) for view in make_camera_path(street, _CAMERA, 4, rng))
        scene = prepare_scene(Scene("street", "train", views, lambda: cloud), _PREPARATION, directory / "street")
        return cls(directory, _add_observations(scene, labels, directory))

    @property
    def data(self) -> TrainingData:
        return TrainingData([self.scene], CLASSES)

    def make_method(self, name: str, **changes: object) -> Method:
        names = METHODS.settings_type(name).model_fields
        settings = {key: value for key, value in (SMALL_SETTINGS | changes).items() if key in names}
        return make_method(name, settings, make_context([self.scene], _PREPARATION))


def _render_view(street: Street, view: View, directory: Path, rng: np.random.Generator) -> View:
    image, mask = render_view(street, view, np.array([0.5, 0.5, 0.7]))
    image_file = directory / view.name
    mask_file = directory / f"mask-{view.name}"
    Image.fromarray(simulate_exposure(image, 0, rng)).save(image_file)
    write_mask(mask_file, mask)
    return replace(view, centre=view.centre + (0, 0, _ALTITUDE), image=image_file, mask=mask_file)


def _add_observations(scene: LabelledScene, labels: np.ndarray, directory: Path) -> LabelledScene:
    """Attach base model probabilities for post-hoc methods to improve on.

    Two views are confident and correct, two are uncertain and wrong, and the 3D model labels "built" as "plant".
    """
    truth = np.minimum(labels[scene.arrays["raw_index"]], len(CLASSES) - 1)
    pairs = Tile(scene.unlabelled, np.arange(len(scene))).pairs()
    one_hot = np.eye(len(CLASSES))[truth[pairs.point]]
    pair_probabilities = np.where(
        pairs["view"][:, None] < 2, 0.97 * one_hot + 0.01, 0.4 * np.roll(one_hot, 1, axis=1) + 0.2
    )
    point_probabilities = 0.1 * np.eye(len(CLASSES))[np.minimum(truth, 1)] + 0.3
    write_arrays(directory / "2d.h5", {"probabilities": pair_probabilities})
    write_arrays(directory / "3d.h5", {"probabilities": point_probabilities})
    return replace(scene, observations=directory / "2d.h5", point_observations=directory / "3d.h5")
