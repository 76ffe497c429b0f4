"""A table of typed cells, as text and as CSV. Users' text stays text in every form."""

import csv
import io
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from tabulate import tabulate


@dataclass(frozen=True)
class Interval:
    low: float
    high: float

    def __str__(self) -> str:
        return f"{self.low:z.1f} to {self.high:z.1f}"


@dataclass(frozen=True)
class Number:
    value: float
    format_spec: str = "z.1f"
    deviation: float | None = None  # the standard deviation over seeds
    interval: Interval | None = None
    better: int = 0  # 1 if higher is better and -1 if lower is. With 0 it is never its column's best.

    @property
    def short(self) -> str:
        return format(self.value, self.format_spec)

    @property
    def uncertainty(self) -> str:
        if self.deviation is not None:
            return f"± {self.deviation:.1f}"
        return f"({self.interval})" if self.interval else ""

    def __str__(self) -> str:
        return f"{self.short} {self.uncertainty}".strip()


@dataclass(frozen=True)
class Label:
    """A text cell, with annotations that only the HTML page shows."""

    text: str
    description: str = ""
    flag: str = ""  # a short warning
    colour: str = ""  # of a swatch, as #rrggbb

    def __str__(self) -> str:
        return self.text


Cell = str | Label | Number | Interval | None  # None: there is no value


@dataclass(frozen=True, eq=False)
class Table:
    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[Cell]]
    text_columns: int = 1  # the others are numbers
    caption: str = ""
    heat: bool = False  # the numbers are percentages, shaded on the page
    by_class: bool = False  # there is a column per class, whose heading LaTeX rotates
    shows_descriptions: bool = False  # under each Label, and not only as its tooltip
    name_width: int = 1  # how many columns it takes to name a row

    @property
    def name_column(self) -> int:
        """The index of the column that identifies a row."""
        return 1 if self.header[0] == "#" else 0

    def column(self, index: int) -> list[Cell]:
        return [row[index] for row in self.rows]

    @cached_property
    def best(self) -> set[tuple[int, int]]:
        """The row and column of each best value, as printed. A column whose values are all equal has none."""
        positions = set()
        for column in range(len(self.header)):
            cells = {
                row: cell for row, cell in enumerate(self.column(column)) if isinstance(cell, Number) and cell.better
            }
            if len({cell.short for cell in cells.values()}) > 1:
                best_cell = max(cells.values(), key=lambda cell: cell.better * cell.value)
                positions |= {(row, column) for row, cell in cells.items() if cell.short == best_cell.short}
        return positions

    def render(self, style: str) -> str:
        """`style` is "pipe" for Markdown or "simple" for a terminal."""
        escape = escape_markdown if style == "pipe" else to_printable
        align = ["left" if index < self.text_columns else "right" for index in range(len(self.header))]
        rows = [[escape(format_cell(cell)) for cell in row] for row in self.rows]
        header = [escape(cell) for cell in self.header]
        return tabulate(rows, header, style, colalign=align if rows else None, disable_numparse=True)

    def to_csv(self) -> str:
        """One plain number a cell. Deviations and the ends of intervals have columns of their own."""
        columns = [
            item for index, name in enumerate(self.header) for item in _build_csv_columns(name, self.column(index))
        ]
        text = io.StringIO()
        csv.writer(text, lineterminator="\n").writerows(zip(*columns, strict=True))
        return text.getvalue()


def _build_csv_columns(name: str, cells: list[Cell]) -> list[list[str]]:
    """Return the CSV columns of one table column, each starting with its heading."""
    parts = [_split_csv_cell(cell) for cell in cells]
    suffixes = [suffix for suffix in ("", " sd", " low", " high") if any(suffix in item for item in parts)] or [""]
    return [[escape_formula(name + suffix), *(item.get(suffix, "") for item in parts)] for suffix in suffixes]


def _split_csv_cell(cell: Cell) -> dict[str, str]:
    """Return the cell's CSV values by the suffix of their column's heading."""
    if cell is None:
        return {}
    if isinstance(cell, Interval):
        return {" low": _format_csv_number(cell.low), " high": _format_csv_number(cell.high)}
    if not isinstance(cell, Number):
        return {"": escape_formula(str(cell))}
    parts = {"": _format_csv_number(cell.value)} | _split_csv_cell(cell.interval)
    if cell.deviation is not None:
        parts[" sd"] = _format_csv_number(cell.deviation)
    return parts


def _format_csv_number(value: float) -> str:
    return f"{value:z.0f}" if float(value).is_integer() else f"{value:z.6g}"


def format_cell(cell: Cell) -> str:
    return "-" if cell is None else str(cell)


def to_printable(text: str) -> str:
    return "".join(character if character.isprintable() else " " for character in text)


def escape_markdown(text: str) -> str:
    escaped = re.sub(r"([\\`*|\[\]$~]|(?<!\w)_|_(?!\w))", r"\\\1", to_printable(text))
    escaped = re.sub(r"^( *\d*)(?=(?:#+|[-+.)]) )", r"\1\\", escaped)  # the marker of a heading or a list item
    return escaped.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")


def escape_formula(text: str) -> str:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    is_formula = text.lstrip(" ").startswith(tuple("=+-@\t\r")) and not re.fullmatch(r"[-+]?\d*\.?\d*", text)
    return f"'{text}" if is_formula else text
