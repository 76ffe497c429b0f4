"""The reader of delimited text, for pose tables and text clouds. It detects the header, separator and units.

pandas and the csv module need these as arguments. Text clouds pass the detected layout on to pandas.
"""

import csv
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import TextIO

from pixpoint.errors import InputError, wrap_read_errors
from pixpoint.formats.text import is_number, normalise_name, parse_number

# The keys of each axis. If a table has several, the earliest is the coordinate.
LONGITUDE = ("longitude", "lon", "long", "lng")
LATITUDE = ("latitude", "lat")
X = ("x", "x0", "easting", "east", "rechtswert", "ost", "e", *LONGITUDE)
Y = ("y", "y0", "northing", "north", "hochwert", "nord", "n", *LATITUDE)
Z = ("z", "z0", "elevation", "elev", "altitude", "alt", "height", "höhe", "hoehe", "hgt", "ht", "h", "rl", "level")
AXES = (X, Y, Z)
QUANTITIES = frozenset((*X, *Y, *Z, "omega", "phi", "kappa", "yaw", "heading", "pitch", "roll"))

ADJUSTED_SUFFIX = "_est"  # of the key of a column from a bundle adjustment
MEASURED_SUFFIX = "_measured"  # of the key of a column from GNSS or an IMU

METRES_PER_UNIT = {
    **dict.fromkeys(("m", "metre", "metres", "meter", "meters"), 1.0),
    **dict.fromkeys(("ft", "foot", "feet", "ift"), 0.3048),
    **dict.fromkeys(("usft", "ftus", "sft", "ussurveyfoot", "ussurveyfeet"), 1200 / 3937),
    **{"km": 1000.0, "cm": 0.01, "mm": 0.001},
}
DEGREES_PER_UNIT = {
    **dict.fromkeys(("degrees", "degree", "deg", "degres", "degrés", "°", "º", "dd"), 1.0),
    **dict.fromkeys(("gon", "gons", "grads", "grade", "grades", "gr", "gradians"), 0.9),
    **dict.fromkeys(("radians", "radian", "rad"), 57.29577951308232),
}
_UNITS = {*METRES_PER_UNIT, *DEGREES_PER_UNIT, "grad"}
_ADJUSTED = {"est", "estimated", "adj", "adjusted", "optimized", "optimised", "refined", "computed", "calibrated"}
_MEASURED = {"initial", "init", "approx", "gps", "gnss", "imu", "ins", "exif", "measured", "source", "prior", "ref"}
_IGNORED = {"coord", "coords", "coordinate", "pos", "position", "point", "centre", "center", "camera", "cam", "angle"}
_IGNORED |= {"utm", "grid", "world", "global", "ellipsoid", "ellipsoidal", "orthometric", "ortho", "gimbal"}
_BRACKETS = re.compile(r"[(\[]([^)\]]*)[)\]]")
SEPARATORS = (";", "\t", "|", ",", None)  # None is any run of white space.
_WORD = re.compile(r""""([^"]*)"(?!\S)|'([^']*)'(?!\S)|(\S+)""")
_COMMENT = re.compile(r'[\s"]*(//|#(?!N/A|[A-Z/0]+[!?]))')  # Spreadsheet errors such as #N/A are cells.
_TRAILING_COMMENT = re.compile(r"\s(#|//)(\s.*)?$")
_TOTAL_LABELS = ("total", "totals", "grand total")
_HEAD_LINE_COUNT = 500  # The header and the first row must be among these lines.
_MAX_LINE_LENGTH = 1 << 16

RequiredColumns = Collection[Sequence[str]]  # for each column that a header must have, its alternative keys


@dataclass(frozen=True)
class Column:
    name: str  # as in the file
    key: str  # 'easting' for 'X/Easting (m)', and 'phi_est' for 'Estimated Phi'
    unit: str  # from `normalise_unit`; empty if the name has none


def normalise_unit(text: str) -> str:
    return re.sub(r"[\s_.()\[\]-]", "", normalise_name(text))


def is_unit(text: str) -> bool:
    return normalise_unit(text) in _UNITS


def parse_column(name: str) -> Column:
    bracketed = [normalise_unit(text) for text in _BRACKETS.findall(name)]
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])|(?=°)", " ", _BRACKETS.sub(" ", name))
    words = [word for word in re.split(r"[\s_/.:#-]+", normalise_name(spaced)) if word]
    keywords = QUANTITIES | _ADJUSTED | _MEASURED
    units = [text for text in bracketed if text not in keywords] + [word for word in words[1:] if word in _UNITS]
    key = _parse_quantity(words + [text for text in bracketed if text in keywords]) or "_".join(words)
    return Column(name, key, units[0] if units else "")


def _parse_quantity(words: Sequence[str]) -> str | None:
    """Return the key of a coordinate or an angle, or None if `words` name none or include an unknown word."""
    quantities = [word for word in words if word in QUANTITIES]
    qualifiers = set(words) - QUANTITIES - _UNITS - _IGNORED
    if not quantities or qualifiers - _ADJUSTED - _MEASURED:
        return None
    key = max(quantities, key=len)  # In many national grids X is the northing, so a word overrides a letter.
    return key + (ADJUSTED_SUFFIX if qualifiers & _ADJUSTED else MEASURED_SUFFIX if qualifiers else "")


def open_text(path: Path) -> TextIO:
    return path.open(encoding="utf-8-sig", errors="replace")


def is_comment(line: str) -> bool:
    return _COMMENT.match(line) is not None


def count_numbers(cells: list[str]) -> int:
    return sum(map(is_number, cells))


def split_cells(line: str, separator: str | None) -> list[str]:
    """Return the stripped cells of `line`, without trailing empty ones. An unclosed quote is literal text."""
    line = line.replace("\N{MINUS SIGN}", "-")
    if separator is None:
        return ["".join(groups) for groups in _WORD.findall(line)] if '"' in line or "'" in line else line.split()
    cells = line.split(separator)
    if '"' in line and any(cell.strip() != '"' for cell in cells if '"' in cell):  # A lone quote is a ditto mark.
        try:
            cells = next(csv.reader([line.strip(" \n")], delimiter=separator, skipinitialspace=True, strict=True))
        except csv.Error:
            cells = [cell.strip().strip('"') for cell in cells]
    cells = [cell.strip() for cell in cells]
    while cells and not cells[-1]:
        cells.pop()
    return cells


def detect_separator(line: str) -> str | None:
    """Return the first of SEPARATORS that yields three numbers, or else the first that occurs in `line`."""
    for separator in SEPARATORS:
        cells = split_cells(line, separator)
        mixes_tabs_and_spaces = separator == "\t" and any(count_numbers(cell.split()) > 1 for cell in cells)
        if count_numbers(cells) >= 3 and not mixes_tabs_and_spaces:
            return separator
    return next((separator for separator in SEPARATORS if separator and separator in line.strip()), None)


def strip_trailing_comment(line: str, separator: str | None, width: int) -> str:
    """Keep text such as 'Pole # 3' if the row would have fewer than `width` cells without it."""
    stripped = _TRAILING_COMMENT.sub("", line)
    if stripped == line:
        return line
    cell_count = max(len(split_cells(stripped, candidate)) for candidate in (separator, detect_separator(stripped)))
    return stripped if cell_count >= width else line


@dataclass(frozen=True)
class Row:
    path: Path
    line_number: int
    cells: list[str]

    @property
    def source(self) -> str:
        return f"{self.path}, line {self.line_number}"

    def get_text(self, index: int) -> str:
        return self.cells[index] if index < len(self.cells) else ""

    def get_number(self, index: int) -> float:
        if index >= len(self.cells):
            raise InputError(f"{self.source}: it ends after {len(self.cells)} cells, and column {index + 1} is needed.")
        if not is_number(self.cells[index]):
            raise InputError(f"{self.source}: '{self.cells[index]}' is not a plain number.")
        return parse_number(self.cells[index])


@dataclass(frozen=True)
class Table:
    path: Path
    columns: tuple[Column, ...]  # empty without a header or user-given names
    preamble: tuple[str, ...]  # all lines above the first row, including the header
    header: str | None  # The header line is repeated in concatenated files.
    separator: str | None
    sample: tuple[list[str], ...]  # the cells of the first rows

    @property
    def width(self) -> int:
        return max((len(cells) for cells in self.sample), default=0)

    def find_column(self, *keys: str) -> int | None:
        """Return the index of the column with the first of `keys` that the table has."""
        for key in keys:
            indices = [index for index, column in enumerate(self.columns) if column.key == key]
            best = [index for index in indices if normalise_name(self.columns[index].name) == key] or indices
            if len(best) > 1:
                names = " and ".join(f"'{self.columns[index].name}'" for index in indices)
                raise InputError(f"{self.path}: the columns {names} have the same name or meaning. Rename one.")
            if best:
                return best[0]
        return None

    def open_at_first_row(self) -> TextIO:
        file = open_text(self.path)
        for _ in self.preamble:
            file.readline()
        return file

    def read_rows(self, is_row: Callable[[str], bool] | None = None) -> list[Row]:
        with self.open_at_first_row() as file:
            return list(self.parse_rows(file, len(self.preamble) + 1, is_row))

    def parse_rows(
        self, lines: Iterable[str], first_line_number: int, is_row: Callable[[str], bool] | None
    ) -> Iterator[Row]:
        """Skip comments and repeated headers. A line that `is_row` accepts is not a comment."""
        width = len(self.columns) or min((len(cells) for cells in self.sample), default=0)
        for number, line in enumerate(lines, first_line_number):
            line = line.rstrip("\n")
            if "#" in line or "//" in line:
                if line == self.header or (is_comment(line) and not (is_row and is_row(line))):
                    continue
                line = strip_trailing_comment(line, self.separator, width)
            cells = split_cells(line, self.separator)
            if cells and cells[0].rstrip(":").lower() in _TOTAL_LABELS:
                raise InputError(f"{self.path}, line {number}: '{cells[0]}' begins a row of totals. Delete that row.")
            if cells and line.lstrip("\ufeff") != self.header:
                yield Row(self.path, number, cells)

    def require_one_decimal_mark(self, indices: Collection[int]) -> None:
        """If both marks occur in the columns `indices`, the mark in 1.234 may be a thousands separator."""
        cells = [row[index] for row in self.sample for index in indices if index < len(row) and is_number(row[index])]
        with_point, with_comma = ([cell for cell in cells if mark in cell] for mark in ".,")
        for suspects, others in ((with_point, with_comma), (with_comma, with_point)):
            if suspects and others and all(re.fullmatch(r"[-+]?[1-9]\d{0,2}[.,]\d{3}", cell) for cell in suspects):
                raise InputError(
                    f"{self.path}: beside '{others[0]}', '{suspects[0]}' may have a decimal mark or a thousands "
                    "separator. Save the numbers with one decimal mark and no thousands separator."
                )


def has_columns(path: Path, required: RequiredColumns) -> bool:
    try:
        return _find_header(_read_head(path, "a table"), required) is not None
    except InputError:
        return False


def open_table(
    path: Path, description: str, required: RequiredColumns, names: str | None = None, remedy: str = ""
) -> Table:
    """Detect the layout. The user's column `names` replace the header. `remedy` ends errors about the header."""
    lines = _read_head(path, description)
    header_index = _find_header(lines, required)
    first_index = _find_first_row(lines, header_index)
    rows = [
        strip_trailing_comment(line, None, 3) for line in lines[first_index:] if line.strip() and not is_comment(line)
    ]
    votes = Counter(detect_separator(line) for line in rows[:20] if _is_numeric_row(line))
    separator = votes.most_common(1)[0][0] if votes else detect_separator(rows[0] if rows else "")
    sample = tuple(cells for line in rows if len(cells := split_cells(line, separator)) > 1)
    columns: tuple[Column, ...] = ()
    if header_index is not None:
        parses = _parse_header(lines[header_index], required)
        columns = next((parse for parse in parses if sample and len(parse) == len(sample[0])), parses[0])
        columns = _apply_unit_row(columns, lines[header_index + 1 : first_index], separator)
    elif sample:
        _validate_preamble(path, lines[:first_index], separator, len(sample[0]), None if names else remedy)
    if names:
        columns = tuple(parse_column(name.strip()) for name in re.split("[,;]" if "," in names else r"[;\s]+", names))
        if not _has_required_columns(columns, required):
            raise InputError(f"{path}: the given columns '{names}' are not enough for {description}. {remedy}")
    header = None if header_index is None else lines[header_index]
    return Table(path, columns, tuple(lines[:first_index]), header, separator, sample)


def _read_head(path: Path, description: str) -> list[str]:
    with wrap_read_errors(path, description), open_text(path) as file:
        lines = list(islice(iter(lambda: file.readline(_MAX_LINE_LENGTH), ""), _HEAD_LINE_COUNT))
    if any("\0" in line or len(line) == _MAX_LINE_LENGTH for line in lines):
        raise InputError(f"{path}: not rows of UTF-8 text (expected {description}). Save it as UTF-8.")
    return [line.rstrip("\n") for line in lines]


def _is_numeric_row(line: str) -> bool:
    """Whether `line` has three adjacent numbers. A date in a title rarely does."""
    cells = [] if is_comment(line) else split_cells(line, detect_separator(line))
    return any(count_numbers(cells[index : index + 3]) == 3 for index in range(len(cells) - 2))


def _has_required_columns(columns: Sequence[Column], required: RequiredColumns) -> bool:
    keys = {column.key for column in columns}
    return all(not keys.isdisjoint(alternatives) for alternatives in required)


def _split_header(line: str, separator: str | None) -> list[str]:
    """Return the column names without comment marks. With white space as the separator, 'X [m]' is one name."""
    names: list[str] = []
    for cell in split_cells(line.lstrip("/# "), separator):
        if separator is None and names and cell.startswith(("(", "[")):
            names[-1] += f" {cell}"
        else:
            names.append(cell.lstrip("/# "))
    return names


def _parse_header(line: str, required: RequiredColumns) -> list[tuple[Column, ...]]:
    """Return each valid parse. All separators are tried: Metashape's header has commas, and its rows have tabs."""
    splits = [_split_header(line, separator) for separator in SEPARATORS]
    parses = [tuple(map(parse_column, names)) for names in splits if len(names) > 1 and count_numbers(names) < 3]
    return [columns for columns in parses if _has_required_columns(columns, required)]


def _find_header(lines: Sequence[str], required: RequiredColumns) -> int | None:
    """Return the index of the last valid header above the rows. A title or a comment may name the axes too."""
    header_index, row_count = None, 0
    for index, line in enumerate(lines):
        if _is_numeric_row(line):
            row_count += 1
            if header_index is not None or row_count > 20:  # A title may have a few numeric lines.
                break
        elif _parse_header(line, required) and (
            header_index is None or is_comment(lines[header_index]) or not is_comment(line)
        ):
            header_index = index
    return header_index


def _find_first_row(lines: Sequence[str], header_index: int | None) -> int:
    if header_index is None:
        return next((index for index, line in enumerate(lines) if _is_numeric_row(line)), len(lines))
    indices = range(header_index + 1, len(lines))
    return next((index for index in indices if not _continues_header(lines[index])), len(lines))


def _continues_header(line: str) -> bool:
    """Whether a line below the header is empty, a comment, a rule of dashes or a row of units."""
    cells = [cell for separator in SEPARATORS for cell in split_cells(line, separator)]
    return not count_numbers(cells) and (is_comment(line) or not re.search(r"\w", line) or any(map(is_unit, cells)))


def _apply_unit_row(columns: tuple[Column, ...], lines: Sequence[str], separator: str | None) -> tuple[Column, ...]:
    for line in lines:
        cells = split_cells(line.lstrip("/# "), separator)
        if any(map(is_unit, cells)):
            # With white space as the separator, the empty cells under leading name columns are lost.
            padding = [""] * (len(columns) - len(cells))
            cells = padding + cells if separator is None else cells + padding
            return tuple(
                Column(column.name, column.key, parse_column(f"({cell.strip('()[]')})").unit or column.unit)
                for column, cell in zip(columns, cells, strict=False)
            )
    return columns


def _validate_preamble(path: Path, lines: Sequence[str], separator: str | None, width: int, remedy: str | None) -> None:
    """Raise InputError for a malformed first row, and for an unrecognised header unless `remedy` is None."""
    for number, line in enumerate(lines, 1):
        cells = _split_header(line, separator)
        if len(cells) == width and count_numbers(cells) > 1 and not is_comment(line):
            raise InputError(f"{path}, line {number}: the row '{line.strip()}' has text in a numeric column.")
        if remedy is not None and _resembles_header(line, separator, width):
            raise InputError(f"{path}, line {number}: cannot identify the columns of the header '{line}'. {remedy}")


def _resembles_header(line: str, separator: str | None, width: int) -> bool:
    for candidate in SEPARATORS:
        names = _split_header(line, candidate)
        if len(names) < 3 or count_numbers(names) > 1:
            continue
        known_count = sum(parse_column(name).key in QUANTITIES for name in names)
        is_sentence = candidate is None and (is_comment(line) or separator is not None)
        if (len(names) == width and (known_count or not is_sentence)) or known_count >= max(2, len(names) / 2):
            return True
    return False
