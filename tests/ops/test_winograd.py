from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch.nn import functional as F

from graphdet.models.backbones.resnet import ResidualBlock
from graphdet.models.layers import conv_block
from graphdet.ops import winograd

# batch, input channels, output channels, shape; the sizes lie beside multiples of a tile and of a group of tiles
CASES = {
    "one cell": (1, 16, 16, (1, 1)),
    "partial tiles": (2, 32, 48, (13, 22)),
    "one whole group": (1, 48, 16, (12, 16)),
    "one row": (3, 16, 32, (1, 51)),
    "one slice": (2, 16, 16, (1, 5, 7)),
    "volume": (2, 32, 16, (5, 17, 14)),
}


def make_operands(case):
    batch, in_channels, out_channels, shape = CASES[case]
    torch.manual_seed(0)
    weight = torch.randn(out_channels, in_channels, *[3] * len(shape)) / in_channels
    features = torch.randn(batch, in_channels, *shape)
    return features, weight, torch.randn(out_channels), torch.randn(batch, out_channels, *shape)


def convolve_in_float64(features, weight, bias, residual=None):
    convolve = F.conv2d if features.ndim == 4 else F.conv3d
    output = convolve(features.double(), weight.double(), bias.double(), padding=1)
    return (output if residual is None else output + residual).relu().float()


@pytest.fixture
def set_thread_count():
    previous_count = torch.get_num_threads()
    yield torch.set_num_threads
    torch.set_num_threads(previous_count)


@pytest.mark.parametrize("operand_count", [3, 4])
@pytest.mark.parametrize("case", CASES)
def test_the_output_matches_a_direct_convolution(case, operand_count):
    operands = make_operands(case)[:operand_count]
    actual = winograd.convolve_with_relu(*operands)
    torch.testing.assert_close(actual, convolve_in_float64(*operands), atol=1e-4, rtol=0)


def test_the_output_is_the_same_for_any_thread_count_and_for_concurrent_callers(set_thread_count):
    operands = make_operands("volume")
    set_thread_count(1)
    expected = winograd.convolve_with_relu(*operands)
    set_thread_count(3)
    with ThreadPoolExecutor(2) as pool:
        outputs = list(pool.map(lambda _: winograd.convolve_with_relu(*operands), range(8)))
    assert all(torch.equal(output, expected) for output in outputs)


@pytest.mark.parametrize(
    ("make_module", "expected_calls"),
    [
        (lambda: conv_block(2, 16, 32, 3), 1),
        (lambda: conv_block(2, 16, 32, 3, stride=2), 0),
        (lambda: conv_block(2, 16, 32, 3, dilation=2), 0),
        (lambda: conv_block(2, 16, 32, 3, groups=2), 0),
        (lambda: conv_block(2, 16, 32, 3, padding_mode="reflect"), 0),
        (lambda: conv_block(2, 16, 20, 3), 0),
        (lambda: ResidualBlock(2, 16, 32, 1, False, False, None), 2),
        (lambda: ResidualBlock(2, 16, 16, 1, False, False, 4), 1),
    ],
)
def test_inference_matches_the_eval_mode_with_gradients(make_module, expected_calls, monkeypatch):
    monkeypatch.setattr(winograd, "_HAS_VECTOR_FMA", True)
    calls = []
    convolve = winograd.convolve_with_relu
    monkeypatch.setattr(winograd, "convolve_with_relu", lambda *operands: calls.append(1) or convolve(*operands))
    torch.manual_seed(0)
    module, features = make_module(), torch.randn(2, 16, 30, 31)
    module(features + 1)  # updates the statistics of the norms
    expected = module.eval()(features).detach()
    with torch.inference_mode():
        torch.testing.assert_close(module(features), expected, atol=2e-4, rtol=0)
    assert len(calls) == expected_calls
