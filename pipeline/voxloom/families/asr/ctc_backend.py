"""`model: ctc`: joint CTC and attention training, its searches and its export."""

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from voxloom.audio.fbank import FRAME_SECONDS
from voxloom.audio.samples import Samples
from voxloom.config.base import Settings
from voxloom.families.asr.backend import AsrBackend
from voxloom.families.asr.export import Graph, encoder_graphs
from voxloom.families.asr.heads.ctc import AttentionDecoder, CtcModel
from voxloom.families.asr.search.beam_search import CtcSearch
from voxloom.families.asr.settings import CtcArch, CtcDecode, EncoderArch, StreamingCtcDecode
from voxloom.families.asr.task import RecognitionTask
from voxloom.families.recognizer import Emission
from voxloom.nn.layers import within
from voxloom.ops.ctc import ctc_loss
from voxloom.training.task import Inputs, Term, Watch

MAX_RESCORED = 16


class CtcTask(RecognitionTask):
    """Trains with a weighted sum of the CTC loss and the attention decoder's loss."""

    watch = Watch(term="ctc", blank="all_blank")

    def __init__(
        self, model: CtcModel, arch: CtcArch, shared: EncoderArch, warmup_steps: int
    ) -> None:
        super().__init__(model, model.encoder, shared, warmup_steps)
        self.model, self.arch = model, arch

    def head_terms(self, step: int) -> dict[str, Term]:
        share = self.arch.ctc_weight if self.model.decoder else 1
        attention = {"attention": Term("predictions", 1 - share)} if self.model.decoder else {}
        return {"ctc": Term("tokens", share), **attention, "all_blank": Term("utterances", 0)}

    def head_losses(
        self, given: Inputs, hidden_bsd: Tensor, kept_b: Tensor
    ) -> tuple[dict[str, Tensor], Tensor]:
        log_probs_bsv = self.model.log_probs(hidden_bsd)
        tokens_bu, lengths_b = given.tokens_bu, given.lengths_b
        terms_b = {"ctc": ctc_loss(log_probs_bsv, tokens_bu, kept_b, lengths_b, given.for_graph)}
        if decoder := self.model.decoder:
            smoothing = self.arch.label_smoothing
            terms_b["attention"] = decoder.loss(hidden_bsd, kept_b, tokens_bu, lengths_b, smoothing)
        emits_bs = (log_probs_bsv.argmax(-1) > 0) & within(kept_b, hidden_bsd.shape[1])
        return terms_b | {"all_blank": ~emits_bs.any(1)}, log_probs_bsv


class CtcBackend(AsrBackend[CtcArch]):
    """Builds, trains, decodes and exports a CTC model with any encoder."""

    def build(self) -> CtcModel:
        encoder, vocabulary = self.build_encoder(), len(self.spec.tokenizer)
        layers, dropout = self.arch.decoder_layers, self.encoder_arch.dropout
        sizes = encoder.width, encoder.heads, encoder.feed_forward
        decoder = AttentionDecoder(vocabulary, layers, *sizes, dropout) if layers else None
        return CtcModel(encoder, decoder, vocabulary)

    def task(self, stage: str, warmup_steps: int) -> CtcTask:
        return CtcTask(self.build(), self.arch, self.encoder_arch, warmup_steps)

    def tables(self) -> dict[str, list[str]]:
        if not self.arch.decoder_layers:
            return self.token_tables(["ctc"])
        return self.token_tables(["ctc", "decoder.head"], "decoder.embedding")

    @property
    def ctc_seconds(self) -> float:  # type: ignore[override]
        return self.subsampling * FRAME_SECONDS

    def log_probs(self, model: CtcModel, samples: Samples) -> Tensor:
        return model.log_probs(self.encode(model, samples))

    def start_search(self, model: CtcModel, size: int, settings: Settings) -> CtcSearch:
        return CtcSearch(size, self.plan(settings), model.log_probs)

    def search(
        self,
        model: CtcModel,
        hidden_bsd: Tensor,
        kept_b: Tensor,
        settings: CtcDecode | StreamingCtcDecode,
    ) -> list[list[Emission]]:
        decoder = model.decoder if self.arch.ctc_weight < 1 else None
        if not (decoder and isinstance(settings, CtcDecode) and settings.method == "rescore"):
            return super().search(model, hidden_bsd, kept_b, settings)
        (size, frames, _), kept = hidden_bsd.shape, kept_b.tolist()
        search = CtcSearch(size, self.plan(settings), model.log_probs, tentative=frames)
        search.advance(hidden_bsd, kept)
        return [
            _rescored(decoder, hidden_bsd[row, : kept[row]], search.texts(row), settings.ctc_weight)
            for row in range(size)
        ]

    def graphs(self, model: CtcModel) -> list[Graph]:
        return encoder_graphs(model.encoder, model.log_probs, self.streams, is_ctc=True)


def _rescored(
    decoder: AttentionDecoder,
    hidden_sd: Tensor,
    hypotheses: list[tuple[list[Emission], float]],
    weight: float,
) -> list[Emission]:
    """The hypothesis with the best weighted sum of its search and attention decoder scores."""
    hypotheses = sorted(hypotheses, key=lambda scored: -scored[1])[:MAX_RESCORED]
    device, size = hidden_sd.device, len(hypotheses)
    texts = [[emission.token for emission in text] for text, _ in hypotheses]
    tokens = [torch.tensor(text, dtype=torch.long) for text in texts]
    attention_n = -decoder.loss(
        hidden_sd.expand(size, -1, -1),
        torch.full((size,), len(hidden_sd), device=device),
        pad_sequence(tokens, batch_first=True).to(device),
        torch.tensor([len(text) for text in tokens], device=device),
    )
    ctc_n = attention_n.new_tensor([score for _, score in hypotheses])
    return hypotheses[int((weight * ctc_n + (1 - weight) * attention_n).argmax())][0]
