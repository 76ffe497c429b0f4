"""The `transfer` workflow: point labels from image masks. It does not import torch."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Unpack

import numpy as np
from numpy.typing import ArrayLike

from pixpoint.datasets.mask_voting import vote_masks
from pixpoint.datasets.survey import SurveyFiles
from pixpoint.formats.images import read_mask
from pixpoint.geometry.neighbours.search import find_nearest_rows
from pixpoint.geometry.neighbours.tree import restore_input_order
from pixpoint.paging import find_rows, take_rows
from pixpoint.scene import NO_LABEL
from pixpoint.workflows.inputs import PathLike, ReadingOptions, make_survey_files, open_cloud_as_file
from pixpoint.workflows.labelled import LabelledCloud, require_valid_output
from pixpoint.workflows.map import read_surface, require_seen


def transfer(
    cloud: PathLike | ArrayLike,
    cameras: PathLike,
    masks: PathLike,
    out: PathLike | None = None,
    images: PathLike | None = None,
    max_distance: float | None = None,
    fill: bool = False,
    **reading: Unpack[ReadingOptions],
) -> LabelledCloud:
    """Label `cloud` from `masks`, and write it to `out` if given. With `fill`, unseen points get the nearest label."""
    with open_cloud_as_file(cloud) as path:
        files = make_survey_files(path, cameras, images, masks, **reading)
        if out:
            require_valid_output(Path(out), files)
        labelled = _label_cloud(files, max_distance, fill)
    if not isinstance(cloud, str | os.PathLike):
        labelled = replace(labelled, array=np.array(cloud))
    if out:
        labelled.write(out)
    return labelled


def _label_cloud(files: SurveyFiles, max_distance: float | None, fill: bool) -> LabelledCloud:
    views = files.views()
    surface, table = read_surface(files, max_distance)
    label, confidence, view_count = vote_masks(surface, views, read_mask, max_distance)
    require_seen(view_count, surface, files, views, max_distance)
    if fill and confidence.any():
        label = take_rows(label, find_nearest_rows(surface.tree.xyz, find_rows(lambda chunk: chunk > 0, confidence)))

    def to_file_order(values: np.ndarray, fill_value: int) -> np.ndarray:
        return table.expand_to_file_rows(restore_input_order(surface.tree, values), fill_value)

    return LabelledCloud(
        files, to_file_order(label, NO_LABEL), to_file_order(confidence, 0), to_file_order(view_count, 0)
    )
