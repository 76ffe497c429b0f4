"""The data of the 3D viewer."""

import base64
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from pixpoint.reports.render.blocks import Widget
from pixpoint.reports.render.rasterization import OUTCOMES

MAX_BYTES = 6_000_000  # for a whole page, before compression
_QUANTIZATION_STEPS = 8191  # of a coordinate, over the cloud's radius


@dataclass(frozen=True)
class Layer:
    title: str
    codes: np.ndarray  # (N,) class indices, or indices into `key`
    key: Mapping[str, Sequence[int]] | None = None  # names and RGB colours, for a layer that is not of classes
    weights: np.ndarray | None = None  # (pairs,) each view's weight; a point's sum is its gate


@dataclass(frozen=True)
class Correspondences:
    """The views of each point, as pairs sorted by point."""

    counts: np.ndarray  # (N,) all views of a point, listed or not
    point: np.ndarray
    view: np.ndarray
    position: np.ndarray  # (pairs, 2) fractions of the image's width and height
    degrees: np.ndarray  # between the ray and the normal
    metres: np.ndarray
    names: Sequence[str]  # by view
    thumbnails: Mapping[int, bytes]  # JPEG files, by view


def build_viewer(
    xyz: np.ndarray,
    layers: Sequence[Layer],
    classes: Sequence[str],
    colours: np.ndarray,
    about: str,
    correspondences: Correspondences | None = None,
    max_bytes: int = MAX_BYTES,
    has_ground_truth: bool = True,
) -> Widget:
    """The first two layers are shown at first, and `about` follows the point count.

    With `has_ground_truth`, the first layer is the truth, against which the others can show errors.
    Points are subsampled to fit `max_bytes`, and lose their georeference.
    """
    size = len(xyz) * (16 + len(layers)) + (len(correspondences.point) * (8 + len(layers)) if correspondences else 0)
    stride = 1 + size // max_bytes
    sample = xyz[::stride]
    low, high = np.quantile(sample, [0.02, 0.98], axis=0)  # an outlier must not set the scale
    radius = max(float(np.linalg.norm(high - low)) / 2, 1e-6)
    core = float(np.linalg.norm(np.subtract(*np.quantile(sample, [0.75, 0.25], axis=0))))
    centred = (sample - np.median(sample, axis=0)) / radius
    return Widget(
        "viewer",
        {
            "about": f"{len(sample):,} {about}",
            "core": min(max(core / radius, 0.1), 1),  # the fraction of the radius that the first view fills
            "xyz": _encode_array(np.clip(centred * _QUANTIZATION_STEPS, -32767, 32767), "<i2"),
            "classes": [
                [classes[index] if index < len(classes) else "unlabelled", colour]
                for index, colour in enumerate(colours.tolist())
            ],
            "outcomes": list(OUTCOMES.items()) if has_ground_truth else None,
            "layers": [_encode_layer(layer, stride, correspondences) for layer in layers],
            "correspondences": _encode_correspondences(correspondences, stride) if correspondences else None,
        },
    )


def _encode_layer(layer: Layer, stride: int, correspondences: Correspondences | None) -> dict[str, object]:
    data: dict[str, object] = {
        "title": layer.title,
        "codes": _encode_array(layer.codes[::stride], "u1"),
        "key": list(layer.key.items()) if layer.key else None,
    }
    if layer.weights is not None and correspondences:
        gate = np.bincount(correspondences.point, layer.weights, len(layer.codes))
        shares = layer.weights / np.maximum(gate[correspondences.point], 1e-9)
        data["shares"] = _encode_array(np.round(255 * shares[correspondences.point % stride == 0]), "u1")
        data["gates"] = _encode_array(np.round(100 * gate[::stride]).clip(0, 100), "u1")
    return data


def _encode_correspondences(correspondences: Correspondences, stride: int) -> dict[str, object]:
    pairs = correspondences.point % stride == 0
    counts = correspondences.counts[::stride]
    views, view = np.unique(correspondences.view[pairs], return_inverse=True)
    max_distance = max(float(correspondences.metres.max(initial=0)), 1e-6)
    thumbnails = {
        index: f"data:image/jpeg;base64,{base64.b64encode(jpeg).decode()}"
        for index, jpeg in correspondences.thumbnails.items()
    }
    return {
        "counts": _encode_array(np.minimum(counts, 65535), "<u2"),
        "listed": _encode_array(np.bincount(correspondences.point[pairs] // stride, minlength=len(counts)), "u1"),
        "view": _encode_array(view, "<u2"),
        "position": _encode_array(np.round(255 * correspondences.position[pairs]), "u1"),
        "degrees": _encode_array(np.round(correspondences.degrees[pairs]), "u1"),
        "distance": _encode_array(np.round(4095 * correspondences.metres[pairs] / max_distance), "<u2"),
        "metresPerStep": max_distance / 4095,
        "cameras": [
            {"name": correspondences.names[index], "thumbnail": thumbnails.get(index)} for index in views.tolist()
        ],
    }


def _encode_array(values: np.ndarray, dtype: str) -> str:
    return base64.b64encode(zlib.compress(values.astype(dtype).tobytes())).decode()
