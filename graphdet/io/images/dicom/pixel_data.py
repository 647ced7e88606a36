"""Reading a DICOM file with pydicom, and decoding its frames to the values that they stand for."""

import functools
import logging
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pydicom
import pydicom.pixels
from pydicom.pixels.decoders.base import Decoder

from graphdet.errors import wrap_read_errors
from graphdet.io.images.decoding import check_fits_in_memory, suppress_logs
from graphdet.io.images.dicom import codecs
from graphdet.io.images.dicom.frames import Frame, FrameTags, count_frames

_LOGGER = logging.getLogger("pydicom")
_DEFAULT_MAX_FRACTION = 255


@contextmanager
def reading_dicom(path: Path) -> Iterator[None]:
    """Report a failure as an `InputError` that names `path`, and drop pydicom's remarks on non-conformant values."""
    warnings.filterwarnings("ignore", module=r"pydicom\b")  # unlike `catch_warnings`, a permanent filter is thread-safe
    with wrap_read_errors(path, "DICOM image"), suppress_logs(_LOGGER):
        yield


def read_dataset(path: Path, *, with_pixels: bool) -> Any:
    """Read a file, which may lack the preamble and the file meta information, and check its declared size."""
    dataset = pydicom.dcmread(path, stop_before_pixels=not with_pixels, force=True)
    if not dataset.get("Rows") or not dataset.get("Columns"):
        raise ValueError("no Rows and Columns, so no pixel data")
    shape = (count_frames(dataset), dataset.Rows, dataset.Columns, dataset.get("SamplesPerPixel", 1))
    check_fits_in_memory(shape, max(dataset.get("BitsAllocated", 8) // 8, 1))
    if not dataset.file_meta.get("TransferSyntaxUID"):
        is_implicit, is_little_endian = dataset.original_encoding
        explicit = pydicom.uid.ExplicitVRLittleEndian if is_little_endian else pydicom.uid.ExplicitVRBigEndian
        dataset.file_meta.TransferSyntaxUID = pydicom.uid.ImplicitVRLittleEndian if is_implicit else explicit
    return dataset


class FrameDecoder:
    """Decodes frames. It keeps the dataset of the last file, so that a multi-frame file is read once."""

    def __init__(self) -> None:
        self._read_dataset = functools.lru_cache(1)(functools.partial(read_dataset, with_pixels=True))
        self._lock = threading.Lock()  # pydicom converts the elements of a dataset in place

    def decode(self, frame: Frame) -> np.ndarray:
        """Return the (rows, columns, samples) values of a `frame`: RGB, or grayscale in which high is bright."""
        with self._lock, reading_dicom(frame.path):
            dataset = self._read_dataset(frame.path)
            decoder = _get_decoder(dataset.file_meta.TransferSyntaxUID)
            pixels = decoder.as_array(dataset, index=frame.index_in_file)[0]
            return np.atleast_3d(_convert_stored_values(pixels, FrameTags(dataset, frame.index_in_file)))


@functools.cache
def _get_decoder(transfer_syntax: pydicom.uid.UID) -> Decoder:
    if not codecs.is_available(transfer_syntax):
        return pydicom.pixels.get_decoder(transfer_syntax)
    decoder = Decoder(transfer_syntax)  # a private instance, which leaves pydicom unchanged for other callers
    decoder.add_plugin("imagecodecs", (codecs.__name__, codecs.decode_frame.__name__))
    return decoder


def _convert_stored_values(pixels: np.ndarray, tags: FrameTags) -> np.ndarray:
    dataset = tags.dataset
    if dataset.get("SegmentationType") == "FRACTIONAL":
        return (pixels > dataset.get("MaximumFractionalValue", _DEFAULT_MAX_FRACTION) / 2).view(np.uint8)
    if "SegmentSequence" in dataset or pixels.ndim == 3:
        return pixels
    if dataset.PhotometricInterpretation == "PALETTE COLOR":
        return pydicom.pixels.apply_color_lut(pixels, dataset)[..., :3]
    if dataset.PhotometricInterpretation == "MONOCHROME1":
        pixels = (1 << dataset.BitsStored) - 1 - pixels if pixels.dtype.kind == "u" else ~pixels
    item = tags.find_item("PixelValueTransformationSequence")
    slope, intercept = float(item.get("RescaleSlope") or 1), float(item.get("RescaleIntercept") or 0)
    return pixels if (slope, intercept) == (1, 0) else pixels.astype(np.float32) * slope + intercept
