"""PNG, JPEG, BMP, GIF and WebP, through Pillow."""

import functools
import threading
from pathlib import Path
from typing import Any

import numpy as np
import PIL.ExifTags
import PIL.Image

from graphdet.io.images import gdal
from graphdet.io.images.decoding import check_fits_in_memory
from graphdet.io.images.raw_array import COLOR, SPACE, TIME, RawImageArray

_FORMATS = ("PNG", "JPEG", "BMP", "GIF", "WEBP")
_TIFF_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_PNG_BIT_DEPTH_OFFSET = 24
_COPIES_WHILE_DECODING = 3  # Pillow's buffer, its bytes, and the array

_pixel_limit_lock = threading.Lock()


def open_series(path: Path) -> list[RawImageArray]:
    """Open the image, upright and without transparency. The frames of an animation are time points."""
    with path.open("rb") as file:
        header = file.read(_PNG_BIT_DEPTH_OFFSET + 1)
    if header.startswith(_TIFF_SIGNATURES):  # a TIFF with the wrong extension
        from graphdet.io.images import tiff

        return tiff.open_series(path)

    with _open_without_pixel_limit(path) as image:
        frame_count = _count_frames(image)
        band_count = len(image.getbands())
        is_16_bit = image.format == "PNG" and header[_PNG_BIT_DEPTH_OFFSET] == 16
        shape = (frame_count, image.height, image.width)
        check_fits_in_memory((*shape, band_count), _COPIES_WHILE_DECODING * (2 if is_16_bit else 1))
        decode = functools.cache(lambda: _decode_frames(path, is_16_bit and band_count > 1))
        # Other modes must be decoded before their number of channels is known.
        channel_count = band_count if _is_opaque_mode(image) and frame_count == 1 else decode().shape[-1]
        palette = np.reshape(image.getpalette() or [], (-1, 3)) if image.mode == "P" else None
        # The PNG plugin's own method would decode the pixels, to look for EXIF data after them.
        orientation = PIL.Image.Image.getexif(image).get(PIL.ExifTags.Base.Orientation)
        driver = "JPEG" if image.format == "MPO" else image.format
    array = RawImageArray(
        (*shape, channel_count), lambda region: decode()[region], TIME + 2 * SPACE + COLOR, palette=palette
    )
    if gdal.has_georeference_sidecar(path):  # it refers to the rows as they are stored
        return [array._replace(grid=gdal.read_map_grid(path, driver))]
    return [array.with_orientation(orientation)]


def _open_without_pixel_limit(path: Path) -> Any:
    """Read the header while Pillow's process-wide limit of 179 megapixels is lifted; the caller checks the size."""
    with _pixel_limit_lock:
        limit, PIL.Image.MAX_IMAGE_PIXELS = PIL.Image.MAX_IMAGE_PIXELS, None
        try:
            return PIL.Image.open(path, formats=_FORMATS)
        except PIL.UnidentifiedImageError:
            raise ValueError("no valid header") from None
        finally:
            PIL.Image.MAX_IMAGE_PIXELS = limit


def _count_frames(image: Any) -> int:
    # The further frames of a camera's JPEG are previews and gain maps.
    return 1 if image.format == "MPO" else getattr(image, "n_frames", 1)


def _is_opaque_mode(image: Any) -> bool:
    return image.mode == "RGB" or (image.mode != "P" and len(image.getbands()) == 1)


def _decode_frames(path: Path, is_16_bit_color: bool) -> np.ndarray:
    """Return the (frames, rows, columns, channels) pixels."""
    if is_16_bit_color:  # Pillow would keep only the upper 8 bits
        import imagecodecs

        return _remove_alpha(imagecodecs.png_decode(path.read_bytes())[None])
    with _open_without_pixel_limit(path) as image:
        mode = image.mode if image.mode == "LA" or _is_opaque_mode(image) else "RGBA"
        frames = []
        for index in range(_count_frames(image)):
            image.seek(index)
            frames.append(np.atleast_3d(np.asarray(image if image.mode == mode else image.convert(mode))))
    return _remove_alpha(frames[0][None] if len(frames) == 1 else np.stack(frames))


def _remove_alpha(pixels: np.ndarray) -> np.ndarray:
    if pixels.shape[-1] not in (2, 4):
        return pixels
    color, alpha = pixels[..., :-1], pixels[..., -1]
    if alpha.min() == alpha.max():
        return color
    # A mask drawn on a transparent layer has one colour, and its shape is in the alpha channel.
    if not np.ptp(color[alpha > 0], axis=0).any():
        return alpha[..., None]
    transparent = color[alpha == 0]
    if len(transparent) and np.ptp(transparent, axis=0).any():  # erased pixels become constant padding
        return color * (alpha > 0)[..., None]
    return color
