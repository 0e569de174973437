"""A tuned model's export does not loop up to its token limit in stock transformers."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import transformers

from support import published
from support.published import AUDIO
from voxloom.families.backend import backend_for
from voxloom.families.huggingface.loop_limit import with_loop_limit
from voxloom.families.spec import ModelSpec


def train_with(token_counts, seconds):
    train = SimpleNamespace(token_counts=np.array(token_counts), seconds=np.array(seconds))
    train.utterances, train.vocabulary = train, set
    train.tokens_at = lambda position: np.zeros(0)
    return train


@pytest.mark.parametrize(
    ("token_counts", "wanted"),
    [([12] * 20, 32), ([120] * 20, 180), ([12] * 16 + [120] * 4, 180), ([12] * 19 + [400], 32)],
)
def test_a_script_with_many_tokens_a_second_may_repeat_more_of_them(token_counts, wanted):
    limited = with_loop_limit({"max_length": 448}, train_with(token_counts, [4.0] * 20))
    assert limited == {"max_length": 448, "no_repeat_ngram_size": wanted}


def repeats_32_tokens(folder):
    model = transformers.AutoModelForSpeechSeq2Seq.from_pretrained(folder)
    extract = transformers.AutoFeatureExtractor.from_pretrained(folder)
    heard = extract(AUDIO[0][:32000], sampling_rate=16000, return_tensors="pt")
    phrases = model.generate(**heard, max_new_tokens=60)[0].unfold(0, 32, 1)
    return len(phrases.unique(dim=0)) < len(phrases)


@pytest.mark.parametrize("name", ["whisper", "moonshine"])
def test_the_export_ends_a_loop_and_our_own_search_is_as_it_was(name, tmp_path):
    start, exported = tmp_path / "start", tmp_path / "exported"
    getattr(published, name)(start)
    spec = ModelSpec.load(start)
    settings = spec.settings
    arch = settings.family.arch_for_data(settings.arch, spec.tokenizer, train_with([12], [4.0]))
    tuned = replace(spec, settings=settings.model_copy(update={"arch": arch}))
    before, after = map(backend_for, (spec, tuned))
    exported.mkdir()
    after.write_published(after.load(start), exported)
    assert repeats_32_tokens(start) and not repeats_32_tokens(exported)
    with torch.no_grad():
        texts = [b.texts(b.load(start), AUDIO[:1], [""], settings.decode) for b in (before, after)]
    assert texts[0] == texts[1]
