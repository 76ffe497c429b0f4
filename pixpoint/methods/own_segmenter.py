"""2D only, from probabilities that another model saved: one .npy file per image."""

from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor

from pixpoint.errors import InputError, make_unknown_name_error, wrap_read_errors
from pixpoint.formats.file_matching import match_files
from pixpoint.methods.base import IMAGE_ONLY, ImageModel, Method, ViewWeights, tensor
from pixpoint.methods.settings.image import OwnSegmenterSettings
from pixpoint.preparation.tiles import PreparedScene, Tile
from pixpoint.sampling.views import average_nearest_views, compute_uniform_weights

_MIN_PROBABILITY = 1e-12  # for a pixel whose whole probability is in unmapped channels


class OwnSegmenter(Method[OwnSegmenterSettings], ImageModel):
    """Probabilities that another 2D model saved."""

    paradigm = IMAGE_ONLY
    settings_type = OwnSegmenterSettings
    labels_unseen = False

    def segment_image(self, model: Any, scene: PreparedScene, view: int) -> Tensor:
        path = _find_probability_files(Path(self.settings.probabilities), scene)[view]
        channel_classes = self.settings.channel_classes
        channel_count = len(channel_classes) or self.context.pixel_classes
        with wrap_read_errors(path, "class probabilities"):
            values = np.load(path, allow_pickle=False).astype(np.float32)
        if values.ndim != 3 or len(values) != channel_count:
            raise InputError(
                f"{path}: its shape is {values.shape}; expected ({channel_count}, height, width). For a model of "
                "other classes, set channel_classes to the dataset's class name of each channel, or null."
            )
        if not (values.min() >= 0 and np.abs(values.sum(axis=0) - 1).max() < 0.05):
            raise InputError(f"{path}: its values do not sum to 1 over the classes. Save the softmax, not logits.")
        if channel_classes:
            values = np.tensordot(self._build_class_matrix(), values, axes=1) + _MIN_PROBABILITY
            values /= values.sum(axis=0)
        return tensor(values)

    def predict(self, model: Any, tile: Tile) -> np.ndarray:
        return average_nearest_views(tile, 1)

    def view_weights(self, model: Any, tile: Tile) -> ViewWeights:
        return compute_uniform_weights(tile, 1)

    def _build_class_matrix(self) -> np.ndarray:
        """Return the (pixel classes, channels) indicator matrix of `channel_classes`."""
        names = self.context.pixel_class_names
        for name in self.settings.channel_classes:
            if name is not None and name not in names:
                raise InputError(f"channel_classes: {make_unknown_name_error('class', name, names)}")
        return np.array([[channel == name for channel in self.settings.channel_classes] for name in names], np.float32)


@lru_cache(maxsize=1)
def _find_probability_files(directory: Path, scene: PreparedScene) -> list[Path]:
    names = [view.name for view in scene.views]
    candidates = directory / scene.name, directory / scene.name.split("/")[0]
    scene_directory = next(filter(Path.is_dir, candidates), directory)
    paths = match_files(names, scene_directory, (".npy",))
    if None in paths:
        raise InputError(
            f"{scene_directory}: no .npy file for the image '{names[paths.index(None)]}' of '{scene.name}'."
        )
    return [path for path in paths if path]
