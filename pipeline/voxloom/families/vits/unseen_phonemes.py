"""Where a published English voice starts from, for the sounds of another language or accent.

Piper gives every voice a row for each IPA symbol, so a row that was never trained is noise.
"""

from collections.abc import Sequence

from voxloom.text.g2p import ipa
from voxloom.text.languages import language_code
from voxloom.text.tokenizers.phonemes import PhonemeTokenizer

_EVERY_ENGLISH_SOUND = (
    "Those thirty young boys watched a huge yellow bird leave the garage; her father usually "
    "cooks very good pizza, and now we share roses, water and coffee. Sing on, my happy butler."
)


def nearest_heard(symbols: Sequence[str], voice: PhonemeTokenizer) -> dict[str, str]:
    """For each sound or tone in `symbols` that the voice never heard, the nearest that it did."""
    if voice.type != "espeak" or language_code(voice.settings.language or "") != "en":
        return {}
    heard = {voice.symbols[token] for token in voice.whole(_EVERY_ENGLISH_SOUND)} & set(symbols)
    found = {}
    for symbol in sorted(set(symbols) - heard):
        if symbol in ipa.TONES and "ː" in heard:  # a tone follows its vowel, as a length mark does
            found[symbol] = "ː"
        elif len(symbol) == 1 and (nearest := ipa.nearest(symbol, heard, False)):
            found[symbol] = nearest[0]
    return found
