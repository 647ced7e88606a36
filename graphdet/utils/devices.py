"""Choosing the device that a model runs on."""

import warnings

import torch
from torch.nn import functional as F

from graphdet.errors import InputError, format_option, get_first_line
from graphdet.utils.parallel import count_cores


def choose_device(name: str | torch.device | None = None) -> torch.device:
    """Return the named device. Without a name, return a GPU that works, or else the CPU.

    Args:
        name: A device such as "cpu", "cuda", "cuda:1" or "mps". Apple's GPU is used only when it is named.

    Raises:
        InputError: If the named device does not exist, or this PyTorch cannot compute on it.
    """
    if name is not None:
        if failure := _probe_device(name):
            raise InputError(
                f"there is no device '{name}' that works here ({failure}); use {format_option('device', 'cpu')}."
            )
        return torch.empty(0, device=name).device
    if not torch.cuda.is_available():
        return torch.device("cpu")
    # "cuda" is the current GPU, which a launcher sets for each process.
    for gpu in ("cuda", *(f"cuda:{index}" for index in range(torch.cuda.device_count()))):
        if not (failure := _probe_device(gpu)):
            return torch.empty(0, device=gpu).device
    warnings.warn(f"This PyTorch cannot use the GPU ({failure}), so the CPU is used.", stacklevel=2)
    return torch.device("cpu")


def count_workers(device: torch.device) -> int:
    """Return the number of cores for inference on `device`. Feeding a GPU takes more than torchrun's one thread."""
    return torch.get_num_threads() if device.type == "cpu" else count_cores()


def _probe_device(device: str | torch.device) -> str | None:
    """Run a small convolution on `device`, and return the error message if it fails.

    `torch.cuda.is_available` is true also for a GPU that is too old or too new for the kernels of PyTorch or cuDNN.
    """
    try:
        ones = torch.ones(1, 1, 3, 3, device=device)
        F.conv2d(ones, ones).item()
    except (RuntimeError, AssertionError, ImportError) as error:
        return get_first_line(error).split(". ")[0]
    return None
