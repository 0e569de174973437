"""Text as people paste it: Markdown's marks, emoji and arrows are for the eye, and not spoken."""

from collections.abc import Container

import regex

# What tells a link from a reading, such as [SQL](sequel) or IPA between slashes.
_ADDRESS = (
    r"(?:[a-z]+://|mailto:|tel:|www\.|\.{1,2}/|#)(?:[^\s()]|\([^\s()]*+\))*+"
    r"|/[!-'*-~]*[!-'*-.0-~]|[\w/.-]+\.[a-z]{2,4}(?:[/#?][^\s()]*+)?"
)
_UNFINISHED = r"(?<![\p{Sentence_Terminal}:,;：，；][*_`\"”')]*)"
_RULES = [
    (rf"(?i)!?\[([^\[\]]{{0,500}})\]\((?:{_ADDRESS})(?: \"[^\"]*+\")?\)", r"\1"),
    (r"(?i)<(?:mailto:)?(https?://[^\s<>]++|[^\s<>@]++@[^\s<>]++)>", r"\1"),
    (r"(?m)^[ \t]*+(?:```.*|~~~.*|[-=*_|: \t]{3,}+)$", ""),  # fences and rules
    (r"(?m)^[ \t]*+(?:>[ \t]?)++", ""),
    # A heading and an item of a list are sentences of their own.
    (rf"(?m)^[ \t]*+(?:#{{1,6}}|[-*+•◦▪])[ \t]++.*\S{_UNFINISHED}(?=[ \t\r]*+$)", r"\g<0>."),
    (r"(?m)^[ \t]*+(?:#{1,6}|[-*+•◦▪](?: \[[ xX]\])?)[ \t]++", ""),
    (r"(?<=\s|^)#{2,6}(?=[\s.]|$)", ""),
    (r"(?<= )[-=]>(?= )", ","),
]
_COMPILED = [(regex.compile(pattern), said) for pattern, said in _RULES]
_SIGN = regex.compile(
    r"[\p{Block=Arrows}\p{Block=Supplemental_Arrows_A}➔➜-➯⬅-⬇•]\ufe0f?"
    r"|(?<picture>[\p{Extended_Pictographic}\p{Emoji_Modifier}\p{Regional_Indicator}✓✗★☆]"
    r"[\ufe0f\u200d\U000e0020-\U000e007f]*+)"
)


def without_layout(text: str, lexicon: Container[str] = ()) -> tuple[str, list[str]]:
    """What is to be spoken, and the pictures that were left out. One with a reading stays."""
    for pattern, said in _COMPILED:
        text = pattern.sub(said, text)
    left_out = []

    def spoken(sign: regex.Match[str]) -> str:
        is_read = sign[0] in lexicon or text.startswith("](", sign.end())
        left_out.extend([sign[0]] * bool(sign["picture"] and not is_read))
        return sign[0] if is_read else " " if sign["picture"] else ","

    return _SIGN.sub(spoken, text), left_out
