"""The output of `check`."""

import re
from pathlib import Path

import numpy as np
from PIL import Image

from pixpoint.reports.render import fonts, rasterization
from pixpoint.reports.render.colours import build_bright_palette, build_legend
from pixpoint.reports.render.table import Table
from pixpoint.scene import NO_LABEL
from pixpoint.scoring.check_results import CheckResults, Overlay
from pixpoint.store.backups import create_output

_MIN_WIDTH = 900
_MAX_POINTS = 40_000


def _format_class_counts(classes: list[str], counts: dict[str, np.ndarray]) -> str:
    rows = [
        [name, *(f"{split_counts[index]:,}" for split_counts in counts.values())] for index, name in enumerate(classes)
    ]
    return Table("", ["Points per class", *counts], rows).render("simple")


def write_check_results(results: CheckResults, output_directory: Path) -> str:
    """Write the overlay images, and return the other results as text."""
    rows = [
        [s.name, s.split, f"{s.points:,}", str(s.photographs), f"{s.coverage:.1%}", f"{s.views_per_seen_point:.1f}"]
        + ["-" if s.mask_agreement is None else f"{s.mask_agreement:.1%}"]
        for s in results.scenes
    ]
    header = ["Scene", "Split", "Points", "Images", "Seen", "Views per seen point", "Mask agreement"]
    parts = (
        [Table("", header, rows, 2).render("simple"), _format_class_counts(results.classes, results.counts)]
        if rows
        else []
    )
    for overlay in results.overlays:
        with create_output(output_directory / (re.sub(r"[^\w-]+", "_", overlay.name)[-100:] + ".png")) as temporary:
            _draw_overlay(overlay, results.classes).save(temporary, compress_level=2)
    lines = [*results.remarks, *(f"Warning: {warning}" for warning in results.warnings)]
    if results.overlays:
        lines += [
            f"Point labels drawn on the images: {output_directory}",
            *fonts.describe_missing_fonts(results.classes),
        ]
    lines += results.missing_data
    if not results.problems and not results.missing_data:
        lines.append("No problems found.")
    return "\n\n".join([*parts, "\n".join(lines)])


def _draw_overlay(overlay: Overlay, classes: list[str]) -> Image.Image:
    colours = build_bright_palette(len(classes))
    sample = slice(None, None, len(overlay.labels) // _MAX_POINTS + 1)
    labels = np.minimum(overlay.labels[sample], NO_LABEL - 1)  # unlabelled points show alignment too
    image = rasterization.resize_to_width(overlay.photograph, max(overlay.photograph.shape[1], _MIN_WIDTH))
    view = rasterization.ImageOverlay(image, overlay.position[sample], cover=0.4)
    images = {overlay.name: view.draw(labels, colours)}
    return rasterization.compose_image_grid(
        images, build_legend(classes, colours, labels), 1, fonts.build_placeholders(classes)
    )
