"""Losses that worker processes compute, with their gradients, while the device goes on with a training step."""

import copy
import pickle
from collections.abc import Sequence
from concurrent.futures import Future, ProcessPoolExecutor
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils import parameters_to_vector, vector_to_parameters

from graphdet.utils.parallel import start_process_pool

_worker_state: dict[str, nn.Module] = {}


class _WorkerResult(NamedTuple):
    losses: dict[str, float]
    gradient: np.ndarray  # of their sum, for all parameters in one vector


class DeferredLosses:
    """Evaluates copies of a module in worker processes, and applies their gradient one step late.

    Args:
        worker_count: The number of processes, which start at the first step.
    """

    def __init__(self, worker_count: int) -> None:
        self._worker_count = worker_count
        self._pool: ProcessPoolExecutor | None = None
        self._futures: list[Future[_WorkerResult]] = []

    def __reduce__(self) -> tuple:
        # A copy of the model, such as its moving average, starts without workers.
        return type(self), (self._worker_count,)

    def exchange(self, module: nn.Module, examples: Sequence[Any]) -> dict[str, Tensor]:
        """Submit this step's `examples`, and return the mean losses of the previous step's.

        Args:
            module: Maps one example to losses by name. Only its parameters may change between calls.
            examples: Picklable inputs of `module`.

        Returns:
            Losses whose sum has the gradient that the workers computed. The first call returns a single loss of 0, so
            that every parameter has a gradient, as several ranks require.
        """
        if self._pool is None:
            replica = pickle.dumps(copy.deepcopy(module).cpu())  # the pool's own pickler would use shared memory
            self._pool = start_process_pool(self._worker_count, _load_replica, (replica,))
        weights = parameters_to_vector(module.parameters())
        host_weights = weights.detach().cpu().numpy()
        previous_futures = self._futures
        self._futures = [self._pool.submit(_compute_gradient, host_weights, example) for example in examples]
        results = [future.result() for future in previous_futures]
        if not results:
            return {"loss_deferred": 0 * weights.sum()}

        gradient = weights.new_tensor(np.mean([result.gradient for result in results], 0))
        surrogate = ((weights - weights.detach()) * gradient).sum()  # its value is 0
        names = results[0].losses
        means = {name: float(np.mean([result.losses[name] for result in results])) for name in names}
        return {name: surrogate / len(names) + mean for name, mean in means.items()}


def _load_replica(replica: bytes) -> None:
    torch.set_num_threads(1)
    _worker_state["module"] = pickle.loads(replica).requires_grad_()


def _compute_gradient(weights: np.ndarray, example: Any) -> _WorkerResult:
    module = _worker_state["module"]
    parameters = list(module.parameters())
    vector_to_parameters(torch.from_numpy(weights), parameters)
    losses = module(example)
    gradients = torch.autograd.grad(list(losses.values()), parameters, materialize_grads=True)
    return _WorkerResult({name: loss.item() for name, loss in losses.items()}, parameters_to_vector(gradients).numpy())
