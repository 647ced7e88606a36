import itertools

import numpy as np
import pytest

from graphdet.errors import InputError
from graphdet.graph import Grid
from graphdet.io import Image, open_image, read_image
from graphdet.io.alignment import align_image_to_grid
from graphdet.io.images import write_mask
from graphdet.io.segments import merge_segments
from graphdet.io.suffixes import get_base_name

LABELS = np.random.default_rng(0).integers(0, 3, (5, 12, 20), np.uint8)
CLOT = np.random.default_rng(1).integers(0, 2, LABELS.shape, np.uint8)
AFFINE = np.array([[0, 0.3, 0.4, 9], [0, 0.4, -0.3, 8], [2, 0, 0, 7], [0, 0, 0, 1]])
GRID = Grid(LABELS.shape, (2, 0.5, 0.5), AFFINE, unit="mm", space="LPS")


@pytest.fixture
def slicer_file(tmp_path):
    fields = "".join(
        f"Segment{index}_Name:={name}\nSegment{index}_Layer:={layer}\nSegment{index}_LabelValue:={value}\n"
        for index, (name, layer, value) in enumerate([("artery", 0, 1), ("vein, left", 0, 2), ("clot", 1, 1)])
    )
    header = "NRRD0004\ntype: uchar\ndimension: 4\nsizes: 2 20 12 5\nkinds: list domain domain domain\nencoding: raw\n"
    (path := tmp_path / "case1.seg.nrrd").write_bytes(
        f"{header}{fields}\n".encode() + np.stack([LABELS, CLOT], -1).tobytes()
    )
    return path


@pytest.mark.parametrize(
    ("label", "expected", "expected_names"),
    [
        ("Artery", LABELS == 1, {1: "artery"}),
        ("vein, left", 2 * (LABELS == 2), {2: "vein, left"}),
        ("clot", 3 * CLOT, {3: "clot"}),
        ([3, "artery"], np.where(LABELS == 1, 1, 3 * CLOT), {1: "artery", 3: "clot"}),
        (None, np.where(LABELS, LABELS, 3 * CLOT), {1: "artery", 2: "vein, left", 3: "clot"}),
    ],
)
def test_overlapping_segments_are_chosen_by_name_or_number(slicer_file, monkeypatch, label, expected, expected_names):
    monkeypatch.setattr("graphdet.io.segments._MAX_VALUES_PER_READ", 1000)
    image, names = merge_segments(open_image(slicer_file), label)
    assert np.array_equal(image.array()[..., 0], expected)
    assert names == expected_names


def test_an_unknown_segment_is_refused_with_the_list_of_segments(slicer_file):
    with pytest.raises(InputError, match=r"no segment 'aorta'.*1: artery.*3: clot"):
        merge_segments(open_image(slicer_file), "aorta")


def test_a_segmentation_has_the_name_of_its_image(slicer_file):
    assert get_base_name(slicer_file) == "case1"


def test_a_real_segment_is_the_same_with_and_without_an_overlapping_layer(real_data):
    images = [open_image(real_data / f"formats/slicer/Segmentation{kind}.seg.nrrd") for kind in ("", "Overlapping")]
    assert [len(image.segments) for image in images] == [7, 8]
    for image in images:
        assert np.array_equal(merge_segments(image, "ribs")[0].array(), images[0].array() == 1)


@pytest.mark.parametrize("order", list(itertools.permutations(range(3))))
def test_a_cropped_flipped_and_transposed_mask_is_aligned_with_its_image(order):
    box = np.s_[1:4, 2:11, 3:9]
    mask = Image(LABELS[..., None], *GRID[1:]).crop(box)
    affine = mask.affine[:, [*order, 3]] * [[-1], [-1], [1], [1]]
    pixels = np.flip(mask.pixels.transpose(*order, 3), 1)
    affine[:, 3] += affine[:, 1] * (pixels.shape[1] - 1)
    affine[:, 1] *= -1
    aligned = align_image_to_grid(Image(pixels, tuple(np.take(GRID.spacing, order)), affine, space="RAS"), GRID)
    expected = np.zeros_like(LABELS)
    expected[box] = LABELS[box]
    for region in (np.s_[:, :, :], np.s_[1::2, 1:12:3, 4:15:2], np.s_[:, :, 12:]):
        assert np.array_equal(aligned.pixels[region][..., 0], expected[region])
    assert np.array_equal(aligned.affine, AFFINE)


def test_a_mask_of_one_slice_is_aligned_with_its_volume():
    affine = AFFINE[:, 1:] + np.outer([0, 0, 6, 0], [0, 0, 1])
    aligned = align_image_to_grid(Image(LABELS[3, ..., None], (0.5, 0.5), affine, unit="mm", space="LPS"), GRID)
    assert np.array_equal(aligned.array()[..., 0], LABELS * (np.arange(5) == 3)[:, None, None])


@pytest.mark.parametrize(
    ("affine", "message"),
    [
        (AFFINE * [2, 1, 1, 1], "share one grid"),
        (AFFINE + np.outer([0, 0, 1, 0], [0, 0, 0, 1]), "share one grid"),
        (AFFINE + np.outer([0, 0, 100, 0], [0, 0, 0, 1]), "outside its image"),
    ],
)
def test_a_mask_on_other_voxels_is_refused(affine, message):
    with pytest.raises(InputError, match=message):
        align_image_to_grid(Image(LABELS[..., None], GRID.spacing, affine, space="LPS"), GRID)


@pytest.mark.parametrize("suffix", [".png", ".tif", ".nii.gz", ".nrrd", ".zarr"])
def test_a_mask_can_be_written_with_its_labels(tmp_path, suffix):
    write_mask(LABELS[0], Grid(), path := tmp_path / f"mask{suffix}", keep_labels=True)
    assert np.array_equal(read_image(path).pixels[..., 0], LABELS[0])
