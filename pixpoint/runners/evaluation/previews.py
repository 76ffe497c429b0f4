"""The point sample and the images that a report draws. All rows share them."""

import io
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from pixpoint.geometry.views.view_features import CUES
from pixpoint.paging import subsample_evenly
from pixpoint.preparation.labelled_scene import LabelledScene
from pixpoint.preparation.tiles import PreparedScene, Tile, TilePairs
from pixpoint.scene import NO_LABEL
from pixpoint.store.arrays import write_arrays
from pixpoint.store.ground_truth import GroundTruth
from pixpoint.store.keys import hash_module, hash_values

_MAX_POINTS = 100_000
_MAX_PAIRS = 200_000
_VIEWS_PER_POINT = 10
_MAX_OVERLAY_POINTS = 40_000
_IMAGE_SIDE = 960
_THUMBNAIL_SIDE = 320
_MAX_THUMBNAILS = 48
_MIN_RELATIVE_DIVERSITY = 0.8


def compute_preview_key(scene_keys: Sequence[str]) -> str:
    return hash_values(scene_keys, hash_module(__name__))


def select_preview_scene(scenes: Sequence[PreparedScene]) -> int:
    """Return the index of the first scene that a camera sees, or else of the first with points."""
    return max(range(len(scenes)), key=lambda index: (scenes[index].summary["pairs"] > 0, len(scenes[index]) > 0))


def sample_preview_points(scene: PreparedScene) -> tuple[Tile, TilePairs]:
    pairs_per_point = min(scene.summary["pairs"] / len(scene), _VIEWS_PER_POINT)
    count = min(len(scene), _MAX_POINTS, int(_MAX_PAIRS / max(pairs_per_point, 1)))
    tile = Tile(scene, np.sort(np.random.default_rng(0).choice(len(scene), count, replace=False)))
    return tile, tile.pairs(_VIEWS_PER_POINT)


def write_preview(scenes: Sequence[LabelledScene], directory: Path) -> None:
    index = select_preview_scene(scenes)
    scene = scenes[index]
    truth = GroundTruth.read(scene.labels) if len(scene) else None
    if truth is None:
        return
    tile, pairs = sample_preview_points(scene)
    labels = truth.labels[tile["raw_index"]]
    arrays = {
        "scene": np.array([index]),
        "raw_index": tile["raw_index"],
        "xyz": tile["xyz"],
        "truth": labels,
        "views": tile.view_counts.astype(np.int32),
        "pair_point": pairs.point.astype(np.int32),
        "pair_view": pairs["view"],
        "pair_position": pairs["position"].astype(np.float16),
        "pair_cues": pairs["cues"],
    }
    if len(pairs):
        counts = np.zeros((len(scene.views), NO_LABEL + 1))  # of each class in each view
        np.add.at(counts, (pairs["view"], labels[pairs.point]), 1)
        view = select_preview_view(counts[:, :NO_LABEL], pairs["view"], pairs["cues"][:, CUES.index("blur")])
        rows = subsample_evenly(scene.get_view_pairs(view), _MAX_OVERLAY_POINTS)
        raw_index = scene.arrays["raw_index"][scene.find_pair_points(rows)]
        arrays |= {
            "photograph": _encode_jpeg(scene, view, _IMAGE_SIDE, 90),
            "pictured_view": np.array([view]),
            "pictured_raw_index": raw_index,
            "pictured_position": scene.arrays["pair_position"][rows],
            "pictured_truth": truth.labels[raw_index],
        }
        for view in np.argsort(-counts.sum(axis=1), kind="stable")[:_MAX_THUMBNAILS].tolist():
            arrays[f"thumbnail_{view}"] = _encode_jpeg(scene, view, _THUMBNAIL_SIDE, 70)
    write_arrays(directory / "preview.h5", arrays, compress=True)


def select_preview_view(counts: np.ndarray, view: np.ndarray, blur: np.ndarray) -> int:
    """Return the sharpest view that shows many classes. `counts` is (views, classes); the others are per pair."""
    diversity = np.log1p(counts).sum(axis=1)
    pairs = np.bincount(view, minlength=len(counts))
    mean_blur = np.bincount(view, blur, len(counts)) / np.maximum(pairs, 1)
    is_diverse = (diversity >= _MIN_RELATIVE_DIVERSITY * diversity.max()) & (pairs > 0)
    return int(np.where(is_diverse, mean_blur, np.inf).argmin())


def _encode_jpeg(scene: PreparedScene, view: int, side: int, quality: int) -> np.ndarray:
    buffer = io.BytesIO()
    Image.fromarray(scene.photograph(view, side)).save(buffer, "JPEG", quality=quality)
    return np.frombuffer(buffer.getvalue(), np.uint8)
