"""The building blocks of a page. They hold plain data, and do not depend on runs."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from pixpoint.reports.render.table import Table

Legend = Sequence[tuple[str, str]]  # a name, and its colour as #rrggbb


@dataclass(frozen=True)
class Text:
    text: str
    style: Literal["plain", "finding", "heading", "small"] = "plain"
    label: str = ""  # in bold, before the text


@dataclass(frozen=True)
class Notes:
    """Highlighted warnings."""

    lines: Sequence[str]


@dataclass(frozen=True)
class Definitions:
    """A definition list."""

    lines: Mapping[str, str]


@dataclass(frozen=True)
class KeyFigure:
    label: str
    value: str
    remark: str = ""


@dataclass(frozen=True)
class KeyFigures:
    """A row of large figures."""

    facts: Sequence[KeyFigure]


@dataclass(frozen=True)
class Command:
    """A line for the shell, with a button that copies it."""

    text: str


@dataclass(frozen=True, eq=False)
class Passage:
    """Prose for a paper, to copy or to download as LaTeX."""

    name: str  # of its file
    text: str


@dataclass(frozen=True, eq=False)
class Chart:
    name: str  # of its files
    title: str
    caption: str
    images: Mapping[str, bytes]  # by suffix; "svg" is the one that the page shows


@dataclass(frozen=True)
class GalleryImage:
    caption: str
    source: str  # a data URI


@dataclass(frozen=True, eq=False)
class Gallery:
    title: str
    items: Sequence[GalleryImage]
    legend: Legend = ()
    caption: str = ""
    columns: int = 3  # on a wide screen
    name: str = ""  # of its files
    images: Mapping[str, bytes] = field(default_factory=dict)  # the whole gallery as one figure, by suffix


@dataclass(frozen=True)
class Widget:
    """A part that the page's script draws from `data`, which must be JSON-serialisable."""

    kind: Literal["pairs", "confusion", "viewer"]
    data: Mapping[str, object]


@dataclass(frozen=True)
class Columns:
    """Side by side on a wide screen."""

    blocks: Sequence["Block"]


@dataclass(frozen=True)
class Collapsible:
    """Closed until its summary is clicked."""

    summary: str
    blocks: Sequence["Block"]


Block = (
    Text
    | Notes
    | Definitions
    | KeyFigures
    | Command
    | Passage
    | Table
    | Chart
    | Gallery
    | Widget
    | Columns
    | Collapsible
)


@dataclass(frozen=True)
class Section:
    name: str  # for links; letters and hyphens
    title: str
    blocks: Sequence[Block]
    summary: str = ""  # a section with a summary is collapsed behind it
    link: str = ""  # in the navigation, if the title is too long for that


@dataclass(frozen=True)
class Article:
    """The first section stands directly under the headline, without a title."""

    name: str
    headline: str
    context: str  # a line above the headline
    sections: Sequence[Section]

    @property
    def blocks(self) -> list[Block]:
        return [block for section in self.sections for block in iterate_blocks(section.blocks)]


def iterate_blocks(blocks: Sequence[Block]) -> Iterator[Block]:
    """Yield the leaf blocks in reading order, without empty tables."""
    for block in blocks:
        if isinstance(block, Columns | Collapsible):
            yield from iterate_blocks(block.blocks)
        elif not isinstance(block, Table) or block.rows:
            yield block
