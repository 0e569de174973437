"""A language is read in one way everywhere, and a corpus that names none is given one."""

import csv
import json
import re
import shutil
from collections import Counter

import pytest
from transformers.models.whisper.tokenization_whisper import LANGUAGES, TO_LANGUAGE_CODE

from support import published
from support.workspace import SAMPLE, SHARED, needs_shared
from voxloom.config.text import Text
from voxloom.families.backend import backend_for
from voxloom.families.language_id import CorpusLanguages
from voxloom.families.spec import ModelSpec
from voxloom.inference import Recognizer
from voxloom.project.loading import project_of
from voxloom.text.g2p.frontend import Reader
from voxloom.text.g2p.verbalize import read_aloud
from voxloom.text.languages import closest_language, language_code, script_of
from voxloom.text.normalize import Normalizer
from voxloom.util.errors import VoxloomError
from voxloom.util.files import read_json, read_records

GERMAN = ["de", "DE", "deu", "ger", "de-AT", "de_DE", "German", "german", "Deutsch", " de "]


@pytest.mark.parametrize(
    ("written", "code", "in_whisper"),
    [
        *((name, "de", "de") for name in GERMAN),
        ("nb-NO", "nb", "no"),
        ("Norwegian", "no", "no"),
        ("zh-HK", "yue", "yue"),
        ("Cantonese", "yue", "yue"),
        ("zh-TW", "zh", "zh"),
        ("cmn_hans_cn", "zh", "zh"),
        ("arz", "arz", "ar"),
        ("iw", "he", "he"),
        ("jv", "jv", "jw"),
        ("fil", "fil", "tl"),
        ("jp", "ja", "ja"),
        ("Ewe", "ee", None),
        ("NaN", "nan", None),
        ("unknown", "unknown", None),
        ("", "", None),
    ],
)
def test_codes_and_names(written, code, in_whisper):
    assert (language_code(written), closest_language(written, LANGUAGES)) == (code, in_whisper)


def test_whispers_own_names_agree_and_an_older_one_takes_cantonese_as_chinese():
    assert {
        name: closest_language(name, LANGUAGES) for name in TO_LANGUAGE_CODE
    } == TO_LANGUAGE_CODE
    assert closest_language("zh-HK", LANGUAGES.keys() - {"yue"}) == "zh"


@pytest.mark.parametrize("name", GERMAN)
def test_training_decoding_and_reading_agree(tmp_path_factory, name):
    folder = tmp_path_factory.getbasetemp() / "whisper-of-languages"
    backend = backend_for(ModelSpec.load(folder if folder.exists() else published.whisper(folder)))
    assert backend.tokenizer.symbols[backend.tokenizer.encode("ja", name)[0]] == "<|de|>"
    model, settings = backend.build(), backend.spec.settings.family.decode
    assert not backend.guesses_language(model, name, settings())
    assert not backend.guesses_language(model, "", settings(language=name))
    assert backend.guesses_language(model, "", settings())
    assert read_aloud("21", name).split() == ["einundzwanzig"]


@pytest.mark.skipif(not shutil.which("espeak-ng"), reason="needs espeak-ng")
@pytest.mark.parametrize(
    ("name", "code"), [("German", "de"), ("deu", "de"), ("nb-NO", "nb"), ("zh-HK", "yue")]
)
def test_a_voice_reads_a_language_by_any_name(name, code):
    assert Reader().read("21", name) == Reader().read("21", code) != Reader().read("21", "zh")


@pytest.mark.parametrize("name", ["tr", "tur", "Turkish", "Türkçe", "tr-TR"])
def test_normalisation_takes_any_name(name):
    assert Normalizer(Text(language=name)).scored("IRMAK") == "ırmak"


def test_a_voice_reads_in_the_language_of_its_text(tmp_path):
    voice = {"model": "vits", "corpus": "c", "text": {"language": "German"}}
    values = {
        "output": tmp_path,
        "corpora": {"c": {"format": "table", "path": "all.csv"}},
        "experiments": {"usual": voice, "chosen": voice | {"tokens": {"language": "de-CH"}}},
    }
    voices = project_of(values).experiments.values()
    assert [voice.tokens.language for voice in voices] == ["German", "de-CH"]


def test_a_mistyped_language_is_refused(tmp_path):
    values = {
        "output": tmp_path,
        "corpora": {"c": {"format": "table", "path": "all.csv"}},
        "experiments": {"asr": {"model": "ctc", "corpus": "c", "text": {"language": "Germn"}}},
    }
    with pytest.raises(VoxloomError, match=r'text\.language` is "Germn", which names no language'):
        project_of(values)


def sure(code, probability=0.95):
    return dict.fromkeys(["en", "de", "zh", "ko"], (1 - probability) / 3) | {code: probability}


@pytest.mark.parametrize(
    ("heard", "decided"),
    [
        ([sure("en")] * 12 + [sure("de", 0.6)] * 4, "en"),  # an accent
        ([sure("en")] * 11 + [sure("zh")] * 4 + [sure("de")], "en"),  # the text has no Han
        ([sure("en")] * 9 + [sure("de")] * 7, "en,de"),
    ],
)
def test_a_corpus_has_a_second_language_only_on_clear_evidence(heard, decided):
    assert (
        CorpusLanguages(((probabilities, "some words") for probabilities in heard), list).of("more")
        == decided
    )


def test_each_script_of_the_transcripts_has_its_own_language():
    utterances = [(sure("en"), "hello")] * 99 + [(sure("zh"), "你好 OK")]
    languages = CorpusLanguages(utterances, list)
    assert [languages.of(text) for text in ("yes", "好的")] == ["en", "zh"]
    assert list(map(script_of, ["été", "да", "今日は", "42"])) == [
        "Latin",
        "Cyrillic",
        "Kana",
        "Latin",
    ]


@pytest.mark.long
@pytest.mark.forks
def test_a_model_that_is_only_scored_keeps_its_text_language(workspace):
    folder = published.whisper(workspace.folder / "whisper")
    scored = {"pretrained": "./whisper", "corpus": "digits", "train": False}
    workspace.config["experiments"] = {"asr": scored | {"text": {"language": "zh"}}}
    workspace.snakemake("train")
    workspace.config["experiments"]["asr"]["text"]["language"] = "German"
    workspace.snakemake("train")
    saved, audio = workspace.project.paths.model("asr"), SAMPLE / "audio/test-000.opus"
    texts = {
        code: Recognizer(folder, language=code).transcribe(audio).text for code in ("de", "zh")
    }
    assert Recognizer(saved).transcribe(audio).text == texts["de"] != texts["zh"]
    workspace.voxloom("export", "asr", "--to", "transformers", "--output", "out")
    assert (
        json.loads((workspace.folder / "out/generation_config.json").read_text())["language"]
        == "de"
    )


def write_table(path, rows):
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([("audio", "text"), *rows])
    return str(path)


@needs_shared
@pytest.mark.slow
def test_whisper_hears_accented_english_as_english_and_digits_as_words(workspace):
    lines = (SHARED / "an4/etc/an4_test.transcription").read_text().splitlines()
    spoken = (
        re.fullmatch(r"((?:(?:ONE|TWO|THREE|FOUR|FIVE|SIX|SEVEN|EIGHT|NINE|ZERO) )+)\((.*)\)", line)
        for line in lines
    )
    digits = [
        (next(SHARED.glob(f"an4/wav/*/*/{found[2]}.flac")), found[1]) for found in spoken if found
    ]
    with (SHARED / "aishell-sample/test.csv").open(encoding="utf-8") as file:
        mandarin = [
            (SHARED / "aishell-sample" / row["audio"], row["text"]) for row in csv.DictReader(file)
        ]
    workspace.config["corpora"] = {
        "accents": {"format": "kaldi", "splits": {"test": str(SHARED / "speechocean762/dev")}},
        "digits": {
            "format": "table",
            "splits": {"test": write_table(workspace.folder / "d.csv", digits[:5])},
        },
        "both": {
            "format": "table",
            "splits": {"test": write_table(workspace.folder / "b.csv", digits[:5] + mandarin[:8])},
        },
    }
    stock = {"pretrained": "openai/whisper-tiny", "train": False}
    workspace.config["experiments"] = {
        name: stock | {"corpus": name} for name in workspace.config["corpora"]
    }
    workspace.snakemake("evaluate")
    paths = workspace.project.paths

    def languages(name):
        return Counter(
            row["language"] for row in list(read_records(paths.decoded(name, "test")))[:-1]
        )

    assert (languages("accents"), languages("both")) == ({"en": 160}, {"en": 5, "zh": 8})
    assert read_json(paths.scores("accents", "test"))["wer"] < 0.43
    scores = read_json(paths.scores("digits", "test"))
    assert (scores["wer"], scores["literal"]["wer"]) == (0, 1)
