"""The spoken forms of numbers, dates, sums of money, units and abbreviations.

Number words come from Unicode's CLDR rules and from num2words, and the names of months, currencies
and units from CLDR through Babel. All text here is normalised as for scoring.
"""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cache, cached_property, lru_cache
from typing import NamedTuple, TypeAlias

import babel
import regex
from babel.numbers import get_currency_name, get_decimal_symbol
from babel.units import format_unit
from num2words import CONVERTER_CLASSES, num2words
from unicode_rbnf import RbnfEngine

from voxloom.config.text import Text
from voxloom.text.g2p import normalize_en
from voxloom.text.languages import closest_language
from voxloom.text.normalize import Normalizer
from voxloom.text.words import split_words

LONGEST_NUMBER = 15  # digits; a longer one is only read in groups
LONGEST_WORD = 60
PLURAL_SAMPLES = (1, 2, 3, 5, 11, 21, 100, 1.5)  # one of each of CLDR's plural categories
CURRENCIES = {
    **{"$": "USD MXN", "€": "EUR", "£": "GBP", "¥": "CNY JPY", "₹": "INR", "₽": "RUB"},
    **{"₩": "KRW", "₺": "TRY", "₴": "UAH", "₪": "ILS", "₫": "VND", "฿": "THB", "₦": "NGN"},
    **{"r$": "BRL", "zł": "PLN", "usd": "USD", "eur": "EUR", "gbp": "GBP", "chf": "CHF"},
}
UNITS = {
    **{"%": "percent", "‰": "permille", "°": "angle-degree", "°c": "celsius", "°f": "fahrenheit"},
    **{"km": "kilometer", "m": "meter", "cm": "centimeter", "mm": "millimeter"},
    **{"kg": "kilogram", "g": "gram", "mg": "milligram", "l": "liter", "ml": "milliliter"},
    **{"h": "duration-hour", "min": "duration-minute", "s": "duration-second"},
    **{"km h": "kilometer-per-hour", "m²": "square-meter", "km²": "square-kilometer"},
    **{"w": "watt", "kw": "kilowatt", "v": "volt", "hz": "hertz", "gb": "gigabyte"},
}
# Colloquial forms that CLDR lacks, by language and written form. A # stands for the number.
_CHINESE = {
    **{"0": "零|〇|洞", "1": "幺", "2": "两", "%": "百分之#", "‰": "千分之#", "hour": "点|点钟|时"},
    **{"¥": "#元|#块|#块钱", "kg": "#公斤|#千克", "km": "#千米", "°c": "#度", "minute": "分"},
    **{"-": "零下", "to": "到|至"},
}
COLLOQUIAL = {
    "en": {"0": "oh|o|nought", "%": "# per cent", "hour": "o'clock|o clock|hundred", "to": "to"}
    | {"cent": "cent|cents|penny|pence|p", "and": "and", "-": "negative", "of": "of"},
    "de": {"2": "zwo", "hour": "uhr", "and": "und", "to": "bis", "°c": "# grad"},
    "es": {"and": "con|y", "of": "de|del", "to": "a", "cent": "centavos|céntimos", ".": "punto"},
    "pt": {"and": "e", "of": "de", "to": "a", "cent": "centavos|cêntimos", "6": "meia"},
    "fr": {"and": "et", "to": "à", "cent": "centime|centimes", "%": "# pourcent"},
    "it": {"and": "e", "to": "a", "cent": "centesimi"},
    "nl": {"hour": "uur", "to": "tot"},
    "ja": {"0": "ゼロ|零|〇", "hour": "時", "minute": "分", "$": "#ドル", "¥": "#円"},
    "ko": {"0": "공|영", "hour": "시", "minute": "분", "%": "# 퍼센트|# 프로"},
    "zh": _CHINESE,
    "yue": _CHINESE,
}
_NUMBER = r"\d++(?:[.,٫٬]\d++)*+|\.\d++"
_SCORED = Normalizer(Text(rules=2)).scored


class Loose(NamedTuple):
    """A reading that several numbers share, as "three fifty" is both $3.50 and 350. So it can
    match written words, but never another number's reading."""

    reading: "Reading"


# Words; a tuple of parts that follow each other; or a list of alternatives.
Reading: TypeAlias = "str | Loose | tuple[Reading, ...] | list[Reading]"
Rule = tuple[str, Callable[..., Reading]]


class Span(NamedTuple):
    """Some words of a text, and how they can be said."""

    start: int
    end: int
    reading: Reading


@cache
def languages_with_numbers() -> list[str]:
    known = {*RbnfEngine.get_supported_languages(), *CONVERTER_CLASSES}
    return sorted(code for code in known if "_" not in code and code != "kz")  # kz is kk


@cache
def verbalizer_for(language: str) -> "Verbalizer | None":
    code = closest_language(language, languages_with_numbers())
    return _verbalizer(code) if code else None


@cache
def _verbalizer(code: str) -> "Verbalizer":
    return Verbalizer(code)


def _optional(reading: Reading) -> Reading:
    return ["", reading]


def _one_of(words: Iterable[str]) -> str:
    return "|".join(map(regex.escape, sorted(words, key=len, reverse=True))) or "(?!)"


class Verbalizer:
    """Finds one language's numbers, symbols and abbreviations, and gives all their spoken forms."""

    def __init__(self, code: str) -> None:
        self.code = code
        self.numerals = lru_cache(4096)(self._numerals)

    def spans(self, words: Sequence[str]) -> Iterator[Span]:
        """The spans of `words` that have spoken forms. They may overlap."""
        text = " ".join(word if len(word) <= LONGEST_WORD else "_" for word in words)
        starts = [0, *(match.end() for match in regex.finditer(" ", text)), len(text) + 1]
        word_at = {start: place for place, start in enumerate(starts)}
        for pattern, read in self._rules:
            for match in pattern.finditer(text, overlapped=True):
                yield Span(word_at[match.start()], word_at[match.end() + 1], read(*match.groups()))

    @cached_property
    def values(self) -> dict[str, int]:
        """The single words that numbers are made of."""
        numbers = [*range(100), *range(100, 1001, 100), 10**4, 10**6, 10**8, 10**9]
        values: dict[str, int] = {}
        for number in numbers:
            for form in self.numerals(number, "cardinal"):
                words = form.split()
                if len(words) == 1 or (len(words) == 2 and values.get(words[0]) == 1):
                    values.setdefault(words[-1], number)
        return values

    def _plain(self, text: str) -> str:
        return " ".join(split_words(_SCORED(text, self.code)))

    def _colloquial(self, written: str) -> list[str]:
        forms = COLLOQUIAL.get(self.code, {}).get(written)
        return list(map(self._plain, forms.split("|"))) if forms else []

    def _filler(self, word: str) -> Reading:
        """This language's form of a word that may be left out, such as "of" in a date."""
        return _optional([*self._colloquial(word)])

    @cached_property
    def _engines(self) -> list[RbnfEngine]:
        names = RbnfEngine.get_supported_languages()
        return [RbnfEngine.for_language(n) for n in names if n.partition("_")[0] == self.code]

    @cached_property
    def _locale(self) -> babel.Locale:
        return babel.Locale(self.code if babel.localedata.exists(self.code) else "en")

    def _numerals(self, number: float, kind: str) -> list[str]:
        """In each gender and case. `kind` is `cardinal`, `ordinal` or `year`."""
        forms = self._colloquial(str(number)) if kind == "cardinal" else []
        for engine in self._engines:
            for name in engine.rulesets:
                # The library drops the zeros from a Chinese or Japanese year.
                if _kind_of(name) == kind and not (kind == "year" and self._counts_in_han):
                    with suppress(Exception):  # it has no rule for this number
                        forms.append(engine.format_number(number, ruleset_names=[name]).text)
        if self.code in CONVERTER_CLASSES:
            with suppress(Exception):  # each language's converter fails in its own way
                forms.append(num2words(number, lang=self.code, to=kind))
        forms = list(map(self._plain, forms))
        if number >= 100:  # "a hundred", "hundert", "千"
            ones = itertools.product(forms, self.numerals(1, "cardinal"))
            rests = [form.removeprefix(one).lstrip() for form, one in ones if form.startswith(one)]
            forms += [*rests, *(f"a {rest}" for rest in rests if self.code == "en")]
        return [words for words in dict.fromkeys(forms) if words]

    @property
    def _counts_in_han(self) -> bool:
        return self.code in ("zh", "yue", "ja")

    def _cardinal(self, number: int) -> list[Reading]:
        forms = self.numerals(number, "cardinal")
        if 1100 <= number < 10_000 and self.code in ("en", "de", "nl") and number % 1000 >= 100:
            hundreds, rest = divmod(number, 100)
            hundred: Reading = [word for word, value in self.values.items() if value == 100]
            tail = (self._filler("and"), self._cardinal(rest)) if rest else ""
            return [*forms, (self._cardinal(hundreds), hundred, tail)]
        return [*forms]

    def _ordinal(self, digits: str) -> Reading:
        return [*self.numerals(int(digits), "ordinal")]

    def _in_groups(self, digits: str) -> Reading:
        """Digit by digit, or in groups of up to four, as codes and telephone numbers are."""
        rests: list[Reading] = [""]  # of the last 0, 1, 2... digits
        for start in reversed(range(len(digits))):
            choices: list[Reading] = []
            for size in range(1, min(4, len(digits) - start) + 1):
                group = digits[start : start + size]
                if size == 1 or int(group[0]):
                    choices.append((self._cardinal(int(group)), rests[-size]))
                if self.code == "en" and size in (2, 3) and len(set(group)) == 1:
                    times = "double" if size == 2 else "triple"
                    choices.append((times, self._cardinal(int(group[0])), rests[-size]))
            rests.append(choices)
        return rests[-1]

    def _whole(self, digits: str) -> Reading:
        choices: list[Reading] = [" ".join(str(int(digit)) for digit in digits)]
        if len(digits) <= LONGEST_NUMBER:
            number = int(digits)
            choices += self._cardinal(number)
            choices += self.numerals(number, "year") if 1000 <= number < 2100 else []
            # English marks its ordinals, and Chinese has a word for that.
            if self.code != "en" and not self._counts_in_han:
                choices.append(Loose(self._ordinal(digits)))
        return [*choices, Loose(self._in_groups(digits))]

    def _parts(self, written: str) -> tuple[str, str] | None:
        """A number's digits before and after its decimal sign. None if it is no one number."""
        groups, signs = regex.split(r"\D", written), regex.findall(r"\D", written)
        decimal = signs and (
            len(groups[-1]) != 3
            or not groups[0].strip("0")
            or (signs.count(signs[-1]) == 1 and signs[-1] == get_decimal_symbol(self._locale))
        )
        whole = groups[:-1] if decimal else groups
        if len(whole) > 1 and (len(whole[-1]) != 3 or (decimal and signs[-1] == signs[0])):
            return None
        return "".join(whole), groups[-1] if decimal else ""

    @cached_property
    def _point(self) -> list[Reading]:
        """The word for the decimal sign: the one that 7.5 has and neither 7 nor 5 does."""
        fives, sevens, decimals = (self.numerals(number, "cardinal") for number in (5, 7, 7.5))
        digits = {word for form in fives + sevens for word in form.split()}
        rests = ([word for word in form.split() if word not in digits] for form in decimals)
        return [*dict.fromkeys(" ".join(rest) for rest in rests if rest), *self._colloquial(".")]

    @cached_property
    def _minus(self) -> list[Reading]:
        pairs = itertools.product(self.numerals(-7, "cardinal"), self.numerals(7, "cardinal"))
        signs = {whole.removesuffix(rest).strip() for whole, rest in pairs if whole.endswith(rest)}
        return [*sorted(signs - {""}), *self._colloquial("-")]

    def _number(self, written: str) -> Reading:
        if not (parts := self._parts(written)):  # a version or an address
            point = [*self._point, *["dot"] * (self.code == "en")]
            groups = [(point, self._whole(group)) for group in regex.split(r"\D", written) if group]
            return groups[0][1], *groups[1:]
        whole, decimals = parts
        if not decimals:
            return self._whole(whole)
        before = self._whole(whole or "0")
        first = before if whole.strip("0") else _optional(before)
        by_digit = tuple(self._cardinal(int(digit)) for digit in decimals)
        after: Reading = [by_digit, Loose(self._in_groups(decimals))]
        choices: list[Reading] = [(first, self._point, after)]
        if len(whole + decimals) <= LONGEST_NUMBER and decimals[-1] != "0":
            choices += self.numerals(float(f"{whole}.{decimals}"), "cardinal")
        if len(decimals) == 2:  # a price or a time
            choices.append(Loose((before, self._in_groups(decimals))))
        if self.code == "en" and decimals == "5":
            choices.append((before, "and a half"))
        return choices

    def _signed(self, sign: str, reading: Reading) -> Reading:
        return (self._minus, reading) if sign else reading

    @cached_property
    def _units(self) -> dict[str, list[str]]:
        """Each unit's symbol, and its names with a # for the number."""

        def names(unit: str, length: str) -> Iterator[str]:
            for number in PLURAL_SAMPLES:
                forms = format_unit(number, unit, length, "0", self._locale)  # type: ignore[arg-type]
                yield self._plain(regex.sub(r"\d+", " # ", forms))

        units: dict[str, list[str]] = {}
        for symbol, unit in UNITS.items():
            forms = [*dict.fromkeys(names(unit, "long")), *self._colloquial(symbol)]
            for written in {symbol, *(name.strip("# ") for name in names(unit, "short"))}:
                units.setdefault(written, []).extend(forms)
        if self.code == "en":
            for symbol, spoken in normalize_en.UNITS.items():
                one, _, many = spoken.partition("|")
                forms = [f"# {one}", f"# {many or f'{one}s'}"]
                units.setdefault(self._plain(symbol), []).extend(forms)
            for forms in units.values():  # both spellings
                forms += [regex.sub("(?<=met|lit)er", "re", name) for name in forms]
        return {symbol: list(dict.fromkeys(forms)) for symbol, forms in units.items() if symbol}

    def _measure(self, sign: str, written: str, unit: str) -> Reading:
        number = self._number(written)
        names = (name.partition("#") for name in self._units[unit])
        choices: list[Reading] = [(before, number, after) for before, _, after in names]
        return self._signed(sign, [*choices, (number, unit)])

    @cached_property
    def _currencies(self) -> dict[str, list[Reading]]:
        """Each sign's names: in full, and by any one word, as "dollars" is of "US dollars"."""
        currencies: dict[str, list[Reading]] = {}
        for sign, codes in CURRENCIES.items():
            counts = itertools.product(codes.split(), PLURAL_SAMPLES)
            names = {get_currency_name(code, number, self._locale) for code, number in counts}
            words = {word for name in names for word in regex.findall(r"\w{3,}", name)}
            forms = {*names, *(word for word in words if not word.isupper())}
            short = (name.strip("# ") for name in self._colloquial(sign))
            currencies[sign] = [*sorted({*map(self._plain, forms), *short, sign})]
        return currencies

    def _money(self, sign: str, currency: str, written: str, scale: str | None = None) -> Reading:
        name, number = self._currencies[currency], self._number(written)
        if scale:
            scale = normalize_en.SCALES.get(scale.strip(), scale)
            return self._signed(sign, (number, scale, self._filler("of"), name))
        choices: list[Reading] = [(number, name)]
        whole, cents = self._parts(written) or ("", "")
        if len(cents) == 2:
            cent: Reading = ["cent", *self._colloquial("cent")]
            major, minor = self._whole(whole or "0"), self._cardinal(int(cents))
            joined = (major, name, self._filler("and"), minor, _optional(cent))
            short = Loose((major, self._in_groups(cents))) if whole.strip("0") else (minor, cent)
            choices += [joined if int(cents) else (major, name), short]
        return self._signed(sign, choices)

    def _time(self, hours: str, minutes: str, after: str | None) -> Reading:
        names = [name.strip("# ") for name in self._units["h"]] if self.code != "en" else []
        hour_word = _optional([*names, *self._colloquial("hour")])
        minute_word = self._filler("minute")
        past: list[Reading] = [(self._whole(minutes), minute_word)] if int(minutes) else [""]
        has_hour_word = self.code != "en" or not int(minutes)
        time = self._cardinal(int(hours)), hour_word if has_hour_word else "", past
        half = after and regex.fullmatch(r" ?([ap]) ?m", after)
        return time, [f"{half[1]} m", f"{half[1]}m"] if half else ""

    @cached_property
    def _months(self) -> dict[str, int]:
        """Each month's names and abbreviations."""
        months = self._locale.months
        tables = (months[use][width] for use in months for width in ("wide", "abbreviated"))
        return {self._plain(name): month for table in tables for month, name in table.items()}

    def _month(self, month: int) -> Reading:
        names = (self._locale.months[use]["wide"].get(month) for use in self._locale.months)
        return [self._plain(name) for name in names if name]

    def _day(self, digits: str) -> Reading:
        day = [*self._cardinal(int(digits)), self._ordinal(digits)]
        return (_optional("the"), day) if self.code == "en" else day

    def _date(self, first: str, second: str, third: str | None) -> Reading:
        """Its day and month in either order, as the text does not say which is which."""
        is_iso = len(first) == 4
        year, *others = (first, second, third or "0") if is_iso else (third, first, second)
        of, choices = self._filler("of"), list[Reading]()
        year_reading = self._whole(year) if year else ""
        for month, day in [others] if is_iso else [others, others[::-1]]:
            if month and day and 1 <= int(month) <= 12 and 1 <= int(day) <= 31:
                name = self._month(int(month))
                choices += [
                    (self._day(day), of, name, of if year else "", year_reading),
                    (name, self._day(day), year_reading),
                    (self._day(day), self._ordinal(month), year_reading),
                ]
                if self._counts_in_han and year:
                    parts: Reading = self._cardinal(int(month)), "月", self._day(day), ["日", "号"]
                    choices.append((year_reading, "年", parts))
        return [*choices, Loose(tuple(self._whole(n) for n in (first, second, third) if n))]

    def _fraction(self, numerator: str, denominator: str) -> Reading:
        if self._counts_in_han:
            return self._whole(denominator), ["分 之", "分 の"], self._whole(numerator)
        if self.code != "en" or not int(denominator):
            return self._whole(numerator), self._ordinal(denominator)
        spoken = normalize_en.fraction(str(int(numerator)), str(int(denominator)))
        usual = [spoken, spoken.replace("one ", "a ", 1), spoken.replace("one ", "and a ", 1)]
        over = self._whole(numerator), "over", self._whole(denominator)
        return [*usual, *["half"] * (spoken == "one half"), over]

    def _with_suffix(self, digits: str, suffix: str) -> Reading:
        """An ordinal, as in 3rd or 2ème; or in English a decade."""
        if self.code == "en" and suffix.lstrip("' ") == "s":
            forms = self.numerals(int(digits), "year")
            return [regex.sub("y$", "ie", words) + "s" for words in forms]
        if self.code == "en" and suffix not in ("st", "nd", "rd", "th"):
            return []
        forms = [*self.numerals(int(digits), "ordinal"), *self.numerals(int(digits), "cardinal")]
        return [words for words in forms if words.endswith(suffix.strip()[-1])]

    def _in_parts(self, word: str) -> Reading:
        """A word of letters, signs and numbers, such as mp3 or 10am."""
        parts: list[Reading] = []
        for number, other in regex.findall(rf"({_NUMBER})|([\p{{L}}\p{{M}}']+|.)", word):
            spoken = normalize_en.SIGNS.get(other, "") if self.code == "en" else ""
            spoken = spoken or (" ".join(other) if len(other) <= 3 else other)
            parts.append(self._number(number) if number else [other, spoken])
        return tuple(parts)

    def _roman(self, numeral: str) -> Reading:
        return self._day(str(normalize_en.roman(numeral.upper())))

    @cached_property
    def _rules(self) -> list[tuple[regex.Pattern[str], Callable[..., Reading]]]:
        amount = rf"(\d{{1,3}}(?: \d{{3}}){{1,4}}(?:,\d{{1,2}})?|{_NUMBER})"
        currency, month = f"({_one_of(CURRENCIES)})", f"({_one_of(self._months)})"
        scales = [word for word, value in self.values.items() if value >= 1000]
        scales += ["k", "m", "bn", "trillion"] if self.code == "en" else []
        hour_words = _one_of([*self._colloquial("hour"), "h"])
        day = r"(\d\d?)(?:st|nd|rd|th)?"
        rules: list[Rule] = [
            (rf"(-?){amount}", lambda sign, n: self._signed(sign, self._number(n))),
            (rf"(-?){amount} ?({_one_of(self._units)})", self._measure),
            (rf"()%({_NUMBER})", lambda sign, n: self._measure(sign, n, "%")),
            (rf"(-?){currency} ?{amount}", self._money),
            (rf"(-?){currency} ?{amount}( ?(?:{_one_of(scales)}))", self._money),
            (rf"(-?){amount} ?{currency}", lambda sign, n, name: self._money(sign, name, n)),
            (rf"(\d\d?)[:.h]([0-5]\d)( ?[ap] ?m| (?:{hour_words}))?", self._time),
            (r"(\d\d?)[:.h]([0-5]\d)()", self._time),
            (r"(\d\d?)( ?[ap] ?m)", lambda hours, after: self._time(hours, "00", after)),
            (r"(\d{4})[ /.](\d\d?)[ /.](\d\d?)", self._date),
            (r"(\d\d?)[ /.](\d\d?)[ /.](\d\d|\d{4})", self._date),
            (r"(\d\d?)/(\d\d?)()", self._date),
            (rf"{month} {day}", lambda m, d: (self._month(self._months[m]), self._day(d))),
            (
                rf"{day} {month}",
                lambda d, m: (self._day(d), self._filler("of"), self._month(self._months[m])),
            ),
            (r"(\d{1,3})/(\d{1,3})", self._fraction),
            (r"(\d{1,9})('?[\p{L}]{1,4}| s| \p{Cyrillic}{1,2})", self._with_suffix),
            (
                rf"({_NUMBER}) (?=\d)(\S+)",  # a range, whose dash is gone
                lambda low, high: Loose(
                    (self._number(low), [*self._colloquial("to")], self._in_parts(high))
                ),
            ),
            (r"(?!-?[\d.,]+(?: |$))(?=\S*[\d&+=@#×])(\S+)", self._in_parts),
            (r"(?=\w\w)(l?x{0,3}(?:ix|iv|v?i{0,3}))(?<=\w\w)", self._roman),
        ]
        if self.code == "en":
            short = _english_abbreviations()
            rules.append((f"({_one_of(short)})", lambda word: [*short[word]]))
            rules.append((r"no(?= \d)", lambda: "number"))
        return [(regex.compile(rf"(?<!\S)(?:{rule})(?!\S)"), read) for rule, read in rules]


def _kind_of(ruleset: str) -> str | None:
    if not ruleset.startswith("spellout") or regex.search("financial|days|digits|suffix", ruleset):
        return None
    return next((kind for kind in ("ordinal", "year") if kind in ruleset), "cardinal")


def _english_abbreviations() -> dict[str, list[str]]:
    tables = normalize_en.TITLES, normalize_en.BEFORE, normalize_en.AFTER
    expansions = {
        _SCORED(short): [_SCORED(spoken)] for table in tables for short, spoken in table.items()
    }
    return expansions | {
        **{"st": ["saint", "street"], "dr": ["doctor", "drive"], "mrs": ["missus", "misses"]},
        **{"etc": ["et cetera", "etcetera"], "ok": ["okay", "o k"], "o k": ["okay"]},
    }
