"""Images&PointClouds Cultural Heritage (Pellis et al., Data in Brief 2025)."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Annotated

import numpy as np
from pydantic import Field, StringConstraints

from pixpoint.datasets.base import COMMA_SEPARATED, Dataset, describe_shortfall
from pixpoint.errors import InputError
from pixpoint.formats.cameras import validate_views
from pixpoint.formats.cameras.pose_table import read_pose_table
from pixpoint.formats.clouds import convert_to_cloud, read_points
from pixpoint.formats.file_matching import IMAGE_SUFFIXES, attach_files, find_files
from pixpoint.formats.images import read_image_size
from pixpoint.formats.text import read_lines
from pixpoint.scene import NO_LABEL, Camera, ClassSet, Cloud, Scene, View, find_nearest_rotation
from pixpoint.settings import Settings

_NAMES = ("arch", "column", "moulding", "floor", "door, window", "wall", "stair", "vault", "roof", "other")
CLASSES = ClassSet.of({name: [index] for index, name in enumerate(_NAMES)}, (10, NO_LABEL))
SCENES = ("1_SC", "2_OSA", "3_SS", "4_CG", "5_CB")
_IMAGE_COUNTS = {"1_SC": 748, "2_OSA": 755, "3_SS": 473, "5_CB": 166}  # That of 4_CG is not known.
_NUMBER = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"
_TERM = re.compile(rf"(?P<size>\d+)\s*/\s*2(?:\s*(?P<sign>[-+])\s*(?P<offset>{_NUMBER}))?|{_NUMBER}")


SceneName = Annotated[str, StringConstraints(strip_whitespace=True, to_upper=True)]
SceneNames = Annotated[tuple[SceneName, ...], COMMA_SEPARATED, Field(min_length=1)]


class HeritageSettings(Settings):
    eval_scenes: SceneNames = ("3_SS",)
    train_scenes: SceneNames | None = None  # default: all other downloaded scenes
    distortion: bool = False  # The images of 5_CB are undistorted already.
    images_of_eval_scenes_train: bool = False  # DeepChoice's published protocol


class Heritage(Dataset[HeritageSettings]):
    settings_type = HeritageSettings
    classes = CLASSES
    shared_frame = False

    def scenes(self) -> list[Scene]:
        settings = self.settings
        try:
            root = self.root("[1-5]_*/1_Images", depth=2)
        except InputError:
            root = self.root("[1-5]_*/2_PointCloud", depth=2)
        evaluated = settings.eval_scenes
        trained = settings.train_scenes or [name for name in SCENES if name not in evaluated and (root / name).is_dir()]
        if both := set(trained) & set(evaluated):
            raise InputError(f"{both.pop()} is in both train_scenes and eval_scenes.")
        scenes = [self._build_scene(root / name, "train") for name in trained]
        for name in evaluated:
            scenes.append(scene := self._build_scene(root / name, "val"))
            if settings.images_of_eval_scenes_train:
                scenes.append(Scene(f"{name} images", "train", scene.views, None, place=name))
        if settings.images_of_eval_scenes_train:
            self.notes = ("The 2D model trains on the images of the scored scene, as published. This is a leak.",)
        return scenes

    def describe_missing_data(self, scenes: Sequence[Scene]) -> Iterator[str]:
        by_name = {scene.name: scene for scene in scenes if scene.read_cloud}
        if not self.settings.train_scenes and (missing_names := [name for name in SCENES if name not in by_name]):
            yield f"the scenes {', '.join(missing_names)}"
        for name, scene in by_name.items():
            yield from describe_shortfall(len(scene.views), _IMAGE_COUNTS.get(name, 0), f"images of {name}")
            mask_count = sum(view.mask is not None for view in scene.views)
            yield from describe_shortfall(mask_count, len(scene.views), f"masks of {name}")

    def _build_scene(self, directory: Path, split: str) -> Scene:
        cloud, views = _require_file(directory, "*point_cloud.txt"), list[View]()
        images = next(iter(_search_files(directory, "1_RGB")), directory / "1_Images/1_RGB")
        if self._has_images(images):
            views = attach_files(read_views(directory, self.settings.distortion, images), images, "image")
            views = attach_files([view for view in views if view.image], _require_file(directory, "2_labels"), "mask")
        return Scene(directory.name, split, tuple(views), partial(_read_cloud, cloud), (cloud,))


def _search_files(directory: Path, pattern: str) -> list[Path]:
    return find_files(directory, *("*/" * depth + "*" + pattern.lstrip("*") for depth in range(3)))


def _require_file(directory: Path, pattern: str) -> Path:
    if paths := _search_files(directory, pattern):
        return paths[0]
    raise InputError(f"{directory}: no {pattern} under it.")


def read_views(directory: Path, distorted: bool, images: Path | None = None) -> list[View]:
    """Return rigid, metric poses in the cloud's frame. The files have them in the frame of the camera block."""
    path = _require_file(directory, "*transformation_matrix.txt")
    numbers = [float(number) for number in re.findall(_NUMBER, " ".join(read_lines(path, "a transformation")))]
    if len(numbers) not in (12, 16):
        raise InputError(
            f"{path}: expected the 12 numbers of a 3 x 4 matrix, with decimal points; found {len(numbers)}."
        )
    matrix = np.reshape(numbers[:12], (3, 4))
    rotation = find_nearest_rotation(matrix[:, :3] / np.cbrt(abs(np.linalg.det(matrix[:, :3])) or 1), str(path))
    poses = _require_file(directory, "*exterior_parameters.txt")
    views = read_pose_table(
        poses, _read_camera(_require_file(directory, "*interior_parameters.txt"), distorted, images)
    )
    validate_views(views, poses)
    return [replace(view, rotation=view.rotation @ rotation.T, centre=matrix @ (*view.centre, 1)) for view in views]


def _read_camera(path: Path, distorted: bool, images: Path | None) -> Camera:
    """The file is MATLAB, with a principal point such as 3872/2+7.1. It is matched, never evaluated."""
    text = " ".join(read_lines(path, "interior parameters"))

    def find_terms(name: str, count: int) -> list[re.Match[str]]:
        block = re.search(rf"(?i)\b{name}\s*=\s*\[([^\]]*)\]", text)
        terms = list(_TERM.finditer(block[1])) if block else []
        if len(terms) != count:
            raise InputError(f"{path}: expected '{name} = [...]' with {count} numbers, written with decimal points.")
        return terms

    def evaluate(term: re.Match[str]) -> float:
        if not term["size"]:
            return float(term[0])
        return int(term["size"]) / 2 + float(term["offset"] or 0) * (-1 if term["sign"] == "-" else 1)

    k = find_terms("K", 9)
    if k[2]["size"] and k[5]["size"]:
        size = int(k[2]["size"]), int(k[5]["size"])
    elif first := min(
        (p for p in (images.iterdir() if images else []) if p.suffix.lower() in IMAGE_SUFFIXES), default=None
    ):
        size = read_image_size(first)
    else:
        raise InputError(f"{path}: gives no image size, and there is no image to take it from.")
    camera = Camera(*size, evaluate(k[0]), evaluate(k[4]), evaluate(k[2]), evaluate(k[5]))
    if not distorted:
        return camera
    # The poses come from Metashape, so we take p1 and p2 to be in its order, which is the reverse of ours.
    return replace(
        camera,
        radial=tuple(map(evaluate, find_terms("ks", 3))),
        tangential=tuple(map(evaluate, find_terms("ps", 2)))[::-1],
    )


def _read_cloud(path: Path) -> Cloud:
    table = read_points(path)
    default_names = ["red", "green", "blue", "label", "nx", "ny", "nz"]
    if table.find("label") is None:  # The columns have the same order under other names, or none.
        table = replace(table, fields=dict(zip(default_names, table.fields.values(), strict=False)))
    return convert_to_cloud(table, CLASSES, "label")
