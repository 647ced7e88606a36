import nibabel
import numpy as np
import PIL.Image
import pytest
import SimpleITK
import tifffile
import zarr

from graphdet.errors import InputError
from graphdet.graph import Grid
from graphdet.io import RawImageArray, open_image, read_image, register_image_reader
from graphdet.io.images import formats
from graphdet.io.inputs import find_images

VOLUME = np.random.default_rng(0).integers(0, 256, (5, 12, 20), np.uint8)


@pytest.fixture
def empty_registry():
    formats._get_readers.cache_clear()
    yield
    formats._get_readers.cache_clear()


@pytest.mark.usefixtures("empty_registry")
def test_a_registered_reader_is_used_for_its_suffix(tmp_path):
    def open_series(path):
        pixels = np.fromfile(path, np.uint8).reshape(VOLUME.shape)
        return [RawImageArray(pixels.shape, pixels.__getitem__, "XXX", Grid(spacing=(2000, 500, 500), unit="nm"))]

    VOLUME.tofile(tmp_path / "a.RAW8")
    register_image_reader(".raw8", open_series)
    image = read_image(find_images([tmp_path])["a"])
    assert np.array_equal(image.pixels[..., 0], VOLUME)
    assert (image.spacing, image.unit) == ((2, 0.5, 0.5), "um")


@pytest.mark.usefixtures("empty_registry")
def test_an_installed_package_declares_readers_as_entry_points(tmp_path, monkeypatch):
    (metadata := tmp_path / "lab_formats-1.0.dist-info").mkdir()
    (metadata / "METADATA").write_text("Name: lab-formats\nVersion: 1.0\n")
    entries = "array = graphdet.io.images.npy:open_series\nbroken = lab_formats_missing:open_series"
    (metadata / "entry_points.txt").write_text(f"[graphdet.image_readers]\n{entries}\n")
    monkeypatch.syspath_prepend(tmp_path)
    np.save(tmp_path / "a.npy", VOLUME)
    path = (tmp_path / "a.npy").rename(tmp_path / "a.array")
    assert np.array_equal(read_image(path).pixels[..., 0], VOLUME)
    with pytest.raises(InputError, match="lab_formats_missing:open_series cannot be imported"):
        read_image(path.rename(tmp_path / "a.broken"))


@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.gif"])
def test_the_pixel_limit_of_pillow_is_not_applied_or_changed(tmp_path, monkeypatch, name):
    PIL.Image.fromarray(VOLUME[0]).save(tmp_path / name)
    monkeypatch.setattr(PIL.Image, "MAX_IMAGE_PIXELS", 10)
    assert read_image(tmp_path / name).shape == (12, 20)
    assert PIL.Image.MAX_IMAGE_PIXELS == 10


@pytest.mark.parametrize(
    ("name", "write"),
    [
        ("a.png", lambda path: PIL.Image.fromarray(VOLUME.reshape(60, 20)).save(path)),
        ("a.tif", lambda path: tifffile.imwrite(path, VOLUME.reshape(60, 20), compression="zlib")),
        ("a.mha", lambda path: SimpleITK.WriteImage(SimpleITK.GetImageFromArray(VOLUME), path)),
        ("a.zarr", lambda path: zarr.save(path, VOLUME)),
    ],
)
def test_an_array_that_is_decoded_whole_must_fit_in_memory(tmp_path, monkeypatch, name, write):
    write(tmp_path / name)
    monkeypatch.setattr("graphdet.io.images.decoding.get_memory_limit", lambda: VOLUME.size - 1)
    with pytest.raises(InputError, match=rf"{name}.*does not fit in memory"):
        open_image(tmp_path / name)


def test_an_array_larger_than_memory_is_read_only_by_window(tmp_path, monkeypatch):
    zarr.create_array(path := tmp_path / "a.zarr", shape=(2000,) * 3, chunks=(8, 8, 8), dtype="float32")
    monkeypatch.setattr("graphdet.io.images.decoding.get_memory_limit", lambda: 16 << 30)
    assert open_image(path).pixels[np.s_[:2, :3, :4]].shape == (2, 3, 4, 1)
    with pytest.raises(InputError, match=r"a\.zarr.*29\.8 GiB.*does not fit in memory"):
        read_image(path)


@pytest.mark.parametrize("seed", range(5))
def test_physical_lengths_equal_world_lengths_whatever_the_pixdim(tmp_path, seed):
    generator = np.random.default_rng(seed)
    affine = np.vstack([generator.normal(size=(3, 4)), [0, 0, 0, 1]])
    file = nibabel.Nifti1Image(VOLUME, affine)
    file.header.set_zooms((7, 7, 7))
    nibabel.save(file, tmp_path / "a.nii")
    grid = read_image(tmp_path / "a.nii").grid
    offsets = generator.normal(size=(10, 3))
    expected = np.linalg.norm(offsets @ affine[:3, :3].T, axis=1)
    np.testing.assert_allclose(np.linalg.norm(grid.to_physical(offsets), axis=1), expected, rtol=1e-5)
    assert grid.pixel_volume == pytest.approx(abs(np.linalg.det(affine)), rel=1e-4)


def test_a_file_without_a_spacing_gets_none(tmp_path):
    header = nibabel.Nifti1Image(VOLUME, None).header
    header["pixdim"][1:4] = 0
    header["vox_offset"] = 352
    (tmp_path / "a.nii").write_bytes(header.binaryblock + bytes(4) + VOLUME.tobytes())
    nrrd_header = b"NRRD0004\ntype: uchar\ndimension: 3\nsizes: 20 12 5\nencoding: raw\n\n"
    (tmp_path / "a.nrrd").write_bytes(nrrd_header + VOLUME.tobytes())
    for name in ("a.nii", "a.nrrd"):
        assert read_image(tmp_path / name).spacing is None
        assert "declares no spacing" in read_image(tmp_path / name).describe_missing_spacing()


def test_one_number_is_the_spacing_along_every_axis(tmp_path):
    np.save(tmp_path / "a.npy", VOLUME)
    for spacing in (0.5, [0.5]):
        assert read_image(tmp_path / "a.npy").with_spacing(spacing).spacing == (0.5, 0.5, 0.5)
