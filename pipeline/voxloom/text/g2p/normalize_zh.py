"""Numbers and units in Chinese text, where WeText alone would misread them."""

from collections.abc import Callable

import regex

from voxloom.text.g2p import mandarin, polyphones

DIGITS = "零一二三四五六七八九"
_UNITS = (
    "km/h=公里每小时 km²=平方公里 km=公里 m²=平方米 m³=立方米 cm=厘米 mm=毫米 m=米 kg=公斤 "
    "mg=毫克 g=克 ml=毫升 mL=毫升 L=升 ms=毫秒 min=分钟 h=小时 s=秒 kHz=千赫 MHz=兆赫 Hz=赫兹 "
    "kWh=千瓦时 kW=千瓦 W=瓦 V=伏 mAh=毫安时 dB=分贝 °C=摄氏度 °F=华氏度"
)
UNITS = dict(pair.split("=") for pair in _UNITS.split())
# Before these, 2 is an amount, and so 两.
MEASURES = (
    "[个位名人只条张本件台辆次遍回倍种份块元角毛斤米克吨升岁天周年点秒杯瓶碗双对套家间座场门篇首]"
    "|小时|分钟|公[里斤]|[厘毫]米|星期|[千万亿]"
)
_NUMBER = r"[0-9]++(?:\.[0-9]++)?"
_ALONE = r"(?<![0-9.,:/~A-Za-z-])"
_CODES = "电话|手机|号码|验证码|密码|邮编|编号|账号|卡号|尾号|房间|拨打?|热线"
Match = regex.Match[str]


def _digits(digits: str) -> str:
    """As a telephone number is read."""
    return "".join(DIGITS[int(digit)] for digit in digits if digit.isdigit()).replace("一", "幺")


def _counted(digits: str) -> str:
    """As in counting, where 2 is never 两."""
    return mandarin.spell_out(f"{digits}个").removesuffix("个").replace("两", "二")


def _in_a_name(found: Match) -> str:
    def said(digits: Match) -> str:
        is_short = len(digits[0]) < 3 or "." in digits[0]
        return _counted(digits[0]) if is_short else _digits(digits[0])

    return regex.sub(_NUMBER, said, found[0])


def _beside_han(pattern: str) -> str:
    return rf"(?|(?<=\p{{Han}}\p{{P}}? ?){pattern}|{pattern}(?= ?\p{{Han}}))"


_RULES: list[tuple[str, Callable[[Match], str]]] = [
    (r"(?<=[0-9])\p{Han}{1,2}", lambda m: polyphones.simplified(m[0])),
    (
        _beside_han(
            rf"(?<![A-Za-z0-9.])((?:{_NUMBER}[-~])?{_NUMBER}) ?(\L<units>)(?![A-Za-z0-9/])"
        ),
        lambda m: m[1] + UNITS[m[2]],
    ),
    (
        _beside_han(r"(?<![A-Za-z0-9.])(?=[0-9.]*+[A-Za-z])(?=[A-Za-z]*+[0-9])[A-Za-z0-9.]++"),
        _in_a_name,
    ),
    (rf"{_ALONE}1[3-9][0-9]-?[0-9]{{4}}-?[0-9]{{4}}(?![0-9元人])", lambda m: _digits(m[0])),
    (
        rf"(?<=(?:{_CODES})[是为:]? ?)[0-9][0-9-]{{2,}}+(?![元块个人间次万亿年.%])",
        lambda m: _digits(m[0]),
    ),
    (r"(?<=第 ?)[0-9]{1,4}(?![0-9.,])", lambda m: _counted(m[0])),
    (rf"{_ALONE}([0-9]{{4}})(?=年[0-9]{{1,2}}月)", lambda m: "".join(DIGITS[int(d)] for d in m[1])),
    (rf"{_ALONE}0?([0-9]{{1,2}})(?=[月日号]|年级|分之)", lambda m: _counted(m[1])),
    (rf"{_ALONE}2(?= ?(?:{MEASURES}))", lambda m: "两"),
]
_COMPILED = [
    (regex.compile(pattern, units=list(UNITS), ignore_unused=True), said)
    for pattern, said in _RULES
]


def prepared(text: str) -> str:
    """It may hold English too, which is left as it is."""
    for pattern, said in _COMPILED:
        text = pattern.sub(said, text)
    return text
