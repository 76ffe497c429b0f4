"""The 3D viewer, on the preview's points."""

import numpy as np

from pixpoint.geometry.views.view_features import CUES
from pixpoint.reports.content import ReportContent
from pixpoint.reports.render.blocks import Section
from pixpoint.reports.render.viewer import MAX_BYTES, Correspondences, Layer, build_viewer

# Each bin's minimum view count, name and colour (grey, then viridis).
_VIEW_COUNT_BINS = [
    (0, "no view", (186, 194, 204)),
    (1, "1", (68, 1, 84)),
    (2, "2", (59, 82, 139)),
    (3, "3 to 4", (33, 145, 140)),
    (5, "5 to 8", (94, 201, 98)),
    (9, "9 or more", (253, 231, 37)),
]
_MAX_LEADERBOARDS_WITH_THUMBNAILS = 3


def build_section(content: ReportContent) -> Section | None:
    preview = content.preview
    if not preview:
        return None
    scores = content.main
    scene = content.leaderboard.run.scenes[scores.split][preview["scene"][0]]
    bin_index = np.digitize(preview["views"], [minimum for minimum, _, _ in _VIEW_COUNT_BINS]) - 1
    layers = [
        Layer("Truth", preview["truth"]),
        *(
            Layer(scores.get_title(key), analysis["predicted"], weights=analysis.get("view_weights"))
            for key, analysis in content.row_previews.items()
        ),
        Layer("Number of views", bin_index, {name: colour for _, name, colour in _VIEW_COUNT_BINS}),
    ]
    caption = f"of the {scene['points']:,} points of {scene['name']}, at each method's first seed."
    correspondences = _read_correspondences(content, scene["views"])
    max_bytes = MAX_BYTES // content.leaderboard_count
    widget = build_viewer(preview["xyz"], layers, content.classes, content.colours, caption, correspondences, max_bytes)
    return Section("viewer", "3D viewer", [widget], "Rotate the cloud, compare any two methods, and inspect a point.")


def _read_correspondences(content: ReportContent, names: list[str]) -> Correspondences:
    preview = content.preview
    features = preview["pair_cues"].astype(np.float32)
    thumbnail_views = [view for view in range(len(names)) if f"thumbnail_{view}" in preview]
    if content.leaderboard_count > _MAX_LEADERBOARDS_WITH_THUMBNAILS:
        thumbnail_views = []
    return Correspondences(
        counts=preview["views"],
        point=preview["pair_point"],
        view=preview["pair_view"],
        position=preview["pair_position"].astype(np.float32),
        degrees=90 * features[:, CUES.index("angle")],
        metres=content.leaderboard.run.protocol["max_distance"] * features[:, CUES.index("distance")],
        names=names,
        thumbnails={view: preview[f"thumbnail_{view}"].tobytes() for view in thumbnail_views},
    )
