"""Writing images, and masks on an image's grid."""

import gzip
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from graphdet.errors import InputError, format_shape
from graphdet.graph import Grid
from graphdet.io.extras import import_optional
from graphdet.io.image import Image
from graphdet.io.images.decoding import MAX_EAGER_VALUES
from graphdet.io.images.formats import is_dicom_image, is_zarr_directory, list_dicom_files
from graphdet.io.images.gdal import INDEX_TO_GDAL
from graphdet.io.pixels import Region, make_full_slices
from graphdet.io.suffixes import match_suffix
from graphdet.utils.atomic import PathLike, atomic_path

MaskReader = Callable[[Region], np.ndarray]  # returns a region as uint8 values

_WHITE = np.uint8(255)
_TILE_SIZE = 512  # pixels
_CHUNKS_PER_BLOCK = 4  # along each axis, in one write
_ZARR_CHUNK_SIZE = {2: 1024, 3: 128}
_NIFTI_UNITS = {"m": "meter", "mm": "mm", "um": "micron"}
_ZARR_UNITS = {"m": "meter", "mm": "millimeter", "um": "micrometer"}
_NRRD_SPACES = {"LPS": "left-posterior-superior", "RAS": "right-anterior-superior"}
_NIFTI1_MAX_SIZE = 32767


def write_image(image: Image, path: PathLike) -> None:
    """Write `image` to `path` as NIfTI, or if it is 2D in any format that Pillow writes."""
    pixels = image.array()[..., 0] if image.channels == 1 else image.array()
    with atomic_path(path) as temporary_path:
        if temporary_path.name.lower().endswith((".nii", ".nii.gz")):
            _make_nifti_image(pixels, image.grid).to_filename(temporary_path)
        else:
            import PIL.Image

            PIL.Image.fromarray(pixels).save(temporary_path)


def choose_mask_suffix(image_path: PathLike, grid: Grid) -> str:
    """Return the extension of a mask format that can hold the `grid` of the image at `image_path`."""
    path = Path(image_path)
    name = path.name.lower()
    if name.endswith((".nii", ".nii.gz")):
        return ".nii.gz"
    if name.endswith((".zarr", ".zarr.zip", ".ozx")) or is_zarr_directory(path):
        return ".zarr"
    is_dicom = bool(list_dicom_files(path)) if path.is_dir() else is_dicom_image(path)
    has_3d_affine = grid.affine is not None and len(grid.affine) == 4
    if grid.crs is None and (is_dicom or has_3d_affine or name.endswith((".mha", ".mhd", ".nrrd", ".nhdr"))):
        return ".nrrd"
    return ".png" if len(grid.shape or ()) == 2 and not grid.has_world_coordinates else ".tif"


def write_mask(mask: Any, grid: Grid, path: PathLike, keep_labels: bool = False) -> None:
    """Write a mask with as much of an image's spacing, unit and affine as the format can hold.

    PNG and TIFF get the values 0 and 255, and the other formats 0 and 1. All but PNG are written block by block.

    Args:
        mask: Nonzero in the foreground. An array, or an object with a `shape` that returns an array for a tuple of
            slices, such as a memory map or a Zarr array.
        grid: The geometry of the image.
        path: The output file, whose extension selects the format; see `choose_mask_suffix`.
        keep_labels: Whether to write the values of `mask`, which are labels from 0 to 255, unchanged.
    """
    shape = tuple(mask.shape)
    if grid.shape not in (None, shape):
        raise InputError(
            f"the mask is {format_shape(shape)} but its image is {format_shape(grid.shape or ())}; "
            "they must share one grid."
        )
    write = _MASK_WRITERS[match_suffix(Path(path), _MASK_WRITERS, "write masks")]
    foreground = _WHITE if write in (_write_png, _write_tiff) else np.uint8(1)

    def read(region: Region) -> np.ndarray:
        values = np.asarray(mask[region])
        return values.astype(np.uint8) if keep_labels else (values != 0) * foreground

    with atomic_path(path, replace_directory=write is _write_zarr) as temporary_path:
        write(read, shape, grid.in_standard_unit(), temporary_path)


def _iterate_blocks(shape: Sequence[int], block_shape: Sequence[int]) -> Iterator[Region]:
    """Yield boxes of at most `block_shape` that cover `shape`, with the last axis varying fastest."""
    for start in itertools.product(*map(range, [0] * len(shape), shape, block_shape)):
        yield tuple(slice(first, min(first + step, size)) for first, step, size in zip(start, block_shape, shape))


def _read_slabs(read: MaskReader, shape: Sequence[int], axis: int) -> Iterator[np.ndarray]:
    slab_shape = list(shape)
    slab_shape[axis] = max(MAX_EAGER_VALUES * shape[axis] // math.prod(shape), 1)
    return map(read, _iterate_blocks(shape, slab_shape))


def _write_png(read: MaskReader, shape: Sequence[int], grid: Grid, path: Path) -> None:
    import PIL.Image

    if len(shape) != 2:
        raise InputError(f"{path.name} cannot hold a volume; use .tif or .nii.gz.")
    PIL.Image.fromarray(read(make_full_slices(shape))).save(path)


def _write_tiff(read: MaskReader, shape: Sequence[int], grid: Grid, path: Path) -> None:
    import tifffile

    # A world file gives a map an affine, in which y falls along the rows, without a CRS.
    is_map = grid.crs is not None or (grid.affine is not None and grid.affine.shape == (3, 3) and grid.affine[1, 0] < 0)
    if is_map:
        return _write_geotiff(read, shape, grid, path)
    options: dict[str, Any] = {"metadata": {"axes": "ZYX"[-len(shape) :]}}
    if grid.spacing is not None:
        options["resolution"] = (1 / grid.spacing[-1], 1 / grid.spacing[-2])
        options["metadata"]["unit"] = grid.unit or "pixel"
        if len(shape) == 3:
            options["metadata"]["spacing"] = grid.spacing[0]
    if math.prod(shape[-2:]) > MAX_EAGER_VALUES:  # ImageJ needs Bio-Formats for tiles, so only large planes get them
        options["tile"] = (_TILE_SIZE, _TILE_SIZE)
        tiles = map(read, _iterate_blocks(shape, (1, _TILE_SIZE, _TILE_SIZE)[-len(shape) :]))
        planes = (tile.reshape(tile.shape[-2:]) for tile in tiles)
    else:
        planes = (page for slab in _read_slabs(read, shape, 0) for page in slab.reshape(-1, *shape[-2:]))
    tifffile.imwrite(path, planes, shape=tuple(shape), dtype=np.uint8, imagej=True, compression="zlib", **options)
    return None


def _write_geotiff(read: MaskReader, shape: Sequence[int], grid: Grid, path: Path) -> None:
    rasterio = import_optional("rasterio")
    matrix = grid.get_affine(2) @ np.linalg.inv(INDEX_TO_GDAL)
    transform = rasterio.Affine(*matrix[:2].flat)
    layout = dict(height=shape[0], width=shape[1], count=1, dtype="uint8", tiled=True, compress="deflate")
    with rasterio.open(path, "w", driver="GTiff", crs=grid.crs, transform=transform, **layout) as file:
        for block in _iterate_blocks(shape, (_CHUNKS_PER_BLOCK * _TILE_SIZE, _CHUNKS_PER_BLOCK * _TILE_SIZE)):
            file.write(read(block), 1, window=tuple((span.start, span.stop) for span in block))


def _extend_affine_to_3d(affine: np.ndarray) -> np.ndarray:
    """Return the 4 x 4 affine of a grid whose array or world is 2D. A slice gets a thickness of 1."""
    full = np.eye(4)
    full[:3, : affine.shape[1] - 1] = np.pad(affine[:-1, :-1], [(0, 4 - len(affine)), (0, 0)])
    full[: len(affine) - 1, 3] = affine[:-1, -1]
    if affine.shape[1] == 3:
        normal = np.cross(full[:3, 0], full[:3, 1])
        full[:3, 2] = normal / np.linalg.norm(normal)
    return full


def _make_nifti_image(pixels: np.ndarray, grid: Grid) -> Any:
    import nibabel

    spacing = grid.spacing or ()
    affine = np.diag(spacing + (1.0,) * (4 - len(spacing)))
    if grid.affine is not None and grid.crs is None:
        affine = _extend_affine_to_3d(grid.affine)
    if grid.space == "LPS":
        affine[:2] *= -1
    file = (nibabel.Nifti1Image if max(pixels.shape) <= _NIFTI1_MAX_SIZE else nibabel.Nifti2Image)(pixels, affine)
    if grid.spacing is not None:
        file.header.set_zooms((*grid.spacing, *file.header.get_zooms()[len(grid.spacing) :]))
    file.header.set_xyzt_units(_NIFTI_UNITS.get(grid.unit or ""))
    return file


def _write_nifti(read: MaskReader, shape: Sequence[int], grid: Grid, path: Path) -> None:
    header = _make_nifti_image(np.broadcast_to(np.uint8(0), shape), grid).header
    header.set_slope_inter(1, 0)
    with gzip.open(path, "wb", compresslevel=1) if path.suffix.lower() == ".gz" else path.open("wb") as file:
        header.write_to(file)
        for slab in _read_slabs(read, shape, -1):
            file.write(slab.tobytes("F"))


def _write_nrrd(read: MaskReader, shape: Sequence[int], grid: Grid, path: Path) -> None:
    """SimpleITK would need the whole mask in memory, and cannot write the unit."""
    affine = grid.get_affine(len(shape))
    *directions, origin = (f"({','.join(map(repr, column))})" for column in affine[:-1].T.tolist())
    sizes = list(shape)
    if len(affine) == 4 and len(shape) == 2:  # a slice with a 3D position is written as a volume
        sizes.insert(0, 1)
        directions.insert(0, f"({','.join(map(repr, _extend_affine_to_3d(affine)[:3, 2].tolist()))})")
    fields = [
        "NRRD0004",
        "type: uint8",
        f"dimension: {len(sizes)}",
        f"space: {_NRRD_SPACES[grid.space or 'LPS']}" if len(sizes) == 3 else "space dimension: 2",
        f"sizes: {' '.join(map(str, sizes[::-1]))}",
        f"space directions: {' '.join(directions[::-1])}",
        f"space origin: {origin}",
        "encoding: gzip",
    ]
    if grid.unit is not None:
        fields.append("space units:" + f' "{grid.unit}"' * len(sizes))
    with path.open("wb") as file:
        file.write(("\n".join(fields) + "\n\n").encode())
        with gzip.GzipFile("", "wb", 1, file, mtime=0) as compressed:
            for slab in _read_slabs(read, shape, 0):
                compressed.write(slab.tobytes())


def _write_zarr(read: MaskReader, shape: Sequence[int], grid: Grid, path: Path) -> None:
    """OME-Zarr 0.4, which every viewer opens. It has no rotations."""
    group = import_optional("zarr").open_group(path, mode="w", zarr_format=2)
    chunks = [min(size, _ZARR_CHUNK_SIZE[len(shape)]) for size in shape]
    layout = {"name": "v2", "separator": "/"}
    array = group.create_array("0", shape=tuple(shape), dtype=np.uint8, chunks=tuple(chunks), chunk_key_encoding=layout)
    for block in _iterate_blocks(shape, [_CHUNKS_PER_BLOCK * size for size in chunks]):
        array[block] = read(block)

    affine = grid.get_affine(len(shape))
    world_axes = abs(affine[:-1, :-1]).argmax(0)
    unit = {"unit": _ZARR_UNITS[grid.unit]} if grid.unit else {}
    axes = [{"name": "xyz"[axis], "type": "space", **unit} for axis in world_axes]
    transforms = [
        {"type": "scale", "scale": list(grid.spacing or [1.0] * len(shape))},
        {"type": "translation", "translation": affine[world_axes, -1].tolist()},
    ]
    level = {"path": "0", "coordinateTransformations": transforms}
    group.attrs["multiscales"] = [{"version": "0.4", "axes": axes, "datasets": [level]}]


_MASK_WRITERS = {
    ".png": _write_png,
    ".tif": _write_tiff,
    ".tiff": _write_tiff,
    ".nii": _write_nifti,
    ".nii.gz": _write_nifti,
    ".nrrd": _write_nrrd,
    ".zarr": _write_zarr,
}
