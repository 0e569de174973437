"""English text normalisation: numbers, dates, money, abbreviations and units as words.

wetext, which normalises Mandarin, misreads much that is common in English: see docs/reading.md.
"""

import calendar
import re
from collections.abc import Callable
from functools import partial

import regex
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
NUMBER = r"(?:\d{1,3}(?:,\d{3})+(?!\d)|\d+)(?:\.\d+)?"
_MONTHS = "|".join(calendar.month_name[1:])


def say(value: int, kind: str = "cardinal") -> str:
    return re.sub(r",| and\b", "", num2words(value, to=kind)).replace("-", " ")


def digits(written: str) -> str:
    return " ".join(say(int(digit)) for digit in written)


def number(written: str) -> str:
    whole, _, decimals = written.replace(",", "").partition(".")
    by_digit = len(whole) > MOST_DIGITS or whole.startswith("0")
    said = digits(whole) if by_digit or not whole else say(int(whole))
    return f"{said} point {digits(decimals)}".lstrip() if decimals else said


def money(sign: str, amount: str, scale: str | None) -> str:
    one, many, one_small, many_small = MONEY[sign]
    whole, _, small = amount.partition(".")
    if scale or len(small) > 2:
        return f"{number(amount)} {scale or ''} {many}"
    cents = int(small.ljust(2, "0"))
    parts = [f"{number(whole)} {one if whole == '1' else many}"] * (whole != "0" or not cents)
    parts += [f"{say(cents)} {one_small if cents == 1 else many_small}"] * bool(cents)
    return " ".join(parts)


def _date(year: str, month: str, day: str) -> str:
    if int(month) > 12:  # only the day can be; otherwise slashes are read the American way
        month, day = day, month
    if not (1 <= int(month) <= 12 and 1 <= int(day) <= 31):
        return " ".join(map(number, (month, day, year)))
    name = calendar.month_name[int(month)]
    return f"{name} {say(int(day), 'ordinal')} {say(int(year), 'year')}"


def _time(hours: str, minutes: str) -> str:
    past = {0: "o'clock"}.get(int(minutes)) or "oh " * (int(minutes) < 10) + say(int(minutes))
    return f"{say(int(hours))} {past}"


def fraction(above: str, below: str) -> str:
    part = {"2": "half", "4": "quarter"}.get(below) or say(int(below), "ordinal")
    return f"{say(int(above))} {part if above == '1' else part.replace('half', 'halve') + 's'}"


_NUMBER_RULES: list[tuple[str, Callable[..., str]]] = [
    (rf"\b({'|'.join(TITLES)})\.", lambda title: TITLES[title.lower()]),
    (r"(?<![\w.,])[-−](?=[$£€¥]?\d)", lambda: "minus"),
    (rf"([$£€¥]) ?({NUMBER})(?: (thousand|million|billion)\b)?", money),
    (rf"(?<![\d,.])({NUMBER}) ?([$£€¥])", lambda amount, sign: money(sign, amount, None)),
    (r"\b(\d{4})[-/](\d\d?)[-/](\d\d?)\b", _date),
    (r"\b(\d\d?)/(\d\d?)/(\d{4})\b", lambda month, day, year: _date(year, month, day)),
    (rf"\b({_MONTHS}) ([12]?\d|3[01])\b(?![:.,]\d)", lambda m, d: f"{m} {say(int(d), 'ordinal')}"),
    (r"\b([012]?\d):([0-5]\d)\b", _time),
    (r"\b([1-9])/([2-9]|10)\b", fraction),
    (r"\b(\d{1,9})(?:st|nd|rd|th)\b", lambda n: say(int(n), "ordinal")),
    (r"\b((?:1\d|20)?[1-9]0)'?s\b", lambda n: re.sub("y$", "ie", say(int(n), "year")) + "s"),
    (r"(?<![\d.,])(1[1-9]\d\d|20\d\d)(?![.,]?\d)", lambda year: say(int(year), "year")),
    (rf"({NUMBER})", number),
    (f"({'|'.join(map(re.escape, SIGNS))})", lambda sign: SIGNS[sign.upper()]),
]


def spell_out_numbers(text: str) -> str:
    for pattern, said in _NUMBER_RULES:
        text = re.sub(pattern, partial(_apart, said), text, flags=re.I | re.A)
    return " ".join(text.split())


def _apart(said: Callable[..., str], found: re.Match[str]) -> str:
    return f" {said(*found.groups())} "


# Abbreviations, units, Roman numerals and addresses. Plain numbers are left to the rules above.

DOT = "\u2024"  # after an initial, where it ends no sentence
Match = regex.Match[str]


def _table(text: str) -> dict[str, str]:
    pairs = (entry.split("=") for entry in text.split(","))
    return {key: said for keys, said in pairs for key in keys.split()}


# These stand before a name or a number, and so end no sentence.
BEFORE = _table(
    "mr=mister,mrs=missus,ms=miz,prof=professor,mt=mount,vs=versus,capt=captain,lt=lieutenant,"
    "sgt=sergeant,gov=governor,messrs=messers,approx=approximately,cf=compare,e.g=for example,"
    "i.e=that is"
)
BEFORE_A_NAME = _table(
    "Gen=general,Col=colonel,Rev=reverend,Sen=senator,Rep=representative,Hon=honorable,Ft=fort"
)
BEFORE_A_NUMBER = _table(
    "no=number,nos=numbers,vol=volume,fig=figure,ch=chapter,p=page,pp=pages,apt=apartment,"
    "ext=extension,sec=section,ca c=circa"
)
AFTER = _table(
    "jr=junior,sr=senior,etc=et cetera,inc=incorporated,ltd=limited,corp=corporation,co=company,"
    "bros=brothers,dept=department,ave=avenue,rd=road,blvd=boulevard,esq=esquire,"
    f"ph.d=P{DOT}H{DOT}D{DOT}"
)
MONTHS = {name[:3]: name for name in calendar.month_name if len(name) > 4} | {"Sept": "September"}
# What follows a | is the plural, where that is more than an s.
UNITS = _table(
    "km=kilometer,m=meter,cm=centimeter,mm=millimeter,μm=micrometer,nm=nanometer,mi=mile,"
    "ft=foot|feet,yd=yard,kg=kilogram,g=gram,mg=milligram,lb lbs=pound,oz=ounce,ml mL=milliliter,"
    "l L=liter,tsp=teaspoon,tbsp=tablespoon,mph=mile per hour|miles per hour,"
    "km/h kph=kilometer per hour|kilometers per hour,m/s=meter per second|meters per second,"
    "m²=square meter,km²=square kilometer,m³=cubic meter,sq_ft=square foot|square feet,"
    "Hz=hertz|hertz,kHz KHz khz=kilohertz|kilohertz,MHz=megahertz|megahertz,"
    "GHz=gigahertz|gigahertz,kB KB=kilobyte,MB=megabyte,GB=gigabyte,TB=terabyte,"
    "kbps=kilobit per second|kilobits per second,Mbps=megabit per second|megabits per second,"
    "ms=millisecond,sec secs=second,min mins=minute,h hr hrs=hour,W=watt,kW=kilowatt,MW=megawatt,"
    "kWh=kilowatt hour,V=volt,mA=milliamp,mAh=milliamp hour,dB=decibel,px=pixel,kcal=kilocalorie,"
    "fps=frame per second|frames per second"
)
UNITS = {unit.replace("_", " "): said for unit, said in UNITS.items()}
SCALES = _table("k K=thousand,m M mn=million,b B bn=billion,T tn trillion=trillion")
MONARCHS = (
    "Alexander|Alfonso|Benedict|Catherine|Charles|Clement|Edward|Elizabeth|Ferdinand|Francis|"
    "Frederick|George|Gregory|Henry|Innocent|Ivan|James|John|Leo|Louis|Mary|Napoleon|Nicholas|"
    "Paul|Peter|Philip|Pius|Ramesses|Richard|Urban|Wilhelm|William"
)
NUMBERED = (
    "Act|Appendix|Article|Book|Chapter|Class|Episode|Part|Phase|Scene|Section|Type|Volume|War"
)
# A capital after an abbreviation may be a name's. On one of these, it opens a sentence.
OPENERS = (
    "A|After|All|Also|An|And|As|At|But|Do|For|He|Her|Here|His|How|However|I|If|In|It|Its|Let|My|"
    "Now|On|Our|Please|She|So|Some|That|The|Their|Then|There|These|They|This|We|What|When|Where|"
    "Who|Why|Yes|You|Your"
)
_ROMAN = r"(?=[IVXL])(?:XL|L?X{0,3})(?:IX|IV|V?I{0,3})(?<=[IVXL])\b"
_VALUES = {"I": 1, "V": 5, "X": 10, "L": 50}
_OPENS = regex.compile(rf"[\"”')\]]*(?:$| [\"“'(]?(?:{OPENERS})\b(?!\.\p{{L}}))")
_CAPITAL = regex.compile(r"[\"”')\]]*(?:$| [\"“'(]?\p{Lu})")
_AFTER_A_NAME = regex.compile(rf"(?<=(?:\b(?!(?:{OPENERS}) )\p{{Lu}}\p{{Ll}}+|\d(?:st|nd|rd|th)) )")
_AFTER_AN_ARTICLE = regex.compile(r"(?i)(?<=\ban? )")
_SUPERSCRIPTS = str.maketrans("⁰¹²³⁴⁵⁶⁷⁸⁹⁻", "0123456789-")


def _any(words: dict[str, str]) -> str:
    return "|".join(map(regex.escape, sorted(words, key=len, reverse=True)))


def _stop(found: Match, sign: regex.Pattern[str] = _CAPITAL) -> str:
    """The full stop that an abbreviation's period stands for as well."""
    return " ." * bool(found[0].endswith(".") and sign.match(found.string, found.end()))


def _initials(found: Match) -> str:
    letters = "".join(f"{letter}{DOT}" for letter in found["letters"] if letter.isalpha())
    return letters + _stop(found, _OPENS)


def _clock(found: Match) -> str:
    minutes = f":{found['minutes']}" if found["minutes"] not in (None, "00") else ""
    return f"{int(found['hours'])}{minutes} {_initials(found)}"


def _street_or_title(found: Match) -> str:
    title, place = {"st": ("saint", "street"), "dr": ("doctor", "drive")}[found[1].lower()]
    text, end = found.string, found.end()
    is_before_a_name = _CAPITAL.match(text, end) and not _OPENS.match(text, end)
    is_place = _AFTER_A_NAME.match(text, found.start()) and not is_before_a_name
    return place + _stop(found, _OPENS) if is_place else title


def _measure(found: Match) -> str:
    one, _, many = UNITS[found["unit"]].partition("|")
    is_one = found["amount"] == "1" or _AFTER_AN_ARTICLE.match(found.string, found.start())
    unit = one if is_one else many or f"{one}s"
    return f"{number(found['amount'])} {unit}{_stop(found)}"


def _mixed_number(found: Match) -> str:
    part = fraction(found[2], found[3])
    return f"{number(found[1])} and {regex.sub('^one (?!eighth)', 'a ', part)}"


def roman(numeral: str) -> int:
    values = [_VALUES[letter] for letter in numeral]
    return sum(-a if a < b else a for a, b in zip(values, [*values[1:], 0], strict=True))


def _address(found: Match) -> str:
    """Of the web or of e-mail. Its dots end no sentence, and a query is no part of its name."""
    name = regex.split(r"[?#]", found[1])[0].rstrip("/")
    return name.replace(".", " dot ").replace("/", " slash ").replace(":", " colon ")


def _power(found: Match) -> str:
    power = found[0].translate(_SUPERSCRIPTS)
    return " " + {"2": "squared", "3": "cubed"}.get(power, f"to the power of {power}")


_WHOLE = r"(?<![\w.,:/-])"  # not the middle of a word, a date or a number
_RULES: list[tuple[str, Callable[[Match], str]]] = [
    (r"(?i)\b(?:https?://|(?=www\.))([^\s<>\"]*[\w/])", _address),
    (r"(?<![\w.+-])([\w.+-]++@[\w-]++(?:\.[\w-]++)+)", _address),
    (
        r"(?<![\w.-])[\w-]++(?:\.[\w-]++)*\.(?:com|org|net|edu|gov|io|ai|uk|cn|de|txt|pdf|wav)\b",
        lambda m: m[0].replace(".", " dot "),
    ),
    (
        rf"(?i){_WHOLE}(?<hours>[01]?\d)(?:[:.](?<minutes>[0-5]\d))? ?"
        r"(?<letters>[ap]\.m\.?|[ap]m\b)",
        _clock,
    ),
    (r"\b(\d\d?:[0-5]\d):([0-5]\d)\b", lambda m: f"{m[1]} and {int(m[2])} seconds"),
    (r"(?i)\b(st|dr)\.", _street_or_title),
    (r"\b(St|Dr)\b(?!')", _street_or_title),
    (rf"(?i)(?<![\w']|\d )({_any(BEFORE)})\.", lambda m: f"{BEFORE[m[1].lower()]} "),
    (rf"\b({_any(BEFORE_A_NAME)})\.(?= \p{{Lu}})", lambda m: BEFORE_A_NAME[m[1]]),
    (
        rf"(?<![\w.']|\d )(?!no\. )(?i)({_any(BEFORE_A_NUMBER)})\. ?(?=\d)",
        lambda m: f"{BEFORE_A_NUMBER[m[1].lower()]} ",
    ),
    (rf"(?i)\b({_any(AFTER)})\.", lambda m: AFTER[m[1].lower()] + _stop(m, _OPENS)),
    (rf"\b({_any(MONTHS)})\.?(?= \d)", lambda m: MONTHS[m[1]]),
    (rf"(?<=\d )({_any(MONTHS)})\b\.?", lambda m: MONTHS[m[1]] + _stop(m)),
    (
        rf"{_WHOLE}(?:the )?([12]?\d|3[01]) (?=(?:{_MONTHS})\b)",
        lambda m: f"the {say(int(m[1]), 'ordinal')} of ",
    ),
    (r"(?<![\w.])(?<letters>(?:\p{Latin}\.){2,}+|(?:\p{Lu}\.)++\p{Lu}\b)", _initials),
    (
        rf"(?<![\w'.]|(?:{MONARCHS}|{NUMBERED}) )(?<letters>(?!I)\p{{Lu}}\.)"
        rf"(?= (?!(?:{OPENERS})\b(?!\.))\p{{Lu}})",
        lambda m: f"{m['letters'][0]}{DOT}",
    ),
    (r"\b(\p{Lu}{1,3})&(?=\p{Lu}{1,3}\b)", lambda m: f"{DOT.join(m[1])}{DOT}&"),
    (
        # A lone I is a numeral only where the pronoun is unlikely.
        rf"(?<=\b(?:{MONARCHS}) )(?!I\b){_ROMAN}|(?<=\b(?:{MONARCHS}) )I(?=[.,;:)]|'s| of\b|$)"
        rf"|(?<=(?:^|\. |\b(?:King|Queen|Pope|Emperor|Tsar|of|under) )(?:{MONARCHS}) )I\b(?!')",
        lambda m: f"the {say(roman(m[0]), 'ordinal')}",
    ),
    (
        rf"(?<=\b(?:{NUMBERED}) ){_ROMAN}(?!')|(?<=\b(?i:{NUMBERED}) )(?=\w\w){_ROMAN}"
        rf"|(?<=\b\p{{Lu}}\p{{Ll}}+ )(?=[IVX][IV]|IX|XX\b){_ROMAN}",
        lambda m: say(roman(m[0])),
    ),
    (
        rf"{_WHOLE}(?:1-)?(?:\(\d{{3}}\) ?|\d{{3}}[-.])\d{{3}}[-.]\d{{4}}\b"
        rf"|{_WHOLE}\d{{3}}-(?!\d\d00)\d{{4}}\b",
        lambda m: ", ".join(map(digits, regex.findall(r"\d+", m[0]))),
    ),
    (rf"{_WHOLE}v?(\d++(?:\.\d++){{2,}})", lambda m: " point ".join(map(number, m[1].split(".")))),
    (
        rf"{_WHOLE}([$£€¥]?)({NUMBER})(%?)[-–]([$£€¥]?)({NUMBER})(?![-–/:]?\d)",
        lambda m: f"{m[2]}{m[3]} to {m[1] or m[4]}{m[5]}",
    ),
    (r"(?<=[$£€¥])(?=\.\d)", lambda m: "0"),
    (rf"([$£€¥])({NUMBER}) ?({_any(SCALES)})\b", lambda m: money(m[1], m[2], SCALES[m[3]])),
    (rf"{_WHOLE}({NUMBER})(k|M|bn)\b", lambda m: f"{number(m[1])} {SCALES[m[2]]}"),
    (rf"{_WHOLE}(\d{{1,3}}) ([1-9])/([2-9]|10|16)\b(?!/)", _mixed_number),
    (r"(?<![\w.])[-−](?=[$£€¥]?\.?\d)", lambda m: "minus "),
    (
        rf"(?<![\w.,$£€¥/])(?<amount>{NUMBER}|\.\d++)[ -]?(?<unit>{_any(UNITS)})(?![\w'{DOT}])\.?",
        _measure,
    ),
    (r"(?<![\w.)])\.\d++", lambda m: number(m[0])),
    (r"\b(1\d|20)00'?s\b", lambda m: f"{say(100 * int(m[1]), 'year')}s"),
    (r"(?<=\d) ?x ?(?=\d)", lambda m: " by "),
    (r"(?<=\d)x\b", lambda m: " times"),
    (r"[~≈](?= ?[$£€¥]?\d)", lambda m: "about "),
    (r"(?<= )[<>](?= ?\d)", lambda m: {"<": "less than ", ">": "more than "}[m[0]]),
    (r"⁻?[⁰¹²³⁴-⁹]+", _power),
]
_COMPILED = [(regex.compile(pattern.replace(r"\d", "[0-9]")), said) for pattern, said in _RULES]


def spell_out(text: str) -> str:
    for pattern, said in _COMPILED:
        text = pattern.sub(said, text)
    return spell_out_numbers(text)
