"""Labels and predictions as images: on the cloud, in a camera's image, and from above."""

import io
from collections.abc import Mapping

import numpy as np

from pixpoint.reports.content import Arrays, ReportContent
from pixpoint.reports.render import fonts, rasterization
from pixpoint.reports.render.blocks import Gallery, GalleryImage, Legend, Section
from pixpoint.reports.render.colours import build_legend, to_hex
from pixpoint.reports.render.rasterization import CloudRenderer, get_error_colours

_IMAGE_WIDTH, _TOP_VIEW_WIDTH = 640, 480  # pixels
_SEEN_COLOUR = (0, 119, 187)


def build_section(content: ReportContent) -> Section | None:
    if not content.row_previews:
        return None
    blocks = [_build_method_gallery(content), _build_error_gallery(content)]
    summary = "Every method from one viewpoint, and its errors from above."
    return Section("qualitative", "Qualitative results", blocks, summary, link="Qualitative")


def build_prediction_gallery(content: ReportContent) -> list[Gallery]:
    """Return the truth beside the prediction of the best row that has a preview, or nothing if none has."""
    scores, preview = content.main, content.preview
    key = next((key for key in scores.ranked if key in content.row_previews), None)
    if key is None:
        return []
    truth, predicted = preview["truth"], content.row_previews[key]["predicted"]
    renderer = _create_oblique_renderer(preview)
    images = {
        "Truth": renderer.draw(content.colours[truth]),
        f"Predicted by {scores.get_title(key)}": renderer.draw(content.colours[predicted]),
    }
    if content.preview_image is not None:
        images["One of the images"] = rasterization.crop_to_size(content.preview_image, renderer.size)
    images["Errors, in red"] = renderer.draw(get_error_colours(truth, predicted))
    title = f"Truth and prediction on {scores.run.scenes[scores.split][preview['scene'][0]]['name']}"
    legend = build_legend(content.classes, content.colours, np.concatenate([truth, predicted]))
    return [_make_gallery(content, "truth-and-prediction", title, images, legend, "", 2)]


def _create_oblique_renderer(preview: Arrays) -> CloudRenderer:
    return CloudRenderer(preview["xyz"], _IMAGE_WIDTH, pitch=42, height=400, reach=1.15)


def _build_method_gallery(content: ReportContent) -> Gallery:
    """Draw each row's labels on the preview image or, if there is none, on the cloud."""
    scores, preview = content.main, content.preview
    analyses = {}
    for key in filter(scores.is_ranked, content.row_previews):
        title = scores.get_title(key)  # an external row can have any name
        analyses[f"{title} (a method)" if title in ("Truth", "Image") else title] = content.row_previews[key]
    if content.preview_image is None:
        labels = {"Truth": preview["truth"]} | {title: analysis["predicted"] for title, analysis in analyses.items()}
        renderer = _create_oblique_renderer(preview)
        images = {title: renderer.draw(content.colours[values]) for title, values in labels.items()}
        caption = "At each method's first seed."
    else:
        labels = {"Truth": preview["pictured_truth"]}
        labels |= {title: analysis["pictured"] for title, analysis in analyses.items() if _has_view(analysis, preview)}
        image = rasterization.resize_to_width(content.preview_image, _IMAGE_WIDTH)
        overlay = rasterization.ImageOverlay(image, preview["pictured_position"])
        images = {"Image": image} | {title: overlay.draw(values, content.colours) for title, values in labels.items()}
        caption = "The labels of the points that this camera sees, at each method's first seed."
    legend = build_legend(content.classes, content.colours, np.concatenate(list(labels.values())))
    height, width = images["Truth"].shape[:2]
    column_count = 3 if width > 2 * height or len(images) in (3, 5, 6, 9) else 4
    return _make_gallery(
        content, "comparison", "Every method from one viewpoint", images, legend, caption, column_count
    )


def _has_view(analysis: Arrays, preview: Arrays) -> bool:
    """Return whether `analysis` has labels for the preview's image. Release 0.1 did not record which view it used."""
    expected = preview["pictured_raw_index"]
    if "pictured_raw_index" in analysis:
        return np.array_equal(analysis["pictured_raw_index"], expected)
    return len(analysis.get("pictured", [])) == len(expected) and "pictured_view" not in preview


def _build_error_gallery(content: ReportContent) -> Gallery:
    preview, truth = content.preview, content.preview["truth"]
    renderer = CloudRenderer(preview["xyz"], _TOP_VIEW_WIDTH, reach=2)
    coverage = np.where(preview["views"][:, None] > 0, _SEEN_COLOUR, rasterization.OUTCOMES["right"])
    images = {"Truth": renderer.draw(content.colours[truth]), "What the cameras see": renderer.draw(coverage)}
    for key, analysis in content.row_previews.items():
        errors = get_error_colours(truth, analysis["predicted"])
        images[f"Errors of {content.main.get_title(key)}"] = renderer.draw(errors)
    legend = [*rasterization.ERROR_LEGEND[:2], ("seen by a camera", to_hex(_SEEN_COLOUR))]
    legend += build_legend(content.classes, content.colours, truth)
    caption = f"Each image is {renderer.size[0] / renderer.scale:.0f} m across."
    return _make_gallery(content, "errors", "Errors from above", images, legend, caption, 4)


def _make_gallery(
    content: ReportContent,
    name: str,
    title: str,
    images: Mapping[str, np.ndarray],
    legend: Legend,
    caption: str,
    column_count: int,
) -> Gallery:
    jpeg = io.BytesIO()
    placeholders = fonts.build_placeholders(content.classes)
    grid = rasterization.compose_image_grid(images, legend, min(column_count, len(images)), placeholders)
    grid.save(jpeg, "JPEG", quality=85)
    items = [GalleryImage(label, rasterization.encode_data_uri(pixels)) for label, pixels in images.items()]
    return Gallery(title, items, legend, caption, column_count, name, {"jpg": jpeg.getvalue()})
