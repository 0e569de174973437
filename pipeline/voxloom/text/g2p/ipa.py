"""Every unit as IPA, and which of a model's units sounds most like one that it lacks."""

import math
import unicodedata
from collections.abc import Collection, Iterable, Sequence
from functools import cache

import regex


def _table(text: str) -> dict[str, str]:
    return dict(pair.split("=") for pair in text.split())


# As espeak-ng writes American English.
VOWELS = _table(
    "AA=ɑː AE=æ AH=ʌ AO=ɔː AW=aʊ AY=aɪ EH=ɛ ER=ɜː EY=eɪ IH=ɪ IY=iː OW=oʊ OY=ɔɪ UH=ʊ UW=uː"
)
ARPABET = VOWELS | _table(
    "B=b CH=tʃ D=d DH=ð F=f G=ɡ HH=h JH=dʒ K=k L=l M=m N=n NG=ŋ P=p R=ɹ S=s SH=ʃ T=t TH=θ V=v W=w "
    "Y=j Z=z ZH=ʒ"
)
_UNSTRESSED = _table("AH=ə ER=ɚ IY=i")
# The other spellings that espeak-ng has for English sounds.
FROM_IPA = {ipa: phone for phone, ipa in (*ARPABET.items(), *_UNSTRESSED.items())} | _table(
    "ɑ=AA ɒ=AA a=AE ɐ=AH ɔ=AO o=AO e=EH ɜ=ER ɝ=ER ᵻ=IH u=UW əʊ=OW ɾ=T ʔ=T g=G r=R x=K ɬ=L"
)
# Near enough to find a substitute by. The lax stops are written as voiced ones.
_PINYIN = _table(
    "zh=dʒ ch=tʃ sh=ʂ r=ʐ z=dz c=ts j=dʑ q=tɕ x=ɕ h=x g=ɡ a=ɑ o=ɔ e=ɤ v=y ê=ɛ er=ɚ ai=aɪ ei=eɪ "
    "ao=aʊ ou=oʊ an=an en=ən ang=ɑŋ eng=ʌŋ ong=ʊŋ ia=jɑ ie=jɛ iao=jaʊ iou=joʊ ian=jɛn in=in "
    "iang=jɑŋ ing=iŋ iong=jʊŋ ua=wɑ uo=wɔ uai=waɪ uei=weɪ uan=wan uen=wən uang=wɑŋ ueng=wʌŋ "
    "ve=ɥɛ van=ɥɛn vn=yn ng=ŋ"
)
STRESS_MARKS, TONES = "ˈˌ", "12345"

# The IPA's charts. Consonants go from the lips to the glottis, each voiceless and then voiced.
_CONSONANTS = {
    0.0: "pb .. .. td .. ʈɖ cɟ kɡ qɢ ʔ.",
    1.0: "ɸβ fv θð sz ʃʒ ʂʐ ɕʑ xɣ χʁ hɦ",
    2.0: ".w .ʋ .. .ɹ .. .ɻ .j .ɰ .. ..",
    2.2: "ʍɥ .. .. .r .. .ɽ çʝ .. .ʀ ħʕ",
    2.4: ".. .. .ɫ ɬl .ɾ .ɭ .ʎ .. .. ..",
    3.6: ".m .ɱ .. .n .. .ɳ .ɲ .ŋ .ɴ ..",
}
# From close to open. Each row goes from front to back, unrounded and then rounded.
_VOWELS = "iy ɨʉ ɯu", "ɪʏ ᵻ. .ʊ", "eø ɘɵ ɤo", ".. əɚ ..", "ɛœ ɜɝ ʌɔ", "æ. ɐ. ..", "aɶ .. ɑɒ"
_GLIDES = _table("j=i w=u ɥ=y ɹ=ɚ")
GAP, OTHER_SYSTEM = 1.0, 0.15  # the costs of a missing phone, and of mixing ARPAbet with the rest


def as_ipa(units: Iterable[str]) -> str:
    """Of ARPAbet or pinyin. Tones are left out."""
    found, before = [], " "
    for unit in units:
        weak = None if before in STRESS_MARKS else _UNSTRESSED.get(unit)
        found.append(weak or ARPABET.get(unit) or _PINYIN.get(unit) or unit.strip(TONES))
        before = unit
    return "".join(found)


def as_arpabet(ipa: str) -> str | None:
    """None where it has a sound that English lacks."""
    phones, stress = [], "0"
    for piece in regex.findall(r"\L<known>|[^\s.ː]", ipa, known=list(FROM_IPA)):
        if piece in STRESS_MARKS:
            stress = "12"[STRESS_MARKS.index(piece)]
        elif piece not in FROM_IPA:
            return None
        elif (phone := FROM_IPA[piece]) in VOWELS:
            phones.append(phone + stress)
            stress = "0"
        else:
            phones.append(phone)
    return " ".join(phones)


def nearest(unit: str, known: Collection[str], has_pinyin: bool) -> list[str] | None:
    """The units to say in its place: none for a tone or a diacritic. None if it is no sound."""
    if has_pinyin and unit in TONES:
        return [tone for tone in "51423" if tone in known][:1]
    if len(unit) == 1 and unicodedata.category(unit) in ("Lm", "Mn"):
        return []

    def phones(candidate: str) -> list[str]:
        ipa = (ARPABET | _PINYIN).get(candidate, candidate) if has_pinyin else candidate
        found = regex.findall(r"[^\p{Lm}\p{Mn}]", ipa if ipa in _charts() else _decomposed(ipa))
        return found if set(found) <= _charts().keys() else []

    choices = {candidate: found for candidate in sorted(known) if (found := phones(candidate))}

    def best(wanted: Sequence[str]) -> tuple[float, str]:
        is_arpabet = unit in ARPABET
        return min(
            (_distance(wanted, found) + OTHER_SYSTEM * ((name in ARPABET) != is_arpabet), name)
            for name, found in choices.items()
        )

    if not (wanted := phones(unit)) or not choices:
        return None
    (cost, whole), parts = best(wanted), [best([phone]) for phone in wanted]
    costs, units = zip(*parts, strict=True)
    return [whole] if cost <= sum(costs) else list(units)


def _decomposed(ipa: str) -> str:
    return unicodedata.normalize("NFD", ipa).replace("g", "ɡ")


@cache
def _charts() -> dict[str, tuple[float, ...]]:
    """A point for each phone, such that phones that sound alike are close."""
    rows = [((0, 0.5 * manner), 0.25, row) for manner, row in _CONSONANTS.items()]
    rows += [((2, 0.2 * height), 0.4, row) for height, row in enumerate(_VOWELS)]
    return {
        phone: (*features, step * place, 0.2 * second)
        for features, step, row in rows
        for place, pair in enumerate(row.split())
        for second, phone in enumerate(pair)
        if phone != "."
    }


def _distance(first: Sequence[str], second: Sequence[str]) -> float:
    if not first or not second:
        return GAP * (len(first) + len(second))
    one, other = first[0], second[0]
    is_glide = _GLIDES.get(one) == other or _GLIDES.get(other) == one
    change = 0.3 if is_glide else math.dist(_charts()[one], _charts()[other])
    return min(
        change + _distance(first[1:], second[1:]),
        GAP + _distance(first[1:], second),
        GAP + _distance(first, second[1:]),
    )
