"""Fitting a voice's postfilter, and the equalizer before it, to its speakers' recordings."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from operator import attrgetter
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F
from torch.nn.utils.rnn import pad_sequence

from voxloom.families.synthesizer import Request
from voxloom.families.vits.equalizer import all_loud_frames, fitted_taps, posterior_gains
from voxloom.families.vits.family import VitsArch, VitsDecode
from voxloom.families.vits.model import Vits
from voxloom.families.vits.pitch import tracked_pitch
from voxloom.families.vits.postfilter import Postfilter
from voxloom.families.vits.speaking import request_tensors, spoken
from voxloom.families.vocoder.spectra import scaled
from voxloom.nn.layers import within

TYPICAL = VitsDecode(noise=0.4, duration_noise=0.3)
BATCH_FRAMES, EPOCHS, STEPS = 1600, 10, (100, 2500)
RATE, WARMUP_STEPS, WEIGHT_DECAY = 2e-3, 30, 0.05
VOICING_WEIGHT = 0.05
MAX_SEMITONES, MIN_PITCH_RANGE = 3.0, 0.5  # between the medians, and of the interquartile range
MIN_PITCH_RANGE_OF_BLEND = 1 / 3  # its decoder sounds better than pulses, even if rather flat


class Recording(NamedTuple):
    """An utterance of train."""

    request: Request
    samples_n: Tensor
    rate: int


class Example(NamedTuple):
    """A recording's log-mel spectra and pitch, and those of the voice as it keeps the same time."""

    speaker: int
    tokens_u: Tensor
    frames_u: Tensor
    made_tm: Tensor
    real_tm: Tensor
    made_pitch_t: Tensor  # in Hz, or 0
    real_pitch_t: Tensor


@torch.no_grad()
def fit_equalizer(
    model: Vits, arch: VitsArch, speaker: int, recordings: Sequence[Recording]
) -> Tensor:
    """It returns the gains for the posterior encoder's input, as `PriorTask` has them."""
    made = [torch.tensor(spoken(model, one.request, speaker, TYPICAL)) for one in recordings]
    real, spectra = [one.samples_n for one in recordings], model.spectra
    if model.equalizer:
        model.equalizer.taps[speaker] = fitted_taps(made, real, spectra)
    if arch.train_decoder:
        return torch.ones(spectra.bins)
    return posterior_gains(all_loud_frames(made, spectra), all_loud_frames(real, spectra), spectra)


@torch.no_grad()
def example_of(
    model: Vits, arch: VitsArch, speaker: int, recording: Recording, gains_f: Tensor
) -> Example | None:
    """None if the recording is silent, or too short for its text."""
    spectra, (tokens_u, key) = model.spectra, request_tensors(model, recording.request)
    frames = len(recording.samples_n) // (spectra.hop * arch.subframes)
    real_n = recording.samples_n[: frames * spectra.hop * arch.subframes]
    if frames < len(tokens_u) or not real_n.any():
        return None
    heard_btf = (spectra(real_n[None]) * gains_f).reshape(1, frames, -1)
    heard_btf = scaled(heard_btf.log()) if arch.log_spectra else heard_btf
    lengths_1, frames_1, speaker_1 = torch.tensor([[len(tokens_u)], [frames], [speaker]])
    encoded = model(tokens_u[None], lengths_1, heard_btf, frames_1, speaker_1, key.view(1), False)
    frames_u = encoded.path_bt[0].bincount()
    made_n = model.decoded(encoded.prior_bud, frames_u, speaker, key, TYPICAL.noise)
    real_n = real_n * (made_n.std() / real_n.std())  # the voice keeps its loudness
    made_tm, real_tm = spectra.log_mel(spectra(torch.stack([made_n, real_n])))
    pitches = (tracked_pitch(audio_n, recording.rate, spectra.hop) for audio_n in (made_n, real_n))
    return Example(speaker, tokens_u, arch.subframes * frames_u, made_tm, real_tm, *pitches)


def misses_pitch(examples: Sequence[Example], is_blend: bool) -> bool:
    """Whether the voice is too high or low for this speaker, or too monotonous. If not, the
    decoder's voicing sounds more natural than the postfilter's pulses."""
    made_t = torch.cat([example.made_pitch_t for example in examples])
    real_t = torch.cat([example.real_pitch_t for example in examples])
    if not (made_t.any() and real_t.any()):
        return bool(real_t.any())
    made_3, real_3 = (
        12 * pitch_t[pitch_t > 0].log2().quantile(torch.tensor([0.25, 0.5, 0.75]))
        for pitch_t in (made_t, real_t)
    )
    least = MIN_PITCH_RANGE_OF_BLEND if is_blend else MIN_PITCH_RANGE
    is_flat = made_3[2] - made_3[0] < least * (real_3[2] - real_3[0])
    return bool(is_flat or (made_3[1] - real_3[1]).abs() > MAX_SEMITONES)


def fit_postfilter(
    postfilter: Postfilter, examples: Sequence[Example], has_tones: bool, is_blend: bool = False
) -> None:
    """The examples come speaker by speaker. A held decoder loses tones, in any range of pitch."""
    for speaker, own in groupby(examples, attrgetter("speaker")):
        postfilter.is_fitted[speaker] = 1
        postfilter.sets_pitch[speaker] = has_tones or misses_pitch(list(own), is_blend)
    frames = sum(len(example.real_tm) for example in examples)
    steps = int(np.clip(EPOCHS * frames / BATCH_FRAMES, *STEPS))
    weights = postfilter.train().parameters()
    optimizer = torch.optim.AdamW(weights, RATE, (0.9, 0.98), weight_decay=WEIGHT_DECAY, fused=True)
    schedule = torch.optim.lr_scheduler.LambdaLR(
        optimizer, lambda step: min((step + 1) / WARMUP_STEPS, 1 - step / steps)
    )
    for _, batch in zip(range(steps), _batches(examples), strict=False):
        with torch.enable_grad():
            postfilter_loss(postfilter, batch).backward()
        for network in postfilter.envelope, postfilter.pitch:
            torch.nn.utils.clip_grad_norm_(network.parameters(), 1)
        optimizer.step()
        optimizer.zero_grad()
        schedule.step()
    postfilter.eval()


def postfilter_loss(postfilter: Postfilter, batch: Sequence[Example]) -> Tensor:
    """A mean over frames of absolute errors, which a wrong transcript or octave moves little."""
    speakers, *columns = zip(*batch, strict=True)
    padded = (pad_sequence(list(rows), batch_first=True) for rows in columns)
    tokens_bu, frames_bu, made_btm, real_btm, _, pitch_bt = padded
    predicted = postfilter.predict(made_btm, tokens_bu, frames_bu, torch.tensor(speakers))
    envelope_bt = (predicted.envelope_btm - real_btm @ postfilter.to_envelope_mm).abs().mean(2)
    is_voiced_bt = (pitch_bt > 0).float()
    log_pitch_bt = (predicted.log_pitch_bt - pitch_bt.clamp(min=1).log()).abs() * is_voiced_bt
    voicing_bt = F.binary_cross_entropy_with_logits(
        predicted.voicing_bt, is_voiced_bt, reduction="none"
    )
    losses_bt = envelope_bt + log_pitch_bt + VOICING_WEIGHT * voicing_bt
    return losses_bt[within(frames_bu.sum(1), made_btm.shape[1])].mean()


def _batches(examples: Sequence[Example]) -> Iterator[list[Example]]:
    """Epoch after epoch, of examples that are about as long."""
    rng, lengths = np.random.default_rng(0), np.array([len(e.real_tm) for e in examples])
    while True:
        order = np.argsort(lengths * rng.uniform(0.9, 1.1, len(lengths)))
        numbers = (lengths[order].cumsum() - 1) // BATCH_FRAMES
        for number in rng.permutation(np.unique(numbers)):
            yield [examples[row] for row in order[numbers == number]]
