"""A language model and hotwords, from a config to a saved model that has moved."""

import shutil

import pytest

from support.recognizers import save_small
from support.workspace import SAMPLE, jobs
from voxloom.api.lm_weights import best_weights
from voxloom.config.load import validate
from voxloom.families.asr.search.fusion import Fusion, after_token, at_the_end
from voxloom.families.lm_files import parse_hotwords
from voxloom.families.settings import ModelSettings
from voxloom.inference import Recognizer, VoxloomError
from voxloom.project.tokenizers import read_lexicon
from voxloom.text.words import words_of
from voxloom.util.files import read_json, read_records

AUDIO = SAMPLE / "audio/test-000.opus"


def decode_of(given, **choice):
    return validate(ModelSettings, {"model": "ctc", "decode": given} | choice, "config").decode


def test_the_short_spellings_of_a_language_model():
    assert decode_of({"lm": True}) == decode_of({"lm": {}}) == decode_of({"lm": {"order": 3}})
    assert decode_of({"lm": "a.arpa"}) == decode_of({"lm": {"arpa": "a.arpa"}})
    assert [decode_of(given).beam for given in ({}, {"lm": False}, {"lm": True})] == [8, 8, 32]
    assert decode_of({"hotwords": ["a b"], "beam": 3}).beam == 3


@pytest.mark.parametrize(
    ("given", "choice", "message"),
    [
        ({"lm": True, "method": "Greedy"}, {}, '`decode.method` is "greedy".*Use "beam"'),
        ({"lm": {"arpa": "a", "order": 2}}, {}, "`decode.lm.order` is for estimating"),
        ({"lm": {"wieght": 1}}, {}, '`decode.lm.wieght`.*Did you mean "weight"'),
        ({"segment": 7}, {"encoder": "zipformer", "streaming": True}, "trained for 8, 16, 32"),
    ],
)
def test_a_wrong_setting_is_refused_with_its_cure(given, choice, message):
    with pytest.raises(VoxloomError, match=message):
        decode_of(given, **choice)


def test_tuning_finds_the_best_weights_and_keeps_those_that_are_given():
    def rate(weights):
        return (weights["weight"] - 1.4) ** 2 + (
            weights["word_bonus"] - weights["weight"] - 1.6
        ) ** 2 / 9

    start = {"weight": 0.5, "word_bonus": 1.0, "letter_cost": 7.0}
    found = best_weights(rate, start, ["weight", "word_bonus"])
    assert found == {"weight": 1.4, "word_bonus": 3, "letter_cost": 7}


@pytest.mark.parametrize("label", ["conformer_ctc", "transducer", "streaming_zipformer_transducer"])
def test_a_hotword_is_written_with_no_training(label, tmp_path, caplog):
    folder = save_small(label, tmp_path)
    assert "big cab" not in Recognizer(folder).transcribe(AUDIO).text
    boosted = Recognizer(folder, hotwords=["Big Cab", "zoo"], hotword_boost=12)
    assert "big cab" in boosted.transcribe(AUDIO).text
    assert "cannot spell these hotwords: zoo" in caplog.text


@pytest.mark.parametrize(
    ("line", "phrase", "boost"),
    [
        *(
            (f"New York{score}", "New York", 3)
            for score in (" :3.0", "\t:3", ":3", " : 3", ": 3.0")
        ),
        ("语音识别 ：３.５", "语音识别", 3.5),
        ("▁NEW ▁YO RK :-2", "NEW YORK", -2),
        ("Okafor :0", "Okafor", None),
        *((text, text, None) for text in ("John 3:16", "Apollo: 13", "Room #5", "SETI @home")),
    ],
)
def test_a_hotword_may_end_in_a_score(tmp_path, line, phrase, boost):
    (tmp_path / "hot.txt").write_text(f"{line}\n", "utf-8")
    (hotword,) = parse_hotwords(tmp_path / "hot.txt")
    assert (
        [hotword] == [(phrase, boost)] == parse_hotwords((line,)) == parse_hotwords((hotword.line,))
    )


@pytest.mark.parametrize(
    ("line", "message"),
    [
        *((line, "is not a phrase and then its score") for line in (":3", "a :3 b", "a :high")),
        ("a :3,5", "with a point"),
        ("a :1e9", "outside -20 to 20"),
        *((line, "keyword spotter") for line in ("a :2 #0.3", "a #0.3", "a b @A_B")),
    ],
)
def test_a_wrong_score_is_refused_with_its_line(tmp_path, line, message):
    (tmp_path / "hot.txt").write_text(f"fine\n{line}\n")
    with pytest.raises(VoxloomError, match=f"hot.txt, line 2: .*{message}"):
        parse_hotwords(tmp_path / "hot.txt")


@pytest.mark.parametrize(
    ("text", "earned"),
    # The first two letters of a word count a quarter each.
    [("abc", 1.5 * 2), ("abcd", 2.5 * 8), ("ab", 0), ("abc dd", 2 * 4), ("dcb", 1.5 * -3)],
)
def test_each_hotword_earns_its_own_score_whatever_it_shares(text, earned):
    symbols = ["<blk>", "<unk>", *"▁abcd"]
    scores = {"abc": 2, "abcd": 8, "abc dd": 4, "dcb": -3}
    fusion = Fusion.of(symbols, None, scores)._replace(boost=1.0)
    state, total = fusion.start, 0
    for letter in text.replace(" ", "▁"):
        gain, state = after_token(fusion, state, symbols.index(letter))
        total += gain
    assert total + at_the_end(fusion, state) == pytest.approx(earned)


def test_colour_codes_are_no_words_and_an_empty_file_is_named(tmp_path, caplog):
    (path := tmp_path / "words.txt").write_text("\x1b[01;31m\x1b[KSQL\x1b[m\x1b[K sequel\n")
    assert parse_hotwords(path) == [("SQL sequel", None)]
    assert read_lexicon(path) == {"SQL": "sequel"}
    assert words_of("a 👩\u200d🎨 b\u200cc") == ["a", "b\u200cc"]
    path.write_text("\n")
    assert (parse_hotwords(path), read_lexicon(path)) == ([], {})
    assert caplog.text.count("has no effect") == 2


def test_a_score_stands_in_for_the_boost(tmp_path):
    folder = save_small("conformer_ctc", tmp_path)

    def text(hotword, boost):
        return Recognizer(folder, hotwords=[hotword], hotword_boost=boost).transcribe(AUDIO).text

    assert "big cab" in text("Big Cab :12", 0) == text("Big Cab", 12)
    assert "big cab" not in text("Big Cab :0.01", 12)


@pytest.mark.long
@pytest.mark.forks
def test_the_search_travels_with_the_model_and_an_edit_retrains_nothing(workspace):
    folder, experiments = workspace.folder, workspace.config["experiments"]
    decode = experiments["asr"]["decode"] = {"lm": {"text": "more.txt"}, "hotwords": "hot.txt"}
    experiments["again"] = {"pretrained": "asr", "corpus": "digits", "train": False}
    assert "names hot.txt, which is not a file" in workspace.snakemake("-n")
    (folder / "more.txt").write_text("Call 911 today.\n")
    (folder / "hot.txt").write_text("seven\n")
    assert "WER without the language model" in workspace.snakemake("evaluate")
    paths = workspace.project.paths
    search = paths.model("asr") / "search"
    assert "nine hundred" in (search / "lm.arpa").read_text()
    heard = [list(read_records(paths.decoded(name, "test"))) for name in experiments]
    assert heard[0] == heard[1] and not jobs(workspace.snakemake("-n", "evaluate"))

    del experiments["again"]
    (folder / "hot.txt").write_text("seven six :18\n")
    decode["lm"] |= {"weight": 0.2, "word_bonus": 0, "letter_cost": 1}
    ran = jobs(workspace.snakemake("evaluate"))
    assert ran == {"search": 1, "decode": 2, "score": 2, "evaluate": 1}
    assert read_json(search / "decode.json")["decode"]["lm"]["weight"] == 0.2
    moved = shutil.copytree(paths.model("asr"), folder / "moved")
    text = Recognizer(moved).transcribe(AUDIO).text
    assert (
        "seven six" in text
        and text == next(read_records(paths.decoded("asr", "test")))["hypothesis"]
    )
    assert "seven six" not in Recognizer(moved, method="greedy").transcribe(AUDIO).text

    del experiments["asr"]["decode"]
    assert jobs(workspace.snakemake("train")) == {"search": 1, "train": 1}
    assert [path.name for path in search.iterdir()] == ["decode.json"]
