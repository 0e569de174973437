"""Numbers, dates, times, money and common abbreviations, as English words."""

import calendar
import re
from collections.abc import Callable

from num2words import num2words

MONEY = {
    "$": ("dollar", "dollars", "cent", "cents"),
    "£": ("pound", "pounds", "penny", "pence"),
    "€": ("euro", "euros", "cent", "cents"),
    "¥": ("yuan", "yuan", "fen", "fen"),
}
SIGNS = {"%": "percent", "&": "and", "+": "plus", "=": "equals", "@": "at", "×": "times"}
SIGNS |= {"°C": "degrees Celsius", "°F": "degrees Fahrenheit", "°": "degrees", "#": "number"}
TITLES = {"mr": "mister", "mrs": "missus", "dr": "doctor", "prof": "professor", "vs": "versus"}
TITLES |= {"jr": "junior", "sr": "senior", "etc": "et cetera", "st": "saint", "mt": "mount"}
MOST_DIGITS = 12  # a longer number is read digit by digit
_NUMBER = r"(?:\d{1,3}(?:,\d{3})+(?!\d)|\d+)(?:\.\d+)?"
_MONTHS = "|".join(calendar.month_name[1:])


def _say(number: int, kind: str = "cardinal") -> str:
    return re.sub(r",| and\b", "", num2words(number, to=kind)).replace("-", " ")


def _digits(digits: str) -> str:
    return " ".join(_say(int(digit)) for digit in digits)


def _number(written: str) -> str:
    whole, _, decimals = written.replace(",", "").partition(".")
    by_digit = len(whole) > MOST_DIGITS or whole.startswith("0")
    said = _digits(whole) if by_digit else _say(int(whole))
    return f"{said} point {_digits(decimals)}" if decimals else said


def _money(sign: str, amount: str, scale: str | None) -> str:
    one, many, one_small, many_small = MONEY[sign]
    whole, _, small = amount.partition(".")
    if scale or len(small) > 2:
        return f"{_number(amount)} {scale or ''} {many}"
    cents = int(small.ljust(2, "0"))
    parts = [f"{_number(whole)} {one if whole == '1' else many}"] * (whole != "0" or not cents)
    parts += [f"{_say(cents)} {one_small if cents == 1 else many_small}"] * bool(cents)
    return " ".join(parts)


def _date(year: str, month: str, day: str) -> str:
    if int(month) > 12:  # only the day can be; otherwise slashes are read the American way
        month, day = day, month
    if not (1 <= int(month) <= 12 and 1 <= int(day) <= 31):
        return " ".join(map(_number, (month, day, year)))
    name = calendar.month_name[int(month)]
    return f"{name} {_say(int(day), 'ordinal')} {_say(int(year), 'year')}"


def _time(hours: str, minutes: str) -> str:
    past = {0: "o'clock"}.get(int(minutes)) or "oh " * (int(minutes) < 10) + _say(int(minutes))
    return f"{_say(int(hours))} {past}"


def _fraction(above: str, below: str) -> str:
    part = {"2": "half", "4": "quarter"}.get(below) or _say(int(below), "ordinal")
    return f"{_say(int(above))} {part if above == '1' else part.replace('half', 'halve') + 's'}"


_RULES: list[tuple[str, Callable[..., str]]] = [
    (rf"\b({'|'.join(TITLES)})\.", lambda title: TITLES[title.lower()]),
    (r"(?<![\w.,])[-−](?=[$£€¥]?\d)", lambda: "minus"),
    (rf"([$£€¥]) ?({_NUMBER})(?: (thousand|million|billion)\b)?", _money),
    (rf"(?<![\d,.])({_NUMBER}) ?([$£€¥])", lambda amount, sign: _money(sign, amount, None)),
    (r"\b(\d{4})[-/](\d\d?)[-/](\d\d?)\b", _date),
    (r"\b(\d\d?)/(\d\d?)/(\d{4})\b", lambda month, day, year: _date(year, month, day)),
    (rf"\b({_MONTHS}) ([12]?\d|3[01])\b(?![:.,]\d)", lambda m, d: f"{m} {_say(int(d), 'ordinal')}"),
    (r"\b([012]?\d):([0-5]\d)\b", _time),
    (r"\b([1-9])/([2-9]|10)\b", _fraction),
    (r"\b(\d{1,9})(?:st|nd|rd|th)\b", lambda number: _say(int(number), "ordinal")),
    (r"\b((?:1\d|20)?[1-9]0)'?s\b", lambda n: re.sub("y$", "ie", _say(int(n), "year")) + "s"),
    (r"(?<![\d.,])(1[1-9]\d\d|20\d\d)(?![.,]?\d)", lambda year: _say(int(year), "year")),
    (rf"({_NUMBER})", _number),
    (f"({'|'.join(map(re.escape, SIGNS))})", lambda sign: SIGNS[sign.upper()]),
]


def spell_out(text: str) -> str:
    for pattern, say in _RULES:
        text = re.sub(pattern, lambda m, say=say: f" {say(*m.groups())} ", text, flags=re.I | re.A)  # type: ignore[misc]
    return " ".join(text.split())
