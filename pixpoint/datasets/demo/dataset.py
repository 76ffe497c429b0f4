"""The demo: streets written as ordinary files, and read back like any user's survey."""

from dataclasses import replace
from functools import cached_property
from pathlib import Path

import laspy
import numpy as np
import yaml
from PIL import Image
from pydantic import Field, PositiveInt
from scipy.spatial.transform import Rotation

from pixpoint.console import track_progress
from pixpoint.datasets.demo.rendering import make_camera_path, render_view, simulate_exposure
from pixpoint.datasets.demo.street import CLASS_NAMES, Street
from pixpoint.datasets.survey import Survey
from pixpoint.formats.cameras import colmap
from pixpoint.formats.images import write_mask
from pixpoint.geometry.threads import map_in_threads
from pixpoint.paging import get_cache_directory
from pixpoint.scene import Camera, View
from pixpoint.settings import Settings
from pixpoint.store.files import build_once
from pixpoint.store.keys import hash_module, hash_values

ORIGIN = np.array([500_000.0, 5_100_000.0, 400.0])  # UTM-sized, so that any use of float32 causes visible errors


class DemoSettings(Settings):
    train_streets: PositiveInt = 4
    val_streets: PositiveInt = 2
    street_length: float = Field(36, ge=8)
    point_spacing: float = Field(0.12, ge=0.02)
    photographs: PositiveInt = 16  # per street
    photograph_width: int = Field(256, ge=16)


class Demo(Survey):
    settings_type = DemoSettings
    notes = ("The data is synthetic. It shows how the methods behave, not how they rank on real surveys.",)

    @cached_property
    def path(self) -> Path:
        directory = get_cache_directory() / "demo" / hash_values(self.settings.model_dump(), hash_module(__name__))
        build_once(directory, lambda temporary: write_demo(temporary, self.settings))
        return directory / "dataset.yaml"


def write_demo(directory: Path, settings: DemoSettings) -> None:
    splits = [("train", settings.train_streets), ("val", settings.val_streets)]
    streets = [
        (split, split_index, number) for split_index, (split, count) in enumerate(splits) for number in range(count)
    ]

    def write_scene(street: tuple[str, int, int]) -> dict[str, str]:
        split, split_index, number = street
        name = f"{split}-{number + 1}"
        origin = ORIGIN + (500 * number, 500 * split_index, 20 * (number + 3 * split_index))
        _write_street(directory / name, settings, np.random.default_rng([split_index, number]), origin)
        paths = {"cloud": "cloud.las", "cameras": "sparse", "images": "images", "masks": "masks"}
        return {"name": name, "split": split} | {key: f"{name}/{path}" for key, path in paths.items()}

    scenes = list(track_progress(map_in_threads(write_scene, streets), "Generating the demo", len(streets)))
    description = {"classes": list(CLASS_NAMES), "label_field": "classification", "scenes": scenes}
    (directory / "dataset.yaml").write_text(yaml.safe_dump(description, sort_keys=False), encoding="utf-8")


def _write_street(directory: Path, settings: DemoSettings, rng: np.random.Generator, origin: np.ndarray) -> None:
    for name in ("sparse", "images", "masks"):
        (directory / name).mkdir(parents=True)
    street = Street(rng, settings.street_length)
    xyz, labels = street.cloud(settings.point_spacing, noise=0.005)
    cloud = laspy.create(point_format=6, file_version="1.4")
    cloud.header.offsets = origin
    cloud.header.scales = np.full(3, 1e-3)
    cloud.x, cloud.y, cloud.z = (xyz + origin).T
    cloud.classification = labels
    cloud.write(directory / "cloud.las")

    width = settings.photograph_width
    height = settings.photograph_width * 3 // 4
    views = make_camera_path(
        street, Camera(width, height, 0.7 * width, 0.7 * width, width / 2, height / 2), settings.photographs, rng
    )
    sun = Rotation.from_euler("z", rng.uniform(0, 2 * np.pi)).apply((0.7, 0, 0.7))
    for index, view in enumerate(views):
        image, mask = render_view(street, view, sun)
        Image.fromarray(simulate_exposure(image, index, rng)).save(directory / "images" / view.name, compress_level=1)
        write_mask(directory / "masks" / view.name, mask)
    write_colmap(directory / "sparse", views, origin)


def write_colmap(directory: Path, views: list[View], origin: np.ndarray) -> None:
    """Write a text model of `views` of a street whose centre is at `origin`."""
    colmap.write_colmap(directory, [replace(view, centre=view.centre + origin) for view in views])
