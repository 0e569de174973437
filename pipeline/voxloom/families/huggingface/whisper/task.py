"""Fine-tuning Whisper, so that it keeps its timestamps and its languages."""

import logging
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor, nn

from voxloom.data.batches import Batch, collate
from voxloom.data.index import Index, Rows
from voxloom.families.huggingface.backend import PublishedTask
from voxloom.families.huggingface.family import HOP
from voxloom.families.huggingface.whisper.model import UNKNOWN, WhisperModel
from voxloom.families.language_id import CorpusLanguages, Probabilities
from voxloom.families.layer_cache import LayerCache
from voxloom.training.task import Term, Watch

if TYPE_CHECKING:
    from voxloom.families.huggingface.whisper.backend import WhisperBackend

log = logging.getLogger(__name__)
NO_TARGET = -2
# Timestamps this near the utterance's own are right too: few corpora are cut at the very word.
TIMESTAMP_SLACK = 10  # tokens, of 20 ms each


class WhisperTask(PublishedTask):
    """Cross-entropy on the language, the text, its timestamps and its end."""

    watch = Watch(term="attention", compares_with_start=True)
    lower_parts = ("encoder",)

    def __init__(self, backend: "WhisperBackend", model: WhisperModel, warmup_steps: int) -> None:
        super().__init__(backend, model, warmup_steps)
        self.model, self._arch, self._special = model, backend.arch, backend.special_tokens
        self._whisper = backend
        self._detected: CorpusLanguages[int] | None = None

    def terms(self, step: int) -> dict[str, Term]:
        return {"attention": Term("predictions")}

    def counts(self, index: Index, rows: Rows, step: int) -> dict[str, int]:
        return {"predictions": int(index.target_counts[rows].sum()) + len(rows)}

    def blocks(self) -> list[nn.Module]:
        return [*self.model.encoder.layers, *self.model.decoder.layers]

    def blocks_to_shard(self) -> list[nn.Module]:
        """A cached output, or a choice among languages, runs some layers for some batches only."""
        self.backend.layer_cache = LayerCache()
        chooses = self._detected and len(self._detected.codes) > 1
        return list(self.model.encoder.layers) if chooses else self.blocks()

    def losses(self, batch: Batch, step: int) -> dict[str, Tensor]:
        model, encoded = self.model, self._encode(batch, step)
        inputs_bu, targets_bu = self._sequences(batch)
        languages_b1 = self._languages(batch, *encoded)
        tokens_bu, wanted_bu = (
            torch.where(tokens == UNKNOWN, languages_b1, tokens)
            for tokens in map(self.tensor, (inputs_bu, targets_bu))
        )
        # The vocabulary is large, so it is scored only where there is a target.
        indices_n = self.tensor(np.flatnonzero(targets_bu != NO_TARGET))
        log_probs_nv = model.log_probs(model.decode(tokens_bu, *encoded).flatten(0, 1)[indices_n])
        wanted_n1, first_timestamp = (
            wanted_bu.flatten()[indices_n, None],
            self._special.timestamp(0),
        )
        offsets_k = torch.arange(-TIMESTAMP_SLACK, TIMESTAMP_SLACK + 1, device=wanted_n1.device)
        near_nk, last = wanted_n1 + offsets_k, log_probs_nv.shape[1] - 1
        is_near_nk = (
            (wanted_n1 >= first_timestamp) & (near_nk >= first_timestamp) & (near_nk <= last)
        )
        scores_nk = log_probs_nv.gather(1, near_nk.clamp(0, last))
        scores_nk = scores_nk.masked_fill(~is_near_nk & (offsets_k != 0), -torch.inf)
        return {"attention": -scores_nk.logsumexp(1).sum()}

    def _encode(self, batch: Batch, step: int) -> tuple[Tensor, Tensor | None]:
        model, pooled, masked_bmt = self.model, self._arch.padding_frames, None
        if masks := self.masks(batch, step, len(model.filters_mf)):
            inside_bt = np.arange(masks[0].shape[1]) < batch.frames_b[:, None]
            masked_bmt = self.tensor((masks[0][:, None] | masks[1][..., None]) & inside_bt[:, None])
        cache = self.backend.layer_cache
        if cache.serves(model.encoder) and not self._arch.dropout and not _hides(masked_bmt):
            audio = self.samples(batch), torch.from_numpy(batch.frames_b * HOP)
            alone = partial(model.encode_alone, pooled=pooled)
            stored_bsd = cache.outputs(model.encoder, alone, *audio, pooled)[0]
            return stored_bsd[..., :-1], stored_bsd[:, None, None, :, -1].log()
        if not model.pooling_pays(int(batch.frames_b[: len(batch.names)].min()), pooled):
            return model.encode_whole(self.samples(batch), masked_bmt), None
        return model.encode(self.samples(batch), self.tensor(batch.frames_b), pooled, masked_bmt)

    def _sequences(self, batch: Batch) -> tuple[Rows, Rows]:
        """(b, u) inputs and targets. Either may be UNKNOWN, in place of a language's token."""
        special, config = self._special, self.model.stock.config
        size = min(
            len(special.prompt(0)) + batch.tokens_bu.shape[1] + 1, config.max_target_positions
        )
        inputs_bu = np.full((len(batch.frames_b), size), special.end)
        targets_bu = np.full((len(batch.frames_b), size), NO_TARGET)
        may_be_timed = (
            self.model.training and special.timestamp(self.model.window) < config.vocab_size
        )
        is_timed_b = batch.uniform("timestamps", 1)[:, 0] < self._arch.timestamps * may_be_timed
        for row in range(len(batch.names)):
            language, *text = batch.tokens_bu[row, : batch.lengths_b[row]].tolist()
            before, written = [], [special.no_timestamps, *text]
            if special.start in text:  # a packed window: see `windows`
                before, written = (
                    text[: text.index(special.start)],
                    text[text.index(special.start) + 1 :],
                )
            elif is_timed_b[row]:
                end = [special.timestamp(min(batch.frames_b[row], self.model.window))] * bool(text)
                written = [special.timestamp(0), *text, *end]
            prompt = special.prompt(language if language in special.languages else UNKNOWN)
            targets = [NO_TARGET] * (len(before) + len(prompt) - 1) + [*written, special.end]
            if written[0] == special.no_timestamps:  # a runtime chooses that itself
                targets[len(before) + len(prompt) - 1] = NO_TARGET
            # The token after `start` names the language, or says that there is no speech.
            if not text:
                targets[0] = special.no_speech
            elif special.languages and not before:
                targets[0] = prompt[1]
            inputs_bu[row, : len(targets)] = [*before, *prompt, *written]
            targets_bu[row, : len(targets)] = targets
        return inputs_bu, targets_bu

    def language_of(self, index: Index, row: int) -> str:
        return self._language_of(index.tokens(row).tolist())

    def _language_of(self, tokens: list[int]) -> str:
        """The language of these tokens, in the form that `CorpusLanguages.of` returns."""
        if tokens[0] in self._special.languages:
            return self._whisper.tokenizer.symbols[tokens[0]].strip("<|>")
        return self._detected.of(self._whisper.tokenizer.decode(tokens)) if self._detected else ""

    @torch.no_grad()
    def _languages(self, batch: Batch, encoded_bsd: Tensor, bias: Tensor | None) -> Tensor:
        """(b, 1): the token of each utterance's language."""
        whisper, usual_language = self._whisper, self.model.usual_language
        if not self._detected or len(self._detected.codes) < 2:
            return usual_language.clamp(min=self._special.languages.start)  # new weights have none
        padded = zip(batch.tokens_bu, batch.lengths_b, strict=True)
        rows = (row[:size].tolist() for row, size in padded)
        named = (self._language_of(row).split(",") if row else self._detected.codes for row in rows)
        choices = [[whisper.languages[code] for code in codes] for codes in named]
        tokens = whisper.likeliest_languages(self.model, encoded_bsd, bias, choices)
        return self.tensor(np.array(tokens)[:, None])

    def adapt(self, index: Index) -> None:
        """Settle the language of the utterances that name none, and whether there is only one."""
        model, languages, index = self.model, self._special.languages, index.utterances
        first = index.tokens_at(0)
        if not languages:
            return
        is_named = (languages.start <= first) & (first < languages.stop)
        used = set(np.unique(first[is_named]).tolist())
        usual, has_words = int(model.only_language), index.token_counts > 1
        is_named |= ~has_words & (is_named | has_words).any()  # noise has no language
        if not is_named.all() and usual == UNKNOWN:
            self._detected = self._detect(index, np.flatnonzero(~is_named))
            usual, *others = (self._whisper.languages[code] for code in self._detected.codes)
            used.update(others)
        if not is_named.all():
            used.add(usual)
        model.usual_language.fill_(min(used) if usual == UNKNOWN else usual)
        model.only_language.fill_(min(used) if len(used) == 1 else UNKNOWN)

    @torch.no_grad()
    def _detect(self, index: Index, rows: Rows) -> CorpusLanguages[int]:
        model, decode = self.model.eval(), self._whisper.tokenizer.decode

        def probabilities(row: int) -> Probabilities:
            batch = collate(index, np.array([row]), 0, 0)
            frames_b = self.tensor(batch.frames_b)
            encoded = model.encode(self.samples(batch), frames_b, self._arch.padding_frames)
            return self._whisper.language_probabilities(model, *encoded)[0]

        utterances = ((int(row), decode(index.tokens(row).tolist())) for row in rows)
        detected = CorpusLanguages(utterances, lambda sample: list(map(probabilities, sample)))
        model.train()
        log.info(
            f"{len(rows):,} utterances name no language that the model knows. It hears "
            f"{' and '.join(f'`{code}`' for code in detected.codes)} in a sample, and trains on "
            "them as that. To choose, set `text.language`, or give the corpus a `language` column."
        )
        return detected


def _hides(masked_bmt: Tensor | None) -> bool:
    return masked_bmt is not None and bool(masked_bmt.any())
