"""Fonts for users' names in any script. A browser finds its own; JPEG, PNG and PDF files need these."""

from collections.abc import Iterable, Sequence
from functools import cache
from pathlib import Path

import matplotlib
from matplotlib import font_manager
from matplotlib.ft2font import FT2Font
from PIL import ImageFont

from pixpoint.reports.render.table import to_printable

_DEFAULT_FONT = str(Path(matplotlib.get_data_path(), "fonts", "ttf", "DejaVuSans.ttf"))


@cache
def _list_system_fonts() -> list[str]:
    """Query the system, because matplotlib's cached list misses fonts that were installed after it."""
    paths = [path for path in font_manager.findSystemFonts() if "lastresort" not in path.lower()]
    return sorted(paths, key=lambda path: ("Sans" not in path, "Bold" in path, path))


@cache
def _read_code_points(path: str) -> frozenset[int]:
    try:
        font = FT2Font(path)
    except (OSError, RuntimeError):  # not a font that FreeType reads
        return frozenset()
    return frozenset(font.get_charmap()) if font.scalable else frozenset()


@cache
def find_font(text: str) -> str | None:
    """Return the path of a font that has every character of `text`."""
    code_points = set(map(ord, to_printable(text)))
    if code_points <= _read_code_points(_DEFAULT_FONT):
        return _DEFAULT_FONT
    return next((path for path in _list_system_fonts() if code_points <= _read_code_points(path)), None)


def register_font_families(texts: Iterable[str]) -> list[str]:
    """Return matplotlib's font family list for `texts`; a character comes from the first family that has it."""
    paths = sorted({find_font(text) or _DEFAULT_FONT for text in texts} - {_DEFAULT_FONT})
    for path in paths:
        font_manager.fontManager.addfont(path)
    return ["DejaVu Sans", *(FT2Font(path).family_name for path in paths)]


def to_renderable_text(text: str, placeholder: str = "") -> str:
    """Return `text` if a font has it, otherwise `placeholder`, or else `text` with code points for what is missing."""
    if find_font(text):
        return to_printable(text)
    supported = _read_code_points(_DEFAULT_FONT)
    return placeholder or "".join(
        character if ord(character) in supported else f"[U+{ord(character):X}]" for character in text
    )


def build_placeholders(classes: Sequence[str]) -> dict[str, str]:
    """Return a placeholder for each class name that no font has."""
    return {name: f"class {number}" for number, name in enumerate(classes, 1) if not find_font(name)}


def describe_missing_fonts(classes: Sequence[str]) -> list[str]:
    key = ", ".join(f"{placeholder} is {name}" for name, placeholder in build_placeholders(classes).items())
    if not key:
        return []
    return [f"No installed font has every class name, so image files show numbers: {key}. Noto fonts have them."]


def load_font(text: str, size: int) -> ImageFont.FreeTypeFont:
    """`text` must come from to_renderable_text."""
    return ImageFont.truetype(find_font(text) or _DEFAULT_FONT, size)
