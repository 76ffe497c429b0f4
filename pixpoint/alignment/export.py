"""Writes corrected cameras as a COLMAP text model, approximating lenses that COLMAP cannot represent."""

import math
import re
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from PIL import Image
from scipy.optimize import least_squares

from pixpoint.alignment.corrections import sample_rays
from pixpoint.console import log_message
from pixpoint.errors import InputError
from pixpoint.formats.cameras.colmap import write_colmap
from pixpoint.formats.cameras.colmap_models import COLMAP_MODELS, convert_from_colmap_model, convert_to_colmap_model
from pixpoint.formats.images import read_image
from pixpoint.geometry.views.projection import to_pixels
from pixpoint.scene import Camera, View
from pixpoint.store.backups import create_output, write_output

_WIDEST_MODELS = {"pinhole": "FULL_OPENCV", "equidistant": "THIN_PRISM_FISHEYE"}


def require_exportable(views: Sequence[View], source: Path) -> None:
    for view in views:
        if view.camera.projection == "orthographic":
            raise InputError(
                f"{source}: an orthophoto has no camera to rotate. Give the cameras of perspective images."
            )
        find_colmap_lens(view)


def find_colmap_lens(view: View) -> tuple[Camera, float]:
    """Return the closest COLMAP lens, and its maximum deviation in pixels."""
    camera = view.camera
    if view.embedded is not None and camera.wraps:  # `write_model` pads its image up to the poles
        return Camera.panorama(camera.width, round(camera.fy * math.pi)), 0.0
    try:
        convert_to_colmap_model(camera)
    except LookupError as error:
        if camera.projection not in _WIDEST_MODELS:
            raise InputError(f"The camera '{view.name}' cannot be written: COLMAP has no such lens.") from error
        return _fit_lens(camera)
    return camera, 0.0


@cache
def _fit_lens(camera: Camera) -> tuple[Camera, float]:
    """Fit a COLMAP lens to one with skew or a fourth radial term."""
    model, rays = _WIDEST_MODELS[camera.projection], sample_rays(camera)

    def build_camera(parameters: np.ndarray) -> Camera:
        return convert_from_colmap_model(model, camera.width, camera.height, parameters.tolist(), "")

    expected = to_pixels(camera, rays)
    start = np.zeros(len(COLMAP_MODELS[model][1].split()))
    start[:4] = camera.fx, camera.fy, camera.cx, camera.cy
    fit = least_squares(
        lambda trial: np.nan_to_num(to_pixels(build_camera(trial), rays) - expected, nan=1e3).ravel(),
        start,
        x_scale="jac",
    )
    return build_camera(fit.x), float(np.abs(fit.fun).max())


def write_model(views: Sequence[View], out: Path) -> None:
    """Images embedded in an E57 file are extracted to `out`/images, since the model can only refer to files."""
    lenses = [find_colmap_lens(view) for view in views]
    max_deviation = max(deviation for _, deviation in lenses)
    if max_deviation > 0.1:
        log_message(f"COLMAP's lenses have no skew and fewer radial terms: the error is up to {max_deviation:.1f} px.")
    written = []
    for view, (camera, _) in zip(views, lenses, strict=True):
        name = view.name if view.embedded is None else _extract_image(view, camera, out / "images")
        written.append(replace(view, name=name, camera=camera))
    with TemporaryDirectory() as directory:
        write_colmap(Path(directory), written)
        for path in Path(directory).iterdir():
            write_output(out / path.name, path.read_bytes())


def _extract_image(view: View, camera: Camera, directory: Path) -> str:
    """Return the image's name, with characters that are invalid in file names replaced."""
    name = re.sub(r'[\\/:*?"<>|\x00-\x1f]|^\.', "_", view.name)
    image = Image.new("RGB", (camera.width, camera.height))
    image.paste(Image.fromarray(read_image(view)), (0, (camera.height - view.camera.height) // 2))
    with create_output(directory / f"{name}.jpg") as temporary:
        image.save(temporary, quality=95)
    return name
