"""Estimate the rotation error of a scene's cameras from a few images, without labels."""

import numpy as np

from pixpoint.alignment.corrections import Correction, describe_errors, find_corrections, select_evenly
from pixpoint.alignment.point_attributes import PointAttributeRenderer
from pixpoint.formats.file_matching import format_name_list
from pixpoint.preparation.labelled_scene import LabelledScene
from pixpoint.scene import Cloud
from pixpoint.scoring.check_results import CheckResults

_VIEW_COUNT = 6
_TOLERATED_DEGREES = 0.25
_TOLERATED_PIXELS = 1.5


def check_poses(scenes: dict[str, LabelledScene], findings: CheckResults) -> None:
    """Warn about each scene whose cameras are significantly misaligned, and summarise the others."""
    aligned, undetermined = [], []
    for name, prepared in scenes.items():
        corrections = _estimate_corrections(prepared)
        misaligned = [correction for correction in corrections if _is_misaligned(correction)]
        estimated = [correction for correction in corrections if correction.estimate]
        if misaligned:
            findings.warnings.append(
                f"Scene '{name}': the poses of {len(misaligned)} of {len(corrections)} images tested are misaligned, "
                f"by {describe_errors(misaligned)}. 'pixpoint align' corrects them."
            )
        elif estimated:
            aligned += estimated
        elif corrections:
            undetermined.append(name)
    if aligned:
        findings.remarks.append(f"Error of the poses, in {len(aligned)} images tested: {describe_errors(aligned)}.")
    if undetermined:
        findings.remarks.append(f"The pose error cannot be estimated for: {format_name_list(undetermined)}.")


def _estimate_corrections(prepared: LabelledScene) -> list[Correction]:
    if not prepared.summary["pairs"]:
        return []
    sizes = np.diff(prepared.arrays["view_start"])
    views = [prepared.views[index] for index in np.flatnonzero(sizes >= sizes.max() / 4)]
    views = [view for view in views if view.camera.projection != "orthographic"]
    if not views:
        return []
    fields = {name: prepared.arrays[name][:] for name in ("intensity", "rgb") if name in prepared.arrays}
    voxels = Cloud(prepared.arrays["xyz"] + np.array(prepared.summary["origin"]), **fields)
    return find_corrections(PointAttributeRenderer(voxels), select_evenly(views, _VIEW_COUNT))


def _is_misaligned(correction: Correction) -> bool:
    if correction.estimate is None or not correction.changes:
        return False
    lower_bound = correction.degrees - correction.estimate.uncertainty
    return lower_bound > _TOLERATED_DEGREES and correction.pixels > _TOLERATED_PIXELS
