"""Converts between COLMAP's camera models and `Camera`."""

from collections.abc import Sequence
from dataclasses import astuple, replace

import numpy as np

from pixpoint.errors import InputError
from pixpoint.scene import Camera, Projection

# The projection and parameter order of each model. d1 to d3 are the coefficients of the denominator.
COLMAP_MODELS: dict[str, tuple[Projection, str]] = {
    "SIMPLE_PINHOLE": ("pinhole", "f cx cy"),
    "PINHOLE": ("pinhole", "fx fy cx cy"),
    "SIMPLE_RADIAL": ("pinhole", "f cx cy k1"),
    "RADIAL": ("pinhole", "f cx cy k1 k2"),
    "OPENCV": ("pinhole", "fx fy cx cy k1 k2 p1 p2"),
    "FULL_OPENCV": ("pinhole", "fx fy cx cy k1 k2 p1 p2 k3 d1 d2 d3"),
    "FOV": ("fov", "fx fy cx cy omega"),
    "SIMPLE_FISHEYE": ("equidistant", "f cx cy"),
    "FISHEYE": ("equidistant", "fx fy cx cy"),
    "SIMPLE_RADIAL_FISHEYE": ("equidistant", "f cx cy k1"),
    "RADIAL_FISHEYE": ("equidistant", "f cx cy k1 k2"),
    "OPENCV_FISHEYE": ("equidistant", "fx fy cx cy k1 k2 k3 k4"),
    "THIN_PRISM_FISHEYE": ("equidistant", "fx fy cx cy k1 k2 p1 p2 k3 k4 s1 s2"),
}
_READ_MODELS: dict[str, tuple[Projection, str]] = COLMAP_MODELS | {
    "EQUIRECTANGULAR": ("spherical", "w h"),
    # `Camera` cannot represent these, so an equidistant model is fitted to them.
    "SIMPLE_DIVISION": ("equidistant", "f cx cy lambda"),
    "DIVISION": ("equidistant", "fx fy cx cy lambda"),
    "EUCM": ("equidistant", "fx fy cx cy alpha beta"),
}
_WRITTEN_MODELS = ("PINHOLE", "OPENCV", "FULL_OPENCV", "FOV", "OPENCV_FISHEYE", "THIN_PRISM_FISHEYE", "EQUIRECTANGULAR")
_DISTORTION_FIELDS = {"k": "radial", "d": "rational", "p": "tangential", "s": "prism"}  # by parameter prefix
_FIT_TOLERANCE = 0.25  # pixels


def convert_from_colmap_model(model: str, width: int, height: int, parameters: Sequence[float], source: str) -> Camera:
    if model not in _READ_MODELS:
        raise InputError(f"{source}: the camera model {model} is not supported. Supported: {', '.join(_READ_MODELS)}.")
    projection, order = _READ_MODELS[model]
    if len(parameters) != len(order.split()):
        raise InputError(f"{source}: {model} takes {order}, but {len(parameters)} numbers are given.")
    if projection == "spherical":
        return Camera.panorama(width, height)
    values = dict(zip(order.split(), map(float, parameters), strict=True))
    fx, fy = (values["f"], values["f"]) if "f" in values else (values["fx"], values["fy"])
    k, d, p, s = (tuple(values[name] for name in sorted(values) if name[0] == prefix) for prefix in _DISTORTION_FIELDS)
    camera = Camera(
        width, height, fx, fy, values["cx"], values["cy"], 0.0, k, d, p, s, projection, values.get("omega", 0)
    )
    return _fit_equidistant_model(camera, values, source) if "lambda" in values or "alpha" in values else camera


def _fit_equidistant_model(camera: Camera, values: dict[str, float], source: str) -> Camera:
    """Fit four radial coefficients to the division model or EUCM with the parameters `values`."""
    angle = np.linspace(0, 0.75 * np.pi, 2000)[1:]
    sin, cos = np.sin(angle), np.cos(angle)
    with np.errstate(all="ignore"):
        if "lambda" in values:
            radius = 2 * sin / (cos + np.sqrt(cos**2 - 4 * values["lambda"] * sin**2))
        else:
            radius = sin / (values["alpha"] * np.sqrt(values["beta"] * sin**2 + cos**2) + (1 - values["alpha"]) * cos)
        half_sides = np.maximum((camera.cx, camera.cy), (camera.width - camera.cx, camera.height - camera.cy))
        corner_radius = np.linalg.norm(half_sides / (camera.fx, camera.fy))
        is_in_image = np.logical_and.accumulate((np.diff(radius, prepend=0) > 0) & (radius <= corner_radius))
    powers = angle[is_in_image, None] ** np.array([3, 5, 7, 9])
    distortion = (radius - angle)[is_in_image]
    radial = np.linalg.lstsq(powers, distortion)[0]
    if len(distortion) < 10 or camera.fx * np.abs(powers @ radial - distortion).max() > _FIT_TOLERANCE:
        raise InputError(f"{source}: no supported camera model fits it. Use the model of 'colmap image_undistorter'.")
    return replace(camera, radial=tuple(radial.tolist()))


def convert_to_colmap_model(camera: Camera) -> tuple[str, list[float]]:
    """Return the first model that represents `camera` exactly, and its parameters. Raise LookupError if none does."""
    values = {"fx": camera.fx, "fy": camera.fy, "cx": camera.cx, "cy": camera.cy}
    values |= {"skew": camera.skew, "omega": camera.bend}
    for prefix, field in _DISTORTION_FIELDS.items():
        values |= {f"{prefix}{index}": value for index, value in enumerate(getattr(camera, field), 1)}
    full_sphere = Camera.panorama(camera.width, camera.height)
    if camera.projection == "spherical" and np.allclose(astuple(camera)[:6], astuple(full_sphere)[:6], 0, 0.01):
        values = {"w": camera.width, "h": camera.height}
    for model in _WRITTEN_MODELS:
        projection, order = _READ_MODELS[model]
        if projection == camera.projection and {name for name in values if values[name]} <= set(order.split()):
            return model, [values.get(name, 0.0) for name in order.split()]
    raise LookupError(f"COLMAP has no model for {camera}")
