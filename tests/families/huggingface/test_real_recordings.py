"""Published models from the hub, on audio that is not one clean utterance."""

import json
import shutil

import numpy as np
import pytest
import soundfile
from safetensors.torch import load_file, save_file

from support.workspace import SHARED, needs_shared
from voxloom.audio.samples import read_audio, resample
from voxloom.inference import Recognizer
from voxloom.project.loading import find_model
from voxloom.text.languages import script_of
from voxloom.text.words import words_of

pytestmark = [pytest.mark.long, needs_shared]
TINY, BASE = "openai/whisper-tiny", "openai/whisper-base"


def load(path):
    return resample(*read_audio(SHARED / path), 16000)


def lj(number):
    return load(f"ljspeech/wavs/LJ001-{number:04}.wav")


def room(seconds, level=1e-3):
    return (level * np.random.default_rng(1).standard_normal(16000 * seconds)).astype("f")


@pytest.fixture(scope="module")
def tiny():
    return Recognizer(TINY)


@pytest.mark.parametrize("model", [TINY, BASE, "facebook/wav2vec2-base-960h"])
def test_noise_gives_no_word_and_speech_in_it_does(model):
    recognizer, noises = Recognizer(model), list(map(load, sorted(SHARED.glob("noise/*/*.ogg"))))
    assert [recognizer.transcribe(noise).text for noise in [*noises, room(5)]] == [""] * 13
    speech = lj(11)
    heard = recognizer.transcribe(speech + 0.1 * np.resize(noises[8], len(speech)))
    assert "importance" in words_of(heard.text)


@pytest.mark.parametrize("engine", ["torch", "ctranslate2"])
def test_words_start_where_speech_does(engine):
    first, second = lj(2), lj(13)
    audio = np.r_[room(8), first, room(9), second, room(4)]
    starts = {
        w.word.lower(): w.start for w in Recognizer(TINY, engine=engine).transcribe(audio).words
    }
    assert min(starts.values()) == pytest.approx(8, abs=0.3)
    assert starts["same"] == pytest.approx(17.6 + len(first) / 16000, abs=0.4)
    assert max(starts.values()) < 17 + (len(first) + len(second)) / 16000


@pytest.mark.parametrize("engine", ["torch", "ctranslate2"])
def test_another_language_and_a_soft_sentence_are_not_left_out(engine):
    recognizer = Recognizer(BASE, engine=engine)
    one, two = (load(f"aishell-sample/audio/BAC009S0150W{n}.opus") for n in ("0159", "0169"))
    mixed = recognizer.transcribe(np.r_[lj(11), room(1), one, room(1), two, room(1), lj(13)])
    words = words_of(mixed.text)
    assert {"importance", "ugly"} <= set(words) and not mixed.missed
    assert sum(script_of(word) == script_of("好") for word in words) >= 20
    assert "ugly" in words_of(
        recognizer.transcribe(np.r_[lj(5), room(1, 1e-4), 0.03 * lj(13)]).text
    )


@pytest.mark.slow
def test_an_accented_chapter_stays_in_english(workspace, tiny):
    chapter = load("librivox/chapter-29.mp3")[: 200 * 16000]
    soundfile.write(workspace.folder / "chapter.wav", chapter, 16000)
    english = {"pretrained": TINY, "corpus": "digits", "train": False, "text": {"language": "en"}}
    workspace.config["experiments"] = {"asr": english}
    workspace.snakemake("train")
    told = workspace.voxloom("transcribe", "asr", "chapter.wav")
    before = tiny.transcribe(lj(2))
    for text in told, tiny.transcribe(chapter).text:
        words = words_of(text)
        assert words.count("the") > 15 and not {"und", "nicht", "ich", "das"} & set(words)
    assert tiny.transcribe(lj(2)) == before, "converting the model must leave it as it was"


@pytest.mark.parametrize("engine", ["torch", "ctranslate2"])
def test_text_past_the_decoders_limit_is_not_cut_off(tmp_path, tiny, engine):
    """English passes a limit of 48 tokens as Bengali passes 448."""
    short = shutil.copytree(find_model(TINY), tmp_path / "short")
    config = json.loads((short / "config.json").read_text()) | {"max_target_positions": 48}
    (short / "config.json").write_text(json.dumps(config))
    weights, key = load_file(short / "model.safetensors"), "model.decoder.embed_positions.weight"
    save_file(weights | {key: weights[key][:48].clone()}, short / "model.safetensors")
    audio = np.r_[lj(1), lj(3), lj(4)]
    whole, found = tiny.transcribe(audio), Recognizer(short, engine=engine).transcribe(audio)
    assert len(whole.tokens) > 60 and not found.missed
    assert len(found.words) == pytest.approx(len(whole.words), abs=3)
    assert words_of(found.text)[-2:] == words_of(whole.text)[-2:]


def test_hotwords_and_a_prompt_change_the_spelling(tiny):
    assert words_of(tiny.transcribe(lj(2)).text) == ["in", "being", "comparatively", "modern"]
    hot = Recognizer(TINY, hotwords=["moddern :5", "Okafor"]).transcribe(lj(2))
    assert words_of(hot.text) == ["in", "being", "comparatively", "moddern"]
    for engine in "torch", "ctranslate2":
        prompted = Recognizer(
            TINY, engine=engine, prompt="THE ART OF PRINTING, AS WE KNOW IT, DIFFERS FROM MOST"
        )
        assert prompted.transcribe(lj(2)).text.isupper()


def test_a_hotword_is_not_repeated_for_its_boost():
    paths = sorted((SHARED / "speechocean762").rglob("*.opus"))[::400]
    hot = Recognizer(TINY, language="en", hotwords=["everyone", "beautiful"], hotword_boost=1)
    for path in paths:
        assert len(words_of(hot.transcribe(path).text)) < 25
