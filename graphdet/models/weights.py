"""Reading weights without running code from the file."""

import json
import pickle
import re
import zipfile
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor

from graphdet.errors import InputError, wrap_read_errors
from graphdet.io import PathLike


def read_tensors(path: PathLike) -> dict[str, Any]:
    """Read a safetensors file, or a PyTorch file that holds only tensors and plain data."""
    with wrap_read_errors(path, "checkpoint"):
        Path(path).stat()
        if Path(path).suffix.lower() == ".safetensors":
            with safetensors.safe_open(path, "pt") as file:
                description = (file.metadata() or {}).get("graphdet")
            meta = {} if description is None else {"graphdet": json.loads(description)}
            return {"state_dict": safetensors.torch.load_file(path), "meta": meta}
        _verify_checksums(path)
        try:
            return dict(torch.load(path, map_location="cpu", weights_only=True))
        except pickle.UnpicklingError:
            raise InputError(
                "the file is not a checkpoint of tensors and plain data, the only type that is safe to open; "
                "use one written by graphdet, or a safetensors file."
            ) from None


def _verify_checksums(path: PathLike) -> None:
    """Verify the archive's checksums, which PyTorch writes by default but does not check."""
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            if any(entry.CRC for entry in archive.infolist()) and archive.testzip():
                raise ValueError("its checksums do not match")


def read_weights(source: str) -> dict[str, Tensor]:
    """Read a state dict from a file, or from the Hugging Face model of that name."""
    is_hub_name = re.fullmatch(r"[\w-]+/[\w.-]+", source) and not source.endswith((".pth", ".pt", ".safetensors"))
    if is_hub_name and not Path(source).exists():
        import huggingface_hub

        try:
            source = huggingface_hub.hf_hub_download(source, "model.safetensors")
        except OSError as error:
            raise InputError(
                f"cannot download {source} from Hugging Face ({type(error).__name__}); set model.backbone.pretrained "
                "to a local file, or to None to start from random weights."
            ) from error
    content = read_tensors(source)
    return content.get("state_dict", content)
