"""Choose the tiers of a TextGrid, or the styles of an ASS file, that hold what was said.

The others hold translations, glosses, phones, notes or signs. A tier's name tells most of them. For
the rest, two speakers take turns, whereas a tier that describes another lies over the same times.
"""

import enum
import fnmatch
import itertools
from collections import Counter
from pathlib import Path
from typing import NamedTuple

import numpy as np
import regex
from numpy.typing import NDArray

from voxloom.corpus.formats.import_log import remark
from voxloom.corpus.formats.rows import BadRowError
from voxloom.corpus.segmenting.subtitles import Cue, Tiers
from voxloom.text.normalize import words
from voxloom.text.tags import TAG
from voxloom.util.errors import VoxloomError, some

AMBIGUOUS = "ambiguous tiers"  # a kind of fault, which stops the run
MAX_TIERS = 200  # each is compared with each
SAME_TIME_SECONDS = 0.02
SAME_WORDS_SHARE = 0.8


class Role(enum.Enum):
    """What a tier's name says that it holds."""

    UNKNOWN = enum.auto()  # it may be a speaker's name
    TRANSCRIPT = enum.auto()
    WORDS = enum.auto()
    PHONETIC = enum.auto()  # the transcript only of a file that has no other
    ANNOTATION = enum.auto()


def _pattern(alternatives: str) -> regex.Pattern[str]:
    """Any of them as a word of a name, where `_`, digits and camelCase divide words."""
    edge = r"(?<=\p{Ll})(?=\p{Lu})"
    return regex.compile(rf"(?:(?<!\p{{LC}})|{edge})(?i:{alternatives})(?:(?!\p{{LC}})|{edge})")


# The first that matches counts, so "Phrase Free Translation" is no transcript.
_ROLES = {
    Role.ANNOTATION: _pattern(
        r"transl(at(ions?|ed))?|gloss(es|ing)?|gls|segnum|morph(eme)?s?|morphology|lemmas?"
        r"|phone(me)?s?|syll(able)?s?|tones?|notes?|comments?|remarks?|noises?|events?|gestures?"
        r"|title|part.of.speech|kan-mau|(ü|ue)bersetzung|kommentare?|traduction|commentaires?"
        r"|traducci[oó]n|tradu[cç][aã]o|traduzione|vertaling|terjemahan|перевод|翻译|翻譯|翻訳|번역"
    ),
    Role.PHONETIC: _pattern("phonetics?|phonemic|ipa|pinyin|translit(eration)?"),
    Role.WORDS: _pattern("words?|wrd|ort-mau"),
    Role.TRANSCRIPT: _pattern(
        r"trans[ck]ri(pt(ion)?s?|pci[oó]n|ção)|ortho(graph(y|ic))?|utterances?|sentences?|phrases?"
        r"|text|txt"
    ),
}
# Toolbox's codes, as in `tx@A`. Alone, they could be a speaker's initials.
_CODES = {
    Role.TRANSCRIPT: regex.compile(r"tx|t|orth|ort|utt"),
    Role.WORDS: regex.compile(r"wd"),
    Role.PHONETIC: regex.compile(r"ph"),
    Role.ANNOTATION: regex.compile(r"(ft|f[egnr]|g[elnr]|mb|ps|pos|ref|id|nt|lt|lit)\w?([-_].*)?"),
}
_QUALIFIER = regex.compile(r"(?<=txt)-[\w-]+$")  # FLEx's language, as in `A_phrase-txt-sw`
_NOT_DIALOGUE = _pattern(
    r"signs?|titles?|songs?|lyrics?|karaoke|romaji|kanji|(?-i:OP|ED)|opening|ending|credits?|staff"
    r"|notes?|translation|typeset(ting)?|注释|註釋|标题|標題|歌词|歌詞"
)


class Tier(NamedTuple):
    """A tier or a style, with only the cues that hold words."""

    name: str
    role: Role
    speaker: str
    cues: list[Cue]


def of_textgrid(path: Path, tiers: Tiers, wanted: tuple[str, ...]) -> list[Cue]:
    """Each tier's speaker is its name, less what says its role: `ann - words`, `tx@ann`."""
    has_codes = any(name.lower() == "tx" for name in tiers)
    spoken = _spoken(tiers)
    candidates = [Tier(name, *_role(name, has_codes), cues) for name, cues in spoken.items()]
    chosen = _choose(path, candidates, wanted, "tier")
    return [cue._replace(speaker=tier.speaker) for tier in chosen for cue in tier.cues]


def of_styles(path: Path, styles: Tiers, wanted: tuple[str, ...]) -> list[Cue]:
    candidates = [
        Tier(name, Role.ANNOTATION if _NOT_DIALOGUE.search(name) else Role.UNKNOWN, name, cues)
        for name, cues in _spoken(styles).items()
    ]
    return [cue for style in _choose(path, candidates, wanted, "style") for cue in style.cues]


def _spoken(tiers: Tiers) -> Tiers:
    spoken = {
        name: [cue for cue in cues if words(TAG.sub(" ", " ".join(cue.lines)))]
        for name, cues in tiers.items()
    }
    return {name: cues for name, cues in spoken.items() if cues}


def _role(name: str, has_codes: bool) -> tuple[Role, str]:
    """The role and the speaker that a tier's name gives."""
    kind, at_sign, speaker = name.partition("@")
    for role, code in _CODES.items() if at_sign or has_codes else ():
        if code.fullmatch(kind.strip().lower()):
            return role, speaker.strip()
    # In "Tone - words", Tone is a speaker.
    owner, dash, last = kind.rpartition(" - ")
    if not (dash and any(pattern.search(last) for pattern in _ROLES.values())):
        owner, last = "", kind
    role = next((role for role, pattern in _ROLES.items() if pattern.search(last)), Role.UNKNOWN)
    if role is Role.UNKNOWN:
        return role, name
    rest = _QUALIFIER.sub("", last)
    for pattern in _ROLES.values():
        rest = pattern.sub("", rest)
    return role, (speaker or owner or rest).strip(" _-.:()[]")


def _choose(path: Path, tiers: list[Tier], wanted: tuple[str, ...], noun: str) -> list[Tier]:
    if len(tiers) > MAX_TIERS:
        raise VoxloomError(f"{path} has over {MAX_TIERS} {noun}s. Remove those with no speech.")
    chosen = [tier for tier in tiers if any(_matches(tier.name, name) for name in wanted)]
    if wanted and not chosen:
        remark(path, f"it has none of `segment.{noun}s`, so its own names choose.")
    chosen = chosen or _transcripts(tiers, noun)
    used = {tier.name for tier in chosen}
    for tier in tiers:
        if tier.name not in used:
            cure = f"If it is speech, list the {noun}s to use under `segment.{noun}s`."
            remark(path, f'its {noun} "{tier.name}" is not used. {cure}')
    return chosen


def _matches(name: str, pattern: str) -> bool:
    name, pattern = name.strip().casefold(), pattern.strip().casefold()
    return fnmatch.fnmatchcase(name, pattern.replace("[", "[[]"))


def _transcripts(tiers: list[Tier], noun: str) -> list[Tier]:
    def question(problem: str, among: list[Tier]) -> BadRowError:
        names = [f'"{tier.name}"' for tier in among]
        cure = f"name the {noun}s that were spoken, as in `segment: {{{noun}s: [{names[0]}]}}`"
        return BadRowError(f"{problem.format(some(names, 20))}; {cure}", AMBIGUOUS)

    kept = [tier for tier in tiers if tier.role not in (Role.PHONETIC, Role.ANNOTATION)]
    kept = kept or [tier for tier in tiers if tier.role is Role.PHONETIC]
    if tiers and not kept:
        raise question(f"none of its {noun}s ({{}}) is named like a transcript", tiers)
    dropped, unclear = set[str](), []
    for first, second in itertools.combinations(kept, 2):
        if _are_parallel(first, second):
            if redundant := _redundant(first, second):
                dropped.add(redundant.name)
            else:
                unclear.append([first, second])
    for pair in unclear:
        if not any(tier.name in dropped for tier in pair):
            raise question(f"its {noun}s {{}} give other words for the same times", pair)
    return [tier for tier in kept if tier.name not in dropped] or kept[:1]


def _are_parallel(first: Tier, second: Tier) -> bool:
    """Whether the two tiers annotate the same speech."""
    shares = sorted([_share_covered(first, second), _share_covered(second, first)])
    are_named = Role.UNKNOWN not in (first.role, second.role)
    if are_named and first.speaker != second.speaker and first.role is second.role:
        return shares[0] > 0.8
    if first.speaker == second.speaker:
        return shares[1] > 0.5
    # A listener's "mm" lies within the other's turns too, but covers little of them.
    if shares[0] > 0.5 and shares[1] > 0.8:
        return True
    return max(_share_aligned(first, second), _share_aligned(second, first)) > 0.5


def _times(tier: Tier) -> NDArray[np.float64]:
    return np.array(sorted(cue[:2] for cue in tier.cues))


def _share_covered(tier: Tier, by: Tier) -> float:
    """The share of the time in `tier`'s cues that `by`'s cues cover."""
    edges = np.maximum.accumulate(_times(by).ravel())  # so that no two cues overlap
    covered = np.cumsum(np.diff(edges, prepend=edges[0]) * (np.arange(len(edges)) % 2))
    times = _times(tier)
    return float(np.diff(np.interp(times, edges, covered)).sum() / max(1e-3, np.diff(times).sum()))


def _share_aligned(tier: Tier, other: Tier) -> float:
    """The share of `tier`'s cues that start where one of `other`'s does, and end likewise."""
    is_aligned = np.ones(len(tier.cues), bool)
    for edges, others in zip(_times(tier).T, np.sort(_times(other).T), strict=True):
        nearby = others.searchsorted([edges - SAME_TIME_SECONDS, edges + SAME_TIME_SECONDS])
        is_aligned &= nearby[0] < nearby[1]
    return float(is_aligned.mean())


def _redundant(first: Tier, second: Tier) -> Tier | None:
    """Of two parallel tiers, the one to pass over, if that is clear."""
    first_words, second_words = (
        Counter(word for cue in tier.cues for word in words(" ".join(cue.lines)))
        for tier in (first, second)
    )
    shared = (first_words & second_words).total()
    first_size, second_size = first_words.total(), second_words.total()
    if shared >= SAME_WORDS_SHARE * max(first_size, second_size):
        return first if second.speaker and not first.speaker else second
    if shared >= SAME_WORDS_SHARE * min(first_size, second_size):
        part, whole = (first, second) if first_size < second_size else (second, first)
        return part if part.speaker == whole.speaker or whole.role is Role.TRANSCRIPT else None
    order = [Role.TRANSCRIPT, Role.WORDS, Role.UNKNOWN, Role.PHONETIC]
    better, lesser = sorted([first, second], key=lambda tier: order.index(tier.role))
    # `A_Transcription` goes before `A_English`, but `English text` not before `Swahili`.
    is_clear = not better.speaker or better.speaker in regex.split(r"[_@.-]| - ", lesser.name)
    return lesser if is_clear and better.role is not lesser.role else None
