import os
from concurrent.futures import ThreadPoolExecutor

import imagecodecs
import numpy as np
import pydicom
import pytest
from pydicom import uid

from graphdet.errors import InputError
from graphdet.io import open_image, read_image
from graphdet.io.alignment import align_image_to_grid
from graphdet.io.images import ImageSource
from graphdet.io.segments import merge_segments

VOLUME = np.random.default_rng(0).integers(0, 4096, (5, 12, 20), np.uint16)
AXIAL = [1, 0, 0, 0, 1, 0]


def make_dataset(**attributes):
    """Return a dataset. A dict becomes a sequence of one item, and a list of dicts a sequence."""
    dataset = pydicom.Dataset()
    for keyword, value in attributes.items():
        items = [value] if isinstance(value, dict) else value
        setattr(dataset, keyword, [make_dataset(**item) for item in items] if keyword.endswith("Sequence") else value)
    return dataset


def write_dicom(path, pixels, photometric="MONOCHROME2", compression=None, **attributes):
    dataset = make_dataset(**{"SOPClassUID": uid.SecondaryCaptureImageStorage, **attributes})
    dataset.set_pixel_data(pixels, photometric, 12 if pixels.dtype == np.uint16 else 8 * pixels.itemsize)
    if compression is not None:
        dataset.file_meta.TransferSyntaxUID, encode = compression
        dataset.PixelData = pydicom.encaps.encapsulate([bytes(encode(frame)) for frame in pixels])
        dataset["PixelData"].VR = "OB"
    dataset.save_as(path, enforce_file_format=True)
    return path


def write_enhanced(path, pixels, frame_groups, **attributes):
    shared = dict(
        PixelMeasuresSequence=dict(PixelSpacing=[0.5, 0.25], SpacingBetweenSlices=2),
        PlaneOrientationSequence=dict(ImageOrientationPatient=AXIAL),
    )
    return write_dicom(
        path, pixels, SharedFunctionalGroupsSequence=shared, PerFrameFunctionalGroupsSequence=frame_groups, **attributes
    )


def make_position(z, y=8):
    return dict(PlanePositionSequence=dict(ImagePositionPatient=[9, y, 7 + 2 * z]))


DETECTOR = dict(Modality="XA", ImagerPixelSpacing=[0.3, 0.6])
DISTANCES = dict(DistanceSourceToDetector=1125, DistanceSourceToPatient=750)
ULTRASOUND = dict(PhysicalUnitsXDirection=3, PhysicalUnitsYDirection=3, PhysicalDeltaX=0.04, PhysicalDeltaY=0.02)


@pytest.mark.parametrize(
    ("attributes", "expected"),
    [
        (dict(SOPClassUID=uid.OphthalmicPhotography16BitImageStorage, PixelSpacing=[0.01, 0.02]), (0.01, 0.02)),
        (dict(**DETECTOR, EstimatedRadiographicMagnificationFactor=1.5), (0.2, 0.4)),
        (dict(**DETECTOR, **DISTANCES), (0.2, 0.4)),
        (dict(**DETECTOR, **DISTANCES, PixelSpacing=[0.25, 0.5]), (0.25, 0.5)),
        (dict(**DETECTOR, **DISTANCES, PixelSpacing=[0.3, 0.6]), (0.2, 0.4)),
        (dict(**DETECTOR, **DISTANCES, PixelSpacing=[0.3, 0.6], PixelSpacingCalibrationType="FIDUCIAL"), (0.3, 0.6)),
        (
            dict(
                SharedFunctionalGroupsSequence=dict(
                    FramePixelDataPropertiesSequence=dict(ImagerPixelSpacing=[0.3, 0.6]),
                    XRayGeometrySequence=dict(DistanceSourceToDetector=1125, DistanceSourceToIsocenter=750),
                )
            ),
            (0.2, 0.4),
        ),
        (dict(Modality="US", SequenceOfUltrasoundRegions=[make_dataset(**ULTRASOUND)]), (0.2, 0.4)),
        (dict(Modality="XA", **DISTANCES), None),
        (dict(PixelSpacing=[0, 0]), None),
    ],
)
def test_the_spacing_is_the_one_at_the_patient(tmp_path, attributes, expected):
    image = read_image(write_dicom(tmp_path / "a.dcm", VOLUME[0], **attributes))
    assert image.spacing == pytest.approx(expected)
    assert image.unit == (expected and "mm")
    assert image.describe_missing_spacing() is None


def test_a_detector_spacing_without_a_magnification_has_a_warning(tmp_path):
    image = read_image(write_dicom(tmp_path / "a.dcm", VOLUME[0], **DETECTOR))
    assert image.spacing == (0.3, 0.6)
    assert "detector" in image.describe_missing_spacing()
    assert image.with_spacing(0.2, "mm").describe_missing_spacing() is None


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("modality", ["MR", "XA"])
def test_the_frames_of_an_enhanced_file_are_sorted_by_position_and_time(tmp_path, modality, seed):
    movie = np.stack([VOLUME, VOLUME // 2])
    indices = np.random.default_rng(seed).permutation(list(np.ndindex(movie.shape[:2]))).tolist()
    groups = [dict(FrameContentSequence=dict(TemporalPositionIndex=t + 1), **make_position(z)) for t, z in indices]
    path = write_enhanced(tmp_path / "a.dcm", movie[*np.transpose(indices)], groups, Modality=modality)
    for time in range(2):
        image = read_image(path, time=time)
        assert np.array_equal(image.pixels[..., 0], movie[time])
        assert image.grid.to_world(np.array([[1, 2, 3]])).tolist() == [[9.75, 9, 9]]


def test_a_missing_frame_is_refused(tmp_path):
    path = write_enhanced(tmp_path / "a.dcm", VOLUME, [make_position(z) for z in (0, 1, 2, 3, 5)])
    with pytest.raises(InputError, match=r"a\.dcm.*not evenly spaced"):
        read_image(path)


def test_lengths_follow_a_tilted_gantry(tmp_path):
    groups = [make_position(z, y=8 + 2 * z) for z in range(5)]
    grid = read_image(write_enhanced(tmp_path / "a.dcm", VOLUME, groups)).grid
    # One slice up and four rows back is 2 mm straight along z.
    assert np.linalg.norm(grid.to_physical(np.array([1, -4, 0]))) == pytest.approx(2)
    assert grid.pixel_volume == pytest.approx(2 * 0.5 * 0.25)


@pytest.mark.parametrize(
    ("attributes", "expected_spacing", "time_points"),
    [
        (dict(SpacingBetweenSlices=2), (2, 0.5, 0.25), 1),
        (dict(GridFrameOffsetVector=[0, 3, 6, 9, 12]), (3, 0.5, 0.25), 1),
        (dict(Modality="OPT"), None, 1),
        (dict(FrameTime=66, SpacingBetweenSlices=2), (0.5, 0.25), 5),
        (dict(Modality="XA", ImagePositionPatient=[0, 0, 0]), (0.5, 0.25), 5),
    ],
)
def test_frames_without_positions(tmp_path, attributes, expected_spacing, time_points):
    path = write_dicom(tmp_path / "a.dcm", VOLUME, PixelSpacing=[0.5, 0.25], **attributes)
    images = [read_image(path, time=time) for time in range(ImageSource(path).open_raw_array().time_point_count)]
    assert len(images) == time_points
    assert images[0].spacing == expected_spacing
    assert np.array_equal(np.squeeze([image.pixels for image in images]), VOLUME)


@pytest.mark.parametrize(
    "compression",
    [
        (uid.JPEGLosslessSV1, lambda frame: imagecodecs.jpeg8_encode(frame, lossless=True, bitspersample=12)),
        (uid.JPEGLSLossless, imagecodecs.jpegls_encode),
        (uid.JPEG2000Lossless, lambda frame: imagecodecs.jpeg2k_encode(frame, codecformat="j2k", reversible=True)),
    ],
)
def test_lossless_compression_keeps_the_pixels(tmp_path, compression):
    path = write_dicom(tmp_path / "a.dcm", VOLUME, compression=compression)
    assert np.array_equal(read_image(path).pixels[..., 0], VOLUME)


def test_stored_values_are_rescaled_and_inverted(tmp_path):
    path = write_dicom(tmp_path / "a.dcm", VOLUME[0], RescaleSlope=2, RescaleIntercept=-1024)
    assert np.array_equal(read_image(path).pixels[..., 0], VOLUME[0] * 2.0 - 1024)
    assert np.array_equal(read_image(write_dicom(path, VOLUME[0], "MONOCHROME1")).pixels[..., 0], 4095 - VOLUME[0])


def test_a_segmentation_without_its_empty_frames_is_aligned_with_its_image(tmp_path):
    masks = np.stack([VOLUME > 2000, VOLUME % 2 == 0])
    masks[:, [0, 2]] = masks[1, 4] = False
    indices = np.argwhere(masks.any((2, 3))).tolist()
    groups = [
        dict(SegmentIdentificationSequence=dict(ReferencedSegmentNumber=segment + 1), **make_position(z))
        for segment, z in indices
    ]
    write_enhanced(tmp_path / "image.dcm", VOLUME, list(map(make_position, range(5))))
    path = write_enhanced(
        tmp_path / "segmentation",
        masks[*np.transpose(indices)] * np.uint8(200),
        groups,
        SOPClassUID=uid.SegmentationStorage,
        SegmentationType="FRACTIONAL",
        MaximumFractionalValue=255,
        SegmentSequence=[dict(SegmentNumber=1, SegmentLabel="artery"), dict(SegmentNumber=2, SegmentLabel="vein")],
    )
    grid = read_image(tmp_path).grid  # the directory stands for the image alone
    vein, names = merge_segments(align_image_to_grid(open_image(path), grid), "Vein")
    assert names == {2: "vein"}
    assert np.array_equal(vein.array()[..., 0], 2 * masks[1])


def test_reading_from_several_threads_keeps_standard_error(tmp_path, capfd):
    paths = [write_dicom(tmp_path / f"{index}.dcm", plane) for index, plane in enumerate(VOLUME)]
    with ThreadPoolExecutor(4) as pool:
        images = list(pool.map(read_image, paths * 8))
    os.write(2, b"still open")
    assert capfd.readouterr().err == "still open"
    assert np.array_equal([image.pixels[..., 0] for image in images], np.tile(VOLUME, (8, 1, 1)))
