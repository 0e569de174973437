"""The methods that only some processors use, each forced on and held against torch's own."""

import pytest
import torch
from torch.nn import functional as F

from voxloom.ops import convolution, devices, linear

STRIDED_GROUPS = [
    (41, 4, 1, 8),
    (5, 2, 1, 4),
    (5, 3, 1, 4),
    (9, 4, 2, 8),
]  # the first two are folded


@pytest.mark.parametrize(
    ("vendor", "family", "products", "onednn"),
    [
        ("GenuineIntel", 6, True, False),
        ("AuthenticAMD", 25, True, False),
        ("AuthenticAMD", 26, False, True),
    ],
)
def test_each_processor_gets_its_methods(vendor, family, products, onednn, tmp_path, monkeypatch):
    about = tmp_path / "cpuinfo"
    about.write_text(f"processor\t: 0\nvendor_id\t: {vendor}\ncpu family\t: {family}\n")
    monkeypatch.setattr(devices, "CPU_INFO", about)
    for module in convolution, linear:  # past the cache
        monkeypatch.setattr(module, "amd_cpu_family", devices.amd_cpu_family.__wrapped__)
    assert convolution.prefers_products() == products
    assert linear.prefers_onednn() == (onednn and torch.backends.mkldnn.is_available())


@pytest.mark.parametrize("products", [False, True])
@pytest.mark.parametrize(
    ("kernel", "stride", "dilation", "groups"),
    [(3, 1, 9, 1), (5, 1, 1, 1), (5, 3, 2, 1), (7, 1, 3, 1), (5, 1, 1, 32), *STRIDED_GROUPS],
)
def test_convolutions_equal_torchs(products, kernel, stride, dilation, groups, monkeypatch):
    monkeypatch.setattr(convolution, "prefers_products", lambda: products)
    values = torch.randn(2, 50, 32, dtype=torch.double, requires_grad=True)
    weight, bias = torch.randn(32, kernel, 32 // groups).double(), torch.randn(32).double()
    trained = values, weight.requires_grad_()
    margin, options = dilation * (kernel // 2), (stride, dilation, groups)
    wanted = F.conv1d(values.mT, weight.mT, bias, stride, margin, dilation, groups).mT
    found, errors = convolution.convolve(values, weight, bias, *options), torch.randn_like(wanted)
    gradients = torch.autograd.grad(wanted, trained, errors)
    torch.testing.assert_close(found, wanted)
    torch.testing.assert_close(torch.autograd.grad(found, trained, errors), gradients)
    torch.testing.assert_close(
        convolution.input_gradient(errors, weight, 50, *options), gradients[0]
    )


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="needs oneDNN")
@pytest.mark.parametrize("needs", [(True, True, True), (True, False, False), (False, True, True)])
def test_the_onednn_linear_layer_equals_torchs(needs, monkeypatch):
    monkeypatch.setattr(linear, "prefers_onednn", lambda: True)
    shapes = zip([(3, 7, 256), (128, 256), (128,)], needs, strict=True)
    inputs = [torch.randn(shape, requires_grad=need) for shape, need in shapes]
    trained, errors = [part for part in inputs if part.requires_grad], torch.randn(3, 7, 128)
    ours, theirs = linear.linear(*inputs), F.linear(*inputs)
    assert ours.grad_fn.next_functions[0][0].name() == "_LinearBackward"
    found, wanted = ((y, *torch.autograd.grad(y, trained, errors)) for y in (ours, theirs))
    torch.testing.assert_close(found, wanted, atol=1e-3, rtol=1e-4)
