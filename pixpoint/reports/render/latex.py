"""Tables for a paper, with the packages booktabs and graphicx. Each fits the line and the page."""

import math
import re
import textwrap
from collections.abc import Iterator

from pixpoint.reports.render.table import Cell, Interval, Number, Table, format_cell, to_printable

_ESCAPES = {character: f"\\{character}" for character in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",  # else it is an argument of the line break before it
    "*": "{*}",
    "±": r"$\pm$",
}
# Lengths are in points, at \footnotesize in a 10 pt document.
_CHARACTER_WIDTH = 4.1
_COLUMN_PADDING = 2.5  # on each side of a column, and up to twice that if it fits
_TWO_COLUMN_WIDTH = 240  # of a two-column paper
_ONE_COLUMN_WIDTH = 345  # of a one-column article
_MAX_WIDTH = 550  # a paper's page, shrunk by a tenth; wider tables are continued
_CELL_CHARACTERS = 24  # longer text wraps
_HEADING_CHARACTERS = 8
_TOKEN = re.compile(r"(?:[^=/_ ]{1,16}(?![^=/_ ])[=/_ ]?|[^=/_ ]{16}|.)", re.DOTALL)  # a line may break after each
_MAX_LINES = 40  # of one float
_PREAMBLE = [
    r"\smallskip\centering\footnotesize",
    r"\providecommand{\resizebox}[3]{#3}\providecommand{\rotatebox}[2]{#2}% if graphicx is not loaded",
]


def escape_latex(text: str) -> str:
    return "".join(_ESCAPES.get(character, character) for character in to_printable(text))


def render_latex_table(table: Table, label: str) -> str:
    """Return one float, or several if the table is too wide or too long for one."""
    parts = [(columns, rows) for columns in _split_columns(table) for rows in _split_rows(table, columns)]
    floats = []
    for index, (columns, rows) in enumerate(parts):
        caption = f"{table.title} (continued)." if index else f"{table.title}. {table.caption}".strip()
        suffix = f"-{index + 1}" if index else ""
        width = sum(_estimate_width(table, column) for column in columns)
        environment = "table*" if width > _TWO_COLUMN_WIDTH else "table"
        spare_width = (_ONE_COLUMN_WIDTH if width > _TWO_COLUMN_WIDTH else _TWO_COLUMN_WIDTH) - width
        padding = _COLUMN_PADDING + min(max(spare_width / (2 * len(columns)), 0), _COLUMN_PADDING)
        floats += [
            rf"\begin{{{environment}}}[tp]",
            rf"\caption{{{escape_latex(caption)}}}",
            rf"\label{{tab:{label}{suffix}}}",
            *_PREAMBLE,
            rf"\setlength{{\tabcolsep}}{{{padding:.1f}pt}}",
            r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
            *_render_tabular(table, columns, rows),
            rf"\end{{{environment}}}",
        ]
    return "\n".join(floats) + "\n"


def _render_tabular(table: Table, columns: list[int], rows: list[int]) -> Iterator[str]:
    align = "".join("l" if column < table.text_columns else "r" for column in columns)
    yield rf"\begin{{tabular}}{{{align}}}"
    yield r"\toprule"
    yield " & ".join(_render_heading(table, column) for column in columns) + r" \\"
    yield r"\midrule"
    for row in rows:
        yield " & ".join(_render_cell(table, row, column) for column in columns) + r" \\"
    yield r"\bottomrule"
    yield r"\end{tabular}}"


def _is_heading_rotated(table: Table, column: int) -> bool:
    return table.by_class and column >= table.text_columns


def _wrap_heading(table: Table, column: int) -> list[str]:
    longest = max((len(_get_cell_text(table, cell)) for cell in table.column(column)), default=0)
    width = min(max(longest, _HEADING_CHARACTERS, len(table.header[column]) // 2), _CELL_CHARACTERS)
    return textwrap.wrap(table.header[column], width, break_long_words=False) or [""]


def _render_heading(table: Table, column: int) -> str:
    if _is_heading_rotated(table, column):
        return rf"\rotatebox{{90}}{{{escape_latex(table.header[column])}}}"
    lines = [escape_latex(line) for line in _wrap_heading(table, column)]
    if len(lines) == 1:
        return lines[0]
    side = "l" if column < table.text_columns else "r"
    stacked = r"\\".join(rf"\strut {line}" for line in lines)
    return rf"\shortstack[{side}]{{{stacked}}}"


def _get_cell_text(table: Table, cell: Cell) -> str:
    """A column per class has no space for deviations. The CSV file has them."""
    return cell.short if isinstance(cell, Number) and table.by_class and table.heat else format_cell(cell)


def _render_cell(table: Table, row: int, column: int) -> str:
    cell = table.rows[row][column]
    text = _get_cell_text(table, cell)
    escaped = escape_latex(text)
    if cell is None:
        return "--"
    if isinstance(cell, Number) and (row, column) in table.best:
        escaped = escaped.replace(cell.short, rf"\textbf{{{cell.short}}}", 1)
    if isinstance(cell, Number | Interval):
        return escaped.replace("-", "$-$")
    if len(text) > _CELL_CHARACTERS:
        escaped = r"\allowbreak{}".join(map(escape_latex, _TOKEN.findall(text)))
        return rf"\parbox[t]{{{_CELL_CHARACTERS * _CHARACTER_WIDTH:.0f}pt}}{{\raggedright {escaped}\strut}}"
    return escaped


def _estimate_width(table: Table, column: int) -> float:
    """The resizebox around the table compensates for the error of this estimate."""
    lengths = [min(len(_get_cell_text(table, cell)), _CELL_CHARACTERS) for cell in table.column(column)]
    if not _is_heading_rotated(table, column):
        lengths += map(len, _wrap_heading(table, column))
    return _CHARACTER_WIDTH * max(lengths, default=1) + 2 * _COLUMN_PADDING


def _split_columns(table: Table) -> list[list[int]]:
    """Each group repeats the columns that name a row."""
    name_columns = list(range(table.name_column + table.name_width))
    others = range(len(name_columns), len(table.header))
    widths = [_estimate_width(table, column) for column in range(len(table.header))]
    available_width = _MAX_WIDTH - sum(widths[: len(name_columns)])
    total_width = sum(widths[len(name_columns) :])
    # The groups have equal widths, so that none has a single column.
    group_width = total_width / max(1, math.ceil(total_width / available_width))
    groups: dict[int, list[int]] = {}
    for column in others:
        middle = sum(widths[len(name_columns) : column]) + widths[column] / 2
        groups.setdefault(int(middle // group_width), list(name_columns)).append(column)
    return list(groups.values()) or [name_columns]


def _split_rows(table: Table, columns: list[int]) -> list[list[int]]:
    groups: list[list[int]] = [[]]
    used = 0
    for index, row in enumerate(table.rows):
        lines = max(len(textwrap.wrap(_get_cell_text(table, row[column]), _CELL_CHARACTERS)) for column in columns)
        if groups[-1] and used + lines > _MAX_LINES:
            groups.append([])
            used = 0
        groups[-1].append(index)
        used += lines
    return groups
