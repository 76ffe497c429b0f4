"""Each site as a map with a scale bar and a north arrow, and in the 3D viewer."""

import math

import numpy as np
import pyproj
from PIL import Image, ImageDraw

from pixpoint.reports.client.result import SiteSample
from pixpoint.reports.render import fonts
from pixpoint.reports.render.blocks import Gallery, GalleryImage, Widget
from pixpoint.reports.render.colours import build_legend, build_palette, to_hex
from pixpoint.reports.render.rasterization import CloudRenderer, encode_data_uri
from pixpoint.reports.render.viewer import Layer, build_viewer
from pixpoint.scene import NO_LABEL, ClassSet

_MAP_WIDTH = 900  # pixels
_MARGIN_HEIGHT = 76  # of the strip under the map
_CONFIDENCE_EDGES = (0.5, 0.7, 0.9)
_CONFIDENCE_COLOURS = {
    "under 50%": (200, 30, 30),
    "50 to 70%": (245, 150, 50),
    "70 to 90%": (150, 195, 225),
    "90% and more": (60, 110, 175),
}
_METRES_PER_FOOT = 0.3048


def build_maps(site: SiteSample, classes: ClassSet) -> tuple[Gallery, Gallery]:
    """Return the map by class and the map by confidence."""
    renderer = CloudRenderer(site.xyz, _MAP_WIDTH)
    margin = _draw_margin(site, renderer)
    palette = build_palette(classes.names)
    class_legend = build_legend(classes.names, palette, site.delivered_labels)
    if (site.delivered_labels == NO_LABEL).any():
        class_legend.append(("unclassified or other code", to_hex(palette[NO_LABEL])))
    confidence_legend = [(name, to_hex(colour)) for name, colour in _CONFIDENCE_COLOURS.items()]
    confidence_colours = np.array(list(_CONFIDENCE_COLOURS.values()), np.uint8)[_bin_confidence(site)]

    def draw(colours: np.ndarray) -> list[GalleryImage]:
        return [GalleryImage("", encode_data_uri(np.vstack([renderer.draw(colours), margin])))]

    caption = describe_coordinates(site)
    return (
        Gallery(f"{site.name}, by class", draw(palette[site.delivered_labels]), class_legend, caption, columns=1),
        Gallery(f"{site.name}, by confidence", draw(confidence_colours), confidence_legend, columns=1),
    )


def build_site_viewer(site: SiteSample, classes: ClassSet) -> Widget:
    layers = [
        Layer("Classes", site.delivered_labels),
        Layer("Confidence", _bin_confidence(site), _CONFIDENCE_COLOURS),
        Layer("Given labels", site.given_labels),
    ]
    palette = build_palette(classes.names)
    return build_viewer(site.xyz, layers, classes.names, palette, f"points of {site.name}.", has_ground_truth=False)


def describe_coordinates(site: SiteSample) -> str:
    if site.crs is not None:
        units = " and ".join(dict.fromkeys(axis.unit_name for axis in site.crs.axis_info))
        code = site.crs.to_epsg(min_confidence=100)
        return f"Coordinate system: {site.crs.name}{f' (EPSG:{code})' if code else ''}. Unit: {units}."
    if site.frame.metres is None:
        return "The files state no coordinate system and no unit. Lengths are in the cloud's units."
    return f"The files state no coordinate system. Lengths are in {get_display_unit(site.frame.metres)[0]}."


def get_display_unit(metres_per_unit: float | None) -> tuple[str, float]:
    """Return the symbol that lengths are shown in, and how many of it make one working unit."""
    if metres_per_unit is None:
        return "units", 1.0
    return ("ft", 1.0) if math.isclose(metres_per_unit, _METRES_PER_FOOT, rel_tol=1e-4) else ("m", metres_per_unit)


def find_north(site: SiteSample) -> np.ndarray | None:
    """Return true north at the site's centre, as a vector in the working frame. None without a CRS on the Earth."""
    if site.crs is None or site.crs.geodetic_crs is None:
        return None
    centre = np.median(site.xyz, axis=0)
    transformer = pyproj.Transformer.from_crs(site.crs, "OGC:CRS84", always_xy=True)
    longitude, latitude, height = transformer.transform(*site.frame.transform_to_file(centre[None])[0])
    northward = np.array([transformer.transform(longitude, latitude + 1e-4, height, direction="INVERSE")])
    return site.frame.points(northward)[0] - centre if np.isfinite(northward).all() else None


def _draw_margin(site: SiteSample, renderer: CloudRenderer) -> np.ndarray:
    """Return an RGBA strip with the scale bar, and an arrow to the north or else along the y axis."""
    image = Image.new("RGBA", (_MAP_WIDTH, _MARGIN_HEIGHT), "white")
    draw = ImageDraw.Draw(image)
    font = fonts.load_font("N", 24)
    middle = _MARGIN_HEIGHT / 2

    symbol, factor = get_display_unit(site.frame.metres)
    pixels_per_length = renderer.scale / factor
    max_length = _MAP_WIDTH / 3 / pixels_per_length
    decade = 10 ** math.floor(math.log10(max_length))
    length = max((step * decade for step in (2, 5) if step * decade <= max_length), default=decade)
    left, width = 20, length * pixels_per_length
    draw.rectangle((left, middle - 5, left + width, middle + 5), "white", "black", 2)
    draw.rectangle((left, middle - 5, left + width / 2, middle + 5), "black")
    draw.text((left + width + 12, middle), f"{length:g} {symbol}", "black", font, anchor="lm")

    north = find_north(site)
    start, end = renderer.pixels(site.xyz[:1] + np.array([(0, 0, 0), (0, 1, 0) if north is None else north]))
    forward = (end - start) / np.linalg.norm(end - start)
    right = np.array([-forward[1], forward[0]])
    centre = np.array([_MAP_WIDTH - 50, middle])
    corners = [
        centre + across * right + along * forward for across, along in ((0, 28), (13, -26), (0, -14), (-13, -26))
    ]
    draw.polygon([tuple(corner) for corner in corners], "black")
    draw.text((_MAP_WIDTH - 90, middle), "y axis" if north is None else "N", "black", font, anchor="rm")
    return np.asarray(image)


def _bin_confidence(site: SiteSample) -> np.ndarray:
    return np.digitize(site.confidence, _CONFIDENCE_EDGES).astype(np.uint8)
