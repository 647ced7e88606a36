"""A pydicom decoding plugin that uses imagecodecs, for the JPEG variants that Pillow lacks."""

from typing import Any

import imagecodecs
from pydicom import uid

_DECODER_BY_SYNTAX = {
    **dict.fromkeys([uid.JPEGExtended12Bit, uid.JPEGLossless, uid.JPEGLosslessSV1], "jpeg"),
    **dict.fromkeys(uid.JPEGLSTransferSyntaxes, "jpegls"),
    **dict.fromkeys(uid.JPEG2000TransferSyntaxes, "jpeg2k"),
}


def is_available(transfer_syntax: str) -> bool:
    """Return whether this plugin decodes `transfer_syntax`. pydicom calls this function."""
    return transfer_syntax in _DECODER_BY_SYNTAX


def decode_frame(data: bytes, runner: Any) -> bytes:
    """Decode the `data` of one frame to interleaved samples, and tell pydicom's `runner` their layout."""
    codec = _DECODER_BY_SYNTAX[runner.transfer_syntax]
    if codec == "jpeg":
        # Equal colour spaces leave the samples as they are stored, and pydicom converts them.
        spaces = dict(colorspace="RGB", outcolorspace="RGB") if runner.samples_per_pixel == 3 else {}
        pixels = imagecodecs.jpeg8_decode(data, **spaces)
    else:
        pixels = getattr(imagecodecs, f"{codec}_decode")(data)
    if runner.photometric_interpretation in ("YBR_ICT", "YBR_RCT"):  # JPEG 2000 reverses its own colour transform
        runner.set_option("photometric_interpretation", "RGB")
    runner.set_option("planar_configuration", 0)
    return pixels.astype(runner.pixel_dtype).tobytes()
