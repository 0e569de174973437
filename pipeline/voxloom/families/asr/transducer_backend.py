"""`model: transducer`: training with the pruned loss, its searches and its export."""

from functools import partial

import torch
from torch import Tensor

from voxloom.config.train import Train
from voxloom.data.batches import Batch
from voxloom.families.asr.backend import AsrBackend
from voxloom.families.asr.export import BATCH, Graph, encoder_graphs
from voxloom.families.asr.heads.transducer import NOTHING, TransducerModel
from voxloom.families.asr.search.beam_search import Search, TransducerSearch
from voxloom.families.asr.settings import EncoderArch, TransducerArch, TransducerDecode
from voxloom.families.asr.task import RecognitionTask
from voxloom.ops.ctc import ctc_loss
from voxloom.ops.devices import at_least_fp32
from voxloom.ops.rnnt import bands, pruned_rnnt_loss
from voxloom.training.job import TrainingJob
from voxloom.training.task import Inputs, Term, Watch

SMALL_BATCH = 1 / 3  # a batch below this share of the preset's gets a warning
RATE_CUT = 1.4  # the warning advises a learning rate this much lower (k2-fsa/icefall#342)


def phase_in_steps(arch: TransducerArch, warmup_steps: int) -> int:
    return max(1, warmup_steps) if arch.phase_in_steps == "auto" else arch.phase_in_steps


class TransducerTask(RecognitionTask):
    """Trains with the simple and the pruned RNN-T loss, and optionally with CTC."""

    def __init__(
        self, model: TransducerModel, arch: TransducerArch, shared: EncoderArch, warmup_steps: int
    ) -> None:
        super().__init__(model, model.encoder, shared, warmup_steps)
        self.model, self.arch = model, arch
        self._phase_in = phase_in_steps(arch, warmup_steps)
        self.watch = Watch(
            term="simple",
            blank="all_blank",
            advice="The band is drawn from the simple loss, so while that stalls the pruned term "
            f"misleads: phase it in more slowly (`arch.phase_in_steps: {2 * self._phase_in}`).",
        )

    def head_terms(self, step: int) -> dict[str, Term]:
        done = min(1, step / self._phase_in)
        return {
            "simple": Term("tokens", 1 + done * (self.arch.simple_weight - 1)),
            "pruned": Term("tokens", 0.1 + 0.9 * done),
            "all_blank": Term("utterances", 0),
        } | ({"ctc": Term("tokens", self.arch.ctc_weight)} if self.arch.ctc_weight else {})

    def head_inputs(self, batch: Batch) -> dict[str, object]:
        arch, masked_bu = self.arch, None
        if self.model.training and arch.context_dropout:
            masked_bu = (
                batch.uniform("context", batch.tokens_bu.shape[1] + 1) < arch.context_dropout
            )
        widest = int(bands(*self.host_lengths(batch), arch.band).max())
        return {"masked_bu": masked_bu, "widest": widest}

    def head_losses(
        self, given: Inputs, hidden_bsd: Tensor, kept_b: Tensor
    ) -> tuple[dict[str, Tensor], Tensor | None]:
        model, arch, tokens_bu = self.model, self.arch, given.tokens_bu
        contexts_buc = model.predictor.contexts(tokens_bu)
        if given.masked_bu is not None:
            contexts_buc = contexts_buc.masked_fill(given.masked_bu[..., None], NOTHING)
        text_bud = model.predictor(contexts_buc)
        joiner, lengths = model.joiner, (kept_b, given.lengths_b)
        simple_b, pruned_b, emits_b = pruned_rnnt_loss(
            model.simple_audio(hidden_bsd),
            model.simple_text(text_bud),
            partial(joiner.in_band, joiner.from_audio(hidden_bsd), joiner.from_text(text_bud)),
            tokens_bu,
            *lengths,
            arch.band,
            arch.lm_smoothing,
            arch.acoustic_smoothing,
            arch.one_token,
            given.widest,
        )
        terms_b = {"simple": simple_b, "pruned": pruned_b, "all_blank": ~emits_b}
        if not model.ctc:
            return terms_b, None
        log_probs_bsv = at_least_fp32(model.ctc(hidden_bsd)).log_softmax(-1)
        ctc_b = ctc_loss(log_probs_bsv, tokens_bu, *lengths, given.for_graph)
        return terms_b | {"ctc": ctc_b}, log_probs_bsv


class TransducerBackend(AsrBackend[TransducerArch]):
    """Builds, trains, decodes and exports a transducer with any encoder."""

    def build(self) -> TransducerModel:
        return TransducerModel(
            self.build_encoder(),
            len(self.spec.tokenizer),
            self.arch.context,
            self.arch.joiner_width,
            self.encoder_arch.dropout,
            with_ctc=self.arch.ctc_weight > 0,
        )

    def task(self, stage: str, warmup_steps: int) -> TransducerTask:
        return TransducerTask(self.build(), self.arch, self.encoder_arch, warmup_steps)

    def tables(self) -> dict[str, list[str]]:
        ctc = ["ctc"] if self.arch.ctc_weight else []
        outputs = ["joiner.output", "simple_audio", "simple_text", *ctc]
        return self.token_tables(outputs, "predictor.embedding")

    def warnings(self, job: TrainingJob) -> list[str]:
        settings, wanted = job.settings, job.preset.budget.batch_seconds
        if settings.batch_seconds == "auto" or settings.batch_seconds > SMALL_BATCH * wanted:
            return []
        usual = Train(**job.preset.settings["train"])
        rate = float((usual if usual.optimizer == settings.optimizer else settings).lr) / RATE_CUT
        steps = 2 * max(1, job.warmup_steps)
        if job.peak_rate < 1.05 * rate and phase_in_steps(self.arch, job.warmup_steps) >= steps:
            return []
        return [
            f"`batch_seconds` is {settings.batch_seconds:g}, far below this size's {wanted:g}, "
            "and transducers often fail to converge on small batches. A large batch fits a small "
            "GPU too, because it is split into micro-batches. To keep this batch, set "
            f"`train.lr: {rate:.2g}` and `arch.phase_in_steps: {steps}`."
        ]

    def start_search(self, model: TransducerModel, size: int, settings: TransducerDecode) -> Search:
        return TransducerSearch(size, self.plan(settings), model)

    graph_names = ("encoder", "decoder", "joiner")

    def graphs(self, model: TransducerModel) -> list[Graph]:
        encoders = encoder_graphs(model.encoder, model.joiner.from_audio, self.streams, False)
        start, head = model.predictor.start, model.joiner.output
        contexts = {"y": torch.tensor([start] * BATCH)}
        sizes: dict[str, object] = {"vocab_size": head.out_features, "context_size": len(start)}
        sides = {
            key: torch.zeros(BATCH, head.in_features) for key in ("encoder_out", "decoder_out")
        }
        return [
            *encoders,
            Graph("decoder", model.predict, contexts, ["decoder_out"], sizes),
            Graph("joiner", model.joiner, sides, ["logit"]),
        ]
