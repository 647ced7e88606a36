import json
import shutil
import struct
from pathlib import Path

import h5py
import mrcfile
import numpy as np
import pytest
import tifffile
import zarr

from graphdet.errors import InputError
from graphdet.io import open_image, read_image
from graphdet.io.images import ImageSource
from graphdet.io.inputs import find_images

TCZYX = np.random.default_rng(0).integers(1, 30000, (2, 2, 5, 12, 20), np.uint16)
VOLUME = TCZYX[0, 0]
SPACING = (2, 0.5, 0.25)
STAINS = ("CD31", "DAPI")


def write_czi(path):
    """Write each plane as two tiles, in a scene that does not start at the origin."""

    def encode_segment(name, content):
        return struct.pack("<16sqq", name, len(content), len(content)) + content

    header_size, body, entries = 544, b"", []
    for t, c, z, tile in np.ndindex(*TCZYX.shape[:3], 2):
        extents = dict(X=(10 * tile - 300, 10), Y=(70, 12), Z=(z, 1), C=(c, 1), T=(t, 1), S=(0, 1), M=(tile, 1))
        entry = struct.pack("<2siqii6xi", b"DV", 1, header_size + len(body), 0, 0, len(extents))
        entry += b"".join(
            struct.pack("<4siifi", key.encode(), *extent, 0, extent[1]) for key, extent in extents.items()
        )
        data = TCZYX[t, c, z, :, 10 * tile : 10 * tile + 10].tobytes()
        body += encode_segment(
            b"ZISRAWSUBBLOCK", (struct.pack("<iiq", 0, 0, len(data)) + entry).ljust(256, b"\0") + data
        )
        entries.append(entry)
    channels = "".join(f'<Channel Id="Channel:{index}" Name="{name}"/>' for index, name in enumerate(STAINS))
    sizes = "".join(f'<Distance Id="{axis}"><Value>{step}e-6</Value></Distance>' for axis, step in zip("ZYX", SPACING))
    xml = (
        f"<ImageDocument><Metadata><Information><Image><Dimensions><Channels>{channels}</Channels></Dimensions></Image>"
        f"</Information><Scaling><Items>{sizes}</Items></Scaling></Metadata></ImageDocument>"
    ).encode()
    directory = encode_segment(b"ZISRAWDIRECTORY", struct.pack("<i124x", len(entries)) + b"".join(entries))
    metadata = encode_segment(b"ZISRAWMETADATA", struct.pack("<ii248x", len(xml), 0) + xml)
    offset = header_size + len(body)
    header = struct.pack("<ii40xiqqiq", 1, 0, 0, offset, offset + len(directory), 0, 0).ljust(512, b"\0")
    path.write_bytes(encode_segment(b"ZISRAWFILE", header) + body + directory + metadata)


def write_lif(path):
    strides = dict(zip("TCZYX", TCZYX.strides))
    channels = "".join(
        f'<ChannelDescription DataType="0" ChannelTag="0" Resolution="16" NameOfMeasuredQuantity="" Min="0" Max="1" '
        f'Unit="" LUTName="" IsLUTInverted="0" BytesInc="{index * strides["C"]}" BitInc="0"><ChannelProperty>'
        f"<Key>DyeName</Key><Value>{name}</Value></ChannelProperty></ChannelDescription>"
        for index, name in enumerate(STAINS)
    )
    dimensions = "".join(
        f'<DimensionDescription DimID="{code}" NumberOfElements="{size}" Origin="0" Length="{(size - 1) * step}e-6" '
        f'Unit="m" BitInc="0" BytesInc="{strides[axis]}"/>'
        for code, (axis, size, step) in enumerate(zip("XYZT", (20, 12, 5, 2), (*SPACING[::-1], 1)), 1)
    )
    xml = (
        '<LMSDataContainerHeader Version="2"><Element Name="project"><Children><Element Name="scan"><Data><Image>'
        f"<ImageDescription><Channels>{channels}</Channels><Dimensions>{dimensions}</Dimensions></ImageDescription>"
        f'</Image></Data><Memory Size="{TCZYX.nbytes}" MemoryBlockID="MemBlock_1"/></Element></Children></Element>'
        "</LMSDataContainerHeader>"
    )
    header = struct.pack("<IIBI", 0x70, 2 * len(xml) + 5, 0x2A, len(xml)) + xml.encode("utf-16-le")
    block = struct.pack("<IIBQBI", 0x70, 34, 0x2A, TCZYX.nbytes, 0x2A, 10) + "MemBlock_1".encode("utf-16-le")
    path.write_bytes(header + block + TCZYX.tobytes())


def write_imaris(path):
    def set_attributes(group, **attributes):
        group.attrs.update({key: np.frombuffer(str(value).encode(), "S1") for key, value in attributes.items()})

    with h5py.File(path, "w") as file:
        for t, c in np.ndindex(TCZYX.shape[:2]):
            group = file.create_group(f"DataSet/ResolutionLevel 0/TimePoint {t}/Channel {c}")
            group["Data"] = np.pad(TCZYX[t, c], [(0, 3), (0, 4), (0, 12)])
            set_attributes(group, ImageSizeZ=5, ImageSizeY=12, ImageSizeX=20)
            set_attributes(file.require_group(f"DataSetInfo/Channel {c}"), Name=STAINS[c])
        extents = dict(ExtMin0=1, ExtMax0=6, ExtMin1=0, ExtMax1=6, ExtMin2=-10, ExtMax2=0)
        set_attributes(file.create_group("DataSetInfo/Image"), Unit="um", **extents)


def write_ilastik(path):
    with h5py.File(path, "w") as file:
        dataset = file.create_dataset("exported/data", data=np.moveaxis(TCZYX, 1, -1), compression="gzip")
        dataset.attrs["axistags"] = json.dumps({"axes": [{"key": key} for key in "tzyxc"]})
        dataset.attrs["element_size_um"] = SPACING


def write_scanimage(path):
    """Write two volumes, each followed by a flyback frame, with the pages running through the channels first."""
    settings = {
        "hChannels.channelSave": "[1;2]",
        "hFastZ.enable": "true",
        "hFastZ.numDiscardFlybackFrames": 1,
        "hStackManager.enable": "true",
        "hStackManager.framesPerSlice": 1,
        "hStackManager.actualNumSlices": 5,
        "hStackManager.zs": "[0 -2 -4 -6 -8]",
    }
    text = "".join(f"SI.{key} = {value}\n" for key, value in settings.items()).encode() + b"\0"
    block = struct.pack("<4I", 117637889, 4, len(text), 3) + text + b"{}\0"
    pages = np.pad(TCZYX.swapaxes(1, 2), [(0, 0), (0, 1), (0, 0), (0, 0), (0, 0)]).reshape(-1, 12, 20)
    options = dict(software="SI.", resolution=(40000, 20000), resolutionunit="centimeter", metadata=None)
    with tifffile.TiffWriter(path, bigtiff=True) as writer:
        writer.filehandle.write(block.ljust(512, b"\0"))
        for page in pages:
            writer.write(page, **options)


@pytest.mark.parametrize(
    ("name", "write", "stains"),
    [
        ("a.czi", write_czi, STAINS),
        ("a.lif", write_lif, STAINS),
        ("a.ims", write_imaris, STAINS),
        ("a.h5", write_ilastik, ("", "")),
        ("a.tif", write_scanimage, ("", "")),
    ],
)
def test_time_points_channels_and_spacing_are_read_by_window(tmp_path, name, write, stains):
    write(path := tmp_path / name)
    assert list(find_images([tmp_path])) == ["a_t0", "a_t1"]
    image = open_image(path, time=1)
    assert (image.stains, image.unit) == (stains, "um")
    assert image.spacing == pytest.approx(SPACING)
    assert np.array_equal(image.array(), np.moveaxis(TCZYX[1], 0, -1))
    region = np.s_[1:5:2, 3:11:3, 7:18:2]
    assert np.array_equal(open_image(path, time=1, channel=1).pixels[region][..., 0], TCZYX[1, 1][region])
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    with pytest.raises(InputError, match=name):
        read_image(path, time=1)


def test_a_dataset_of_an_hdf5_file_is_chosen_by_path_or_series(tmp_path):
    with h5py.File(path := tmp_path / "a.h5", "w") as file:
        file.update({"volumes/labels": VOLUME % 2, "volumes/raw": VOLUME, "times": np.arange(5)})
    with pytest.raises(InputError, match=r"2 series \(0: volumes/labels, 1: volumes/raw\)"):
        read_image(path)
    assert np.array_equal(read_image(path, series=1).pixels[..., 0], VOLUME)
    assert np.array_equal(read_image(path / "volumes/raw").pixels[..., 0], VOLUME)
    with pytest.raises(InputError, match="Did you mean 'volumes/raw'"):
        read_image(path / "volume/raw")


@pytest.mark.parametrize("name", ["a.mrc", "a.map.gz"])
def test_mrc_has_its_voxel_size_along_the_mapped_axes(tmp_path, name):
    with mrcfile.new(path := tmp_path / name, VOLUME, compression="gzip" if name.endswith(".gz") else None) as file:
        file.voxel_size = (2500, 5000, 20000)
    image = open_image(path)
    assert np.array_equal(image.pixels[np.s_[1:4, 2:9:2, 5:]][..., 0], VOLUME[1:4, 2:9:2, 5:])
    assert image.spacing == pytest.approx(SPACING)
    with mrcfile.open(path, "r+") as file:
        file.header.mapc, file.header.maps = 3, 1
    assert open_image(path).spacing == pytest.approx(SPACING[::-1])


def write_ome_zarr(path, pixels, **pyramid):
    group = zarr.open_group(path, mode="w")
    group.create_array("0", data=pixels, chunks=(2, 8, 8))
    group.attrs["ome"] = dict(multiscales=[pyramid])
    return group


AXES = [dict(name=name, type="space", unit="micrometer") for name in "zyx"]
SCALE = dict(type="scale", scale=SPACING)
LEVELS = [dict(path="0", coordinateTransformations=[SCALE])]


def test_ome_zarr_0_6_composes_its_transforms(tmp_path):
    transforms = [SCALE, dict(type="translation", translation=[10, 20, 30])]
    sequence = dict(type="sequence", transformations=transforms, input=dict(path="0"), output=dict(name="physical"))
    pyramid = dict(
        coordinateSystems=[dict(name=name, axes=AXES) for name in ("deskewed", "physical")],
        datasets=[dict(path="0", coordinateTransformations=[sequence])],
    )
    write_ome_zarr(path := tmp_path / "a.zarr", VOLUME, **pyramid)
    assert read_image(path).spacing == SPACING
    assert read_image(path).grid.to_world(np.array([[1, 2, 3]])).tolist() == [[30.75, 21, 12]]
    deskew = dict(type="affine", affine=[[1, 0, 0, 0], [1, 1, 0, 0], [0, 0, 1, 0]], input="physical", output="deskewed")
    write_ome_zarr(path, VOLUME, coordinateTransformations=[deskew], **pyramid)
    assert read_image(path).grid.to_world(np.array([[1, 2, 3]])).tolist() == [[30.75, 33, 12]]


@pytest.mark.parametrize("store", ["a.zarr", "contents.zarr.zip", "directory.zarr.zip"])
def test_ome_zarr_and_its_labels_open_in_a_directory_or_archive(tmp_path, store):
    root = write_ome_zarr(tmp_path / "a.zarr", VOLUME, axes=AXES, datasets=LEVELS)
    root.create_group("labels", attributes={"ome": {"labels": ["vessels"]}})
    labels = write_ome_zarr(tmp_path / "a.zarr/labels/vessels", VOLUME % 2, axes=AXES, datasets=LEVELS)
    labels.attrs["ome"] |= {"image-label": {"properties": [{"label-value": 1, "class": "artery"}]}}
    shutil.make_archive(tmp_path / "contents.zarr", "zip", tmp_path / "a.zarr")
    shutil.make_archive(tmp_path / "directory.zarr", "zip", tmp_path, "a.zarr")
    assert list(find_images([tmp_path / store])) == [store.partition(".")[0]]
    assert np.array_equal(read_image(tmp_path / store).pixels[..., 0], VOLUME)
    for key in ("labels", "labels/vessels"):
        (source,) = find_images([tmp_path / store / key], masks=True).values()
        image = read_image(source)
        assert np.array_equal(image.pixels[..., 0], VOLUME % 2)
        assert (image.spacing, image.segments[0].name) == (SPACING, "artery")


def write_ome_tiff_without_z_step():
    tifffile.imwrite("a.ome.btf", VOLUME, ome=True, metadata=dict(axes="ZYX", PhysicalSizeX=0.25, PhysicalSizeY=0.5))
    return "a.ome.btf"


def write_ome_zarr_without_z_step():
    level = dict(path="0", coordinateTransformations=[dict(type="scale", scale=[1, 0.5, 0.25])])
    write_ome_zarr("a.zarr", VOLUME, axes=[dict(name="z", type="space"), *AXES[1:]], datasets=[level])
    return "a.zarr"


def write_calibrated_slices():
    Path("slices").mkdir()
    for z, plane in enumerate(VOLUME):
        tifffile.imwrite(f"slices/{z}.tif", plane, imagej=True, resolution=(4, 2), metadata=dict(unit="um"))
    return "slices"


@pytest.mark.parametrize(
    "write", [write_ome_tiff_without_z_step, write_ome_zarr_without_z_step, write_calibrated_slices]
)
def test_a_missing_z_step_is_requested_and_not_inferred(tmp_path, monkeypatch, write):
    monkeypatch.chdir(tmp_path)
    image = read_image(write())
    assert image.spacing is None
    assert "(? x 0.5 x 0.25 um)" in image.describe_missing_spacing()
    assert "`spacing`" in image.describe_missing_spacing()
    assert image.with_spacing(SPACING, "um").describe_missing_spacing() is None


@pytest.mark.parametrize("declared_axes", [None, "TYX", "ZYX"])
def test_axes_replace_those_of_the_header_and_keep_the_spacing(tmp_path, declared_axes):
    metadata = dict(spacing=2, unit="um") | (dict(axes=declared_axes) if declared_axes else {})
    tifffile.imwrite(path := tmp_path / "a.tif", VOLUME, imagej=True, resolution=(4, 2), metadata=metadata)
    volume = read_image(path, axes="zyx")
    assert np.array_equal(volume.pixels[..., 0], VOLUME)
    assert volume.spacing == SPACING
    frame = read_image(path, axes="TYX", time=3)
    assert np.array_equal(frame.pixels[..., 0], VOLUME[3])
    assert frame.spacing == SPACING[1:]
    assert ImageSource(path).with_spatial_dims(3).axes == ("ZYX" if declared_axes == "TYX" else None)
    for axes, message in [("TZYX", "names 4 axes, but the array is 5 x 12 x 20"), ("ZZX", "not valid")]:
        with pytest.raises(InputError, match=message):
            read_image(path, axes=axes)


def test_axes_recover_four_slices_that_were_saved_as_rgba(tmp_path):
    tifffile.imwrite(path := tmp_path / "a.tif", VOLUME[:4], photometric="rgb", planarconfig="separate")
    assert read_image(path).pixels.shape == (12, 20, 3)
    assert np.array_equal(read_image(path, axes="ZYX").pixels[..., 0], VOLUME[:4])


@pytest.mark.parametrize(
    ("name", "options", "shape", "spacing", "total"),
    [
        ("example-zstack.nd2", dict(channel="FITC"), (11, 128, 128, 1), (6, 0.32339, 0.32339), 95_146_474),
        ("RGB-multichannel.czi", {}, (81, 147, 21), (2.95849, 2.95849), 18_277_837),
        ("RGB-multichannel.czi", dict(channel="Pol_75"), (81, 147, 3), (2.95849, 2.95849), None),
        (
            "LeicaLASX_wavelength-sweep_example.lif",
            dict(series=2, time=1, channel="555"),
            (11, 64, 64, 1),
            (0.5002, 0.104814, 0.104814),
            None,
        ),
        ("PtK2Cell.ims", dict(channel="Kinetochores"), (32, 256, 256, 1), (0.2, 0.066996, 0.066996), 5_116_878),
        ("test.lsm", {}, (512, 512, 1), (0.69189, 0.69189), 601_635_108),
        ("EMD-3197.map", {}, (20, 20, 20, 1), (0.00114,) * 3, None),
    ],
)
def test_real_files_have_their_known_values(real_data, name, options, shape, spacing, total):
    image = read_image(real_data / "formats/microscopy" / name, **options)
    assert (image.pixels.shape, image.unit) == (shape, "um")
    assert image.spacing == pytest.approx(spacing, rel=1e-5)
    assert total is None or image.pixels.sum(dtype=np.int64) == total
