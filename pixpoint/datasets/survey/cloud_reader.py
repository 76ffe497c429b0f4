"""Reads a survey's cloud with the labels from its field, from label files and from masks."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from pixpoint.datasets.survey.labels import LabelFiles
from pixpoint.datasets.survey.lifting import lift_mask_labels
from pixpoint.formats.clouds import CloudSource, read_cloud, read_points
from pixpoint.formats.clouds.coordinate_validation import require_z_up
from pixpoint.paging import allocate_zeros, map_chunks
from pixpoint.scene import NO_LABEL, ClassSet, Cloud, Neighbour, View

Lifting = Literal["never", "if unlabelled", "always"]  # when masks label the unlabelled points


@dataclass(frozen=True)
class CloudReader:
    source: CloudSource
    classes: ClassSet
    field: str
    is_test: bool
    may_lack_field: bool
    label_files: LabelFiles | None
    views: tuple[View, ...]
    neighbours: tuple[Neighbour, ...]
    lifting: Lifting
    shares_masks: bool

    def __call__(self) -> Cloud:
        has_masks = any(view.mask for view in self.views)
        has_field_labels = self._has_field_labels(has_other_labels=has_masks or self.label_files is not None)
        cloud = read_cloud(self.source, self.classes if has_field_labels else None, self.field)
        require_z_up(self.source, cloud.xyz, self.views)
        may_lift = has_masks and self.lifting != "never"
        if cloud.labels is None and (self.label_files or may_lift):
            cloud.labels = allocate_zeros(len(cloud), np.uint8)
            cloud.labels[:] = NO_LABEL
        if cloud.labels is not None and self.label_files:
            self.label_files.apply(cloud.xyz, cloud.labels)
        if cloud.labels is not None and may_lift:
            labels = cloud.labels  # NO_LABEL is the largest value.
            if (labels.max() if self.lifting == "always" else labels.min()) == NO_LABEL:
                lifted = lift_mask_labels(cloud, self.views, self.neighbours, self.classes)
                cloud.labels = map_chunks(lambda old, new: np.where(old == NO_LABEL, new, old), labels, lifted)
        return replace(cloud, core=np.broadcast_to(True, len(cloud))) if self.shares_masks else cloud

    def _has_field_labels(self, has_other_labels: bool) -> bool:
        """A constant field holds no labels in a test cloud. Nor does a constant 0 or 1 if `has_other_labels`."""
        if not (self.is_test or has_other_labels or self.may_lack_field):
            return True
        values = read_points(self.source, [self.field]).find(self.field)
        if values is None:
            return False
        return bool((values != values[0]).any()) or not (self.is_test or (has_other_labels and values[0] in (0, 1)))
