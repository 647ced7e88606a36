"""The geometry of each frame of a DICOM file, by the rules of part 3 of the standard."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

_AXIAL_ORIENTATION = (1.0, 0.0, 0.0, 0.0, 1.0, 0.0)
_CINE_MODALITIES = ("XA", "RF", "US", "ES", "OP", "XC")
_ULTRASOUND_CENTIMETRES = 3  # the code in Physical Units X Direction and Y Direction
_MM_PER_CM = 10

Pair = tuple[float, float]


class Frame(NamedTuple):
    """One 2D image in a DICOM file.

    Attributes:
        path: The file.
        index_in_file: The index of the frame in the file.
        position: (3,) LPS coordinates of the first pixel's centre in millimetres, if declared.
        orientation: The direction cosines of a row and then of a column.
        spacing: The distances between rows and between columns in millimetres, if declared.
        is_at_detector: Whether `spacing` includes a magnification that the file does not declare.
        slice_step: The declared distance between slices.
        stack: The identifier of the frame's stack, in a file with several.
        order: Sorts the frames at one position by time.
        segment: The number of the segment that a frame of a segmentation belongs to.
    """

    path: Path
    index_in_file: int
    position: np.ndarray | None
    orientation: tuple[float, ...]
    spacing: Pair | None
    is_at_detector: bool
    slice_step: float | None
    stack: str
    order: tuple[float, ...]
    segment: int | None


class FrameTags:
    """Looks up a frame's attributes in its own functional groups, then in the shared ones, then in the dataset."""

    def __init__(self, dataset: Any, index: int) -> None:
        per_frame = dataset.get("PerFrameFunctionalGroupsSequence") or []
        shared = dataset.get("SharedFunctionalGroupsSequence") or []
        self._groups = [*per_frame[index : index + 1], *shared[:1]]
        self.dataset = dataset

    def find_item(self, sequence: str) -> Any:
        """Return the item of the functional group `sequence`, or the dataset if the frame has no such group."""
        return next((group[sequence][0] for group in self._groups if group.get(sequence)), self.dataset)

    def get_numbers(self, sequence: str, keyword: str) -> tuple[float, ...]:
        """Return the values of the attribute `keyword` of the functional group `sequence`; none if it is empty."""
        return _to_numbers(self.find_item(sequence).get(keyword)) or _to_numbers(self.dataset.get(keyword))

    def get_number(self, sequence: str, keyword: str) -> float | None:
        """Return the first of the values of `get_numbers`, or None."""
        return next(iter(self.get_numbers(sequence, keyword)), None)

    def get_spacing(self, sequence: str, keyword: str) -> Pair | None:
        """Return the values of `get_numbers` if they are two positive numbers, or None."""
        values = self.get_numbers(sequence, keyword)
        return (values[0], values[1]) if len(values) == 2 and min(values) > 0 else None


def _to_numbers(value: Any) -> tuple[float, ...]:
    return () if value is None or value == "" else tuple(np.array(value, float).ravel().tolist())


def count_frames(dataset: Any) -> int:
    """Return the number of frames that a `dataset` declares."""
    return int(dataset.get("NumberOfFrames") or 1)


def is_cine(dataset: Any) -> bool:
    """Return whether the frames of a `dataset` follow each other in time, given that they have no positions."""
    if dataset.get("FrameTime") or dataset.get("FrameTimeVector"):
        return True
    return dataset.get("Modality") in _CINE_MODALITIES and not _get_slice_step(FrameTags(dataset, 0))


def read_frames(dataset: Any, path: Path) -> list[Frame]:
    """Return the frames that a `dataset` describes. Its pixel data is not needed."""
    frames = [_read_frame(FrameTags(dataset, index), path, index) for index in range(count_frames(dataset))]
    first = frames[0]
    has_positions = FrameTags(dataset, 0).find_item("PlanePositionSequence") is not dataset
    if has_positions or len(frames) == 1:
        return frames

    # Without functional groups, the position is that of the first frame.
    offsets = _to_numbers(dataset.get("GridFrameOffsetVector") or dataset.get("SliceLocationVector"))
    if len(offsets) != len(frames):
        if is_cine(dataset) or not first.slice_step:
            return frames if is_cine(dataset) else [frame._replace(position=None) for frame in frames]
        offsets = tuple(np.arange(len(frames)) * first.slice_step)
    origin = np.zeros(3) if first.position is None else first.position
    normal = np.cross(first.orientation[:3], first.orientation[3:])
    return [frame._replace(position=origin + (offset - offsets[0]) * normal) for frame, offset in zip(frames, offsets)]


def _read_frame(tags: FrameTags, path: Path, index: int) -> Frame:
    position = tags.get_numbers("PlanePositionSequence", "ImagePositionPatient")
    orientation = tags.get_numbers("PlaneOrientationSequence", "ImageOrientationPatient")
    spacing, is_at_detector = _read_spacing(tags)
    time_index = tags.get_number("FrameContentSequence", "TemporalPositionIndex")
    order = (
        time_index or tags.get_number("FrameContentSequence", "TemporalPositionIdentifier") or 0,
        *tags.get_numbers("FrameContentSequence", "DimensionIndexValues"),
        tags.get_number("FrameContentSequence", "InstanceNumber") or 0,
        index,
    )
    segment = tags.get_number("SegmentIdentificationSequence", "ReferencedSegmentNumber")
    return Frame(
        path,
        index,
        np.array(position) if len(position) == 3 else None,
        orientation if len(orientation) == 6 and any(orientation) else _AXIAL_ORIENTATION,
        spacing,
        is_at_detector,
        _get_slice_step(tags),
        str(tags.find_item("FrameContentSequence").get("StackID") or ""),
        order,
        None if segment is None else int(segment),
    )


def _get_slice_step(tags: FrameTags) -> float | None:
    return tags.get_number("PixelMeasuresSequence", "SpacingBetweenSlices")


def _read_spacing(tags: FrameTags) -> tuple[Pair | None, bool]:
    """Return the pixel spacing, and whether it is the detector's and not the patient's (section 10.7)."""
    spacing = tags.get_spacing("PixelMeasuresSequence", "PixelSpacing")
    detector_spacing = tags.get_spacing("FramePixelDataPropertiesSequence", "ImagerPixelSpacing")
    detector_spacing = detector_spacing or tags.get_spacing("PixelMeasuresSequence", "NominalScannedPixelSpacing")
    # A Pixel Spacing that only repeats the detector's has not been calibrated.
    if spacing and (spacing != detector_spacing or tags.dataset.get("PixelSpacingCalibrationType")):
        return spacing, False
    if spacing := tags.get_spacing("ProjectionPixelCalibrationSequence", "ObjectPixelSpacingInCenterOfBeam"):
        return spacing, False
    if detector_spacing is None:
        return _read_ultrasound_spacing(tags.dataset), False
    if magnification := _read_magnification(tags):
        return (detector_spacing[0] / magnification, detector_spacing[1] / magnification), False
    return detector_spacing, True


def _read_magnification(tags: FrameTags) -> float | None:
    if factor := tags.get_number("XRayGeometrySequence", "EstimatedRadiographicMagnificationFactor"):
        return factor
    to_detector = tags.get_number("XRayGeometrySequence", "DistanceSourceToDetector")
    to_patient = tags.get_number("XRayGeometrySequence", "DistanceSourceToPatient")
    to_patient = to_patient or tags.get_number("XRayGeometrySequence", "DistanceSourceToIsocenter")
    return to_detector / to_patient if to_detector and to_patient else None


def _read_ultrasound_spacing(dataset: Any) -> Pair | None:
    """Return the spacing of the spatial regions of an ultrasound image, if they agree."""
    spacings = {
        (abs(region.PhysicalDeltaY) * _MM_PER_CM, abs(region.PhysicalDeltaX) * _MM_PER_CM)
        for region in dataset.get("SequenceOfUltrasoundRegions") or []
        if region.get("PhysicalUnitsXDirection") == region.get("PhysicalUnitsYDirection") == _ULTRASOUND_CENTIMETRES
    }
    return spacings.pop() if len(spacings) == 1 else None
