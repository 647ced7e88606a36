"""Detecting a damaged TIFF. tifffile only logs the damage, and returns fewer or blank slices."""

import math
import struct
from contextlib import suppress
from typing import Any

import tifffile

_REQUIRED_TAGS = {270, 273, 279, 282, 283, 324, 325}  # the description, the resolution, and the strip and tile offsets


def check_complete(file: Any) -> None:
    """Raise a `ValueError` unless an open `tifffile.TiffFile` contains all data that its header declares."""
    if problem := _find_damage(file):
        raise ValueError(f"truncated or damaged: {problem}")


def _find_damage(file: Any) -> str | None:
    if not file.is_scanimage:  # its offsets overflow in large files
        if _read_integer(file, file.pages.next_page_offset, file.tiff.offsetformat) != 0:
            return "the list of pages is not terminated"
        if any(_has_truncated_tags(file, file.pages[index].offset) for index in (0, -1)):
            return "the header points past the end of the file"
    for series in file.series:
        page = series.keyframe
        lacks_segments = min(len(page.dataoffsets), len(page.databytecounts)) < math.prod(page.chunked)
        lacks_pages = series.dataoffset is None and sum(each is not None for each in series) * page.size < series.size
        if lacks_segments or lacks_pages:
            return "some pixels are missing"
    if file.is_imagej and file.series[0].kind == "generic" and file.imagej_metadata.get("images", 1) > len(file.pages):
        return f"the header declares {file.imagej_metadata['images']} slices, but there are {len(file.pages)}"
    return None


def _has_truncated_tags(file: Any, page_offset: int) -> bool:
    """The OME description, which has the spacing, is at the end of its file."""
    first_tag_offset = page_offset + file.tiff.tagnosize
    for index in range(_read_integer(file, page_offset, file.tiff.tagnoformat) or 0):
        with suppress(tifffile.TiffFileError):  # a tag of an unknown type
            tag = tifffile.TiffTag.fromfile(file, offset=first_tag_offset + index * file.tiff.tagsize, validate=False)
            if tag.code in _REQUIRED_TAGS and tag.valueoffset + tag.valuebytecount > file.filehandle.size:
                return True
    return False


def _read_integer(file: Any, offset: int | None, struct_format: str) -> int | None:
    file.filehandle.seek(offset or 0)
    data = file.filehandle.read(struct.calcsize(struct_format))
    return struct.unpack(struct_format, data)[0] if len(data) == struct.calcsize(struct_format) else None
