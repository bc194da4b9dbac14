"""Numbers and times, as people and spreadsheets write them."""

import re
from collections.abc import Iterable

DECIMAL = re.compile(r"\+?(\d+[.,]?\d*|[.,]\d+)(e[-+]?\d{1,3})?", re.IGNORECASE)
GROUPED = re.compile(r"[1-9]\d{0,2}([.,'’\s])\d{3}(\1\d{3})*((?!\1)[.,]\d+)?")
CLOCK = re.compile(r"(?:(\d+):(?=[0-5]?\d:))?(\d+):([0-5]?\d(?:[.,]\d+)?)")
TIME_CODE = re.compile(r"(\d+)[:;]([0-5]\d)[:;]([0-5]\d)([:;])(\d{2,3})")
# A spreadsheet shows 0:00:01 as 12:00:01 AM.
_AFTER_MIDNIGHT = re.compile(r"12:(\d\d:\d\d(?:[.,]\d+)?)\s*AM", re.IGNORECASE)


def parse_number(text: str, *, decimal_mark: str = ".") -> float:
    """Read `1.5`, `1,5` or `1,234.5`. `decimal_mark` is the file's habit, which settles `1,234`."""
    if grouped := GROUPED.fullmatch(text):
        if not DECIMAL.fullmatch(text):
            text = text.replace(grouped[1], "")
        elif grouped[1] != decimal_mark:
            whole, decimal = text.replace(grouped[1], ""), text.replace(grouped[1], decimal_mark)
            raise ValueError(f"is ambiguous. Write {whole} or {decimal}")
    if not DECIMAL.fullmatch(text):
        raise ValueError("is not a number of zero or more. Write it like 12.5, or a time like 00:01:02.50")
    return float(text.replace(",", "."))


def parse_seconds(text: str, *, decimal_mark: str = ".") -> float:
    """Read a number of seconds, `HH:MM:SS.ff` or `MM:SS.ff`."""
    if early := _AFTER_MIDNIGHT.fullmatch(text):
        text = early[1]
    if not (clock := CLOCK.fullmatch(text)):
        return parse_number(text, decimal_mark=decimal_mark)
    whole = int(clock[1] or 0) * 3600 + int(clock[2]) * 60
    # Rounded so that 00:01:00.14 is the very same float as 60.14.
    return round(whole + float(clock[3].replace(",", ".")), 9)


def parse_time_code(text: str, *, fps: float) -> float:
    """Read `HH:MM:SS:FF`, or the drop-frame `HH:MM:SS;FF`. It counts frames, at the nearest whole rate."""
    code = TIME_CODE.fullmatch(text)
    assert code
    minutes, rate, frame = int(code[1]) * 60 + int(code[2]), round(fps), int(code[5])
    if frame >= rate:
        raise ValueError(f"names frame {frame} of a second that has {rate}. Check fps, or write seconds")
    is_dropping = code[4] == ";" and rate % 30 == 0 and rate - fps > 0.01
    dropped = rate // 15 * (minutes - minutes // 10) if is_dropping else 0
    return round(((minutes * 60 + int(code[3])) * rate + frame - dropped) / fps, 9)


def find_decimal_mark(cells: Iterable[str]) -> str | None:
    """The mark in the numbers that leave no doubt, if there are any."""
    plain = [cell for cell in cells if DECIMAL.fullmatch(cell) and not GROUPED.fullmatch(cell)]
    return next((mark for mark in ",." if any(mark in cell for cell in plain)), None)
