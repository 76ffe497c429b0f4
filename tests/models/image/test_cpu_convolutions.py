import copy

import pytest
import torch
from torch.profiler import profile

from pixpoint.models.fusion.lifters import PyramidLifter, ViewAttention
from pixpoint.models.image.cpu_convolutions import guard_convolutions
from pixpoint.models.image.encoders import EncoderConfig
from pixpoint.models.image.segmenter import DecoderConfig, Segmenter
from pixpoint.models.precision import FLOAT32, SELECTIVE_BFLOAT16, set_forward_precision


@pytest.mark.parametrize("decoder", ["deeplabv3", "deeplabv3plus", "unet"])
@pytest.mark.parametrize("size", [(128, 640), (512, 512), (160, 224)])
def test_bfloat16_gradients_are_close_to_float32(decoder, size):
    torch.manual_seed(0)
    model = Segmenter(EncoderConfig("resnet10t", (16, 16, 32, 64)), DecoderConfig(decoder, 32, 16, (2, 3, 6)), 3).eval()
    images, actual = torch.randint(0, 256, (2, *size, 3), dtype=torch.uint8), []
    for precision in (FLOAT32, SELECTIVE_BFLOAT16):
        model.zero_grad()
        with set_forward_precision(precision, images.device):
            logits = model(images)
        logits.float().square().mean().backward()
        actual.append({n: p.grad.flatten() for n, p in model.named_parameters() if p.ndim == 4 and p.grad.any()})
    for name, reference in actual[0].items():
        assert (actual[1][name] - reference).norm() < 0.2 * reference.norm(), name


@pytest.mark.parametrize("input_width", [3, 4, 8, 12, 16])
@pytest.mark.parametrize("size", [(16, 16), (33, 47)])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_narrow_strided_shortcuts_agree_with_float64(input_width, size, dtype):
    torch.manual_seed(0)
    layer = torch.nn.Conv2d(input_width, 8, 1, 2).to(dtype)
    reference, actual = copy.deepcopy(layer).double(), []  # oneDNN has no float64
    guard_convolutions(layer)
    images = torch.randn(4, *size, input_width).to(dtype).permute(0, 3, 1, 2)
    for module in (layer, reference):
        output = module(layer_input := images.to(module.weight.dtype).detach().requires_grad_())
        actual.append([output, *torch.autograd.grad(output.square().sum(), [layer_input, module.weight])])
    for value, expected in zip(*actual, strict=True):
        assert (value - expected).norm() < (0.02 if dtype == torch.bfloat16 else 1e-5) * expected.norm()


def test_no_narrow_strided_shortcut_reaches_torch():
    """The buffer overrun is intermittent, so this inspects the profiled calls."""
    widths = 8, 12, 16, 16
    segmenter = Segmenter(EncoderConfig("resnet18", widths), DecoderConfig("unet", 8), 3)
    pyramid = PyramidLifter(EncoderConfig("resnet18", widths), None, ViewAttention, interpolate=False, recompute=False)
    with profile(record_shapes=True) as calls:
        segmenter(torch.zeros(2, 64, 64, 3, dtype=torch.uint8))
        pyramid.encoder(torch.zeros(2, 3, 64, 64))
    pointwise = [e for e in calls.events() if e.name == "aten::convolution" and e.input_shapes[1][2:] == [1, 1]]
    assert {e.input_shapes[1][1] for e in pointwise if e.concrete_inputs[3] != [1, 1]} == {16}
