import copy

import pytest
import torch

from graphdet.engine import MergedGroupsConstructor, MuonAdamW, WarmupDecayLR
from graphdet.models.layers import to_channels_last
from helpers import build_tiny_detector


def run_schedule(steps, state=None, **options):
    optimizer = torch.optim.SGD([torch.zeros(1, requires_grad=True)], lr=1)
    schedule, learning_rates = WarmupDecayLR(optimizer, **options), []
    if state:
        schedule.load_state_dict(state)
    for _ in range(steps):
        learning_rates.append(optimizer.param_groups[0]["lr"])
        optimizer.step()
        schedule.step()
    return learning_rates, schedule.state_dict()


def test_the_schedule_warms_up_and_decays():
    assert run_schedule(6, end=6, warmup=1 / 3)[0] == pytest.approx([0.5, 1, 1, 0.75, 0.5, 0.25])
    assert run_schedule(3, end=3, warmup=0, cosine=True)[0] == pytest.approx([1, 0.75, 0.25])


def test_a_finished_schedule_resumed_with_more_epochs_continues():
    assert run_schedule(4, run_schedule(4, end=4)[1], end=8)[0] == pytest.approx(run_schedule(8, end=8)[0][4:])


def test_parameter_groups_are_merged():
    model = build_tiny_detector(2)
    wrapper = dict(type="OptimWrapper", optimizer=dict(type="AdamW", lr=1.0))
    groups = MergedGroupsConstructor(wrapper, dict(custom_keys=dict(backbone=dict(lr_mult=0.1))))(
        model
    ).optimizer.param_groups
    by_rate = {group["lr"]: set(group["params"]) for group in groups}
    assert len(groups) == 2
    assert by_rate[0.1] == set(model.backbone.parameters())
    assert by_rate[0.1] | by_rate[1] == set(model.parameters())


@pytest.mark.skipif(not hasattr(torch.optim, "Muon"), reason="needs PyTorch's Muon to compare with")
@pytest.mark.parametrize("shape", [(16, 40), (40, 16), (16, 4, 3, 3)])
def test_muon_agrees_with_pytorchs_optimizers(shape):
    actual = [torch.zeros(shape, requires_grad=True), torch.zeros(5, requires_grad=True)]
    expected = [torch.zeros(shape).flatten(1).requires_grad_(), torch.zeros(5, requires_grad=True)]
    options = dict(lr=0.1, weight_decay=0.1)
    optimizers = [
        MuonAdamW(actual, **options),
        torch.optim.Muon(expected[:1], adjust_lr_fn="match_rms_adamw", **options),
        torch.optim.AdamW(expected[1:], **options),
    ]
    for _ in range(3):
        for weight, reference in zip(actual, expected):
            reference.grad = torch.randn_like(reference)
            weight.grad = reference.grad.view_as(weight).clone()
        for optimizer in optimizers:
            optimizer.step()
    assert (actual[0].flatten(1) - expected[0]).norm() < 0.03 * expected[0].norm()
    torch.testing.assert_close(actual[1], expected[1])


@pytest.mark.parametrize("is_clipped", [False, True])
def test_under_a_grad_scaler_muon_skips_an_overflow_and_sees_unscaled_gradients(is_clipped):
    gradients = [torch.randn(16, 16) for _ in range(3)]
    gradients[1][3, 4] = torch.inf

    def train(gradients, scaler):
        weight = torch.nn.Parameter(torch.zeros(16, 16))
        optimizer = MuonAdamW([weight], lr=0.1, fused=True)
        for gradient in gradients:
            optimizer.zero_grad()
            scaler.scale((weight * gradient).sum()).backward()
            if is_clipped:
                scaler.unscale_(optimizer)
            scaler.step(optimizer)
            scaler.update()
        return weight

    unscaled = train(gradients[::2], torch.amp.GradScaler("cpu", enabled=False))
    torch.testing.assert_close(train(gradients, torch.amp.GradScaler("cpu")), unscaled)


@pytest.mark.parametrize("saved_channels_last", [False, True])
def test_fused_moments_stay_aligned_when_the_layout_changes(saved_channels_last):
    """A kernel is channels-last on a GPU, and not on a CPU. This one is too thin for Muon."""
    gradients = torch.randn(2, 4, 3, 5, 5)

    def make_optimizer(values, channels_last):
        weight = torch.nn.Parameter(to_channels_last(values) if channels_last else values.contiguous().clone())
        return weight, MuonAdamW([weight], lr=0.1, fused=True)

    def take_step(weight, optimizer, gradient):
        optimizer.zero_grad()
        (weight * gradient).sum().backward()
        optimizer.step()

    weight, optimizer = make_optimizer(torch.zeros(4, 3, 5, 5), saved_channels_last)
    take_step(weight, optimizer, gradients[0])
    moved, resumed = make_optimizer(weight.detach(), not saved_channels_last)
    resumed.load_state_dict(copy.deepcopy(optimizer.state_dict()))
    take_step(weight, optimizer, gradients[1])
    take_step(moved, resumed, gradients[1])
    torch.testing.assert_close(moved, weight)
