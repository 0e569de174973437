"""English words with two readings. The words around one show its part of speech or its sense."""

from collections.abc import Sequence
from functools import cache

from voxloom.text.g2p import english


def _set(words: str) -> frozenset[str]:
    return frozenset(words.split())


SUBJECTS, THIRD_PERSON = _set("i you we they who"), _set("he she it")
BEFORE_A_VERB = _set(
    "to can cannot could may might must shall should will would do does did don't doesn't didn't "
    "can't couldn't won't wouldn't shouldn't mustn't let's please i'll you'll he'll she'll we'll "
    "they'll it'll i'd you'd he'd she'd we'd they'd"
)
HAVE = _set("have has had having haven't hasn't hadn't i've you've we've they've he's she's")
BE = _set(
    "am is are was were be been being isn't aren't wasn't weren't it's that's i'm we're you're "
    "they're get gets got go goes went going"
)
DETERMINERS = _set("the a an my your his our their its no any some every each another whose")
PREPOSITIONS = _set("of in on at for with by from into without under over about against through")
DEGREES = _set("very so too quite more most how pretty as")
OBJECTS = DETERMINERS - {"no"} | _set("me him her us them it this these those")
ADVERBS = _set("not never also just still always often already ever even now all both then only")
PLURALS = _set("people children men women")
PAST = _set("yesterday ago last was were had did said told saw went came once")

# The verb is stressed later than the noun or adjective. After the bar, the verb is the commoner.
STRESS_MOVES = (
    "address addict ally combat compound conduct conflict content contest contract contrast "
    "convict decrease defect desert digest discount escort extract import incline increase "
    "insult object perfect permit present produce progress project protest rebel recall record "
    "refund subject survey suspect transfer transport update upgrade | attribute combine compress "
    "console construct convert insert refuse reject"
)
# The verb ends as "ate" does, and the noun or adjective is weak there.
ENDS_IN_ATE = (
    "advocate alternate appropriate approximate associate delegate deliberate duplicate elaborate "
    "estimate graduate intimate moderate separate | articulate coordinate"
)
# The verb's reading, and the other. A star is on the one for when nothing tells.
VOWEL_OR_VOICE = {
    "live": ("*L IH1 V", "L AY1 V"),
    "lives": ("L IH1 V Z", "*L AY1 V Z"),
    "wind": ("W AY1 N D", "*W IH1 N D"),
    "tear": ("*T EH1 R", "T IH1 R"),
    "tears": ("T EH1 R Z", "*T IH1 R Z"),
    "close": ("K L OW1 Z", "*K L OW1 S"),
    "use": ("*Y UW1 Z", "Y UW1 S"),
    "abuse": ("AH0 B Y UW1 Z", "*AH0 B Y UW1 S"),
    "excuse": ("IH0 K S K Y UW1 Z", "*IH0 K S K Y UW1 S"),
    "house": ("HH AW1 Z", "*HH AW1 S"),
    "sow": ("*S OW1", "S AW1"),
    "dove": ("D OW1 V", "*D AH1 V"),
    "resume": ("*R IH0 Z UW1 M", "R EH1 Z AH0 M EY2"),
    "graduate": ("G R AE1 JH UW0 EY2 T", "*G R AE1 JH UW0 AH0 T"),
}
# The usual reading, the other, and the words nearby that call for the other.
SENSES = {
    "lead": ("L IY1 D", "L EH1 D", "pipe pipes paint poisoning pencil metal acid tin zinc copper"),
    "bass": ("B EY1 S", "B AE1 S", "fish fishing caught catch sea lake striped grilled"),
    "bow": ("B AW1", "B OW1", "arrow arrows tie ribbon violin string hair drew"),
    "minute": ("M IH1 N AH0 T", "M AY0 N UW1 T", "detail details particles quantities amounts"),
    "wound": ("W UW1 N D", "W AW1 N D", "up around round down through along tightly clock"),
}


def reading(words: Sequence[str], index: int) -> str | None:
    """`words` are in lower case, with their punctuation. None for a word with one reading."""
    word, after = words[index], words[index + 1] if index + 1 < len(words) else "."
    if word == "used":
        is_habit = after == "to" and _before(words, index) not in BE - {"i'm", "am", "get", "got"}
        return "Y UW1 S T" if is_habit else "Y UW1 Z D"
    if word == "read":
        return "R EH1 D" if _is_past(words, index) else "R IY1 D"
    if word in SENSES:
        usual, other, signs = SENSES[word]
        return other if _set(signs) & {*words[max(0, index - 3) : index + 4]} else usual
    if word not in _pairs():
        return None
    verb, other = _pairs()[word]
    is_verb = _is_verb(words, index)
    return (verb if (verb[0] == "*" if is_verb is None else is_verb) else other).lstrip("*")


def alone(word: str) -> str:
    """The likeliest reading of any word, with nothing around it."""
    return reading([word], 0) or english.usual_reading(word)


@cache
def _pairs() -> dict[str, tuple[str, str]]:
    found = {}
    for listed, verbness in (STRESS_MOVES, _stress_place), (ENDS_IN_ATE, _ends_in_ate):
        for is_mostly_verb, part in enumerate(listed.split("|")):
            for word in part.split():
                verb, other = (pick(english.readings(word), key=verbness) for pick in (max, min))
                found[word] = (f"*{verb}", other) if is_mostly_verb else (verb, f"*{other}")
    found |= VOWEL_OR_VOICE
    with_s = {f"{word}s": tuple(map(english.with_s, pair)) for word, pair in found.items()}
    del with_s["houses"], with_s["closes"]  # which have one reading
    return with_s | found  # type: ignore[return-value]


def _stress_place(phones: str) -> int:
    return [phone[-1] for phone in phones.split() if phone[-1].isdigit()].index("1")


def _ends_in_ate(phones: str) -> bool:
    return phones.split()[-2].startswith("EY")


def _before(words: Sequence[str], index: int) -> str:
    """The word before, past any adverbs."""
    earlier = reversed(words[max(0, index - 4) : index])
    return next((w for w in earlier if w not in ADVERBS and not w.endswith("ly")), ".")


def _is_plural(word: str) -> bool:
    is_function_word = word in BE | HAVE | DETERMINERS | OBJECTS | DEGREES
    return word in PLURALS or (
        word[-1] == "s" and word[-2:-1] not in "su'" and not is_function_word
    )


def _is_verb(words: Sequence[str], index: int) -> bool | None:
    before, after = _before(words, index), words[index + 1] if index + 1 < len(words) else "."
    two_before, has_s = words[index - 2] if index > 1 else ".", words[index].endswith("s")
    if before in DETERMINERS | PREPOSITIONS | DEGREES or after == "of":
        return False
    verb_cues = THIRD_PERSON | {"who"} if has_s else SUBJECTS | BEFORE_A_VERB
    if before == "which" or before in verb_cues:
        return not (before == "you" and two_before in BE)
    if before in THIRD_PERSON:  # does he live there, he dove in; but not: keep it close
        return before != "it" or two_before in BEFORE_A_VERB
    if before in BE | HAVE or before.endswith("'s") or before == "her":
        return False
    if after in OBJECTS or after in ("up", "down"):
        return True
    if words[index] == "live":  # as an adjective, it stands before what is live
        no_noun_follows = after in PREPOSITIONS | _set("here there near alone and")
        return no_noun_follows or _is_plural(before) or not after.isalpha()
    if words[index] == "lives" and after in PREPOSITIONS | {"here", "there", "near", "alone"}:
        return before.isalpha() and two_before not in {"their", "our", "of"} and after != "of"
    if before in ("this", "that") or (two_before in DETERMINERS and not _is_plural(before)):
        return False
    return None


def _is_past(words: Sequence[str], index: int) -> bool:
    before = _before(words, index)
    if before in SUBJECTS | THIRD_PERSON and index > 1 and words[index - 2] in HAVE | BEFORE_A_VERB:
        before = words[index - 2]  # a question
    if before in HAVE | BE | THIRD_PERSON:
        return True
    if before in BEFORE_A_VERB | DETERMINERS or not before.isalpha():
        return False
    if before in SUBJECTS | {"and", "or"} or _is_plural(before):
        near = words[max(0, index - 8) : index + 8]
        return any(word in PAST or (word.endswith("ed") and word[-3:] != "eed") for word in near)
    return index < 2 or words[index - 2] not in ("a", "an")
