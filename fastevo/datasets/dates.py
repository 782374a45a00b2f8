"""Dates as numbers: years since 1970."""

import math
import re
from datetime import UTC, datetime, timedelta

import numpy as np

from fastevo.datasets.cells import NUMBER_GAPS, Texts

_EPOCH, _YEAR = datetime(1970, 1, 1, tzinfo=UTC), timedelta(days=365.2425)
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DAYS = (
    r"[12]\d{3}[-/.]\d\d?[-/.]\d\d?",
    r"[12]\d{3}-(0\d|1[012])",
    r"\d\d?[-/.]\d\d?[-/.][12]\d{3}",
    r"\d\d?/\d\d?/\d\d",
    r"\d\d[-.](?!00)\d\d[-.]\d\d",  # and not the time 18.00.00
    rf"\d\d?[- ]{_MONTH}[- ]([12]\d)?\d\d",
    rf"{_MONTH} (\d\d?,? )?[12]\d{{3}}",
)
_DATE = re.compile(rf"(?P<day>{'|'.join(_DAYS)})(,?[ T](?P<time>\d\d?:\d\d.*))?", re.IGNORECASE)
_ONE_READING = ("%Y %m %d", "%Y %m", "%d %b %Y", "%d %B %Y", "%d %b %y", "%b %d %Y", "%B %d %Y", "%b %Y", "%B %Y")
_DAY_FORMATS = {
    "day first": ("%d %m %Y", "%d %m %y", *_ONE_READING),
    "month first": ("%m %d %Y", "%m %d %y", *_ONE_READING),
}
_TIME_FORMATS = ("%H:%M:%S", "%H:%M", "%I:%M:%S %p", "%I:%M %p", "%H:%M:%S.%f", "%H:%M:%S %Z", "%H:%M:%S %z")
EITHER_ORDER = "either"


def looks_like_date(cell: str) -> bool:
    return _DATE.fullmatch(cell) is not None


def _parse(text: str, formats: tuple[str, ...]) -> datetime:
    for form in formats[:-1]:
        try:
            return datetime.strptime(text, form)
        except ValueError:
            continue
    return datetime.strptime(text, formats[-1])


def _years(cell: str, order: str) -> float:
    """NaN for a gap, and infinity for what is no date in this order. A time without a zone counts as UTC."""
    if not (match := _DATE.fullmatch(cell)):
        return math.nan if cell.casefold() in NUMBER_GAPS else math.inf
    try:
        moment = datetime.fromisoformat(cell)
    except ValueError:
        try:
            day = _parse(re.sub(r"[-/., ]+", " ", match["day"]), _DAY_FORMATS[order])
            moment = datetime.combine(day, _parse(match["time"] or "0:00", _TIME_FORMATS).timetz())
        except ValueError:
            return math.inf
    return (moment.replace(tzinfo=moment.tzinfo or UTC) - _EPOCH) / _YEAR


def to_years(texts: Texts, usual: str = EITHER_ORDER) -> tuple[np.ndarray, str]:
    """A column's dates, and the order of day and month: the one that its cells need, else the `usual` one."""
    readings = {order: np.array([_years(value, order) for value in texts.values]) for order in _DAY_FORMATS}
    fitting = [order for order, years in readings.items() if not np.isinf(years).any()]
    if not fitting:
        cell = texts.values[max(np.isinf(years).argmax() for years in readings.values())]
        raise texts.error(cell, f"{cell[:60]!r} is not a date, in a column of dates.")
    if len(fitting) == 1 or usual in fitting:
        order = fitting[0] if len(fitting) == 1 else usual
        return readings[order][texts.codes], order
    day_first, month_first = readings.values()
    if (differing := np.abs(day_first - month_first) > 0).any():
        cell = texts.values[differing.argmax()]
        raise texts.error(cell, f"the date {cell!r} may have its day or its month first. Write dates as 2024-01-31.")
    return day_first[texts.codes], EITHER_ORDER
