"""NumPy's `.npy`."""

from pathlib import Path

import numpy as np

from graphdet.io.images.decoding import make_raw_reader
from graphdet.io.images.raw_array import RawImageArray, infer_axes


def open_series(path: Path) -> list[RawImageArray]:
    """Open the file's array."""
    header = np.lib.format.open_memmap(path, "r")  # this refuses pickled objects
    read = make_raw_reader(path, header.shape, header.dtype, header.offset, "C" if header.flags.c_contiguous else "F")
    return [RawImageArray(header.shape, read, infer_axes(header.shape))]
