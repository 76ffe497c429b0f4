"""Pixel labels as class indices, projected from the points or read from a dataset."""

from pathlib import Path

import numpy as np

from pixpoint.formats.images import read_mask, read_mask_values, resize_mask
from pixpoint.scene import ClassSet, View

Size = tuple[int, int] | None  # width and height; None: as stored


def get_projected_mask_path(directory: Path, view: int) -> Path:
    return directory / "masks" / f"{view}.png"


def read_dataset_mask(view: View, classes: ClassSet, size: Size = None) -> np.ndarray:
    return classes.to_index(_resize(read_mask(view), size), str(view.mask))


def read_class_mask(directory: Path, index: int, view: View, classes: ClassSet, size: Size = None) -> np.ndarray:
    projected_path = get_projected_mask_path(directory, index)
    return (
        _resize(read_mask_values(projected_path), size)
        if projected_path.exists()
        else read_dataset_mask(view, classes, size)
    )


def _resize(mask: np.ndarray, size: Size) -> np.ndarray:
    return resize_mask(mask, size) if size else mask
