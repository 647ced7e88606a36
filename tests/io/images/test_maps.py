import pickle
import tracemalloc

import numpy as np
import PIL.Image
import pytest
import rasterio
import rasterio.shutil
import rasterio.warp
import tifffile
from rasterio.enums import ColorInterp

from graphdet.errors import InputError
from graphdet.io import open_image, read_image, read_mosaic
from graphdet.io.images import ImageSource, choose_mask_suffix, write_mask

BANDS = np.random.default_rng(0).integers(1, 2048, (4, 40, 60), np.uint16)  # 11-bit red, green, blue and infrared
RGB = np.moveaxis(BANDS[:3], 0, -1)
UTM = "EPSG:32611"
TRANSFORM = rasterio.Affine(0.5, 0, 500_000, 0, -0.5, 4_000_000)
WORLD_FILE = "0.5\n0\n0\n-0.5\n500000.25\n3999999.75\n"


def write_raster(path, bands, transform=TRANSFORM, crs=UTM, roles=None, names=None, mask=None, **options):
    layout = dict(count=len(bands), height=bands.shape[1], width=bands.shape[2], dtype=bands.dtype)
    with rasterio.open(path, "w", crs=crs, transform=transform, **layout, **options) as dataset:
        if roles:
            dataset.colorinterp = [ColorInterp[role] for role in roles.split()]
        if names:
            dataset.descriptions = names
        dataset.write(bands)
        if mask is not None:
            dataset.write_mask(mask)
    return path


def write_tile(directory, rows, columns, bands=BANDS[:3], **options):
    transform = TRANSFORM @ TRANSFORM.translation(columns[0], rows[0])
    path = directory / f"tile_{rows[0]}_{columns[0]}.tif"
    return write_raster(path, bands[:, slice(*rows), slice(*columns)], transform, **options)


@pytest.mark.parametrize(
    ("order", "options"),
    [
        ([0, 1, 2], dict(nbits=11)),
        ([0, 1, 2, 3], dict(photometric="RGB")),
        ([2, 1, 0], dict(roles="blue green red")),
        ([3, 2, 1, 0], dict(roles="undefined blue green red", interleave="band")),
        ([2, 1, 0, 3], dict(names=["Blue", "B3 (green)", "red", "Red edge"], photometric="RGB")),
    ],
)
def test_rgb_comes_from_the_declared_bands(tmp_path, order, options):
    path = write_raster(tmp_path / "a.tif", BANDS[order], **options)
    image = read_image(path)
    assert np.array_equal(image.pixels, RGB)
    assert image.stains is None
    assert np.array_equal(read_image(path, channel=len(order) - 1).pixels[..., 0], BANDS[order[-1]])


def test_undeclared_bands_must_be_chosen(tmp_path):
    path = write_raster(tmp_path / "a.tif", BANDS)
    with pytest.raises(InputError, match=r"4 channels.*`channel`"):
        read_image(path).with_channels(3)
    assert np.array_equal(read_image(path, channel="0,1,2").with_channels(3).array(), RGB)


@pytest.mark.parametrize("method", ["alpha", "mask", "nodata"])
def test_declared_missing_data_is_no_data(tmp_path, method):
    is_valid = BANDS[3] > 500
    bands, options = {
        "alpha": (np.vstack([BANDS[:3], is_valid[None] * np.uint16(65535)]), dict(roles="red green blue alpha")),
        "mask": (BANDS[:3], dict(mask=is_valid)),
        "nodata": (BANDS[:3] * is_valid, dict(nodata=0)),
    }[method]
    path = write_raster(tmp_path / "a.tif", bands, **options)
    for image in (read_image(path), read_mosaic([path])):
        np.testing.assert_array_equal(image.valid_array(), np.where(is_valid[..., None], RGB, np.nan))


@pytest.mark.parametrize("crs", ["ESRI:102003", "+proj=utm +zone=33 +ellps=intl +units=m"])
def test_a_crs_without_an_epsg_code_is_kept(tmp_path, crs):
    path = write_raster(tmp_path / "a.tif", BANDS[:1], TRANSFORM.translation(0, -3e6) @ TRANSFORM, crs)
    image = read_image(path)
    assert not image.crs.startswith("EPSG")
    assert rasterio.CRS.from_user_input(image.crs).to_dict() == rasterio.CRS.from_user_input(crs).to_dict()


@pytest.mark.parametrize("names", [("a.tif", "a.tfw"), ("a.png", "a.pgw"), ("a.JPG", "a.JGW"), ("a.png", "a.wld")])
def test_a_world_file_gives_the_affine_and_a_prj_file_the_crs(tmp_path, names):
    path, world_file = (tmp_path / name for name in names)
    PIL.Image.fromarray(RGB.astype(np.uint8)).save(path)
    fingerprint = ImageSource(path).compute_fingerprint()
    world_file.write_text(WORLD_FILE)
    assert ImageSource(path).compute_fingerprint() != fingerprint
    image = read_image(path)
    assert (image.spacing, image.unit, image.crs) == ((0.5, 0.5), None, None)
    assert image.grid.to_world(np.array([[2, 4]])).tolist() == [[500_002.25, 3_999_998.75]]

    write_mask(BANDS[0] > 1000, image.grid, mask_path := tmp_path / f"mask{choose_mask_suffix(path, image.grid)}")
    assert np.array_equal(read_image(mask_path).affine, image.affine)
    path.with_suffix(".prj").write_text(rasterio.CRS.from_user_input(UTM).to_wkt(version="WKT1_ESRI"))
    assert (read_image(path).unit, read_image(path).crs) == ("m", UTM)
    world_file.write_text("0.5\n0\n")
    with pytest.raises(InputError, match="world file"):
        read_image(path)


@pytest.mark.parametrize("name", ["a.jp2", "a.vrt"])
def test_jpeg_2000_and_vrt_are_read_by_window(tmp_path, monkeypatch, name):
    monkeypatch.setattr("graphdet.io.images.decoding._MAX_VALUES_PER_STRIP", 1000)
    options = dict(driver="JP2OpenJPEG", reversible="YES", quality=100) if name == "a.jp2" else dict(driver="VRT")
    rasterio.shutil.copy(
        write_raster(tmp_path / "source.tif", BANDS[:3], photometric="RGB"), tmp_path / name, **options
    )
    image = open_image(tmp_path / name)
    assert (image.spacing, image.crs) == ((0.5, 0.5), UTM)
    assert np.array_equal(image.pixels[np.s_[3:38:3, 5:50:2]], RGB[3:38:3, 5:50:2])


def test_a_vrt_with_a_missing_source_is_refused(tmp_path):
    rasterio.shutil.copy(write_raster(tmp_path / "source.tif", BANDS[:3]), tmp_path / "a.vrt", driver="VRT")
    (tmp_path / "source.tif").unlink()
    with pytest.raises(InputError, match=r"source\.tif is not a local file"):
        open_image(tmp_path / "a.vrt")


def test_python_code_in_a_vrt_is_not_run(tmp_path, monkeypatch):
    monkeypatch.setenv("GDAL_VRT_ENABLE_PYTHON", "YES")
    code = f"def fill(*arguments, **options): open({str(tmp_path / 'marker')!r}, 'w')"
    (tmp_path / "a.vrt").write_text(
        '<VRTDataset rasterXSize="4" rasterYSize="4"><VRTRasterBand dataType="Byte" band="1" '
        'subClass="VRTDerivedRasterBand"><PixelFunctionType>fill</PixelFunctionType><PixelFunctionLanguage>Python'
        f"</PixelFunctionLanguage><PixelFunctionCode>{code}</PixelFunctionCode></VRTRasterBand></VRTDataset>"
    )
    with pytest.raises(InputError, match=r"a\.vrt"):
        read_image(tmp_path / "a.vrt")
    assert not (tmp_path / "marker").exists()


def test_a_mosaic_equals_the_image_that_its_tiles_were_cut_from(tmp_path):
    boxes = [((20, 40), (0, 30)), ((0, 20), (30, 60)), ((0, 20), (0, 30)), ((15, 30), (25, 60))]
    source = pickle.loads(pickle.dumps(ImageSource.from_tiles(write_tile(tmp_path, *box) for box in boxes)))
    mosaic = read_image(source, lazy_above=1 << 27)
    expected = RGB.astype(np.float32)
    expected[30:, 30:] = np.nan
    assert not isinstance(mosaic.pixels, np.ndarray)
    assert np.array_equal(mosaic.affine, read_image(write_raster(tmp_path / "a.tif", BANDS[:3])).affine)
    generator = np.random.default_rng(0)
    for _ in range(10):
        region = tuple(
            slice(*sorted(generator.integers(0, size + 1, 2)), generator.integers(1, 5)) for size in (40, 60)
        )
        np.testing.assert_array_equal(mosaic.pixels[region], expected[region])
    np.testing.assert_array_equal(mosaic.array(), expected)


def test_an_overlapping_tile_fills_the_no_data_of_an_earlier_one(tmp_path):
    with_collar = BANDS[:3] * (np.arange(60) < 30)
    tiles = [write_tile(tmp_path, (0, 40), (0, 40), with_collar, nodata=0), write_tile(tmp_path, (0, 40), (25, 60))]
    assert np.array_equal(read_mosaic(tiles).array(), RGB)


@pytest.mark.parametrize(("crs", "resolution"), [(UTM, 0.8), ("EPSG:32612", 0.5), ("EPSG:4326", 6e-6)])
def test_a_tile_on_another_grid_is_warped_without_a_seam(tmp_path, crs, resolution):
    def write_ramp(name, tile_crs, transform, shape):
        """Each pixel holds its own UTM position, so a misplaced pixel has a wrong value."""
        x, y = transform @ tuple(np.indices(shape).reshape(2, -1)[::-1] + 0.5)
        x, y = np.reshape(rasterio.warp.transform(tile_crs, UTM, x, y), (2, *shape))
        return write_raster(tmp_path / name, np.float32([x - 500_000, 4_000_000 - y, 0 * x]), transform, tile_crs)

    (left,), (top,) = rasterio.warp.transform(UTM, crs, [500_025], [4_000_005])
    other = write_ramp("b.tif", crs, rasterio.Affine(resolution, 0, left, 0, -resolution, top), (70, 60))
    mosaic = read_mosaic([write_ramp("a.tif", UTM, TRANSFORM, (40, 60)), other])
    assert (mosaic.crs, mosaic.spacing) == (UTM, (0.5, 0.5))
    top, left = mosaic.grid.to_index(np.array([[500_000.25, 3_999_999.75, 0]]))[0].round().astype(int)
    expected = np.moveaxis(np.indices((40, 90))[::-1] / 2 + 0.25, 0, -1)
    np.testing.assert_allclose(mosaic.pixels[np.s_[top : top + 40, left : left + 90]][..., :2], expected, atol=0.02)
    np.testing.assert_allclose(mosaic.pixels[np.s_[9:30, 66:80]], mosaic.array()[9:30, 66:80], atol=1e-3)


def test_tiles_that_do_not_form_a_mosaic_are_refused(tmp_path):
    first = write_tile(tmp_path, (0, 20), (0, 30))
    tifffile.imwrite(tmp_path / "plain.tif", RGB)
    distant = TRANSFORM.translation(1e4, 1e4) @ TRANSFORM
    for other, message in [
        (tmp_path / "plain.tif", r"^\S*plain\.tif: the tile has no georeference"),
        (tmp_path / "missing.tif", r"missing\.tif does not exist"),
        (write_raster(tmp_path / "bytes.tif", BANDS[:3].astype(np.uint8)), r"bytes\.tif has 3 bands of uint8"),
        (write_raster(tmp_path / "no_crs.tif", BANDS[:3], crs=None), r"no_crs\.tif has no CRS"),
        (write_raster(tmp_path / "distant.tif", BANDS[:3], distant), "one mosaic for each area"),
    ]:
        with pytest.raises(InputError, match=message):
            read_mosaic([first, other])


def test_a_window_of_a_mosaic_opens_only_its_tiles_and_allocates_only_its_pixels(tmp_path, monkeypatch):
    bands = np.ones((1, 600, 600), np.uint8)
    starts = range(0, 600, 100)
    mosaic = read_mosaic([write_tile(tmp_path, (y, y + 100), (x, x + 100), bands) for y in starts for x in starts])
    datasets, open_dataset = [], rasterio.open
    monkeypatch.setattr(
        rasterio, "open", lambda *args, **kwargs: datasets.append(open_dataset(*args, **kwargs)) or datasets[-1]
    )
    tracemalloc.start()
    window = mosaic.pixels[np.s_[180:220, 280:320]]
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert window.sum() == 40 * 40
    assert [dataset.closed for dataset in datasets] == [True] * 4
    assert peak_bytes < bands.size


def test_a_one_bit_mask_keeps_its_values(tmp_path):
    mask = (BANDS[:1] > 1000).astype(np.uint8)
    assert np.array_equal(read_image(write_raster(tmp_path / "a.tif", mask, nbits=1)).pixels[..., 0], mask[0])


def test_a_mosaic_of_indexed_tiles_has_their_colors(tmp_path):
    indices = (BANDS[:1] % 2).astype(np.uint8)
    tiles = [write_tile(tmp_path, *box, indices) for box in [((0, 20), (0, 60)), ((20, 40), (0, 30))]]
    for tile in tiles:
        with rasterio.open(tile, "r+") as dataset:
            dataset.write_colormap(1, {0: (0, 0, 0), 1: (255, 0, 0)})
    expected = indices[0, ..., None] * np.float32([255, 0, 0])
    expected[20:, 30:] = np.nan
    np.testing.assert_array_equal(read_mosaic(tiles).array(), expected)
