"""The style of all charts, and their export as SVG, PDF and PNG."""

import io
import re
import warnings
from collections.abc import Callable, Mapping

import matplotlib
from matplotlib.figure import Figure
from matplotlib.text import Text

from pixpoint.reports.render import fonts

TEXT_COLOUR, MUTED_COLOUR, GRID_COLOUR, BACKGROUND_COLOUR = "#17202b", "#566170", "#dde2e9", "#ffffff"
_PAGE_COLOURS = {
    TEXT_COLOUR: "var(--ink)",
    MUTED_COLOUR: "var(--muted)",
    GRID_COLOUR: "var(--rule)",
    BACKGROUND_COLOUR: "var(--card)",
}
_STYLE = {
    "font.size": 9,
    "text.parse_math": False,
    "text.color": TEXT_COLOUR,
    "axes.edgecolor": MUTED_COLOUR,
    "axes.labelcolor": TEXT_COLOUR,
    "axes.linewidth": 0.6,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlesize": 9,
    "axes.axisbelow": True,
    "xtick.color": MUTED_COLOUR,
    "ytick.color": MUTED_COLOUR,
    "grid.color": GRID_COLOUR,
    "grid.linewidth": 0.6,
    "legend.frameon": False,
    "lines.markersize": 4.5,
    "lines.linewidth": 1.4,
    "svg.hashsalt": "pixpoint",
    "svg.fonttype": "none",
    "pdf.fonttype": 42,  # publishers refuse Type 3
}


def export_figure(draw: Callable[[], Figure], placeholders: Mapping[str, str] | None = None) -> dict[str, bytes]:
    """Return the figure's files by suffix. In PDF and PNG, `placeholders` replace names that no font can render."""
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():  # type: ignore[arg-type]
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure = draw()
        texts = figure.findobj(Text)
        family = fonts.register_font_families(text.get_text() for text in texts)
        for text in texts:
            text.set_fontfamily(family)
        svg = _save_figure(figure, "svg", metadata={"Date": None, "Creator": None})
        if all(fonts.find_font(text.get_text()) for text in texts):
            figure.set_layout_engine("none")  # saving the SVG has computed the layout
        else:
            _replace_unsupported_text(figure, placeholders or {})
        return {
            "svg": svg,
            "pdf": _save_figure(figure, "pdf", metadata={"CreationDate": None}),
            "png": _save_figure(figure, "png", dpi=230, pil_kwargs={"compress_level": 3}),
        }


def _save_figure(figure: Figure, file_format: str, **options: object) -> bytes:
    buffer = io.BytesIO()
    figure.savefig(buffer, format=file_format, **options)  # type: ignore[arg-type]
    return buffer.getvalue()


def _replace_unsupported_text(figure: Figure, placeholders: Mapping[str, str]) -> None:
    def get_renderable_text(text: Text) -> str:
        content = text.get_text()
        return content if fonts.find_font(content) else fonts.to_renderable_text(content, placeholders.get(content, ""))

    # Tick labels are recreated on every draw, so they are set through their axis.
    for axes in figure.axes:
        labels = axes.get_yticklabels()
        if not all(fonts.find_font(label.get_text()) for label in labels):
            axes.set_yticks(axes.get_yticks(), [get_renderable_text(label) for label in labels])
    for text in figure.findobj(Text):
        text.set_text(get_renderable_text(text))


def inline_svg(svg: bytes) -> str:
    """Return `svg` as an HTML element that takes the page's colours. matplotlib has escaped its text."""
    text = svg.decode()
    text = text[text.index("<svg") :]
    text = re.sub(r"<metadata>.*?</metadata>|<style.*?</style>", "", text, flags=re.DOTALL)
    text = re.sub(r'<g id="\w+"', "<g", text)  # ids repeat between charts
    text = re.sub(r'^<svg([^>]*? width="([\d.]+pt)")', r'<svg style="--width: \2"\1', text)

    def replace_colours(style: re.Match[str]) -> str:
        return re.sub("#[0-9a-f]{6}", lambda colour: _PAGE_COLOURS.get(colour[0], colour[0]), style[0])

    return re.sub(r' style="[^"<>]*"', replace_colours, text)
