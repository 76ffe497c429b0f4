"""Scores one row on one split, and stores all that a report needs, so that reports read neither models nor data."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from pixpoint.formats.images import read_mask_values, resize_mask
from pixpoint.paging import allocate_zeros, count_values, map_chunks
from pixpoint.preparation.labelled_scene import LabelledScene
from pixpoint.preparation.scenes import PreparationConfig
from pixpoint.preparation.tiles import PreparedScene
from pixpoint.scene import mask_labels
from pixpoint.scoring.confusion import compute_confusion
from pixpoint.scoring.estimate import fit_histogram_odds_factor
from pixpoint.store.arrays import read_arrays, write_arrays
from pixpoint.store.ground_truth import GroundTruth
from pixpoint.store.runs import get_predicted_mask_path

_MAX_SAMPLE_SIZE = 300_000  # on which methods are compared point by point
_ODDS_FACTOR = "odds_factor"
_DISTANCE_EDGES = np.array([0, 0.1, 0.2, 0.4, 0.7])  # of max_distance
_VIEW_COUNT_EDGES = np.array([0, 1, 2, 3, 5, 9])
_OCCUPANCY_EDGES = np.array([0, 0.03, 0.1, 0.3, 0.6])  # of the voxels of a surface


class Evaluator:
    def __init__(
        self, preparation: PreparationConfig, scenes: Sequence[LabelledScene], preview_directory: Path
    ) -> None:
        self._preparation, self._scenes, self._classes = preparation, scenes, len(preparation.classes)
        self._stride = 1 + sum(scene.summary["points"] for scene in scenes) // _MAX_SAMPLE_SIZE
        self._preview = read_arrays(path) if (path := preview_directory / "preview.h5").exists() else {}
        self._arrays: dict[str, list[np.ndarray]] = defaultdict(list)
        self._samples: dict[str, list[np.ndarray]] = defaultdict(list)
        self._analysis: dict[str, np.ndarray] = {}

    def add_points(
        self,
        scene_index: int,
        predictions: Mapping[str, np.ndarray],
        oracle_views: int | None = None,
        every_point: bool = True,
    ) -> None:
        scene = self._scenes[scene_index]
        if (truth := GroundTruth.read(scene.labels)) is None:
            return
        labels, predicted = truth.labels, predictions["labels"]
        if oracle_views:
            predicted = apply_oracle(scene, labels, predicted, oracle_views, self._classes)
        seen, blocks = scene.to_raw(scene.view_counts, 0), len(truth.block_cells)
        sampled = np.flatnonzero(labels[:: self._stride] < self._classes) * self._stride
        for name, values in {"right": labels[sampled] == predicted[sampled], "seen": seen[sampled] > 0}.items():
            self._samples[f"sample_{name}"].append(values)
        if not every_point:
            is_scored = allocate_zeros(len(labels), bool)
            is_scored[scene.arrays["raw_index"]] = True
            labels = map_chunks(mask_labels, labels, is_scored)
        self._arrays["blocks"].append(np.column_stack([np.full(blocks, scene_index), truth.block_cells]))
        for scope, scored in (("all", labels), ("seen", map_chunks(mask_labels, labels, seen))):
            for suffix, weights in (("", None), ("_weighted", truth.weights)):
                if weights is not None or not suffix:
                    matrices = compute_confusion(scored, predicted, self._classes, weights, truth.block, blocks)
                    self._arrays[scope + suffix].append(matrices)
        self._add_bins(scene, labels, predicted)
        if "confidence" in predictions and not oracle_views:
            self._add_calibration(labels, predicted, scene.to_raw(predictions["confidence"], 0))
        if self._preview and self._preview["scene"][0] == scene_index:
            self._add_preview(predicted, predictions.get("view_weights"))

    def add_pixels(self, scene_index: int, observations: Path) -> None:
        scene, classes = self._scenes[scene_index], self._preparation.pixel_classes
        for index in scene.summary["masked_views"]:
            view = scene.views_with_masks[index]
            truth = scene.mask(index, classes)
            predicted = read_mask_values(get_predicted_mask_path(observations, scene_index, index))
            pixels = truth.ravel(), resize_mask(predicted, (truth.shape[1], truth.shape[0])).ravel(), len(classes)
            self._arrays["images"].append(np.array([[scene_index, index]]))
            self._arrays["pixels"].append(compute_confusion(*pixels))
            if view.mask_weights:
                weights = read_mask_values(view.mask_weights).ravel() / 65535
                self._arrays["pixels_weighted"].append(compute_confusion(*pixels, weights))

    def write(self, directory: Path) -> None:
        """Weighted sums are written only if every label of their scope has a weight."""
        arrays = self._arrays
        complete = [name for name in arrays if len(arrays[name]) == len(arrays[name.removesuffix("_weighted")])]
        write_arrays(
            directory / "confusion.h5", {name: np.concatenate(arrays[name]) for name in complete}, compress=True
        )
        samples = {name: np.concatenate(values) for name, values in self._samples.items()}
        if np.any(counts := self._analysis.get("calibration", np.zeros(0))):
            self._analysis[_ODDS_FACTOR] = np.array([fit_histogram_odds_factor(counts)])
        write_arrays(directory / "analysis.h5", self._analysis | samples, compress=True)

    def _add_bins(self, scene: PreparedScene, labels: np.ndarray, predicted: np.ndarray) -> None:
        """Add a confusion matrix per bin of each quantity, and the lower bin edges. Unseen points have no distance."""
        arrays, preparation, counts = scene.arrays, self._preparation, scene.view_counts
        quantities = {
            "distance": (arrays["nearest_range"], _DISTANCE_EDGES, preparation.max_distance),
            "views": (counts, _VIEW_COUNT_EDGES, 1),
            "density": (arrays["density"], _OCCUPANCY_EDGES, preparation.voxel**-2),
        }
        for name, (values, edges, unit) in quantities.items():
            bin_index = map_chunks(lambda chunk, edges=edges: np.digitize(chunk, edges).astype(np.uint8), values)
            matrices = compute_confusion(
                labels, predicted, self._classes, None, scene.to_raw(bin_index, 0), len(edges) + 1
            )[1:]
            self._analysis |= {
                f"by_{name}": self._analysis.get(f"by_{name}", 0) + matrices,
                f"edges_{name}": edges * unit,
            }

    def _add_calibration(self, labels: np.ndarray, predicted: np.ndarray, confidence: np.ndarray) -> None:
        """Count the wrong and the correct points at each of the 256 confidence levels."""

        def get_histogram_index(true: np.ndarray, labelled: np.ndarray, level: np.ndarray) -> np.ndarray:
            return np.where(true < self._classes, 256 * (true == labelled) + level, 512).astype(np.int16)

        counts = count_values(map_chunks(get_histogram_index, labels, predicted, confidence), 512).reshape(2, 256)
        self._analysis["calibration"] = self._analysis.get("calibration", 0) + counts

    def _add_preview(self, predicted: np.ndarray, view_weights: np.ndarray | None) -> None:
        preview = self._preview
        self._analysis |= {"raw_index": preview["raw_index"], "predicted": predicted[preview["raw_index"]]}
        if "photograph" in preview:
            self._analysis["pictured"] = predicted[preview["pictured_raw_index"]]
            self._analysis["pictured_raw_index"] = preview["pictured_raw_index"]
        if view_weights is not None and len(view_weights):
            self._analysis["view_weights"] = view_weights


def read_odds_factor(scores_directory: Path) -> float | None:
    """Return the factor that calibrates confidence on the scored split. Runs of pixpoint 0.1 have none."""
    factor = read_arrays(scores_directory / "analysis.h5").get(_ODDS_FACTOR)
    return None if factor is None else float(factor[0])


def copy_odds_factor(source: Path, target: Path) -> None:
    """Write only what `read_odds_factor` needs of the scores directory `source`."""
    write_arrays(target / "analysis.h5", {_ODDS_FACTOR: read_arrays(source / "analysis.h5").get(_ODDS_FACTOR)})


def apply_oracle(
    scene: PreparedScene, truth: np.ndarray, predicted: np.ndarray, views: int, classes: int
) -> np.ndarray:
    """Return `predicted`, with the true label wherever one of the nearest `views` predicts it."""
    if "nearest_seen" not in scene.arrays:
        return predicted
    is_predicted = allocate_zeros((len(scene), classes + 1), bool)
    for tile, _ in scene.tiles(200_000, 0):
        pairs = tile.pairs(views)
        is_predicted[tile.rows[pairs.point], pairs["probabilities"].argmax(axis=1)] = True

    def select_label(true: np.ndarray, fallback: np.ndarray, voxel: np.ndarray) -> np.ndarray:
        return np.where(is_predicted[voxel, np.minimum(true, classes)], true, fallback)

    return map_chunks(select_label, truth, predicted, scene.to_raw(scene.arrays["nearest_seen"], 0))
