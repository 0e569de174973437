"""Fine-tuning Whisper, so that it keeps its timestamps and its languages."""

import logging
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor, nn

from voxloom.data.batches import Batch, collate
from voxloom.data.index import Index, Rows
from voxloom.families.huggingface.backend import PublishedTask
from voxloom.families.huggingface.whisper.model import UNKNOWN, WhisperModel
from voxloom.families.language_id import CorpusLanguages, Probabilities
from voxloom.training.task import Term, Watch

if TYPE_CHECKING:
    from voxloom.families.huggingface.whisper.backend import WhisperBackend

log = logging.getLogger(__name__)
NO_TARGET, ANY_TIMESTAMP = -1, -2


class WhisperTask(PublishedTask):
    """Cross-entropy on the language, the text and its end."""

    watch = Watch(term="attention", compares_with_start=True)
    lower_parts = ("encoder",)

    def __init__(self, backend: "WhisperBackend", model: WhisperModel, warmup_steps: int) -> None:
        super().__init__(backend, model, warmup_steps)
        self.model, self._arch, self._steering = model, backend.arch, backend.special_tokens
        self._whisper = backend
        self._detected: CorpusLanguages[int] | None = None

    def terms(self, step: int) -> dict[str, Term]:
        return {"attention": Term("predictions")}

    def counts(self, index: Index, rows: Rows, step: int) -> dict[str, int]:
        return {"predictions": int(index.token_counts[rows].sum()) + len(rows)}

    def blocks(self) -> list[nn.Module]:
        return [*self.model.encoder.layers, *self.model.decoder.layers]

    def losses(self, batch: Batch, step: int) -> dict[str, Tensor]:
        model, special_tokens, masked_bmt = self.model, self._steering, None
        if masks := self.masks(batch, step, len(model.filters_mf)):
            inside_bt = np.arange(masks[0].shape[1]) < batch.frames_b[:, None]
            masked_bmt = self.tensor((masks[0][:, None] | masks[1][..., None]) & inside_bt[:, None])
        frames_b = self.tensor(batch.frames_b)
        encoded = model.encode(self.samples(batch), frames_b, self._arch.padding_frames, masked_bmt)

        inputs_bu, targets_bu = self._sequences(batch)
        tokens_bu = self.tensor(inputs_bu)
        tokens_bu = tokens_bu.where(tokens_bu != UNKNOWN, self._languages(batch, *encoded))
        # The vocabulary is large, so it is scored only where there is a target.
        indices_n = np.flatnonzero(targets_bu != NO_TARGET)
        hidden_nd = model.decode(tokens_bu[:, :-1], *encoded).flatten(0, 1)[self.tensor(indices_n)]
        log_probs_nv, targets_n = model.log_probs(hidden_nd), tokens_bu[:, 1:].flatten()
        scores_n = log_probs_nv.gather(1, targets_n[self.tensor(indices_n), None])[:, 0]
        # A corpus does not say when the speech starts and ends, so any timestamp is right.
        is_timestamp_n = self.tensor(targets_bu.ravel()[indices_n] == ANY_TIMESTAMP)
        timestamp_n = log_probs_nv[:, special_tokens.no_timestamps + 1 :].logsumexp(1)
        return {"attention": -timestamp_n.where(is_timestamp_n, scores_n).sum()}

    def _sequences(self, batch: Batch) -> tuple[Rows, Rows]:
        """(b, u + 1) tokens, and (b, u) target kinds: 0, NO_TARGET or ANY_TIMESTAMP."""
        special_tokens, config = self._steering, self.model.stock.config
        prompt_size, time_zero = len(special_tokens.prompt(0)), special_tokens.no_timestamps + 1
        size = min(prompt_size + batch.tokens_bu.shape[1] + 1, config.max_target_positions)
        tokens_bu = np.full((len(batch.frames_b), size + 1), special_tokens.end)
        targets_bu = np.full((len(batch.frames_b), size), NO_TARGET)
        may_be_timed = self.model.training and time_zero < config.vocab_size
        share = self._arch.timestamps if may_be_timed else 0
        is_timed_b = batch.uniform("timestamps", 1)[:, 0] < share
        for utterance in range(len(batch.names)):
            language, *text = batch.tokens_bu[utterance, : batch.lengths_b[utterance]]
            is_named = language in special_tokens.languages
            row = special_tokens.prompt(language if is_named else UNKNOWN)
            if is_timed_b[utterance]:
                time_end = min(time_zero + batch.frames_b[utterance] // 2, config.vocab_size - 1)
                row += [time_zero, *text, time_end]
            else:
                row += [special_tokens.no_timestamps, *text]
            tokens_bu[utterance, : len(row)] = row
            targets_bu[utterance, prompt_size : len(row)] = 0
            if special_tokens.languages:
                targets_bu[utterance, 0] = 0
            if is_timed_b[utterance]:
                targets_bu[utterance, len(row) - 2] = ANY_TIMESTAMP
        return tokens_bu, targets_bu

    def language_of(self, index: Index, row: int) -> str:
        return self._language_of(index.tokens(row).tolist())

    def _language_of(self, tokens: list[int]) -> str:
        """The language of these tokens, in the form that `CorpusLanguages.of` returns."""
        if tokens[0] in self._steering.languages:
            return self._whisper.tokenizer.symbols[tokens[0]].strip("<|>")
        return self._detected.of(self._whisper.tokenizer.decode(tokens)) if self._detected else ""

    @torch.no_grad()
    def _languages(self, batch: Batch, encoded_bsd: Tensor, bias: Tensor | None) -> Tensor:
        """(b, 1): the token of each utterance's language."""
        whisper, usual_language = self._whisper, self.model.usual_language
        if not self._detected or len(self._detected.codes) < 2:
            return usual_language.clamp(min=self._steering.languages.start)  # new weights have none
        padded = zip(batch.tokens_bu, batch.lengths_b, strict=True)
        rows = (row[:size].tolist() for row, size in padded)
        named = (self._language_of(row).split(",") if row else self._detected.codes for row in rows)
        choices = [[whisper.languages[code] for code in codes] for codes in named]
        tokens = whisper.likeliest_languages(self.model, encoded_bsd, bias, choices)
        return self.tensor(np.array(tokens)[:, None])

    def adapt(self, index: Index) -> None:
        """Settle the language of the utterances that name none, and whether there is only one."""
        model, languages, first = self.model, self._steering.languages, index.first_tokens()
        if not languages:
            return
        is_named = (languages.start <= first) & (first < languages.stop)
        used = set(np.unique(first[is_named]).tolist())
        usual = int(model.only_language)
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
