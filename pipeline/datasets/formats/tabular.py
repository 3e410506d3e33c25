"""Rows of a CSV, TSV, xlsx, JSON Lines or Parquet file, however a spreadsheet saved it."""

import csv
import io
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import pyarrow as pa
import pyarrow.parquet as pq

from ovd.pipeline.datasets.label_files import parse_json, read_head, read_text
from ovd.pipeline.runtime.errors import InputError

SUFFIXES = (".csv", ".tsv", ".xlsx", ".jsonl", ".parquet")
SEPARATORS = ",;\t|"
MAX_TITLE_ROWS = 20  # above the header
_MISSING_VALUES = {
    "",
    "n/a",
    "#n/a",
    "n.a.",
    "?",
    "#value!",
    "#ref!",
    "#name?",
    "na",
    "nan",
    "null",
    "none",
    "<na>",
    "-",
    "--",
    "—",
    "–",
}
_IMAGE_NAME = re.compile(r"\.(jpe?g|png|webp|bmp|tiff?)\b", re.IGNORECASE)

type Row = dict[str, Any]  # by `normalize_column_name`; columns of one name that differ give a list
type Rows = Iterator[tuple[str, Row]]  # each with its location in the file
type HeaderTest = Callable[[Collection[str]], bool]


def normalize_column_name(name: str) -> str:
    """Return a key that is equal for `File name`, `file_name` and `FileName`."""
    return re.sub(r"[\W_]+", "", name.lower())


def is_missing_value(value: Any) -> bool:
    """Return whether the cell `value` is None, blank or a placeholder such as `N/A`, `NaN` or `-`."""
    return value is None or str(value).strip().lower() in _MISSING_VALUES


def get_cell(row: Row, column: str, location: str) -> str:
    """Return the stripped text of `column`, a normalized name, in `row`, or "" where the row has no value.

    Several values raise an `InputError` whose message starts with `location`.
    """
    value = row.get(column)
    if isinstance(value, list):
        raise InputError(f"{location} has several values for the column {column}: {value}. Keep one such column.")
    return "" if value is None else str(value).strip()


def read_rows(path: Path, is_header: HeaderTest) -> Rows:
    """Return an iterator over the rows below the header of a tabular file.

    Args:
        path: The file, whose suffix selects the parser.
        is_header: A predicate on normalized column names. The first row that satisfies it is the header.

    Returns:
        (location, row) pairs, with a location such as `line 3`. There are none if the file has no such header.
    """
    match path.suffix.lower():
        case ".xlsx":
            return _read_workbook(path, is_header)
        case ".parquet":
            return _read_parquet(path, is_header)
    # Only a file about images is decoded, so that no other can fail.
    if not re.search("file|image|img|path|photo", read_head(path).lower()):
        return iter(())
    return _read_json_lines(path, is_header) if path.suffix.lower() == ".jsonl" else _read_separated(path, is_header)


def _build_row(columns: Iterable[str], cell_values: Iterable[Any]) -> Row:
    row: Row = {}
    for column, value in zip(columns, cell_values, strict=False):
        if column not in row or is_missing_value(row[column]):
            row[column] = value
        elif value != row[column] and not is_missing_value(value):
            row[column] = [*row[column], value] if isinstance(row[column], list) else [row[column], value]
    return row


def _read_json_lines(path: Path, is_header: HeaderTest) -> Rows:
    """Any line may leave keys out."""
    text = read_text(path)
    if not is_header(set(map(normalize_column_name, set(re.findall(r'"([^"\n]+)"\s*:', text))))):
        return
    for line_number, line in enumerate(text.split("\n"), start=1):
        if line.strip():
            document = parse_json(f"{path}, line {line_number}", line.encode(), dict)
            yield f"line {line_number}", _build_row(map(normalize_column_name, document), document.values())


def _read_parquet(path: Path, is_header: HeaderTest) -> Rows:
    try:
        columns = list(map(normalize_column_name, pq.read_schema(path).names))
        table = pq.read_table(path) if is_header(columns) else None
    except (pa.ArrowException, OSError):
        return  # the account of ignored files names it
    for row_number, row in enumerate(table.to_pylist() if table else [], start=1):
        yield f"row {row_number}", _build_row(columns, row.values())


def _read_workbook(path: Path, is_header: HeaderTest) -> Rows:
    import openpyxl

    try:
        workbook = openpyxl.load_workbook(path, read_only=True, data_only=True)
    except (BadZipFile, KeyError, OSError, SyntaxError, ValueError):
        return  # the account of ignored files names it
    try:
        for worksheet in workbook.worksheets:
            worksheet.reset_dimensions()  # some programs state a wrong size
            lines = (
                (f"worksheet {worksheet.title}, row {position}", ["" if cell is None else str(cell) for cell in cells])
                for position, cells in enumerate(worksheet.iter_rows(values_only=True), start=1)
            )
            if header := _find_header(lines, is_header):
                yield from _build_rows(header, lines)
    except (BadZipFile, SyntaxError, ValueError) as error:
        raise InputError(f"{path} is damaged: {error}") from None
    finally:
        workbook.close()


def _read_separated(path: Path, is_header: HeaderTest) -> Rows:
    text = read_text(path)
    for separator in SEPARATORS:
        try:
            header = _find_header(lines := _split_lines(path, text, separator), is_header)
        except InputError:
            continue
        if header:
            yield from _build_rows(header, _validate_lines(path, lines, len(header), separator))
            return


def _split_lines(path: Path, text: str, separator: str) -> Iterator[tuple[str, list[str]]]:
    """Yield each record with the line on which it starts."""
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True)
    line_number = 1
    try:
        for cells in reader:
            yield f"line {line_number}", cells
            line_number = reader.line_num + 1
    except csv.Error as error:
        raise InputError(f"{path}, line {line_number}: {error}. Check its quotes.") from None


def _validate_lines(
    path: Path, lines: Iterator[tuple[str, list[str]]], column_count: int, separator: str
) -> Iterator[tuple[str, list[str]]]:
    for location, cells in lines:
        continuations = (line for cell in cells if "\n" in cell or "\r" in cell for line in cell.splitlines()[1:])
        if any(_looks_like_row(line, column_count, separator) for line in continuations):
            raise InputError(f"{path}, {location} opens a quote that it does not close. Close or remove it.")
        if any(cell.strip() for cell in cells[column_count:]):
            raise InputError(
                f"{path}, {location} has more cells than the header. Put quotes around text that holds '{separator}'."
            )
        yield location, cells


def _looks_like_row(line: str, column_count: int, separator: str) -> bool:
    if _IMAGE_NAME.search(line):
        return separator in line or column_count == 1
    return line.count(separator) >= column_count - 1 and bool(re.fullmatch(r"\S*\d\S*", line.partition(separator)[0]))


def _find_header(lines: Iterator[tuple[str, list[str]]], is_header: HeaderTest) -> list[str] | None:
    """Consume `lines` up to the header, and return it."""
    candidates = (cells for _, cells in islice(lines, MAX_TITLE_ROWS))
    return next((cells for cells in candidates if is_header(list(map(normalize_column_name, cells)))), None)


def _build_rows(header: Sequence[str], lines: Iterator[tuple[str, list[str]]]) -> Rows:
    columns = list(map(normalize_column_name, header))
    for location, cells in lines:
        if any(cell.strip() for cell in cells) and cells != header:
            yield location, _build_row(columns, map(str.strip, cells))
