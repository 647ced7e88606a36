"""Initializing a detector from another model's weights, for fine-tuning."""

from collections import Counter
from collections.abc import Iterable

from torch import Tensor, nn

from graphdet.checkpoints import get_detector_weights, read_checkpoint
from graphdet.errors import InputError
from graphdet.io import PathLike

_STEM_WEIGHT = "backbone.conv1.weight"


def transfer_weights(detector: nn.Module, path: PathLike) -> str:
    """Copy each weight whose name and shape match.

    Args:
        detector: The detector, which is modified in place.
        path: A checkpoint, a work directory, or a bundled model's name.

    Returns:
        A report of the tensors that were loaded, dropped and left as initialized.
    """
    checkpoint = read_checkpoint(path)
    stored = get_detector_weights(checkpoint)
    # Scalars are counters about the earlier run, not learned weights.
    available = {name: weight for name, weight in stored.items() if getattr(weight, "ndim", 0)}
    expected = {name: weight for name, weight in detector.state_dict().items() if weight.ndim}
    if _STEM_WEIGHT in available and _STEM_WEIGHT in expected:
        available[_STEM_WEIGHT] = _adapt_input_channels(available[_STEM_WEIGHT], expected[_STEM_WEIGHT].shape[1])
    loaded = {
        name: weight for name, weight in available.items() if name in expected and weight.shape == expected[name].shape
    }
    if not loaded:
        raise InputError(f"none of the weights in {path} fits this model; pre-train with the same model config.")
    detector.load_state_dict(loaded, strict=False)

    pretraining_only = {name for name in checkpoint["state_dict"] if name.removeprefix("detector.") not in stored}
    groups = {
        "loaded": loaded,
        "dropped, of another shape": (available.keys() & expected.keys()) - loaded.keys(),
        "dropped, not in this model": (available.keys() - expected.keys()) | pretraining_only,
        "left as initialized": expected.keys() - loaded.keys(),
    }
    fraction = sum(weight.numel() for weight in loaded.values()) / sum(weight.numel() for weight in expected.values())
    lines = [f"  {title}: {_count_by_module(names)}" for title, names in groups.items()]
    return "\n".join([f"{path} fills {fraction:.1%} of the model. Tensors, by module:", *lines])


def _adapt_input_channels(kernels: Tensor, channels: int) -> Tensor:
    """Convert stem kernels between grayscale and colour input, preserving their response to a grayscale image."""
    stored_channels = kernels.shape[1]
    if channels > stored_channels:
        copies = channels // stored_channels
        return kernels.float().repeat_interleave(copies, 1) / copies
    if stored_channels % channels:
        return kernels
    return kernels.float().unflatten(1, (channels, -1)).sum(2)


def _count_by_module(names: Iterable[str]) -> str:
    counts = Counter(name.split(".")[0] for name in names)
    return ", ".join(f"{module} ({count})" for module, count in sorted(counts.items())) or "none"
