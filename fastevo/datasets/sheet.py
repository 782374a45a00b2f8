"""`Sheet`: one table file in DuckDB, with its header found and its cells still as they were written.

Nothing from the user or the file is ever written into a query: paths are bound, and columns go by position.
"""

import glob
import json
import re
import unicodedata
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from fastevo._extras import require

_HEADER_ROWS = 50  # how far down a header may be
_SAMPLE_CELLS = 50_000
_SEPARATORS = (",", ";", "\t", "|")
# Every line comes through, as text. Left to itself, the reader takes all that precedes a ragged line for a title,
# and decimal commas under names such as "mass, g" for separators. The target's name settles the layout instead.
_READ = """read_csv($path, delim = $separator, columns = $columns, quote = $quote, escape = $quote, header = false,
    auto_detect = false, null_padding = true, strict_mode = false, parallel = false, hive_partitioning = false)"""
_NUMERIC_TYPE = re.compile(r"U?(TINY|SMALL|BIG|HUGE)?INT(EGER)?|FLOAT|DOUBLE|BOOLEAN|DECIMAL\([\d,]+\)")
_EITHER_MARK = r"[-+]?[1-9]\d{0,2}[.,]\d{3}"  # 1.234 and 1,234
_OTHER_MARK = {".": ",", ",": "."}


def name_key(name: str) -> str:
    """What is left of a name without its letter case, spacing and Unicode spelling."""
    return unicodedata.normalize("NFKC", name).strip().casefold()


def _spelling(mark: str) -> str:
    """A number with this decimal mark, and perhaps thousands separators."""
    whole = rf"(\d*|[1-9]\d{{0,2}}([{_OTHER_MARK[mark]} \x{{a0}}\x{{202f}}]\d{{3}})+)"
    return rf"[-+\x{{2212}}]?{whole}([{mark}]\d*)?([eE][-+]?\d+)?"


class _Header(NamedTuple):
    names_target: bool
    filled: int
    row: int
    names: list[str]
    below_data: bool


def _is_numeric(row: list[str]) -> bool:
    """Whether a row looks like data."""
    cells = list(filter(None, row))
    numbers = [cell for cell in cells if re.fullmatch(r"[-+]?[.,]?\d[\d.,]*([eE][-+]?\d+)?", cell)]
    return 2 * len(numbers) >= len(cells) > 0


def _header(top: list[tuple], target: str | None) -> _Header:
    """The first row that names the target. Above it may be titles, which fill fewer cells."""
    rows = [[(cell or "").strip() for cell in row] for row in top]
    filled = [sum(map(bool, row)) for row in rows]
    named = [k for k, row in enumerate(rows) if target and name_key(target) in map(name_key, row)]
    wide = [k for k in named or range(len(rows)) if 2 * filled[k] > max(filled) > 1]
    row = (wide or named or [0])[0]
    below_data = any(filled[k] >= filled[row] and _is_numeric(rows[k]) for k in range(row))
    return _Header(bool(named), filled[row], row, rows[row], below_data)


class Sheet:
    """Its `names` are those of the header, and empty where that has none.

    The decimal mark is the user's, else the one that the cells need, else the `usual` one. Without any it is None.
    """

    def __init__(self, path: Path, target: str | None, decimal: str | None, usual: str | None = None) -> None:
        duckdb = require("duckdb", "tables")
        self.path, self._header, self._separator = path, -1, ","
        self.notes: list[str] = []
        self.index: list[int] = []  # the columns that pandas wrote for its index
        self._database = duckdb.connect(config={"autoinstall_known_extensions": False})
        self._database.execute("SET enable_progress_bar = false")
        source = {"path": glob.escape(str(path.resolve()))}
        is_parquet = path.suffix.lower() == ".parquet"
        try:
            self.names = self._load_parquet(source) if is_parquet else self._load_text(source, target)
        except duckdb.Error as error:
            if "Invalid unicode" in str(error) and not is_parquet:  # DuckDB's own message quotes the raw bytes.
                raise ValueError(f"{path} is not text in UTF-8. Save it as CSV UTF-8.") from error
            cause = re.split(r"\n\s*(?:Possible|The search space|LINE \d)", str(error))[0]
            raise ValueError(f"{path} cannot be read as a table: {cause[:400]}") from error
        blank = " AND ".join(
            f"coalesce(trim(c{k}::VARCHAR), '') = ''" if k in self._texts else f"c{k} IS NULL"
            for k in range(len(self.names))
        )
        self._database.execute(f"DELETE FROM cells WHERE rowid <= {self._header} OR ({blank})")
        self.n_rows = self._rows("SELECT count(*) FROM cells")[0][0]
        if not self.n_rows:
            raise ValueError(f"{path} has no rows of data.")
        self.decimal = decimal or self._find_decimal(usual)
        self._mark = "," if self.decimal == "," else "."
        if self._mark == ",":
            self.notes.append(
                f"In {self.path}, a comma is read as the decimal mark, and a point as separating thousands."
            )

    def _rows(self, query: str, parameters: Any = None) -> list[tuple]:
        return self._database.execute(query, parameters).fetchall()

    def _store(self, reader: str, source: dict[str, Any], types: list[str]) -> None:
        self._texts = [k for k, kind in enumerate(types) if not _NUMERIC_TYPE.fullmatch(kind)]
        cells = (f"#{k + 1}::{'VARCHAR' if k in self._texts else 'DOUBLE'} c{k}" for k in range(len(types)))
        self._database.execute(f"CREATE TABLE cells AS SELECT {', '.join(cells)} FROM {reader}", source)

    def _load_parquet(self, source: dict[str, Any]) -> list[str]:
        reader = "read_parquet($path, hive_partitioning = false)"
        columns = self._rows(f"DESCRIBE FROM {reader}", source)
        self._store(reader, source, [column[1] for column in columns])
        names = [column[0] for column in columns]
        for (metadata,) in self._rows("SELECT value FROM parquet_kv_metadata($path) WHERE key = 'pandas'", source):
            index = json.loads(metadata).get("index_columns", ())
            self.index = [k for k, name in enumerate(names) if name in index]
        return names

    def _top(self, layout: dict[str, Any]) -> list[tuple]:
        return self._rows(f"FROM {_READ} LIMIT {_HEADER_ROWS}", layout)

    def _load_text(self, source: dict[str, Any], target: str | None) -> list[str]:
        unsplit = source | {"separator": "\x1f", "quote": "", "columns": {"line": "VARCHAR"}}
        if not (lines := [line for (line,) in self._top(unsplit) if line]):
            raise ValueError(f"{self.path} is empty.")
        tried: list[tuple[_Header, dict[str, Any]]] = []
        for separator in _SEPARATORS:
            # A spare column shows up any row that is too long.
            width = max(line.count(separator) for line in lines) + 2
            columns = {f"c{k}": "VARCHAR" for k in range(width)}
            layout: dict[str, Any] = source | {"separator": separator, "quote": '"', "columns": columns}
            tried.append((_header(self._top(layout) or [()], target), layout))
        header, layout = max(tried, key=lambda attempt: (attempt[0].names_target, attempt[0].filled))
        if header.below_data:
            raise ValueError(f"{self.path} has data above the row that holds {target!r}. A table starts with a header.")
        if _is_numeric(header.names):
            self.notes.append(f"The first row of {self.path} is taken as its header, although it holds numbers.")
        self._header, self._separator = header.row, layout["separator"]
        self._store(_READ, layout, list(layout["columns"].values()))
        return header.names

    def _find_decimal(self, usual: str | None) -> str | None:
        """The mark that more cells need. The first rows mostly settle it."""
        if not self._texts:
            return None
        columns = ", ".join(f"c{k}" for k in self._texts)
        query = f"""SELECT count(*) FILTER (point AND NOT comma), count(*) FILTER (comma AND NOT point),
                min(cell) FILTER (regexp_full_match(cell, $either) AND (contains(cell, ',') OR $semicolons))
            FROM (SELECT cell, regexp_full_match(cell, $point) point, regexp_full_match(cell, $comma) comma
                FROM (SELECT trim(unnest(string_split(line, chr(31)))) cell
                    FROM (SELECT concat_ws(chr(31), {columns}) line FROM cells LIMIT $rows)
                    WHERE contains(line, '.') OR contains(line, ','))
                WHERE contains(cell, '.') OR contains(cell, ','))"""
        patterns = {"either": _EITHER_MARK, "point": _spelling("."), "comma": _spelling(",")}
        for rows in (_SAMPLE_CELLS // len(self._texts) + 1, self.n_rows):
            parameters = patterns | {"rows": rows, "semicolons": self._separator == ";"}
            points, commas, doubtful = self._rows(query, parameters)[0]
            if points or commas:
                break
        if not (points or commas) and (usual or not doubtful):
            return usual
        if doubtful and bool(points) == bool(commas):
            raise ValueError(
                f"{self.path} is ambiguous: the mark in {doubtful!r} may be a decimal mark or separate "
                "thousands. Give the decimal mark with --decimal . or --decimal ,"
            )
        return "." if points >= commas else ","

    def _column(self, expression: str) -> np.ndarray:
        return self._database.execute(f"SELECT {expression} AS cell FROM cells").fetchnumpy()["cell"]

    @cached_property
    def _plain_numbers(self) -> list[np.ndarray]:
        """Every column, as far as a cast reads it. One query is far quicker than one for each column."""
        cells = [f"c{k}" for k in range(len(self.names))]
        for k in self._texts:
            plain = f"replace(replace(c{k}, '.', '?'), ',', '.')" if self._mark == "," else cells[k]
            cells[k] = f"if(contains(c{k}, '_'), NULL, {plain})"  # A cast would read 1_12 as 112.
        casts = (f"coalesce(try_cast({cell} AS DOUBLE), 'nan') AS n{k}" for k, cell in enumerate(cells))
        return list(self._database.execute(f"SELECT {', '.join(casts)} FROM cells").fetchnumpy().values())

    def numbers(self, k: int) -> np.ndarray:
        """Column `k`, with 1 and 0 for true and false, and NaN for each other cell that is no number."""
        plain = self._plain_numbers[k]
        if k not in self._texts or not np.isnan(plain).any():
            return plain
        bare = rf"regexp_replace(replace(c{k}, chr(8722), '-'), '[^-+\deE{self._mark}]', '', 'g')"
        grouped = f"if(regexp_full_match(trim(c{k}), '{_spelling(self._mark)}'), replace({bare}, ',', '.'), NULL)"
        truth = f"CASE lower(trim(c{k})) WHEN 'true' THEN 1 WHEN 'false' THEN 0 END"
        spelled = self._column(f"coalesce(try_cast({grouped} AS DOUBLE), {truth}, 'nan')")
        return np.where(np.isnan(plain), spelled, plain)

    def texts(self, k: int) -> np.ndarray:
        """Column `k` as trimmed strings."""
        text = f"nfc_normalize(trim(c{k}))" if k in self._texts else rf"regexp_replace(c{k}::TEXT, '\.0$', '')"
        return self._column(f"coalesce({text}, '')")

    def swallows_rows(self, cell: str) -> bool:
        """Whether a cell holds what looks like further rows, as after a quote that is never closed."""
        return any(line.count(self._separator) >= sum(map(bool, self.names)) - 1 for line in cell.splitlines()[1:])

    def place(self, row: int, k: int) -> str:
        """Words that lead a reader to a cell."""
        column = repr(self.names[k]) if self.names[k] else k + 1
        return f"{self.path}, data row {row + 1}, column {column}"
