"""Aligning a loose transcript, and cutting it, on posteriors whose truth is known."""

import itertools
import string

import numpy as np
import pytest
import torch

from support.recordings import sentences
from voxloom.config.text import Text
from voxloom.corpus.segmenting import alignment, viterbi
from voxloom.corpus.segmenting.alignment import KEPT, Posteriors, words_of
from voxloom.corpus.segmenting.segments import (
    ALIGNED,
    CLAUSE,
    SENTENCE,
    UNSPOKEN,
    UNWRITTEN,
    WORD,
    Loudness,
    joined,
)
from voxloom.corpus.segmenting.transcripts import of_transcript
from voxloom.text.normalize import Normalizer
from voxloom.text.tokenizers.base import Tokenizer
from voxloom.text.tokenizers.files import SPACE, SPECIALS

SYMBOLS = [*SPECIALS, SPACE, *string.ascii_lowercase, *"今天气很好我们去公园吧二零四年"]
TOKENIZER = Tokenizer(SYMBOLS, None, Normalizer(Text(rules=2)))


def spoken(sentences, errors=0.0, seed=0):
    """What a model hears, how loud it is, and each sentence's times. A comma is a short pause."""
    draw, frames, loud, times = np.random.default_rng(seed), [0] * 25, [0] * 25, []
    for sentence in sentences:
        start = len(frames)
        for clause in sentence.split(","):
            for token in TOKENIZER.encode(clause):
                frames += [draw.integers(3, 29) if draw.random() < errors else token, 0, 0]
                loud += [1] * 3
            frames, loud = frames + [0] * 15, loud + [0] * 15
        times.append((start / 50, (len(frames) - 15) / 50))
        frames, loud = frames + [0] * 20, loud + [0] * 20
    scores = draw.normal(size=(len(frames), len(SYMBOLS))) + 12 * np.eye(len(SYMBOLS))[frames]
    heard = Posteriors.of([torch.tensor(scores).log_softmax(1).float().numpy()], 2, 0.02)
    return heard, Loudness(np.repeat(loud, 2).astype(np.float16)), times


def cut(lines, heard, loudness, lengths=(1, 15)):
    timed = alignment.aligned(words_of(of_transcript(lines)), heard, TOKENIZER)
    return list(joined(timed, loudness, lengths, ALIGNED))


def path_of(log_probs, tokens, starts, gate, most=100):
    heard = Posteriors.of([log_probs], None, 0.02)
    return viterbi.best_path(
        *(heard.tokens_tk, heard.costs_tk.astype("f"), np.array(tokens, "i")),
        *(np.full(len(tokens), most, "f"), np.array(starts, "i"), np.full(len(starts), gate, "f")),
        0.0,
    )


@pytest.mark.parametrize("seed", range(8))
def test_with_its_gaps_shut_the_path_is_torchaudios(seed):
    torchaudio = pytest.importorskip("torchaudio")
    torch.manual_seed(seed)
    log_probs = ((3 * torch.randn(40, KEPT) * 64).round() / 64).log_softmax(1)
    tokens = torch.randint(1, KEPT, (12,))
    path = path_of(log_probs.numpy(), tokens, [0, 3, 4, 9, 12], 1e6)
    _, scores = torchaudio.functional.forced_align(log_probs[None], tokens[None].int())
    ours = np.where(path < 0, 0, tokens.numpy()[path])
    assert [token for token, _ in itertools.groupby(ours) if token] == tokens.tolist()
    assert abs(log_probs[range(40), ours].sum() - scores.sum()) < 1e-3


@pytest.mark.parametrize("seed", range(12))
def test_with_gaps_the_path_is_the_cheapest_of_all(seed):
    tokens, starts, gate, frames = [1, 2, 2], [0, 1, 3], 0.25, 6
    costs = (np.random.default_rng(seed).exponential(3, (frames, 3)) * 16).round() / 16
    costs -= costs.min(axis=1, keepdims=True)

    def cost_of(path):
        total, done, before = 0, 0, viterbi.IN_BLANK  # `done` tokens lie behind
        for state, frame in zip([*path, 3], [*costs, np.zeros(3)], strict=True):
            was_gap, is_gap = before == viterbi.IN_GAP, state == viterbi.IN_GAP
            if (is_gap and done not in starts) or (was_gap and state == viterbi.IN_BLANK):
                return np.inf
            if state >= 0 and state != before:
                is_next = state in starts and state >= done if was_gap else state == done
                if not is_next or (before, state) == (1, 2):
                    return np.inf
                total, done = total + viterbi.SKIP * (state - done), state + 1
            total += gate * (was_gap != is_gap)
            heard = frame[[*tokens, 0][state] if state >= 0 else 0]
            total, before = total + (min(heard, viterbi.STRAY) if is_gap else heard), state
        return total

    least = min(map(cost_of, itertools.product(range(-2, 3), repeat=frames)))
    assert cost_of(path_of(-costs.astype("f"), tokens, starts, gate)) == pytest.approx(least)


@pytest.mark.parametrize(("errors", "repeats"), [(0, 1), (0.2, 1), (0.03, 4)])
def test_what_only_one_side_has_is_left_out_and_nothing_else(errors, repeats):
    every = sentences(80, 1) * repeats
    said = [word for index, word in enumerate(every) if index % 80 not in (7, 30, 31, 79)]
    written = [
        word for index, word in enumerate(every) if index % 80 not in (0, 19, 32, 50, 51, 52)
    ]
    heard, loudness, times = spoken(said, errors)
    pieces = cut(written, heard, loudness)
    kept = [piece for piece in pieces if not piece.left_out]
    for piece in kept:
        inside = [
            index
            for index, (start, end) in enumerate(times)
            if start < piece.end and piece.start < end
        ]
        assert (
            piece.text == " ".join(said[index] for index in inside)
            and 1 <= piece.end - piece.start <= 15
        )
        assert piece.start <= times[inside[0]][0] and times[inside[-1]][1] <= piece.end
    assert " ".join(piece.text for piece in kept) == " ".join(
        word for word in said if word in written
    )
    unspoken = [piece.text for piece in pieces if piece.left_out == UNSPOKEN]
    assert unspoken[:3] == [every[7], f"{every[30]} {every[31]}", every[79]]
    assert sum(piece.left_out == UNWRITTEN for piece in pieces) >= 4 * repeats


def test_a_chapter_is_found_in_its_whole_book():
    book = sentences(3000, 2)
    pieces = cut(book, *spoken(book[1500:1520], 0.05)[:2])
    assert " ".join(piece.text for piece in pieces if not piece.left_out) == " ".join(
        book[1500:1520]
    )


def test_another_recordings_text_gives_no_utterance():
    assert all(piece.left_out for piece in cut(sentences(30, 3), *spoken(sentences(30, 4))[:2]))


def test_a_block_too_large_to_search_is_left_out(monkeypatch):
    monkeypatch.setattr(alignment, "MOST_CELLS", 10)
    text = sentences(3, 3)
    assert all(piece.left_out for piece in cut(text, *spoken(text)[:2]))


@pytest.mark.parametrize(
    ("written", "said"),
    [
        ("Dr. Lee paid $25 in 1903.", "doctor lee paid twenty five dollars in nineteen oh three"),
        ("1903 was a good year.", "one thousand nine hundred and three was a good year"),
        (
            "It weighs 3 lbs & costs 50%, etc.",
            "it weighs three pounds and costs fifty percent et cetera",
        ),
        ("The café’s owner—a Mr. O’Neil—left.", "the cafes owner a mister oneil left"),
        ("2024年，今天天气很好。", "二零二四年今天天气很好"),
    ],
)
def test_numbers_and_abbreviations_align_and_stay_as_written(written, said):
    heard, loudness, times = spoken(["this is an announcement", said, "and that is the end"])
    pieces = cut([written], heard, loudness)
    assert pieces[0].text.strip() == "this is an announcement"
    (kept,) = (piece for piece in pieces if not piece.left_out)
    assert kept.text == written
    assert times[0][1] < kept.start <= times[1][0] and times[1][1] <= kept.end < times[2][0]


def test_a_long_first_sound_is_not_clipped():
    text = sentences(2, 6)
    heard, loudness, times = spoken([text[0] + ",,,", text[1]])
    loudness.levels[round(100 * times[1][0]) - 55 : round(100 * times[1][0])] = 1
    assert cut(text[1:], heard, loudness)[-1].start <= times[1][0] - 0.55


def test_a_long_sentence_is_cut_at_its_pauses():
    text = ", ".join(sentence.lower().rstrip(".") for sentence in sentences(12, 5)) + "."
    pieces = cut([text], *spoken([text])[:2], lengths=(2, 6))
    assert " ".join(piece.text for piece in pieces) == text and len(pieces) > 4
    assert all(piece.text[-1] in ",." and 2 <= piece.end - piece.start <= 6 for piece in pieces)


def test_sentence_ends_are_told_from_other_full_stops():
    words = words_of(of_transcript(["Title", "", "‘Stop!’ said Mr. J. Doe — twice.", "He _ran_"]))
    assert [(word.text.strip(), word.ending) for word in words] == [
        *(("Title", SENTENCE), ("‘Stop!’", CLAUSE), ("said", WORD), ("Mr.", WORD), ("J.", WORD)),
        *(("Doe —", CLAUSE), ("twice.", SENTENCE), ("He", WORD), ("ran", SENTENCE)),
    ]


def test_a_transcripts_names_and_times_are_not_its_words():
    lines = [
        "[00:01] ANN:\xa0Good [noise] morning.",
        "12:05",
        "Bob Li: Is it",
        "late?",
        "Bob Li: Well?",
    ]
    found = [(word.text.strip(), word.speaker) for word in words_of(of_transcript(lines))]
    assert found == [("Good", "ANN"), ("morning.", "ANN")] + [
        (word, "Bob Li") for word in ("Is", "it", "late?", "Well?")
    ]
