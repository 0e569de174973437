"""Measuring the pitch of speech, and making a pulse train that has a given pitch."""

import math

import torch
from torch import Tensor
from torch.nn import functional as F

LOWEST_HZ, HIGHEST_HZ = 65, 500
WINDOW_SECONDS = 0.031
MAX_APERIODICITY, MIN_LEVEL = 0.35, 0.1  # of a voiced frame; the level is beside the utterance's
OCTAVE_COST = 0.05  # twice a period fits as well as the period
PULSE_SAMPLES = 1.5  # the half-width of a Gaussian that has no aliases


def tracked_pitch(audio_n: Tensor, rate: int, hop: int) -> Tensor:
    """(t,): each hop's pitch in Hz, or 0 where it is unvoiced. It is YIN's (de Cheveigné and
    Kawahara 2002)."""
    width, shortest, longest = round(WINDOW_SECONDS * rate), rate // HIGHEST_HZ, rate // LOWEST_HZ
    size, lags_k = width + longest, torch.arange(1, longest + 1)
    frames_tn = F.pad(audio_n, ((size - hop) // 2, (size - hop + 1) // 2)).unfold(0, size, hop)
    window_tf = torch.fft.rfft(frames_tn[:, :width], 2 * size)
    products_tk = torch.fft.irfft(window_tf.conj() * torch.fft.rfft(frames_tn, 2 * size))[:, lags_k]
    sums_tn = F.pad(frames_tn.square().cumsum(1), (1, 0))
    energies_tk = sums_tn[:, width, None] + sums_tn[:, width + lags_k] - sums_tn[:, lags_k]
    squares_tk = energies_tk - 2 * products_tk
    aperiodicity_tk = squares_tk * lags_k / squares_tk.cumsum(1).clamp(min=1e-9)
    costs_tk = aperiodicity_tk + OCTAVE_COST * lags_k.log2()
    best_t1 = shortest + costs_tk[:, shortest:].argmin(1, keepdim=True)
    is_periodic_t = aperiodicity_tk.gather(1, best_t1)[:, 0] < MAX_APERIODICITY
    is_loud_t = frames_tn.std(1) > MIN_LEVEL * audio_n.std()
    return (is_periodic_t & is_loud_t) * rate / lags_k[best_t1[:, 0]]


def pulse_train(pitch_t: Tensor, rate: int, hop: int) -> Tensor:
    """`hop` samples for each pitch in Hz, which is smoothed over four of them."""
    frames, device = pitch_t.shape[0], pitch_t.device
    near = torch.arange(frames + 1, device=device)[:, None] + torch.arange(-2, 2, device=device)
    edges = pitch_t[near.clamp(0, frames - 1)].mean(1, keepdim=True) / rate
    first_t1, last_t1 = edges.narrow(0, 0, frames), edges.narrow(0, 1, frames)
    steps_th = first_t1 + (last_t1 - first_t1) * torch.arange(hop, device=device) / hop
    # Whole turns are dropped from each hop's sum, or a long utterance would lose precision.
    turns_t1 = steps_th.sum(1, keepdim=True) % 1
    phases_th = (turns_t1.cumsum(0) - turns_t1) % 1 + steps_th.cumsum(1)
    distances_th = (phases_th - phases_th.round()) / steps_th  # from the nearest pulse, in samples
    mean_th = math.sqrt(math.pi) * PULSE_SAMPLES * steps_th
    return ((-(distances_th / PULSE_SAMPLES).square()).exp() - mean_th).flatten()
