"""Convolutions along t of (b, t, d) tensors, by the fastest method for the device and shape.

Values and weights are both channels-last, the layout that oneDNN and tensor cores compute in, so
nothing is reordered. i, o: channels in and out; k: kernel.
"""

import torch
from torch import Tensor
from torch.nn import functional as F

from voxloom.ops import winograd
from voxloom.ops.devices import ZEN_5, amd_cpu_family, uses_cpu_methods
from voxloom.ops.linear import linear


def prefers_products() -> bool:
    """Whether this CPU convolves faster by matrix products (Winograd, im2col) than by oneDNN.

    A Zen 5 does not. `benchmarks/cpu_methods.py` measures it.
    """
    return amd_cpu_family() < ZEN_5


def convolve(
    values_bti: Tensor,
    weight_oki: Tensor,
    bias_o: Tensor | None,
    stride: int = 1,
    dilation: int = 1,
    groups: int = 1,
    slope: float | None = None,
) -> Tensor:
    """Padded with zeros, so that t becomes ceil(t / stride). The kernel is odd.

    With `slope`, a leaky ReLU follows.
    """

    def activated(result: Tensor) -> Tensor:
        return result if slope is None else F.leaky_relu_(result, slope)

    (outputs, kernel, _), inputs = weight_oki.shape, values_bti.shape[2]
    if kernel == stride == groups == 1:
        return activated(linear(values_bti, weight_oki.squeeze(1), bias_o))
    if _is_faster_unstrided(kernel, stride, dilation, groups):
        folded = _space_to_depth(values_bti, stride, groups), _space_to_depth(weight_oki, stride)
        return convolve(*folded, bias_o, groups=groups, slope=slope)
    margin = dilation * (kernel - 1) // 2
    if groups == 1 and uses_cpu_methods(values_bti) and prefers_products():
        is_wide = min(inputs, outputs) >= (128 if kernel == 3 else 32)
        if stride == 1 and is_wide and not torch.is_autocast_enabled("cpu"):
            result_bto = winograd.convolve(values_bti, weight_oki, dilation)
            return activated(result_bto if bias_o is None else result_bto + bias_o)
        if kernel <= 5:
            padded_bti, length = F.pad(values_bti, (0, 0, margin, margin)), values_bti.shape[1]
            firsts = range(0, kernel * dilation, dilation)
            taps = [padded_bti[:, first : first + length : stride] for first in firsts]
            return activated(F.linear(torch.cat(taps, 2), weight_oki.flatten(1), bias_o))
    shape = (1, stride), (0, margin), (1, dilation), groups
    image = F.conv2d(_as_image(values_bti), _as_image(weight_oki), bias_o, *shape)
    return _as_sequence(activated(image))  # in place on the view, backward would copy four times


def input_gradient(
    gradient_bto: Tensor, weight_oki: Tensor, length: int, stride: int, dilation: int, groups: int
) -> Tensor:
    """The gradient of `convolve`'s input, of `length` steps, from that of its output."""
    _, kernel, inputs = weight_oki.shape
    if _is_faster_unstrided(kernel, stride, dilation, groups):
        weight_oki, steps = _space_to_depth(weight_oki, stride), gradient_bto.shape[1]
        folded_bti = input_gradient(gradient_bto, weight_oki, steps, 1, 1, groups)
        phases = folded_bti.unflatten(2, (groups, stride, inputs)).transpose(2, 3)
        return phases.reshape(len(phases), steps * stride, -1)[:, :length]
    margin = dilation * (kernel - 1) // 2
    if kernel <= 5 and groups == 1 and uses_cpu_methods(gradient_bto) and prefers_products():
        taps_btki = (gradient_bto @ weight_oki.flatten(1)).unflatten(2, (kernel, inputs))
        padded_bti = taps_btki.new_zeros(len(taps_btki), length + 2 * margin, inputs)
        for tap, tap_bti in enumerate(taps_btki.unbind(2)):
            padded_bti[:, tap * dilation : tap * dilation + length : stride].add_(tap_bti)
        return padded_bti[:, margin : margin + length]
    shape = (1, stride), (0, margin), (0, (length - 1) % stride), groups, (1, dilation)
    image, weight = _as_image(gradient_bto), _as_image(weight_oki)
    return _as_sequence(F.conv_transpose2d(image, weight, None, *shape))


def upsample(values_bti: Tensor, weight_iko: Tensor, bias_o: Tensor, factor: int) -> Tensor:
    """A transposed convolution, trimmed so that t becomes exactly t * factor."""
    spare = weight_iko.shape[1] - factor
    shape = (1, factor), (0, (spare + 1) // 2), (0, spare % 2)
    image, weight = _as_image(values_bti), _as_image(weight_iko)
    return _as_sequence(F.conv_transpose2d(image, weight, bias_o, *shape))


def _is_faster_unstrided(kernel: int, stride: int, dilation: int, groups: int) -> bool:
    """The scale discriminator has groups of 4 channels, and a stride of 4. Tensor cores want
    multiples of 8 channels, and AVX-512 of 16. The padding must be whole strides."""
    return groups > 1 and stride > 1 and dilation == 1 and kernel // 2 % stride == 0


def _space_to_depth(values_btd: Tensor, stride: int, groups: int = 1) -> Tensor:
    """Make each `stride` steps one, with their channels side by side within each group."""
    padded_btd = F.pad(values_btd, (0, 0, 0, -values_btd.shape[1] % stride))
    return (
        padded_btd.unflatten(2, (groups, -1)).unflatten(1, (-1, stride)).transpose(2, 3).flatten(2)
    )


def _as_image(values: Tensor) -> Tensor:
    return values.unsqueeze(1).permute(0, 3, 1, 2)


def _as_sequence(image: Tensor) -> Tensor:
    return image.permute(0, 2, 3, 1).squeeze(1)
