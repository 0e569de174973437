"""What a transcript holds besides its words: tags such as [noise], and language marks."""

from collections.abc import Iterator

import regex

_LABEL = r"(?=[^\s{0}])(?=[^{0}]*[\p{{L}}*+])[^{0}]{{1,40}}"  # between the brackets {0}
TAG = regex.compile(
    "("
    + "|".join(
        [
            r"\[ ?" + _LABEL.format(r"\[\]") + r"\]",  # [noise], [door slams], [*]
            r"\{" + _LABEL.format("{}") + r"\}",  # {breath}
            r"(?!(?<=<)<[^<>]*>>)<" + _LABEL.format(r"<>\s") + ">",  # <unk>, but not <<quotes>>
            r"(?<![<\p{LC}\d])<" + _LABEL.format("<>") + r"(?<! )>",  # <no speech>, not a<b or c>d
            r"\+\+\p{L}[\w-]{0,39}\+\+",  # ++GARBAGE++
            r"(?<!\w)(?:!sil|%hesitation)\b",
        ]
    )
    + ")",
    regex.I,
)

_LANGUAGE_MARKS = r"\[([A-Za-z]{2,3}(?:-[A-Za-z]{2,4})?)\](.*?)\[/?\1\]"
_MARKED = regex.compile(_LANGUAGE_MARKS, regex.I | regex.S)
# Tags that are as short as a language code. Two in one utterance are not a pair of marks.
_SHORT_TAGS = "sil|unk|spk|spn|nsn|fil|int|sta|nps|ens|son|lau|pii|sic|sp|uh|um|ah|eh|er|oh|h?mm?"
_MARKED_NOT_TAGS = regex.compile(rf"(?!\[(?:{_SHORT_TAGS})\]){_LANGUAGE_MARKS}", regex.I | regex.S)


def is_tag(word: str) -> bool:
    return bool(TAG.fullmatch(word))


def tag_label(tag: str) -> str:
    """What stands between a tag's brackets."""
    return tag.strip("[]{}<>+!%")


def by_language(text: str, language: str) -> Iterator[tuple[str, str]]:
    """(language, text) for each part, as marks such as [FR]…[FR] divide the text."""
    position = 0
    for match in _MARKED.finditer(text):
        yield from ((language, text[position : match.start()]), (match[1], match[2]))
        position = match.end()
    yield language, text[position:]


def without_language_marks(text: str) -> str:
    return _MARKED_NOT_TAGS.sub(r" \2 ", text)


def spoken_part(text: str, tags_are_words: bool) -> str:
    """The text without its tags, or with their labels as words. Language marks stay."""

    def untagged(part: str) -> str:
        return TAG.sub(lambda tag: f" {tag_label(tag[0])} " if tags_are_words else " ", part)

    parts, position = [], 0
    for match in _MARKED_NOT_TAGS.finditer(text):
        parts.append(untagged(text[position : match.start()]))
        parts.append(f"[{match[1]}]{untagged(match[2])}[{match[1]}]")
        position = match.end()
    return "".join([*parts, untagged(text[position:])])
