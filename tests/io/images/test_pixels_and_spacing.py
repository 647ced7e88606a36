from contextlib import suppress

import nibabel
import numpy as np
import PIL.Image
import pytest
import rasterio
import SimpleITK
import tifffile
import zarr

from graphdet.errors import InputError
from graphdet.io import Image, open_image, read_image, write_image
from graphdet.preprocessing import ModelInput

GRAYSCALE = np.random.default_rng(0).integers(0, 256, (12, 20), np.uint8)
RGB = np.stack([GRAYSCALE, GRAYSCALE // 2, 255 - GRAYSCALE], -1)
STACK = np.moveaxis(RGB, -1, 0)


def make_pillow_writer(convert=None, pixels=GRAYSCALE):
    return lambda path: PIL.Image.fromarray(pixels).convert(convert).save(path)


def make_tiff_writer(pixels, **options):
    return lambda path: tifffile.imwrite(path, pixels, **options)


def write_page_by_page(path):
    for page in STACK:
        tifffile.imwrite(path, page, append=True)


@pytest.mark.parametrize(
    ("name", "write"),
    [
        ("a.PNG", make_pillow_writer()),
        ("a.png", make_pillow_writer("LA")),
        ("a.png", make_pillow_writer("P")),
        ("a.png", make_pillow_writer("RGBA")),
        ("a.png", make_pillow_writer(pixels=GRAYSCALE.astype(np.uint16) * 257)),
        ("a.tif", make_tiff_writer(GRAYSCALE, compression="lzw")),
        ("a.tif", make_tiff_writer(255 - GRAYSCALE, photometric="miniswhite")),
        ("a.tif", make_pillow_writer("P")),
        ("a.tif", make_pillow_writer("RGBA")),
        ("a.TIFF", make_tiff_writer(GRAYSCALE / np.float32(255))),
        ("a.tif", make_tiff_writer(GRAYSCALE.astype(">u2")[None])),
        ("a.nii", lambda path: nibabel.save(nibabel.Nifti1Image(GRAYSCALE[..., None], np.eye(4)), path)),
        ("a.nii.gz", lambda path: write_image(Image(GRAYSCALE[..., None]), path)),
    ],
)
def test_every_encoding_of_an_image_gives_the_same_model_input(tmp_path, name, write):
    write(tmp_path / name)
    patch = ModelInput.from_image(read_image(tmp_path / name).with_channels(1)).read_patch((0, 0), GRAYSCALE.shape)
    expected = ModelInput.from_image(Image(GRAYSCALE[..., None])).read_patch((0, 0), GRAYSCALE.shape)
    np.testing.assert_allclose(patch, expected, atol=1e-5)


@pytest.mark.parametrize(
    ("write", "expected"),
    [
        (make_tiff_writer(RGB, photometric="rgb"), RGB),
        (make_tiff_writer(STACK, photometric="rgb", planarconfig="separate"), RGB),
        (make_tiff_writer(STACK, photometric="minisblack"), STACK[..., None]),
        (make_tiff_writer(STACK, imagej=True, metadata={"axes": "ZYX"}), STACK[..., None]),
        (write_page_by_page, STACK[..., None]),
    ],
)
def test_colour_is_not_confused_with_three_slices(tmp_path, write, expected):
    write(tmp_path / "a.tif")
    assert np.array_equal(read_image(tmp_path / "a.tif").pixels, expected)


def test_nifti_keeps_axes_and_spacing(tmp_path):
    write_image(Image(STACK[..., None], (2, 0.5, 1)), tmp_path / "a.nii.gz")
    image = read_image(tmp_path / "a.nii.gz")
    assert np.array_equal(image.pixels[..., 0], STACK)
    assert image.spacing == (2, 0.5, 1)


@pytest.mark.parametrize("name", ["a.png", "a.jpg", "a.tif", "a.nii.gz"])
@pytest.mark.parametrize("kept_fraction", [0, 0.6])
def test_the_error_for_a_truncated_file_names_it(tmp_path, name, kept_fraction):
    write_image(Image(np.tile(GRAYSCALE, (3, 3))[..., None]), tmp_path / name)
    content = (tmp_path / name).read_bytes()
    (tmp_path / name).write_bytes(content[: int(kept_fraction * len(content))])
    with pytest.raises(InputError, match=f"{name}.* not a readable image"):
        read_image(tmp_path / name)


@pytest.mark.parametrize(
    "options",
    [
        dict(compression="zlib", rowsperstrip=4),
        dict(imagej=True, metadata={"axes": "ZYX", "spacing": 2}),
        dict(ome=True, metadata={"axes": "ZYX", "PhysicalSizeX": 0.5}),
        dict(metadata=None),
    ],
)
def test_a_stack_truncated_anywhere_is_refused_or_complete(tmp_path, options, caplog):
    tifffile.imwrite(path := tmp_path / "a.tif", STACK, photometric="minisblack", **options)
    content, spacing = path.read_bytes(), read_image(path).spacing
    for size in range(0, len(content), 11):
        path.write_bytes(content[:size])
        with suppress(InputError):
            image = read_image(path)
            assert np.array_equal(image.pixels[..., 0], STACK)
            assert image.spacing == spacing
    assert not caplog.records


def test_an_oversized_header_is_refused_before_reading(tmp_path):
    header = nibabel.Nifti1Header()
    header.set_data_shape((30000, 30000, 30000))
    (tmp_path / "a.nii").write_bytes(header.binaryblock + bytes(4))
    with pytest.raises(InputError, match="more than the limit"):
        read_image(tmp_path / "a.nii")


VOLUME = np.random.default_rng(0).integers(0, 60000, (5, 12, 20), np.uint16)


def make_ome_zarr_writer(version):
    def write(path):
        group = zarr.open_group(path, mode="w", zarr_format=version)
        group.create_array("0", data=VOLUME[None, None], chunks=(1, 1, 2, 8, 8))
        transforms = [
            dict(type="scale", scale=[1, 1, 2, 0.5, 0.25]),
            dict(type="translation", translation=[0, 0, 7, 8, 9]),
        ]
        pyramid = dict(
            axes=[{"name": name} for name in "tczyx"], datasets=[dict(path="0", coordinateTransformations=transforms)]
        )
        group.attrs.update({"multiscales": [pyramid]} if version == 2 else {"ome": {"multiscales": [pyramid]}})

    return write


def write_rotated_with_itk(path):
    image = SimpleITK.GetImageFromArray(VOLUME)
    image.SetSpacing((0.25, 0.5, 2))
    image.SetOrigin((9, 8, 7))
    image.SetDirection((0, -1, 0, 1, 0, 0, 0, 0, 1))
    SimpleITK.WriteImage(image, path, useCompression=True)
    assert image.TransformIndexToPhysicalPoint((3, 2, 1)) == (8, 8.75, 9)


OME_METADATA = dict(axes="ZYX", PhysicalSizeX=0.25, PhysicalSizeY=0.5, PhysicalSizeZ=2000, PhysicalSizeZUnit="nm")
FLIPPED_AFFINE = np.diag([-2, 0.5, 0.25, 1])


@pytest.mark.parametrize("is_windowed", [False, True])
@pytest.mark.parametrize(
    ("name", "write", "expected_world"),
    [
        (
            "a.tif",
            make_tiff_writer(VOLUME, imagej=True, resolution=(4, 2), metadata=dict(axes="ZYX", spacing=2, unit="um")),
            (0.75, 1, 2),
        ),
        ("a.ome.tif", make_tiff_writer(VOLUME, compression="lzw", metadata=OME_METADATA), (0.75, 1, 2)),
        ("a.tif", make_tiff_writer(VOLUME, resolution=(72, 72), byteorder=">"), None),
        ("a.tif", make_tiff_writer(VOLUME, tile=(16, 16), compression="zlib"), None),
        ("a.nii.gz", lambda path: nibabel.save(nibabel.Nifti1Image(VOLUME, FLIPPED_AFFINE), path), (-2, 1, 0.75)),
        (
            "a.nii",
            lambda path: nibabel.save(nibabel.Nifti2Image(VOLUME[..., None], FLIPPED_AFFINE), path),
            (-2, 1, 0.75),
        ),
        ("a.tif", make_tiff_writer(VOLUME[:, ::-1], extratags=[(274, "H", 1, 4, False)]), None),
        ("a.nrrd", write_rotated_with_itk, (8, 8.75, 9)),
        ("a.nhdr", write_rotated_with_itk, (8, 8.75, 9)),
        ("a.mha", write_rotated_with_itk, (8, 8.75, 9)),
        ("a.mhd", write_rotated_with_itk, (8, 8.75, 9)),
        ("a.npy", lambda path: np.save(path, np.asfortranarray(VOLUME)), None),
        ("a.zarr", lambda path: zarr.save(path, VOLUME), None),
        ("a.ome.zarr", make_ome_zarr_writer(2), (9.75, 9, 9)),
        ("a.ome.zarr", make_ome_zarr_writer(3), (9.75, 9, 9)),
    ],
)
def test_volumes_keep_pixels_spacing_and_world_coordinates(
    tmp_path, monkeypatch, name, write, expected_world, is_windowed
):
    write(tmp_path / name)
    if is_windowed:
        monkeypatch.setattr("graphdet.io.images.tiff.MAX_EAGER_VALUES", 0)
    image = (open_image if is_windowed else read_image)(tmp_path / name)
    assert np.array_equal(image.pixels[np.s_[1:4, 3:9, 5:]][..., 0], VOLUME[1:4, 3:9, 5:])
    assert np.array_equal(image.array(2)[..., 0], VOLUME[::2, ::2, ::2])
    assert image.spacing == (None if expected_world is None else (2, 0.5, 0.25))
    assert tuple(image.grid.to_world(np.array([[1, 2, 3]]))[0]) == (expected_world or (3, 2, 1))


def test_a_geotiff_in_feet_has_its_spacing_in_metres(tmp_path):
    georeference = dict(crs="EPSG:2263", transform=rasterio.Affine(10, 0, 1000, 0, -20, 5000))  # in US survey feet
    with rasterio.open(tmp_path / "a.tif", "w", width=20, height=12, count=3, dtype="uint8", **georeference) as file:
        file.write(STACK)
        centre = file.xy(2, 3)
    image = read_image(tmp_path / "a.tif")
    assert np.array_equal(image.pixels, RGB)
    assert image.crs == "EPSG:2263"
    assert image.spacing == pytest.approx((6.096, 3.048), abs=1e-3)
    assert image.grid.to_world(np.array([[2, 3]]))[0] == pytest.approx(centre)


def test_bare_arrays_have_their_channels_last(tmp_path):
    for array, shape in ((RGB, (12, 20, 3)), (STACK, (3, 12, 20, 1))):
        np.save(tmp_path / "a.npy", array)
        assert read_image(tmp_path / "a.npy").pixels.shape == shape
    np.save(tmp_path / "a.npy", np.array([{}]))
    with pytest.raises(InputError, match="Python objects"):
        read_image(tmp_path / "a.npy")


@pytest.mark.parametrize(
    ("name", "shape", "spacing"),
    [
        ("nifti/mv68_y.nii.gz", None, (0.994, 0.994, 2)),
        ("ome-tiff/ome.tiff", (6, 6, 2), None),
        ("two-photon/burgess2014_lowerRes_hiSNR_labels_v1.tif", (26, 320, 320, 1), None),
    ],
)
def test_real_images_have_their_known_shape_and_spacing(real_data, name, shape, spacing):
    image = read_image(real_data / "formats" / name)
    assert shape in (None, image.pixels.shape)
    assert image.spacing == pytest.approx(spacing, abs=1e-3)


@pytest.mark.parametrize(
    ("name", "write", "expected_world"),
    [
        ("a.tif", make_tiff_writer(VOLUME), (6, 6, 4)),
        ("a.nii", lambda path: nibabel.save(nibabel.Nifti1Image(VOLUME, FLIPPED_AFFINE), path), (-4, 6, 6)),
    ],
)
def test_a_given_spacing_scales_the_affine(tmp_path, name, write, expected_world):
    write(tmp_path / name)
    assert (
        tuple(read_image(tmp_path / name).with_spacing((4, 3, 2)).grid.to_world(np.array([[1, 2, 3]]))[0])
        == expected_world
    )
