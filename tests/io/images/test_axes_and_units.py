import locale
import pickle
from pathlib import Path

import cv2
import nibabel
import numpy as np
import PIL.Image
import PIL.ImageOps
import pytest
import rasterio
import rasterio.control
import rasterio.warp
import SimpleITK
import tifffile
import zarr

from graphdet.errors import InputError
from graphdet.graph import Grid
from graphdet.io import open_image, read_image
from graphdet.io.directories import list_images_by_name
from graphdet.io.images import choose_mask_suffix, read_grid, write_mask
from graphdet.io.inputs import find_images

TCZYX = np.random.default_rng(0).integers(0, 60000, (3, 2, 5, 12, 20), np.uint16)
VOLUME = TCZYX[0, 0]
STAINS = ["CD31", "DAPI 405"]


@pytest.fixture(autouse=True)
def use_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def read_inputs(*paths, **options):
    sources = pickle.loads(pickle.dumps(find_images(map(Path, paths), **options)))
    return {name: read_image(source).pixels[..., 0] for name, source in sources.items()}


def write_ome_zarr(group, array, axes, scale=None):
    group.create_array("0", data=array)
    transforms = [dict(type="scale", scale=scale or [1] * array.ndim)]
    group.attrs["multiscales"] = [dict(axes=axes, datasets=[dict(path="0", coordinateTransformations=transforms)])]
    return group


def write_imagej_movie():
    metadata = {"axes": "TZCYX", "Labels": STAINS * 15}
    tifffile.imwrite("a.tif", TCZYX.swapaxes(1, 2), imagej=True, metadata=metadata)
    return "a.tif", "dapi"


def write_ome_movie():
    tifffile.imwrite("a.ome.tif", TCZYX, compression="zlib", metadata={"axes": "TCZYX", "Channel": {"Name": STAINS}})
    return "a.ome.tif", "405"


def write_zarr_movie():
    types = zip(["acquisition", "stain", *"zyx"], ["time", "channel", *["space"] * 3])
    group = write_ome_zarr(
        zarr.open_group("a.zarr", mode="w"), TCZYX, [dict(name=name, type=axis_type) for name, axis_type in types]
    )
    group.attrs["omero"] = {"channels": [{"label": name} for name in STAINS]}
    return "a.zarr", "DAPI 405"


def write_nifti_movie():
    nibabel.save(nibabel.Nifti1Image(TCZYX.transpose(2, 3, 4, 0, 1), np.eye(4)), "a.nii.gz")
    return "a.nii.gz", 1


def write_nrrd_movie():
    header = "NRRD0004\ntype: ushort\ndimension: 5\nsizes: 2 20 12 5 3\nkinds: list domain domain domain time\n"
    pixels = np.moveaxis(TCZYX, 1, -1).astype("<u2").tobytes()
    Path("a.nrrd").write_bytes(f"{header}endian: little\nencoding: raw\n\n".encode() + pixels)
    return "a.nrrd", "1"


def write_slice_movie():
    Path("a").mkdir()
    for t, c, z in np.ndindex(TCZYX.shape[:3]):
        tifffile.imwrite(f"a/mouse7_z{z + 8}_c{c + 1}_t{t}.tif", TCZYX[t, c, z])
    return "a", 1


@pytest.mark.parametrize("is_large", [False, True])
@pytest.mark.parametrize(
    "write",
    [write_imagej_movie, write_ome_movie, write_zarr_movie, write_nifti_movie, write_nrrd_movie, write_slice_movie],
)
def test_each_time_point_is_an_image_and_stains_are_chosen(write, is_large, monkeypatch):
    if is_large:
        monkeypatch.setattr("graphdet.io.images.tiff.MAX_EAGER_VALUES", 0)
    path, channel = write()
    images = read_inputs(path, channel=channel, spatial_dims=3)
    assert list(images) == ["a_t0", "a_t1", "a_t2"]
    assert np.array_equal(list(images.values()), TCZYX[:, 1])
    assert read_grid(path).shape == VOLUME.shape
    with pytest.raises(InputError, match="3 time points"):
        read_image(path)
    for count in (1, 3):
        with pytest.raises(InputError, match=r"2 channels \(0.*`channel`"):
            read_image(path, time=0).with_channels(count)
    with pytest.raises(InputError, match=r"no channel '2'.*2 channels"):
        read_image(path, time=0, channel=2)


def test_three_stains_are_not_treated_as_rgb():
    stains = VOLUME[:3]
    tifffile.imwrite("a.tif", stains, imagej=True, metadata={"axes": "CYX"})
    with pytest.raises(InputError, match="'all'"):
        read_image("a.tif").with_channels(3)
    assert np.array_equal(read_image("a.tif", channel="all").with_channels(3).array(), np.moveaxis(stains, 0, -1))
    tifffile.imwrite("a.tif", stains, imagej=True, metadata={"axes": "CYX", "Labels": ["Red", "Green", "Blue"]})
    np.testing.assert_allclose(read_image("a.tif").with_channels(1).array()[..., 0], stains.mean(0), rtol=1e-6)


def test_sixteen_bit_colour_keeps_its_bits():
    cv2.imwrite("a.png", np.moveaxis(VOLUME[:3], 0, -1)[..., ::-1])
    assert np.array_equal(read_image("a.png").pixels, np.moveaxis(VOLUME[:3], 0, -1))
    assert np.array_equal(read_image("a.png", channel="green").pixels[..., 0], VOLUME[1])


def test_each_series_is_an_image_with_its_own_spacing():
    with tifffile.TiffWriter("a.ome.tif") as file:
        for size, pixels in enumerate([VOLUME[0], VOLUME[1], VOLUME], 1):
            file.write(pixels, metadata={"axes": "ZYX"[-pixels.ndim :], "PhysicalSizeX": size})
    root = zarr.open_group("b.zarr", mode="w", attributes={"bioformats2raw.layout": 3})
    for index in range(2):
        write_ome_zarr(root.create_group(str(index)), VOLUME[index], ["y", "x"])
    frames = [PIL.Image.fromarray(plane.astype(np.uint8)) for plane in VOLUME[:2]]
    frames[0].save("a_s0.gif", save_all=True, append_images=frames[1:])
    frames[0].save("a_s1.png")
    images = read_inputs("a.ome.tif", "b.zarr", "a_s0.gif", "a_s1.png")
    assert list(images) == ["a_s0_", "a_s1_", "a_s2", "b_s0", "b_s1", "a_s0_t0", "a_s0_t1", "a_s1"]
    assert np.array_equal(images["a_s2"], VOLUME)
    assert np.array_equal(images["b_s1"], VOLUME[1])
    assert np.array_equal(images["a_s0_t1"], frames[1])
    assert read_image("a.ome.tif", series=1).spacing == (2, 2)
    with pytest.raises(InputError, match="3 series"):
        read_image("a.ome.tif")


def test_an_ome_image_in_several_files_counts_once():
    planes = "".join(
        f'<TiffData FirstZ="{z}" IFD="0" PlaneCount="1"><UUID FileName="a{z}.ome.tif">urn:uuid:{z}</UUID></TiffData>'
        for z in range(5)
    )
    sizes = 'SizeX="20" SizeY="12" SizeZ="5" SizeC="1" SizeT="1" Type="uint16" DimensionOrder="XYZCT"'
    for z, plane in enumerate(VOLUME):
        root = f'<OME xmlns="http://www.openmicroscopy.org/Schemas/OME/2016-06" UUID="urn:uuid:{z}">'
        xml = f'<?xml version="1.0"?>{root}<Image><Pixels {sizes}>{planes}</Pixels></Image></OME>'
        tifffile.imwrite(f"a{z}.ome.tif", plane, description=xml, metadata=None)
    assert np.array_equal(list(read_inputs(".", spatial_dims=3).values()), [VOLUME])
    Path("a3.ome.tif").unlink()
    with pytest.raises(InputError, match="pixels are missing"):
        read_image("a0.ome.tif")


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("name", ["a.png", "a.jpg", "a.tif"])
def test_the_orientation_tag_is_applied_as_pillow_applies_it(name, orientation):
    exif = PIL.Image.Exif()
    exif[274] = orientation
    image = PIL.Image.fromarray(np.moveaxis(VOLUME[:3], 0, -1).astype(np.uint8))
    image.save(name, exif=exif)
    with PIL.Image.open(name) as saved:
        upright = np.array(PIL.ImageOps.exif_transpose(saved))
    assert np.array_equal(read_image(name).pixels, upright)
    assert np.array_equal(open_image(name).pixels[np.s_[1:9:3, 2:7]], upright[1:9:3, 2:7])


def test_a_directory_of_slices_is_a_volume_if_one_is_requested():
    Path("data/scan.v2").mkdir(parents=True)
    for index, plane in enumerate(VOLUME, 8):
        cv2.imwrite(f"data/scan.v2/slice {index}.png", plane)
    cv2.imwrite("data/scan.v2/preview.png", VOLUME[0, :5])
    assert len(read_inputs("data/scan.v2")) == 6
    for input_path in ("data/scan.v2", "data"):
        assert np.array_equal(read_inputs(input_path, spatial_dims=3)["scan.v2"], VOLUME)
    assert list(list_images_by_name(Path("data"))) == ["scan.v2"]
    cv2.imwrite("data/scan.v2/slice 10.png", VOLUME[0, :5])
    with pytest.raises(InputError, match=r"slice 10\.png is 5 x 20"):
        read_image("data/scan.v2")
    Path("data/scan.v2/slice 10.png").unlink()
    with pytest.raises(InputError, match="after number 9 is missing"):
        read_image("data/scan.v2")


def write_dicom(path, plane, tags):
    image = SimpleITK.GetImageFromArray(plane)
    image.SetSpacing((0.25, 0.5, 1)[: plane.ndim])
    for key, value in tags.items():
        image.SetMetaData(key, str(value))
    writer = SimpleITK.ImageFileWriter()
    writer.KeepOriginalImageUIDOn()
    writer.SetImageIO("GDCMImageIO")
    writer.SetFileName("slice.dcm")
    original_locale = locale.setlocale(locale.LC_ALL)
    writer.Execute(image)
    locale.setlocale(locale.LC_ALL, original_locale)  # ITK's DICOM writer resets it
    Path("slice.dcm").rename(path)


def write_dicom_series(directory, volumes, series=1, extension=""):
    Path(directory).mkdir(parents=True, exist_ok=True)
    for time, z in np.ndindex(volumes.shape[:2]):
        tags = {
            "0008|0060": "MR",
            "0020|000e": f"1.2.3.{series}",
            "0020|0011": series,
            "0020|0013": 100 * time - z + 50,
            "0020|0032": f"9\\{8 + 2 * z}\\7",
            "0020|0037": "1\\0\\0\\0\\0\\-1",
        }
        write_dicom(f"{directory}/IM{series}{time}{3 * z % 5}{extension}", volumes[time, z], tags)


@pytest.mark.parametrize("extension", ["", ".dcm", ".IMA"])
def test_a_dicom_series_is_sorted_by_position_and_has_the_affine_of_itk(extension):
    write_dicom_series("scan", VOLUME[None], extension=extension)
    image = read_image("scan")
    reference = SimpleITK.ReadImage(SimpleITK.ImageSeriesReader.GetGDCMSeriesFileNames("scan"))
    assert np.array_equal(image.pixels[..., 0], VOLUME)
    assert (image.spacing, image.unit) == ((2, 0.5, 0.25), "mm")
    assert image.grid.to_world(np.array([[1, 2, 3]]))[0] == pytest.approx(
        reference.TransformIndexToPhysicalPoint((3, 2, 1))
    )
    Path(f"scan/IM103{extension}").unlink()
    with pytest.raises(InputError, match="not evenly spaced"):
        read_image("scan")


def test_dicom_series_time_points_and_cine_loops():
    write_dicom_series("study/patient/scan", TCZYX[:2, 1], series=2)
    write_dicom_series("study/patient/scan", VOLUME[None])
    Path("study/patient/scan/report.dcm").write_bytes(bytes(128) + b"DICM 1.2.840.10008.5.1.4.1.1.88.11")
    images = read_inputs("study")
    assert list(images) == ["scan_s0", "scan_s1_t0", "scan_s1_t1"]
    assert np.array_equal(list(images.values()), [VOLUME, *TCZYX[:2, 1]])
    write_dicom("cine.dcm", VOLUME, {"0008|0060": "XA", "0018|1063": 66})
    assert np.array_equal(list(read_inputs("cine.dcm").values()), VOLUME)


def write_imagej(resolution, **metadata):
    tifffile.imwrite("a.tif", VOLUME, imagej=True, resolution=resolution, metadata={"axes": "ZYX", **metadata})
    return "a.tif"


def write_zarr_with_units(units, scale):
    axes = [dict(name=name, type="space", unit=unit) for name, unit in zip("zyx", units)]
    write_ome_zarr(zarr.open_group("a.zarr", mode="w"), VOLUME, axes, scale)
    return "a.zarr"


def write_nifti_with_unit(unit, spacing, code=1):
    file = nibabel.Nifti1Image(VOLUME, np.diag([*spacing, 1]))
    file.header.set_xyzt_units(unit, "sec")
    file.set_sform(None, code)
    nibabel.save(file, "a.nii")
    return "a.nii"


def write_nrrd_with_fields(fields):
    header = f"NRRD0004\ntype: uchar\ndimension: 3\nsizes: 20 12 5\n{fields}\nencoding: raw\n\n"
    Path("a.nrrd").write_bytes(header.encode() + bytes(VOLUME.size))
    return "a.nrrd"


def write_ome_with_sizes(**sizes):
    tifffile.imwrite("a.ome.tif", VOLUME, metadata={"axes": "ZYX", **{f"PhysicalSize{k}": v for k, v in sizes.items()}})
    return "a.ome.tif"


@pytest.mark.parametrize(
    "write",
    [
        lambda: write_imagej((1 / 250, 1 / 500), unit="nm", zunit="um", spacing=2),
        lambda: write_imagej((4, 1 / 500), unit="micron", yunit="nm", spacing=2),
        lambda: write_imagej((4, 2), unit="\\u00B5m", zunit="mm", spacing=0.002),
        lambda: write_ome_with_sizes(X=250, XUnit="nm", Y=0.5, Z=0.002, ZUnit="mm"),
        lambda: write_zarr_with_units(["micrometer", "nanometer", "nanometer"], [2, 500, 250]),
        lambda: write_zarr_with_units(["millimeter", "micrometer", "angstrom"], [0.002, 0.5, 2500]),
        lambda: write_nifti_with_unit("mm", (0.002, 0.0005, 0.00025)),
        lambda: write_nifti_with_unit("meter", (2e-6, 5e-7, 2.5e-7)),
        lambda: write_nifti_with_unit("micron", (2, 0.5, 0.25), code=0),
        lambda: write_nrrd_with_fields('spacings: 250 0.5 2\nunits: "nm" "microns" "microns"'),
        lambda: write_nrrd_with_fields(
            'space: LPS\nspace directions: (250,0,0) (0,0.5,0) (0,0,2)\nspace units: "nm" "um" "um"'
        ),
    ],
)
def test_every_way_to_declare_a_unit_gives_the_same_spacing(write):
    grid = read_image(write()).grid.in_unit("um")
    assert grid.spacing == pytest.approx((2, 0.5, 0.25))
    assert sorted(grid.to_world(np.array([[1, 2, 3]]))[0]) == pytest.approx([0.75, 1, 2])


def test_a_unit_is_never_inferred_and_can_be_given():
    image = read_image(write_nifti_with_unit("unknown", (2, 1, 1)))
    assert image.unit is None
    assert image.with_spacing(None, "micron").grid.in_unit("nm").spacing == (2000, 1000, 1000)
    assert read_image(write_imagej((4, 2), unit="pixel", spacing=2)).unit is None
    assert read_image(write_nifti_with_unit("mm", (2, 1, 1))).with_spacing((3, 2, 1)).unit is None


def write_geotiff(crs, x, y, step):
    georeference = dict(crs=crs, transform=rasterio.Affine(step, 0, x, 0, -step, y), nodata=7)
    with rasterio.open("a.tif", "w", "GTiff", 20, 12, 1, dtype="uint16", **georeference) as file:
        file.write(VOLUME[0], 1)
    return "a.tif"


@pytest.mark.parametrize("latitude", [0, 36, -60])
def test_web_mercator_is_measured_on_the_ground(latitude):
    (x,), (y,) = rasterio.warp.transform("EPSG:4326", "EPSG:3857", [179.99], [latitude])
    image = read_image(write_geotiff("EPSG:3857", x, y, 2))
    assert image.spacing == pytest.approx([2 * np.cos(np.radians(latitude))] * 2, rel=0.007)
    assert (image.unit, image.nodata) == ("m", 7)
    assert read_image(write_geotiff("EPSG:32633", 5e5, 4e6, 2)).spacing == (2, 2)


def test_a_map_with_only_control_points_has_no_spacing():
    points = [
        rasterio.control.GroundControlPoint(row, column, 11 + column, 48 - row) for row, column in np.ndindex(2, 2)
    ]
    with rasterio.open("a.tif", "w", "GTiff", 20, 12, 1, dtype="uint16", crs="EPSG:4326", gcps=points) as file:
        file.write(VOLUME[0], 1)
    assert not read_image("a.tif").grid.has_world_coordinates


def write_rotated_metaimage():
    image = SimpleITK.GetImageFromArray(VOLUME)
    image.SetSpacing((0.25, 0.5, 2))
    image.SetOrigin((9, 8, 7))
    image.SetDirection((0, -1, 0, 1, 0, 0, 0, 0, 1))
    SimpleITK.WriteImage(image, "a.mha")
    return "a.mha"


@pytest.mark.parametrize("is_written_in_blocks", [False, True])
@pytest.mark.parametrize(
    "write",
    [
        lambda: write_imagej((4, 2), unit="um", spacing=2),
        lambda: write_imagej((4, 2), spacing=2),
        lambda: write_zarr_with_units(["micrometer"] * 3, [2, 0.5, 0.25]),
        lambda: write_nifti_with_unit("mm", (-2, 0.5, 0.25)),
        lambda: write_geotiff("EPSG:4326", 11, 48, 1e-5),
        lambda: write_dicom_series("scan", VOLUME[None]) or "scan",
        lambda: write_dicom_series("scan", VOLUME[None, :1], extension=".dcm") or "scan/IM100.dcm",
        lambda: cv2.imwrite("a.png", VOLUME[0]) and "a.png",
        write_rotated_metaimage,
    ],
)
def test_a_mask_is_written_on_its_images_grid(write, is_written_in_blocks, monkeypatch):
    if is_written_in_blocks:
        monkeypatch.setattr("graphdet.io.images.writing.MAX_EAGER_VALUES", 100)
        monkeypatch.setattr("graphdet.io.images.writing._TILE_SIZE", 16)
    image = read_image(path := write())
    mask = image.pixels[..., 0] > 30000
    output_name = "mask" + choose_mask_suffix(path, image.grid)
    for _ in range(2):
        write_mask(zarr.array(mask), image.grid, output_name)
    reread = read_image(output_name)
    assert np.array_equal(reread.pixels[..., 0] > 0, mask)
    assert (reread.unit, reread.crs, reread.space) == (image.unit, image.crs, image.space)
    assert reread.spacing == pytest.approx(image.spacing)
    np.testing.assert_allclose(reread.grid.get_affine(mask.ndim), image.grid.get_affine(mask.ndim), atol=1e-9)


@pytest.mark.parametrize("output_name", ["mask.nii", "mask.nrrd"])
@pytest.mark.parametrize("write", [write_rotated_metaimage, lambda: write_nifti_with_unit("mm", (-2, 0.5, 0.25))])
def test_a_mask_in_another_format_overlays_its_image_in_itk(write, output_name):
    image = read_image(path := write())
    mask = np.zeros(image.shape, bool)
    mask[1, 2, 3] = True
    write_mask(mask, image.grid, output_name)
    original, written = SimpleITK.ReadImage(path), SimpleITK.ReadImage(output_name)
    index = np.argwhere(SimpleITK.GetArrayFromImage(written))[0, ::-1].tolist()
    assert (
        original[original.TransformPhysicalPointToIndex(written.TransformIndexToPhysicalPoint(index))]
        == VOLUME[1, 2, 3]
    )


def test_a_mask_of_another_shape_is_not_written():
    with pytest.raises(InputError, match="share one grid"):
        write_mask(VOLUME, Grid((5, 12)), "a.tif")
    assert not Path("a.tif").exists()


def test_an_ome_image_measured_in_pixels_has_no_unit(tmp_path):
    sizes = {f"PhysicalSize{axis}{key}": value for axis in "XY" for key, value in (("", 2.0), ("Unit", "pixel"))}
    tifffile.imwrite(tmp_path / "a.ome.tif", np.eye(8, dtype=np.uint8), metadata={"axes": "YX", **sizes})
    assert read_image(tmp_path / "a.ome.tif").unit is None
