"""Tell the names that open a subtitle's or a transcript's lines from speech that has a colon.

`Piet van der Berg:` and `Here is the thing:` differ in their shape, in their words, and in how
the rest of the file is labelled. All three count.
"""

import enum
import itertools
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

import regex

from voxloom.corpus.segmenting.segments import SENTENCE, ending_of
from voxloom.text.g2p.normalize_en import TITLES
from voxloom.text.words import UNSPACED

# Shares of a file's cues that open with a label.
MEETING_SHARE = 0.6  # from here on, the file names the speaker of each cue, as Zoom's do
NEARLY_ALL = 0.9
TURNS_SHARE, SINGLE_TURNS_SHARE = 0.05, 0.2  # where only a new turn is named; with no name twice
LONGEST_LABEL = 150  # characters

_TURN = regex.compile(r"^(?:[-–—](?!\d)|>{2,3})\s*")
_ASIDE = r"\((?:[^()]|\([^()]{0,100}\)){0,100}+\)|（[^（）]{0,100}）|\[[^\[\]]{0,100}\]"
_LABEL = regex.compile(
    rf"((?:{_ASIDE}|[^:：]){{1,{LONGEST_LABEL}}}+)"
    r"(?::(?: |$|(?=[\p{Lu}\p{Lo}]))|(?!(?<=\d)：\d\d(?!\d))： ?)"
)
_ASIDES = regex.compile(_ASIDE)
_NEXT_TURN = regex.compile(
    rf"(?:(?<=[.!?…] |[。！？] ?)(?<!\b(?:(?i:{'|'.join(TITLES)})|\p{{Lu}})\. )(?:[-–—] ?)?|>> ?)"
    r"(?=[^\s>])"
)
_NEVER_IN_NAMES = regex.compile(
    r"""^["“‘«„「]|[?!;…♪♫()\[\]（）。，！？]|\p{Ll}{5}\. |,$"""
    # How Chinese, Japanese and Korean lead up to a colon, and the pronouns of Chinese.
    r"|[说說问問答是]$|[说說问問写寫喊]道$|如下$|^[我你他她它这這]|[はがを]$|[でま]す$|니다$"
)
_LONG_UNSPACED = regex.compile(rf"[{UNSPACED}]{{21}}")
_HAN_NAME = regex.compile(r"\p{Han}{2,4} ?\d{0,2}")


def _words(listed: str) -> frozenset[str]:
    return frozenset(listed.split())


_PARTICLES = _words(
    "van von der den de del della di da das do dos du la le les el al bin binti ibn ben ter ten te "
    "zu af av y e 't"
)
# Words that no name has, in any case.
_CLAUSE_WORDS = _words(
    "is was were am isn't it's that's here's there's what's let's i'm i've i'll we're we've you're "
    "said say says asked told wrote mean means know think have has had this that these those what "
    "which there here they she we thing things follows following example because "
    "ist sind sagte sagt ich wir beispiel est sont dit voici voilà nous exemple c'est dijo dice "
    "ejemplo disse exemplo ecco esempio zei voorbeeld сказал сказала это вот"
)
# These may be names too, as in He Wei, so they count only in lower case.
_LOWER_CASE_WORDS = _words("i you it he me us them are be not")
# These open speech if a comma or a word in lower case follows.
_OPENERS = _LOWER_CASE_WORDS | _words(
    "the a an and but or so well now then okay ok yes yeah no oh hi hello hey thanks thank please "
    "in on at for to by with as if when my our your his her their one two three just first second "
    "also und aber ein eine die et mais un une pero una"
)
# Words before a colon that are speech, with or without a number after them.
_SIGNPOSTS = _words(
    "note remember look listen first firstly second secondly third thirdly finally lastly next "
    "again now so well okay ok yes no and but then also one two three step rule tip hint warning "
    "caution important reminder update result problem solution conclusion summary point lesson "
    "chapter part number option plan reason fact quote imagine consider namely honestly seriously "
    "basically actually anyway careful wait sorry today tomorrow question answer "
    "achtung erstens zweitens drittens merke hinweis kapitel fazit attention remarque bref "
    "chapitre nota ojo primero segundo capítulo atención attenzione внимание например глава итак "
    "注意 比如 例如 首先 其次 最后 最後 记住 記住 第一 第二 第三 总之 總之 "
    "原因 结果 結果 问题 問題 例えば"
)
_NUMBER = regex.compile(
    r"(?i) (#?\d+|[ivx]+|[a-d]|one|two|three|four|five|six|seven|eight|nine|ten)$"
)


class Shape(enum.Enum):
    """What a label looks like by itself, from surely a name to surely not."""

    MARKED = enum.auto()  # ANN, [Ann]
    PROPER = enum.auto()  # Ann Lee, Piet van der Berg, 王芳
    CASELESS = enum.auto()  # maria ortiz, a phone number, a script with no capitals
    PHRASE = enum.auto()  # Conference room
    SPEECH = enum.auto()  # Here is the thing


class Line(NamedTuple):
    """A line with no markup. `voice` is the speaker that its markup named at its start."""

    text: str
    voice: str | None = None


class Label(NamedTuple):
    """What stands before a colon at the start of a line."""

    name: str
    shape: Shape
    end: int  # where the line's text starts

    @property
    def size(self) -> int:
        return len(self.name.split())


def label_of(text: str, start: int = 0) -> Label | None:
    if not (match := _LABEL.match(text, start)):
        return None
    if name := " ".join(_ASIDES.sub(" ", match[1]).split()):  # less (he/him) and (V.O.)
        return Label(name, _shape(name), match.end())
    bracketed = regex.fullmatch(r"\[([^\[\]]+)\].*", match[1])
    return Label(bracketed[1], Shape.MARKED, match.end()) if bracketed else None


def _shape(name: str) -> Shape:
    tokens = name.replace("’", "'").split()
    if not regex.search(r"\p{L}", name):
        return Shape.CASELESS if len(regex.findall(r"\d", name)) >= 7 else Shape.SPEECH
    if _is_speech(name, tokens):
        return Shape.SPEECH
    if name.isupper() and len(tokens) <= 3:
        return Shape.MARKED
    if name == name.lower():
        return Shape.PROPER if _HAN_NAME.fullmatch(name) else Shape.CASELESS
    is_proper = all(not token.islower() or token in _PARTICLES for token in tokens)
    return Shape.PROPER if is_proper and not tokens[-1].islower() else Shape.PHRASE


def _is_speech(name: str, tokens: list[str]) -> bool:
    bare = [token.strip(",.") for token in tokens]
    if _NEVER_IN_NAMES.search(name) or _LONG_UNSPACED.search(name):
        return True
    if _NUMBER.sub("", name).lower() in _SIGNPOSTS or _CLAUSE_WORDS & set(map(str.lower, bare)):
        return True
    if len(tokens) == 1:
        return False
    is_initial = len(tokens[0]) == 2 and tokens[0].endswith(".")
    goes_on = (tokens[1].islower() and tokens[1] not in _PARTICLES) or tokens[1][0].isdigit()
    # "He, Wei" is a name, and "Well, Ben" is not.
    is_set_off = tokens[0] != bare[0] and bare[0].lower() not in _LOWER_CASE_WORDS
    opens = bare[0].lower() in _OPENERS and not is_initial and (goes_on or is_set_off)
    return opens or bool(_LOWER_CASE_WORDS & set(bare[1:]))


def names_in(cues: list[list[Line]]) -> set[str]:
    """The labels that are speakers. A transcript's lines are each a cue."""
    voices = {line.voice for lines in cues for line in lines if line.voice}
    labels, openings, after_break = list[Label](), list[Label](), set[Label]()
    is_break, filled = True, 0
    for lines in cues:
        filled += any(line.text for line in lines)
        has_voice = any(line.voice is not None for line in lines)
        for number, line in enumerate(lines):
            text = _TURN.sub("", line.text)
            label = label_of(text)
            if label and (label.shape is Shape.MARKED or not has_voice):
                labels.append(label)
                openings += [label] * (number == 0)
                if is_break or text != line.text:
                    after_break.add(label)
            is_break = not text or ending_of(text) == SENTENCE
    counts = Counter(label.name for label in labels)
    recurring = (label for label in (*openings, *after_break) if counts[label.name] > 1)
    speakers = [label for label in labels if label.shape is Shape.MARKED]
    speakers += [label for label in recurring if label.shape is Shape.PROPER]
    speakers += [*_of_meeting(openings, counts, filled), *_of_turns(after_break, counts, filled)]
    return voices | {label.name for label in speakers}


def _of_meeting(openings: list[Label], counts: Counter[str], cues: int) -> Iterator[Label]:
    """Where most cues open with a name, a name may be anything that people type."""
    likely = [
        label
        for label in openings
        if label.shape is not Shape.SPEECH
        and (label.shape is not Shape.PHRASE or counts[label.name] > 1)
    ]
    is_meeting = len(likely) >= max(2, MEETING_SHARE * cues)
    is_all_named = len(openings) >= NEARLY_ALL * cues
    yield from likely if is_meeting else ()
    for label in openings if is_all_named else ():
        if label.shape is Shape.PHRASE:
            capitals = sum(token[0].isupper() for token in label.name.split())
            is_name = len(likely) >= cues / 2 and (label.size <= 3 or capitals > 1)
        elif label.shape is Shape.PROPER:
            is_name = label.size > 1 and len(likely) >= cues / 2
        else:  # such as "We Are Acme"
            is_name = counts[label.name] >= (3 if likely else 5)
        if is_name:
            yield label


def _of_turns(labels: set[Label], counts: Counter[str], cues: int) -> Iterator[Label]:
    """Where only a new turn is named, a name follows a sentence's end and resembles the others."""
    short = {
        label.name: label
        for label in labels
        if label.shape is Shape.PROPER
        or (label.shape in (Shape.CASELESS, Shape.PHRASE) and label.size <= 4)
    }.values()
    names = [label for label in short if label.shape is not Shape.PHRASE]
    recurring = [label for label in names if counts[label.name] > 1]
    full_names = [label for label in names if label.shape is Shape.PROPER and label.size > 1]
    has_speakers = (
        sum(label.shape is Shape.PROPER for label in recurring) > 1
        or (len(names) > 1 and sum(counts[label.name] for label in recurring) >= TURNS_SHARE * cues)
        or len(full_names) >= max(2, SINGLE_TURNS_SHARE * cues)
    )
    kinds = {(label.shape, label.size > 1) for label in recurring}
    for label in short if has_speakers else ():
        # A sentence would start with a capital.
        is_full_name = label.size > 1 and (label.shape is Shape.PROPER or label.name.islower())
        if counts[label.name] > 1 or is_full_name or (label.shape, label.size > 1) in kinds:
            yield label


def with_headings_as_voices(cues: list[list[Line]]) -> list[list[Line]]:
    """Teams also writes the speaker alone on each cue's first line, with no colon."""
    if len(cues) < 2 or not all(len(lines) > 1 and lines[0].voice is None for lines in cues):
        return cues
    headings = Counter(lines[0].text for lines in cues)
    if any(regex.search(r"[:：]|[.,]$", name) or not is_name_like(name) for name in headings):
        return cues
    are_full_names = all(_shape(name) is Shape.PROPER and " " in name for name in headings)
    if len(headings) > len(cues) / 2 and not are_full_names:
        return cues
    return [[first._replace(voice=heading.text), *rest] for heading, first, *rest in cues]


def is_name_like(text: str) -> bool:
    label = label_of(f"{text}:")
    return bool(label and label.shape not in (Shape.PHRASE, Shape.SPEECH))


def opens_with(text: str, names: set[str]) -> bool:
    label = label_of(_TURN.sub("", text))
    return bool(label and label.name in names)


def turns(lines: list[Line], names: set[str], speaker: str) -> Iterator[tuple[str, str]]:
    """Each speaker and their words. A dash or >> with no name starts an unknown speaker's turn."""
    for line in lines:
        text = _TURN.sub("", line.text)
        label = label_of(text)
        if line.voice is not None:
            speaker = line.voice
            if label and label.name.casefold() == speaker.casefold():
                text = text[label.end :]
        elif label and label.name in names:
            speaker, text = label.name, text[label.end :]
        elif text != line.text:
            speaker = ""
        start = 0
        for boundary, label in _inner_labels(text, names):
            if boundary >= start:
                yield speaker, text[start:boundary]
                speaker, start = label.name, label.end
        yield speaker, text[start:]


def _inner_labels(text: str, names: set[str]) -> Iterator[tuple[int, Label]]:
    """A known speaker may also take over within a line, after a sentence's end."""
    colons = (match.start() for match in regex.finditer("[:：]", text)) if names else ()
    for before, colon in itertools.pairwise([0, *colons]):
        for boundary in _NEXT_TURN.finditer(text, max(before, colon - LONGEST_LABEL), colon):
            if (label := label_of(text, boundary.end())) and label.name in names:
                yield boundary.start(), label
                break
