"""DICOM files and series, through pydicom, as (z, y, x) arrays in LPS patient coordinates and in millimetres."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from graphdet.errors import InputError
from graphdet.io.image import NamedSegment
from graphdet.io.images.calibration import Calibration, make_affine_grid, round_lengths
from graphdet.io.images.decoding import check_size, make_plane_reader
from graphdet.io.images.dicom.frames import Frame, count_frames, is_cine, read_frames
from graphdet.io.images.dicom.pixel_data import FrameDecoder, read_dataset, reading_dicom
from graphdet.io.images.raw_array import CHANNEL, COLOR, SPACE, TIME, RawImageArray

_MAX_STEP_ERROR = 0.1  # of the distance between slices
_SAME_POSITION_TOLERANCE = 0.01  # of the pixel spacing
_ORIENTATION_TOLERANCE = 1e-3
_SPACING_DIGITS = 4
_MAX_FRAMES = 1 << 20
_DETECTOR_NOTE = "the spacing is the detector's and the file declares no magnification, so sizes are overestimated"


class _Series(NamedTuple):
    """Frames with one size, spacing and orientation, and the attributes of the first of their files."""

    frames: list[Frame]
    number: int
    description: str
    frame_shape: tuple[int, int, int]
    is_cine: bool
    segment_names: dict[int, str]


def open_series(path: Path) -> list[RawImageArray]:
    """Open one file: a slice, a cine loop, a volume or a segmentation."""
    return open_files([path])


def open_files(paths: Sequence[Path]) -> list[RawImageArray]:
    """Group the frames of the files at `paths` into series. Segmentations are omitted if there are other images."""
    groups: dict[tuple, list[_Series]] = defaultdict(list)
    for path in paths:
        with reading_dicom(path):
            dataset = read_dataset(path, with_pixels=False)
            check_size([count_frames(dataset)], _MAX_FRAMES)
            for frame in read_frames(dataset, path):
                candidates = groups[_get_series_key(dataset, frame)]
                series = next((series for series in candidates if _is_parallel(series.frames[0], frame)), None)
                if series is None:
                    candidates.append(series := _make_empty_series(dataset))
                series.frames.append(frame)
    every_series = sorted((series for group in groups.values() for series in group), key=lambda series: series.number)
    images = [series for series in every_series if not series.segment_names]
    decoder = FrameDecoder()
    return [_assemble_series(series, decoder) for series in images or every_series]


def _get_series_key(dataset: Any, frame: Frame) -> tuple:
    if frame.position is None:
        return (frame.path,)
    is_slice = count_frames(dataset) == 1 and "SegmentSequence" not in dataset
    identifier = dataset.get("SeriesInstanceUID") if is_slice else dataset.get("ConcatenationUID") or frame.path
    spacing = frame.spacing and round_lengths(frame.spacing, _SPACING_DIGITS)
    return identifier, frame.stack, _get_frame_shape(dataset), spacing


def _is_parallel(first: Frame, frame: Frame) -> bool:
    return bool(
        frame.position is None or abs(np.subtract(first.orientation, frame.orientation)).max() < _ORIENTATION_TOLERANCE
    )


def _get_frame_shape(dataset: Any) -> tuple[int, int, int]:
    is_indexed = dataset.get("PhotometricInterpretation") == "PALETTE COLOR" and "SegmentSequence" not in dataset
    return dataset.Rows, dataset.Columns, 3 if is_indexed else dataset.get("SamplesPerPixel", 1)


def _make_empty_series(dataset: Any) -> _Series:
    segments = dataset.get("SegmentSequence") or []
    return _Series(
        [],
        int(dataset.get("SeriesNumber") or 0),
        str(dataset.get("SeriesDescription") or ""),
        _get_frame_shape(dataset),
        is_cine(dataset),
        {int(item.SegmentNumber): str(item.get("SegmentLabel") or item.SegmentNumber) for item in segments},
    )


def _assemble_series(series: _Series, decoder: FrameDecoder) -> RawImageArray:
    """Arrange the frames on two leading axes: time points or segments, and slices."""
    first = series.frames[0]
    is_layered = first.segment is not None  # a label map has all its segments in each frame
    slices, affine = _sort_into_slices(series)
    if is_layered:
        numbers = list(series.segment_names)
        table = [[{frame.segment: frame for frame in frames}.get(number) for frames in slices] for number in numbers]
        segments = [NamedSegment(name, layer, 1) for layer, name in enumerate(series.segment_names.values())]
    else:
        if len({len(frames) for frames in slices if frames}) > 1:
            raise _make_spacing_error(first)
        table = [[frames[time] if frames else None for frames in slices] for time in range(len(slices[0]))]
        segments = [NamedSegment(name, 0, number) for number, name in series.segment_names.items() if number > 0]

    def read_plane(index: tuple[int, ...]) -> np.ndarray:
        frame = table[index[0]][index[1]]
        return np.zeros(series.frame_shape, np.uint8) if frame is None else decoder.decode(frame)

    outer_shape = (len(table), len(slices))
    array = RawImageArray(
        (*outer_shape, *series.frame_shape),
        make_plane_reader(outer_shape, read_plane),
        (CHANNEL if is_layered else TIME) + 3 * SPACE + COLOR,
        channel_names=[segment.name for segment in segments] if is_layered else (),
        name=series.description,
        calibration=Calibration.from_steps([None, *(first.spacing or [None] * 2)], "mm"),
        segments=tuple(segments),
        spacing_note=_DETECTOR_NOTE if first.is_at_detector else None,
    )
    return array if affine is None else array._replace(grid=make_affine_grid(affine, "mm", "LPS"))


def _sort_into_slices(series: _Series) -> tuple[list[list[Frame]], np.ndarray | None]:
    """Return the frames of each slice in the order of time, and the affine if the frames declare one."""
    frames = sorted(series.frames, key=lambda frame: frame.order)
    first = frames[0]
    if first.position is None:
        if first.segment is not None and len({frame.segment for frame in frames}) < len(frames):
            raise InputError("the segmentation's frames have no positions; export it as NRRD or NIfTI.")
        is_one_slice = series.is_cine or first.segment is not None
        return [frames] if is_one_slice else [[frame] for frame in series.frames], None

    row_direction, column_direction = (
        vector / np.linalg.norm(vector) for vector in np.reshape(first.orientation, (2, 3))
    )
    normal = np.cross(row_direction, column_direction)
    positions = np.array([frame.position for frame in frames])
    heights = positions @ normal
    tolerance = _SAME_POSITION_TOLERANCE * min(first.spacing or [1.0])
    indices = _compute_slice_indices(heights, tolerance, series)
    slices: list[list[Frame]] = [[] for _ in range(indices.max() + 1)]
    for index, frame in zip(indices, frames):
        slices[index].append(frame)

    # With a tilted gantry, the step between slices is not along their normal.
    origin = positions[indices.argmin()]
    step = (positions[indices.argmax()] - origin) / indices.max() if indices.max() else normal
    if indices.max():
        errors = np.linalg.norm(positions - origin - indices[:, None] * step, axis=1)
        if errors.max() > _MAX_STEP_ERROR * np.linalg.norm(step):
            raise _make_spacing_error(first)
    if first.spacing is None:
        return slices, None
    affine = np.eye(4)
    affine[:3] = np.transpose([step, column_direction * first.spacing[0], row_direction * first.spacing[1], origin])
    return slices, affine


def _compute_slice_indices(heights: np.ndarray, tolerance: float, series: _Series) -> np.ndarray:
    """Return the slice of each frame. Only a segmentation may skip slices, namely those in which it is empty."""
    order = heights.argsort()
    gaps = np.diff(heights[order])
    increments = (gaps > tolerance).astype(int)
    if series.segment_names and increments.any():
        step = gaps[gaps > tolerance].min()
        declared_step = abs(series.frames[0].slice_step or 0)
        if declared_step and abs(gaps / declared_step - (gaps / declared_step).round()).max() <= _MAX_STEP_ERROR:
            step = min(step, declared_step)
        increments = (gaps / step).round().astype(int)
        check_size([increments.sum()], _MAX_FRAMES)
    indices = np.zeros(len(heights), int)
    indices[order[1:]] = increments.cumsum()
    return indices


def _make_spacing_error(frame: Frame) -> InputError:
    return InputError(
        f"the slices in the series of {frame.path.name} are not evenly spaced, or some lack time points; "
        "add the missing ones, or resample the series."
    )
