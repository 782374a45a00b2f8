"""`Sheet`: one table file in DuckDB, with its header found and its cells still as they were written.

Nothing from the user or the file is ever written into a query: values are bound, and columns go by position.
"""

import glob
import json
import re
import tempfile
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any, TextIO

import numpy as np

from fastevo._extras import require
from fastevo.datasets.cells import NUMBER_GAPS, CellError, Texts, listed, name_key
from fastevo.datasets.layout import SPACES, Layout, find_layout, is_position
from fastevo.datasets.text_files import open_text, suffix

_BLOCK_CHARACTERS = 2**22
_LONGEST_ROW = 2**21  # bytes: DuckDB's default, which wide tables exceed
_LONGEST_NUMBER = 32  # bytes
_JUDGED_LINE_BREAKS = 20
_SUMMARY_WORDS = "(?:grand |sub)?totals?|sum|average|mean"
_NUMERIC_TYPE = re.compile(r"U?(TINY|SMALL|BIG|HUGE)?INT(EGER)?|FLOAT|DOUBLE|DECIMAL\([\d,]+\)")
# A row's cells are kept in one string, since the time to plan a query grows with the columns that it names.
_READ_ROWS = """SELECT concat_ws(chr(31), *columns(*)) AS line FROM read_csv($path, delim = $separator,
    columns = $columns, quote = $quote, escape = $escape, nullstr = chr(31), max_line_size = $longest, header = false,
    auto_detect = false, strict_mode = true, hive_partitioning = false)"""
_READ_PARQUET = "read_parquet($path, hive_partitioning = false, file_row_number = true)"
# For each decimal mark, a cell as a cast may read it. Left alone, a cast would read 1_12 as 112.
_CASTABLE = {
    ".": "replace(cell, '_', '?')",
    ",": "replace(replace(replace(cell, '_', '?'), '.', '?'), ',', '.')",
    None: "replace(replace(cell, '_', '?'), '.', '?')",
}


def _connect(folder: str) -> Any:
    """A database in memory, which spills into `folder`."""
    database = require("duckdb", "tables").connect(
        config={"autoinstall_known_extensions": False, "temp_directory": folder}
    )
    database.execute("SET enable_progress_bar = false")
    return database


class Sheet:
    """The rows in view: all of them after `load`, or each part in turn during `parts`."""

    names: list[str]  # empty where the header has none
    has_header = True
    n_blank_rows = 0  # that were skipped
    comma_separated = True
    declared_categories: Collection[int] = ()
    declared_numbers: Collection[int] = ()
    declared_index: Collection[int] = ()

    def __init__(self, path: Path, database: Any) -> None:
        self.path, self._database = path, database
        self.notes: list[str] = []
        self.first_row = self.n_rows = 0

    def load(self) -> None:
        raise NotImplementedError

    def parts(self, n_rows: int) -> Iterator[None]:
        raise NotImplementedError

    def _cells(self, places: Sequence[int]) -> tuple[str, dict[str, Any]]:
        """A query for these columns' cells as text, row by row, and its parameters."""
        raise NotImplementedError

    def _column(self, query: str, parameters: dict[str, Any]) -> np.ndarray:
        (column,) = self._database.execute(query, parameters).fetchnumpy().values()
        return column

    def numbers(self, places: Sequence[int], mark: str | None) -> np.ndarray:
        """These columns as far as a cast reads them, with NaN for gaps and infinity for every other cell."""
        if not places:
            return np.empty((self.n_rows, 0))
        cells, parameters = self._cells(places)
        query = f"""SELECT coalesce(try_cast({_CASTABLE[mark]} AS DOUBLE),
            if(list_contains($gaps, lower(trim(cell))), 'nan', 'inf')::DOUBLE) FROM ({cells})"""
        return self._column(query, parameters | {"gaps": sorted(NUMBER_GAPS)}).reshape(-1, len(places))

    def written(self, places: Sequence[int], n_rows: int | None = None) -> np.ndarray:
        """These columns' cells as they were written, in all rows or the first ones."""
        if not places:
            return np.empty((self.n_rows, 0), object)
        cells, parameters = self._cells(places)
        limit = "" if n_rows is None else f"LIMIT {n_rows * len(places)}"
        return self._column(f"{cells} {limit}", parameters).reshape(-1, len(places))

    def texts(self, places: Sequence[int], n_rows: int | None = None) -> dict[int, Texts]:
        return {k: Texts.of(cells.tolist()) for k, cells in zip(places, self.written(places, n_rows).T, strict=True)}

    @cached_property
    def _places(self) -> dict[str, list[int]]:
        places: dict[str, list[int]] = {}
        for k, name in enumerate(self.names):
            places.setdefault(name_key(name), []).append(k)
        return places

    def named(self, name: str) -> int | None:
        """The column of this name or, failing that, of this name in another letter case."""
        alike = self._places.get(name_key(name), [])
        found = [k for k in alike if self.names[k] == name] or alike
        if len(found) > 1:
            raise ValueError(f"{self.path} has {len(found)} columns named {name!r}.")
        return found[0] if found else None

    @property
    def width(self) -> int:
        """The number of columns, without any that a separator at the end of each row makes."""
        return max(k for k, name in enumerate(self.names) if name) + 1

    def find(self, column: str) -> int:
        """The column that a user means: by its name, or by its position from 1 or from -1 for the last."""
        named, width = self.named(column), self.width
        if not is_position(column, width):
            if named is None:
                header = f"Its header reads: {listed(self.names)}" if self.has_header else "It has no header"
                raise ValueError(
                    f"{self.path} has no column {column!r}. {header}. A position runs from 1 to {width}, or is -1."
                )
            return named
        counted = int(column) - 1 if int(column) > 0 else width + int(column)
        if named not in (None, counted):
            raise ValueError(
                f"In {self.path}, {column} is the name of one column and the position of another. Count from the end: "
                f"{named - width} is the column of that name, and {counted - width} the one at that position."
            )
        return counted

    @contextmanager
    def reading(self, k: int, remedy: str = "", rows: np.ndarray | None = None) -> Iterator[None]:
        """Give the error about a cell of column `k`, among all `rows` or these, the words that lead a reader to it."""
        try:
            yield
        except CellError as error:
            column = repr(self.names[k]) if self.names[k] else k + 1
            row = error.row if rows is None else rows[error.row]
            place = f"{self.path}, data row {self.first_row + row + 1}, column {column}"
            raise ValueError(f"{place}: {error} {remedy}".strip()) from error


def _tidy_blocks(file: TextIO, layout: Layout) -> Iterator[tuple[str, int]]:
    """Blocks of whole lines, each after an extra line break, and how many blank rows in it became empty lines."""
    empty_cell = '|""' if len(layout.names) > 1 else ""  # In a single column, that is how a gap is written.
    blank_row = re.compile(rf"\n(?:[ \t{layout.separator}]{empty_cell})++(?=\n|\Z)")
    while block := file.read(_BLOCK_CHARACTERS) + file.readline():
        block = "\n" + block.replace("\x1e", " ").replace("\x1f", " ")
        if layout.separator == SPACES:
            block = re.sub("  +", " ", block.replace("\t", " ")).replace("\n ", "\n").replace(" \n", "\n").rstrip(" ")
        if layout.comment:
            block = re.sub(rf"\n{layout.comment}.*", "\n", block)
        yield blank_row.subn("\n", block)


class _TextSheet(Sheet):
    """DuckDB reads a copy, since its strict mode refuses blank rows and mixed line ends, and checks no checksum."""

    def __init__(self, path: Path, database: Any, folder: str, known: Collection[str], has_header: bool | None) -> None:
        super().__init__(path, database)
        self._folder, copy = folder, Path(folder, "rows.csv")
        with open_text(path) as file:
            try:
                layout = find_layout(file, suffix(path) == ".arff", known, has_header)
            except UnicodeError:
                raise
            except ValueError as error:
                raise ValueError(f"{path}: {error}") from error
            self.names, self.has_header, self.declared_categories = layout.names, layout.has_header, layout.nominal
            self.comma_separated = layout.separator == "," or suffix(path) == ".arff"
            self.notes += layout.notes
            file.seek(0)
            self._write_copy(file, copy, layout)
        self._source = {
            "path": glob.escape(str(copy)),
            "separator": layout.separator,
            "columns": {f"c{k}": "VARCHAR" for k in range(len(self.names))},
            "quote": layout.quote,
            "escape": layout.escape,
            "longest": max(_LONGEST_ROW, _LONGEST_NUMBER * len(self.names)),
        }

    def _write_copy(self, file: TextIO, copy: Path, layout: Layout) -> None:
        """Each row keeps its line number. Totals at the end are left out, unless rows above have such a label too."""
        summary = re.compile(rf'\n[ "{layout.separator}]*+(?:{_SUMMARY_WORDS}):?"? *[{layout.separator}].*', re.I)
        with copy.open("w", encoding="utf-8", newline="") as out:
            for _ in islice(file, layout.lines_above):
                out.write("\n")
            last = ""
            for block, n_blank in _tidy_blocks(file, layout):
                self.n_blank_rows += n_blank
                out.write(last[1:])
                last = block
            out.flush()
            found = summary.search(last)
            if (
                found
                and (found.start() or out.tell() > layout.lines_above)
                and not summary.sub("", last[found.start() :]).strip()
            ):
                with copy.open(encoding="utf-8", newline="") as above:
                    if not any(summary.match(f"\n{line}") for line in above):
                        self.notes.append(f"The summary at the end, {found[0].strip()[:40]!r}, is left out.")
                        last = last[: found.start() + 1]
            out.write(last[1:])

    def load(self) -> None:
        [(self.n_rows,)] = self._database.execute(f"CREATE TABLE lines AS {_READ_ROWS}", self._source).fetchall()
        self._refuse_paired_quotes()

    def _refuse_paired_quotes(self) -> None:
        """Two stray quotes in one column are valid CSV: a cell that holds the rows between them."""
        query = f"SELECT rowid, line FROM lines WHERE contains(line, chr(10)) LIMIT {_JUDGED_LINE_BREAKS}"
        rows, separator = self._database.execute(query).fetchall(), self._source["separator"]
        lines = [part for _, line in rows for part in line.replace("\x1f", separator).split("\n") if part]
        if rows and all(line.count(separator) == len(self.names) - 1 for line in lines):
            raise ValueError(
                f"{self.path}, data row {self.first_row + rows[0][0] + 1}: a quote runs on over further rows. Close it."
            )

    def parts(self, n_rows: int) -> Iterator[None]:
        # While a query runs, its database keeps every table that was replaced meanwhile. So it gets its own.
        with _connect(self._folder) as reader:
            reader.execute("SET threads = 1")
            stream = reader.execute(_READ_ROWS, self._source)
            while rows := stream.fetchmany(n_rows):
                self.first_row += self.n_rows
                self.n_rows = len(rows)
                self._database.execute(
                    "CREATE OR REPLACE TABLE lines AS SELECT unnest(string_split($text, chr(30))) AS line",
                    {"text": "\x1e".join(line for (line,) in rows)},
                )
                self._refuse_paired_quotes()
                yield

    def _cells(self, places: Sequence[int]) -> tuple[str, dict[str, Any]]:
        query = "SELECT unnest(list_select(string_split(line, chr(31)), $places)) AS cell FROM lines"
        return query, {"places": [k + 1 for k in places]}


def _top_level(schema: list[tuple[str, int | None]]) -> list[str]:
    """The columns' names in a Parquet schema, which lists each nested field after its parent."""
    names, nested = [], 0
    for name, children in schema[1:]:
        if nested:
            nested -= 1
        else:
            names.append(name)
        nested += children or 0
    return names


class _ParquetSheet(Sheet):
    def __init__(self, path: Path, database: Any) -> None:
        super().__init__(path, database)
        self._source = {"path": glob.escape(str(path.resolve()))}
        # A query would rename the second of two columns whose names differ only in their letter case.
        self.names = _top_level(self._rows("SELECT name, num_children FROM parquet_schema($path)"))
        types = [column[1] for column in self._rows(f"DESCRIBE FROM {_READ_PARQUET}")]
        self.declared_numbers = {k for k in range(len(self.names)) if _NUMERIC_TYPE.fullmatch(types[k])}
        [(self._all_rows,)] = self._rows(f"SELECT count(*) FROM {_READ_PARQUET}")
        for (metadata,) in self._rows("SELECT value FROM parquet_kv_metadata($path) WHERE key = 'pandas'"):
            index = json.loads(metadata).get("index_columns", ())
            self.declared_index = {k for k, name in enumerate(self.names) if name in index}

    def _rows(self, query: str) -> list[tuple]:
        return self._database.execute(query, self._source).fetchall()

    def load(self) -> None:
        self.n_rows = self._all_rows

    def parts(self, n_rows: int) -> Iterator[None]:
        for first_row in range(0, self._all_rows, n_rows):
            self.first_row = first_row
            self.n_rows = min(n_rows, self._all_rows - self.first_row)
            yield

    def _in_view(self, columns: str) -> str:
        rows = f"file_row_number BETWEEN {self.first_row} AND {self.first_row + self.n_rows - 1}"
        return f"SELECT {columns} FROM {_READ_PARQUET} WHERE {rows}"

    def _cells(self, places: Sequence[int]) -> tuple[str, dict[str, Any]]:
        columns = ", ".join(f"#{k + 1}::VARCHAR" for k in places)
        return (
            f"SELECT coalesce(unnest(cells), '') AS cell FROM ({self._in_view(f'[{columns}] AS cells')})",
            self._source,
        )

    def numbers(self, places: Sequence[int], mark: str | None) -> np.ndarray:
        written = [k for k in places if k not in self.declared_numbers]
        columns = dict(zip(written, super().numbers(written, mark).T, strict=True))
        if typed := [k for k in places if k in self.declared_numbers]:
            query = self._in_view(", ".join(f"#{k + 1}::DOUBLE AS c{k}" for k in typed))
            found = self._database.execute(query, self._source).fetchnumpy()
            columns |= {k: np.ma.filled(found[f"c{k}"], np.nan) for k in typed}
        return np.reshape([columns[k] for k in places], (len(places), self.n_rows)).T


def _cause(message: str) -> str:
    """DuckDB's finding, without the advice on options that only it has."""
    line = re.search(r"CSV Error on Line: (\d+)", message)
    if line and (counts := re.search(r"Expected Number of Columns: (\d+) Found: (\d+)", message)):
        expected, found = map(int, counts.groups())
        length = f"more than the {expected}" if found > expected else f"only {found} of the {expected}"
        return f"line {line[1]} has {length} fields that the other rows have."
    if line and ("unterminated quote" in message or "Maximum line size" in message):
        return (
            f"line {line[1]} has a quote that is never closed, or text after a closing quote. "
            "Put the whole cell in quotes, and double each quote inside it."
        )
    return re.split(r"\n\s*(?:Possible|The search space|LINE \d)", message)[0][:400]


@contextmanager
def open_sheet(path: Path, known: Collection[str], has_header: bool | None) -> Iterator[Sheet]:
    """A file whose header, if it has one, holds some of the `known` names."""
    duckdb = require("duckdb", "tables")
    with tempfile.TemporaryDirectory(prefix="fastevo-") as folder, _connect(folder) as database:
        try:
            if path.suffix.lower() == ".parquet":
                yield _ParquetSheet(path, database)
            else:
                yield _TextSheet(path, database, folder, known, has_header)
        except duckdb.Error as error:
            raise ValueError(f"{path} cannot be read as a table: {_cause(str(error))}") from error
        except RuntimeError as error:
            if str(error) == "Query interrupted":  # as DuckDB reports Ctrl-C
                raise KeyboardInterrupt from error
            raise
