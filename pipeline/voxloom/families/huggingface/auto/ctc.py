"""Any model of `AutoModelForCTC`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from voxloom.audio.samples import Samples
from voxloom.data.batches import padded
from voxloom.families.asr.search.beam_search import CtcSearch, Plan
from voxloom.families.huggingface.auto.backend import AutoBackend, unpadded
from voxloom.families.huggingface.auto.family import AutoArch
from voxloom.families.huggingface.family import HOP, quiet_transformers
from voxloom.families.huggingface.wav2vec2.letters import LetterBackend, load_with_head
from voxloom.families.recognizer import Emission
from voxloom.ops.ctc import ctc_loss
from voxloom.ops.devices import at_least_fp32
from voxloom.training.task import tensor_for


class CtcBackend(AutoBackend):
    """b: utterances, s: the model's frames, v: tokens, of which the blank is first."""

    auto_class, term = "AutoModelForCTC", "ctc"

    def posteriors(self, model: Any, audio: Sequence[Samples]) -> tuple[Tensor, Tensor]:
        """(b, s, v) log-probabilities, and each utterance's frames."""
        inputs = self.features_of(model, audio)
        log_probs_bsv = at_least_fp32(model(**inputs).logits).log_softmax(-1)
        if len(audio) == 1:
            return log_probs_bsv, torch.tensor([log_probs_bsv.shape[1]])
        # Most models have this method. With one that lacks it, the trial of padding fails.
        kept_b = model._get_feat_extract_output_lengths(inputs["attention_mask"].sum(1))
        return log_probs_bsv, kept_b.long().cpu()

    def losses(self, model: Any, audio: Sequence[Samples], texts: Sequence[list[int]]) -> Tensor:
        log_probs_bsv, kept_b = self.posteriors(model, audio)
        tokens_bu = tensor_for(model, padded([np.array(text) for text in texts], np.int64))
        return ctc_loss(log_probs_bsv, tokens_bu, kept_b, torch.tensor(list(map(len, texts))))

    def log_probs(self, model: Any, samples: Samples) -> Tensor:
        return self.posteriors(model, [samples])[0][0]

    def transcribe(
        self, model: Any, inputs: Tensor, lengths_b: Tensor, settings: Any
    ) -> list[list[Emission]]:
        audio, timed = unpadded(inputs, lengths_b), []
        for rows in self.groups(model, len(audio)):
            log_probs_bsv, kept_b = self.posteriors(model, audio[rows])
            texts = self.search(model, log_probs_bsv, kept_b, settings)
            for samples, kept, text in zip(audio[rows], kept_b.tolist(), texts, strict=True):
                timed.append(
                    [t._replace(frame=t.frame * len(samples) // HOP // kept) for t in text]
                )
        return timed


class LetterCtcBackend(CtcBackend, LetterBackend[AutoArch]):
    """Its head has Voxloom's characters, so it takes a new alphabet and a language model."""

    head = "lm_head"

    def config(self) -> Any:
        config = super().config()
        config.vocab_size = len(self.spec.tokenizer)
        return config

    def published_weights(self, folder: Path) -> dict[str, Tensor]:
        config = self.config()
        config.vocab_size = self.arch.about.get("vocab_size") or 1
        stock = load_with_head(quiet_transformers().AutoModelForCTC, config, folder)
        return self.with_our_rows(stock.state_dict(), folder)

    def write_published(self, model: Any, folder: Path) -> None:
        self.write_with_alphabet(model, folder)
        self.feature_extractor.save_pretrained(folder)


class SubwordCtcBackend(CtcBackend):
    """Its blank is its padding token, which changes places here with token 0."""

    def _swapped(self, token: int) -> int:
        blank = self.arch.about.get("pad_token_id") or 0
        return {0: blank, blank: 0}.get(token, token)

    def posteriors(self, model: Any, audio: Sequence[Samples]) -> tuple[Tensor, Tensor]:
        log_probs_bsv, kept_b = super().posteriors(model, audio)
        order_v, blank = np.arange(log_probs_bsv.shape[2]), self._swapped(0)
        order_v[[0, blank]] = blank, 0
        return log_probs_bsv[..., order_v], kept_b

    def losses(self, model: Any, audio: Sequence[Samples], texts: Sequence[list[int]]) -> Tensor:
        return super().losses(model, audio, [list(map(self._swapped, text)) for text in texts])

    def search(
        self, model: Any, hidden_bsd: Tensor, kept_b: Tensor, settings: Any
    ) -> list[list[Emission]]:
        texts = CtcSearch(len(kept_b), Plan()).whole(hidden_bsd, kept_b)
        return [[t._replace(token=self._swapped(t.token)) for t in text] for text in texts]
