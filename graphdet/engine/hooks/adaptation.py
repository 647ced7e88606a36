"""Hooks for `DomainAdaptation`."""

import math
from typing import Any, override

import torch
from mmengine.hooks import Hook
from torch import Tensor

from graphdet.errors import InputError
from graphdet.registry import HOOKS

_STEEPNESS = 10  # of alpha's schedule, from Ganin and Lempitsky (2015)


@HOOKS.register_module()
class AlphaScheduleHook(Hook):
    """Raises the strength of the gradient reversal as 2 / (1 + exp(-10 p)) - 1.

    The progress p depends only on the step index, so a resumed run continues the schedule.

    Args:
        maximum: The limit that the strength approaches.
    """

    def __init__(self, maximum: float = 1.0) -> None:
        self.maximum = maximum

    @override
    def before_train(self, runner: Any) -> None:
        if runner.train_dataloader.batch_size == 1:
            raise InputError("train_dataloader.batch_size must be >= 2, so that a batch holds both domains; got 1.")

    @override
    def before_train_iter(self, runner: Any, batch_idx: int, data_batch: Any = None) -> None:
        progress = runner.iter / runner.max_iters
        alpha = self.maximum * (2 / (1 + math.exp(-_STEEPNESS * progress)) - 1)
        runner.unwrapped.get_buffer("alpha").fill_(alpha)
        runner.message_hub.update_scalar("train/alpha", alpha)


@HOOKS.register_module()
class DomainSimilarityHook(Hook):
    """Logs `cka_image` and `cka_graph` of the current batch, which are 1 where the two domains' features are aligned.

    Args:
        interval: The number of steps between two measurements.
    """

    def __init__(self, interval: int = 50) -> None:
        self.interval = interval

    @override
    @torch.no_grad()
    def after_train_iter(self, runner: Any, batch_idx: int, data_batch: Any = None, outputs: Any = None) -> None:
        if not self.every_n_train_iters(runner, self.interval):
            return
        model = runner.unwrapped
        batch = model.data_preprocessor(data_batch, training=True)
        features = model.eval()(batch["inputs"])  # in eval mode, this forward pass does not affect the training
        model.train()
        is_target = batch["targets"].is_target
        for name, vectors in (("image", model.compute_image_features(features.maps)), ("graph", features.tokens)):
            similarity = compute_linear_cka(vectors[~is_target].flatten(0, 1), vectors[is_target].flatten(0, 1))
            runner.message_hub.update_scalar(f"train/cka_{name}", similarity.item())


def compute_linear_cka(source: Tensor, target: Tensor) -> Tensor:
    """Compute the linear centred kernel alignment (CKA) of two domains' features, over their channels.

    The usual form compares the same examples in two networks. Two domains share no example, but they do share the
    channels, so the channels serve as the examples.

    Args:
        source: (N, C) feature vectors.
        target: (M, C) feature vectors.

    Returns:
        A similarity from 0 to 1.
    """
    kernels = []
    for features in (source.double(), target.double()):
        centred = features - features.mean(1, keepdim=True)
        kernels.append((centred.T @ centred).flatten())
    return torch.cosine_similarity(kernels[0], kernels[1], dim=0)
