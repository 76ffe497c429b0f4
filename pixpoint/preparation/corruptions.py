"""Simulates acquisition faults for `stress`. Every level scales the same random samples."""

from dataclasses import replace
from pathlib import Path

import numpy as np
from PIL import Image, ImageFilter
from scipy.spatial.transform import Rotation

from pixpoint.formats.images import read_image, read_invalid_pixels, resize_mask
from pixpoint.geometry.threads import map_in_threads
from pixpoint.paging import allocate_zeros, find_rows, map_chunks, take_rows
from pixpoint.scene import Cloud, Scene, View

_GAMMA = 2.2
_SENSOR_NOISE = 2.0  # grey levels, in an underexposed image


def apply_corruption(scene: Scene, fault: str, level: float, seed: list[int], directory: Path) -> Scene:
    """Return `scene` with `fault` applied at `level`. Modified images are written to `directory`."""
    rng = np.random.default_rng(seed)
    views = [replace(view, mask=None, mask_weights=None) for view in scene.views]
    # The windows of an orthophoto are one camera, and share its fault.
    keys = [index if view.window is None else view.image_name for index, view in enumerate(views)]
    cameras = {key: index for index, key in enumerate(dict.fromkeys(keys))}
    camera_indices = [cameras[key] for key in keys]
    errors, read_cloud = level * rng.normal(size=(len(cameras), 3))[camera_indices], scene.read_cloud
    assert read_cloud is not None
    scene = replace(scene, project_masks=False, hand_labelled=False)
    match fault:
        case "rotation":
            rotations = (Rotation.from_rotvec(error, degrees=True).as_matrix() for error in errors)
            views = [
                replace(view, rotation=rotation @ view.rotation)
                for view, rotation in zip(views, rotations, strict=True)
            ]
        case "position":
            views = [replace(view, centre=view.centre + error) for view, error in zip(views, errors, strict=True)]
        case "missing":
            quantiles = (rng.permutation(len(cameras)) + rng.random()) / max(len(cameras), 1)
            views = [view for view, index in zip(views, camera_indices, strict=True) if quantiles[index] >= level]
            if scene.views and not views:
                scene = replace(scene, read_cloud=lambda: _fill_missing_colours(read_cloud()))
        case "darkness" | "overexposure" | "blur":
            views = list(
                map_in_threads(
                    lambda n: _corrupt_image(views[n], fault, level, [*seed, n], directory), range(len(views))
                )
            )
        case "thinning":
            scene = replace(scene, read_cloud=lambda: _thin_cloud(read_cloud(), level, rng))
        case "noise":
            scene = replace(scene, read_cloud=lambda: _add_noise(read_cloud(), level, rng))
    return replace(scene, views=tuple(views))


def _corrupt_image(view: View, fault: str, level: float, seed: list[int], directory: Path) -> View:
    image = Image.fromarray(read_image(view))
    if fault == "blur":
        image = image.filter(ImageFilter.GaussianBlur(level / 100 * max(image.size)))
    else:
        gain = 2 ** ((level if fault == "overexposure" else -level) / _GAMMA)
        pixels = np.asarray(image, np.float32) * gain
        if fault == "darkness":
            pixels += _SENSOR_NOISE * np.random.default_rng(seed).standard_normal(pixels.shape, np.float32)
        image = Image.fromarray(pixels.round().clip(0, 255).astype(np.uint8))
    if (is_invalid := read_invalid_pixels(view)) is not None:
        image.putalpha(Image.fromarray(~resize_mask(is_invalid, image.size)))
    image.save(path := directory / f"photograph-{seed[-1]}.png", compress_level=1)
    return replace(view, image=path, window=None, embedded=None)  # the new file holds exactly this view


def _fill_missing_colours(cloud: Cloud) -> Cloud:
    """A point that takes its colour from the images is black if no camera sees it."""
    return cloud if cloud.rgb is not None else replace(cloud, rgb=allocate_zeros((len(cloud), 3), np.uint8))


def _thin_cloud(cloud: Cloud, fraction: float, rng: np.random.Generator) -> Cloud:
    kept = find_rows(lambda chunk: rng.random(len(chunk)) >= fraction, cloud.xyz)
    kept = kept if len(kept) else np.zeros(1, int)
    return Cloud(**{name: take_rows(values, kept) for name, values in vars(cloud).items() if values is not None})


def _add_noise(cloud: Cloud, deviation: float, rng: np.random.Generator) -> Cloud:
    return replace(cloud, xyz=map_chunks(lambda chunk: chunk + deviation * rng.normal(size=chunk.shape), cloud.xyz))
