"""The one reader of label text: any common separator, decimal mark or heading, with errors that name the line."""

import csv
import io
import json
import math
import re
from array import array
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from unicodedata import normalize

import numpy as np

from gearshift.footage.labels.headings import cells_of_heading, looks_like_headings, places_of
from gearshift.runtime.support.errors import FootageError

MAX_LABEL_BYTES = 128 * 2**20
MAX_ROWS = 2_000_000
MAX_COLUMNS = 32
MAX_LINE_CHARACTERS = 1000
MAX_HEADING_LINES = 20
_NO_VALUE = frozenset(["", "-", "na", "n/a", "#n/a", "none", "null"])
_NUMBER_CELL = re.compile(r"(?:^|(?<=[\s,;|\"'\[(]))(?:[-+\u2212]?\.?[0-9][0-9.eE+-]*|nan)(?=$|[\s,;|\"'\])])", re.I)
_DECIMAL_COMMA_ROW = re.compile(r"-?[0-9]+(?:,[0-9]+)?(?: +-?[0-9]+(?:,[0-9]+)?){3,}")


@dataclass(frozen=True, eq=False)
class Table:
    """A label file's numbers, NaN where a cell is empty."""

    path: Path
    values: np.ndarray  # (rows, columns)
    lines: np.ndarray  # each row's line in the file
    places: dict[str, int]  # of the columns whose headings are known
    texts: list[str]  # each row's file name, for a table that has such a column
    class_names: list[str]  # what is written in a column headed class, whose values are places in this list

    def refuse(self, rows: np.ndarray, problem: str) -> None:
        """Raise for the first row that this mask marks, if any."""
        if rows.any():
            raise FootageError(f"{self.path}, line {self.lines[rows.argmax()]}: {problem}")

    @property
    def named(self) -> dict[str, np.ndarray]:
        """The columns that the file's headings identify."""
        return {name: self.values[:, place] for name, place in self.places.items() if place < self.values.shape[1]}


def read_text(path: Path) -> str:
    """Return a label file's text."""
    try:
        if path.stat().st_size > MAX_LABEL_BYTES:
            raise FootageError(f"{path} is larger than the limit of {MAX_LABEL_BYTES >> 20} MiB. Split the sequence.")
        data = path.read_bytes()
    except OSError as error:
        raise FootageError(f"Cannot read {path}: {error.strerror}.") from error
    # A stray byte in a title or a remark does no harm, and one in a number is refused with its line.
    return io.StringIO(data.decode(json.detect_encoding(data), "replace"), newline=None).read()


def read_table(path: Path, *, with_files: bool = False, max_rows: int | None = None) -> Table:
    """Read rows of numbers, below any title and headings. `with_files` expects a column of file names as well."""
    text = read_text(path)
    if text.count("\n") > MAX_ROWS:
        raise FootageError(f"{path} has more than the limit of {MAX_ROWS:,} lines. Split the sequence.")
    above, separator = _find_data(path, text)
    values, lines, widths, texts = array("d"), array("q"), array("q"), []
    places: dict[str, int] = {}
    classes: dict[str, int] = {}
    commas = _DecimalCommas()
    for line, cells in _rows(path, text, separator, len(above)):
        if not lines:
            places = _places_above(path, above, cells)
        if with_files:
            place = min(places.get("file", 0), len(cells) - 1)
            texts.append(cells[place].strip())
            cells[place] = ""
        if places and "polygon" not in places:
            cells = _known_cells(cells, places, classes)
        commas.watch(line, cells)
        values.extend(_numbers(path, line, cells))
        lines.append(line)
        widths.append(len(cells))
        if len(lines) == max_rows:
            break
    else:
        commas.refuse_if_ambiguous(path)
    return Table(path, _rectangle(values, widths), np.array(lines), places, texts, list(classes))


def _places_above(path: Path, above: list[str], first_row: list[str]) -> dict[str, int]:
    """Return the columns' places by the last line of headings. Refuse headings that say nothing we know."""
    for line in reversed(above):
        if places := places_of(cells_of_heading(line)):
            return places
    for number, line in enumerate(above, 1):
        if looks_like_headings(line, sum(bool(cell.strip()) for cell in first_row)):
            raise FootageError(
                f"{path}, line {number}: the headings {line.strip()[:100]!r} do not say where the box is. Name its "
                "columns left, top, width and height, or x1, y1, x2 and y2."
            )
    return {}


def _known_cells(cells: list[str], places: dict[str, int], classes: dict[str, int]) -> list[str]:
    """Blank out remarks and the like, and number the classes in `classes` as they come."""
    kept = [""] * len(cells)
    for name, place in places.items():
        cell = cells[place].strip() if place < len(cells) else ""
        if name == "class" and cell.lower() not in _NO_VALUE:
            cell = str(classes.setdefault(normalize("NFC", cell), len(classes)))
        if cell and name != "file":
            kept[place] = cell
    return kept


class _DecimalCommas:
    """Tells whether commas inside numbers are surely decimal marks, since 1,234 could also be a thousand and more."""

    def __init__(self) -> None:
        self._first: tuple[int, str] | None = None
        self._surely_decimal = self._saw_point = False

    def watch(self, line: int, cells: list[str]) -> None:
        joined = "".join(cells)
        self._saw_point |= "." in joined
        if "," in joined and not self._surely_decimal:
            with_comma = [cell.strip() for cell in cells if "," in cell]
            self._first = self._first or (line, with_comma[0])
            self._surely_decimal = not all(re.fullmatch(r"-?[1-9][0-9]?,[0-9]{3}", cell) for cell in with_comma)

    def refuse_if_ambiguous(self, path: Path) -> None:
        if self._first and (self._saw_point or not self._surely_decimal):
            raise FootageError(
                f"{path}, line {self._first[0]}: the comma in {self._first[1]!r} could mark decimals or thousands. "
                "Write decimals with a point, and no mark for thousands."
            )


def _find_data(path: Path, text: str) -> tuple[list[str], str]:
    """Return the lines above the first that holds a box, and the separator that it uses."""
    above, skipped = [], 0
    for line in io.StringIO(text):
        above.append(line[:MAX_LINE_CHARACTERS])
        line = above[-1].strip()
        if not line.strip(',;\t "'):
            continue
        separator = _separator_of(line)
        # Three are enough between real separators, or a first row with one bad cell would pass for a title.
        if len(_NUMBER_CELL.findall(line)) >= (4 if separator == " " else 3) and not line.startswith("# "):
            return above[:-1], separator
        if (skipped := skipped + 1) > MAX_HEADING_LINES:
            break
    if skipped:
        raise FootageError(f"{path} does not start with rows of four or more numbers, such as x,y,w,h. Is it labels?")
    return above, ","


def _separator_of(line: str) -> str:
    if _DECIMAL_COMMA_ROW.fullmatch(line):
        return " "
    return next((separator for separator in ";\t|," if line.count(separator) >= 3), " ")


def _rows(path: Path, text: str, separator: str, skipped: int) -> Iterator[tuple[int, list[str]]]:
    """Yield the line number and the cells of each line that is neither blank nor a comment."""
    lines = islice(enumerate(io.StringIO(text), 1), skipped, None)
    for number, line in lines:
        while line.count('"') % 2 and f'{separator}"' in line and len(line) <= MAX_LINE_CHARACTERS:
            line = line.rstrip("\n") + " " + next(lines, (0, '"'))[1]  # a line break inside a quoted remark
        if len(line) > MAX_LINE_CHARACTERS:
            raise FootageError(f"{path}, line {number}: it is longer than {MAX_LINE_CHARACTERS} characters.")
        if not (line := line.strip("\n\x1a")).strip() or line.split(" ")[0] == "#":
            continue
        if line[0] in "[(" and line.rstrip(", ")[-1] in "])":  # as Python prints a box
            line = line.strip("[]() ,")
        if '"' in line:
            try:
                cells = next(csv.reader([line.strip(" ")], delimiter=separator, skipinitialspace=True))
            except csv.Error as error:
                raise FootageError(f"{path}, line {number}: {error}.") from error
        elif separator != " " and separator in line:
            cells = line.split(separator)
        else:  # some OTB files change their separator midway
            cells = line.split() if len(line.split()) >= 4 else re.split(r"\s*[,;]\s*|\s+", line.strip())
        if len(cells) > MAX_COLUMNS:
            raise FootageError(f"{path}, line {number}: {len(cells)} columns are too many for labels.")
        yield number, cells or [""]


def _numbers(path: Path, line: int, cells: list[str]) -> list[float]:
    try:
        return list(map(float, cells))
    except ValueError:
        return [_spelled_number(path, line, cell) for cell in cells]


def _spelled_number(path: Path, line: int, cell: str) -> float:
    plain = normalize("NFKC", cell).strip().strip("'").replace("\u2212", "-")
    if plain.lower() in _NO_VALUE:
        return math.nan
    try:
        return float(plain.replace(",", "."))
    except ValueError:
        raise FootageError(f"{path}, line {line}: {cell[:40]!r} is not a plain number. Correct or remove it.") from None


def _rectangle(values: array, widths: array) -> np.ndarray:
    """Arrange cells in rows. Empty cells at the end of every row, as spreadsheets leave them, are no column."""
    if not widths:
        return np.zeros((0, 0))
    width = np.array(widths)
    table = np.full((len(width), max(width.max(), 4)), np.nan)
    table[np.arange(table.shape[1]) < width[:, None]] = values
    last = np.flatnonzero(~np.isnan(table).all(axis=0)).max(initial=3)
    return table[:, : last + 1]
