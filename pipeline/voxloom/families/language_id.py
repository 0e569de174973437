"""Decide the language of a corpus that names none, once, from a sample of its utterances.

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
