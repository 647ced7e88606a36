"""The Muon optimizer, which converges faster than AdamW in trainings of a few thousand steps."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any, override

import torch
from torch import Tensor

from graphdet.engine.optimization import match_state_layout
from graphdet.ops.precision import has_fast_bfloat16
from graphdet.registry import OPTIMIZERS

_MIN_MATRIX_SIZE = 12  # thinner matrices are input and output layers, whose rows should differ in norm
_ADAMW_RMS = 0.2  # of a typical AdamW update, so that one learning rate serves both
# Each Newton-Schulz step maps a singular value s to a s + b s^3 + c s^5, with Jordan et al.'s a, b and c.
_LINEAR, _CUBIC, _QUINTIC = 3.4445, -4.775, 2.0315
_NEWTON_SCHULZ_STEPS = 5


@OPTIMIZERS.register_module()
class MuonAdamW(torch.optim.AdamW):
    """Muon (Jordan et al., 2024) for matrices and convolution kernels, and AdamW for all else.

    `torch.optim.Muon` takes neither kernels nor vectors, and MMEngine drives one optimizer.

    Args:
        params: The parameters or parameter groups.
        momentum: The momentum of Muon's update.
        **options: AdamW's arguments. Its learning rate and weight decay also apply to Muon.
    """

    def __init__(self, params: Iterable, momentum: float = 0.95, **options: Any) -> None:
        super().__init__(params, **options)
        self.momentum = momentum
        # Fused AdamW tells a GradScaler that it unscales gradients and skips overflows itself. Muon's part does
        # neither, so the scaler must.
        self._step_supports_amp_scaling = False
        self.register_load_state_dict_post_hook(match_state_layout)

    @override
    @torch.no_grad()
    def step(self, closure: Callable | None = None) -> Any:
        with torch.enable_grad():
            loss = None if closure is None else closure()
        gradients: dict[Tensor, Tensor | None] = {}
        for group in self.param_groups:
            for weights in _group_matrices_by_shape(group["params"]):
                self._apply_muon_step(weights, group["lr"], group["weight_decay"])
                gradients |= {weight: weight.grad for weight in weights}
        # AdamW skips the weights that have no gradient.
        for weight in gradients:
            weight.grad = None
        super().step()
        for weight, gradient in gradients.items():
            weight.grad = gradient
        return loss

    def _apply_muon_step(self, weights: list[Tensor], learning_rate: float, weight_decay: float) -> None:
        """Take Muon's step for weights of one shape, which are orthogonalized as one batch."""
        directions = []
        for weight in weights:
            state = self.state[weight]
            if not state:  # AdamW's `load_state_dict` expects a step count in every state
                state.update(velocity=torch.zeros_like(weight), step=torch.zeros(()))
            assert weight.grad is not None
            velocity = state["velocity"].lerp_(weight.grad, 1 - self.momentum)
            nesterov = weight.grad.lerp(velocity, self.momentum)
            directions.append(nesterov.flatten(1))
        updates = orthogonalize(torch.stack(directions))
        step_size = learning_rate * _ADAMW_RMS * max(updates.shape[1:]) ** 0.5
        for weight, update in zip(weights, updates):
            weight.mul_(1 - learning_rate * weight_decay)
            weight.sub_(update.reshape(weight.shape), alpha=step_size)


def _group_matrices_by_shape(weights: Iterable[Tensor]) -> Iterable[list[Tensor]]:
    """Return the weights that Muon updates and that have a gradient, grouped by shape."""
    by_shape = defaultdict(list)
    for weight in weights:
        is_matrix = weight.ndim > 1 and min(len(weight), weight[0].numel()) >= _MIN_MATRIX_SIZE
        if is_matrix and weight.grad is not None:
            by_shape[weight.shape].append(weight)
    return by_shape.values()


def orthogonalize(matrices: Tensor) -> Tensor:
    """Move the singular values of (K, rows, columns) matrices to about one, by Newton-Schulz steps."""
    if matrices.shape[1] > matrices.shape[2]:  # the Gram matrix should be the smaller one
        return orthogonalize(matrices.mT).mT.contiguous()
    estimate = matrices / matrices.norm(dim=(1, 2), keepdim=True).clamp(min=1e-12)
    if has_fast_bfloat16(estimate.device.type):
        estimate = estimate.bfloat16()
    for _ in range(_NEWTON_SCHULZ_STEPS):
        gram = estimate @ estimate.mT
        higher_terms = torch.baddbmm(gram, gram, gram, beta=_CUBIC, alpha=_QUINTIC)
        estimate = torch.baddbmm(estimate, higher_terms, estimate, beta=_LINEAR)
    return estimate.to(matrices.dtype)
