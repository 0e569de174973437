"""Decide the language of a corpus or a recording that names none, once for all of it.

A model that guesses for each utterance takes short or accented speech for other languages.
"""

import itertools
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import Generic, TypeVar

from voxloom.text.languages import script_of, usual_script

T = TypeVar("T")
Probabilities = dict[str, float]  # of each language that the model knows
SAMPLED, LANGUAGE_ID_POOL = 16, 2000
# A second language must be this probable, in this share of the sample.
CLEAR_PROBABILITY, CLEAR_SHARE = 0.8, 0.2
# A part of a recording is in another language if that is this probable, and its own is not.
SWITCH_PROBABILITY, STAY_PROBABILITY = 0.9, 0.02


class RecordingLanguage(Generic[T]):
    """The language of most of a recording so far. A piece leaves it only on clear evidence."""

    def __init__(self) -> None:
        self._evidence = defaultdict[T, float](float)

    def of(self, pieces: Sequence[dict[T, float]], lengths: Sequence[int]) -> list[T]:
        """`pieces` have a probability for each language."""
        for probs, length in zip(pieces, lengths, strict=True):
            for language, prob in probs.items():
                self._evidence[language] += prob * length
        main, languages = max(self._evidence, key=self._evidence.__getitem__), []
        for probs in pieces:
            best = max(probs, key=probs.__getitem__)
            is_clear = probs[best] > SWITCH_PROBABILITY and probs[main] < STAY_PROBABILITY
            languages.append(best if is_clear else main)
        return languages


class CorpusLanguages(Generic[T]):
    """The languages of a corpus, for each script that its transcripts are written in."""

    def __init__(
        self,
        utterances: Iterable[tuple[T, str]],
        detect: Callable[[list[T]], Sequence[Probabilities]],
    ) -> None:
        """`utterances` come in random order, each with its transcript."""
        by_script = defaultdict[str, list[T]](list)
        for utterance, text in itertools.islice(utterances, LANGUAGE_ID_POOL):
            by_script[script_of(text)].append(utterance)
        commonest_first = sorted(by_script.items(), key=lambda group: -len(group[1]))
        self._by_script = {
            script: _decided(detect(members[:SAMPLED])) for script, members in commonest_first
        }
        # The commonest comes first.
        self.codes = list(dict.fromkeys(itertools.chain(*self._by_script.values())))

    def of(self, text: str) -> str:
        """One language code or, in a multilingual corpus, the candidates joined by commas."""
        return ",".join(self._by_script.get(script_of(text), self.codes))


def _decided(sample: Sequence[Probabilities]) -> list[str]:
    main = max(sample[0], key=lambda code: sum(probs[code] for probs in sample))
    clear = Counter(
        code for probs in sample for code, prob in probs.items() if prob > CLEAR_PROBABILITY
    )
    others = (
        code
        for code, count in clear.most_common()
        if count >= max(2, CLEAR_SHARE * len(sample)) and usual_script(code) == usual_script(main)
    )
    return list(dict.fromkeys([main, *others]))
