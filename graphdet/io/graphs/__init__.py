"""Read and write graph files. Each format has one module, which defines:

- `read_file(path, options) -> Graph`, if the format can be read. The result is in the frame that the file declares;
  `read_graph` then aligns it with the image.
- `write_file(graph, path)`, if the format can be written.
- `list_omitted_values(graph) -> list[str]`, if the format cannot store every value of a graph.
"""

import functools
import importlib
import os
import re
import threading
import unicodedata
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from graphdet.errors import InputError, format_option, wrap_read_errors
from graphdet.graph import Graph, Grid
from graphdet.graph.units import PIXELS, parse_unit
from graphdet.io.crs import LON_LAT
from graphdet.io.graphs.alignment import align_map_layer, align_to_grid, check_not_in_voxels
from graphdet.io.graphs.options import GraphFileWarning, GraphReadOptions
from graphdet.io.graphs.world import is_bare, is_pixel_unit, reinterpret_as_voxels
from graphdet.io.image import Image
from graphdet.io.images import read_grid
from graphdet.io.suffixes import get_base_name, match_suffix
from graphdet.utils.atomic import PathLike

__all__ = [
    "GRAPH_SUFFIXES",
    "WRITTEN_SUFFIXES",
    "GraphFileWarning",
    "get_graph_name",
    "is_map_layer",
    "read_graph",
    "write_graph",
]

_READ_WRITE_MODULES = {
    ".json": "native",
    ".vtp": "vtk",
    ".vtk": "vtk",
    ".graphml": "graphml",
    ".csv": "tables",
    ".swc": "swc",
    ".geojson": "geojson",
    ".gpkg": "gis",
    **dict.fromkeys((".p", ".pickle", ".pkl"), "sat2graph"),
}
_READERS = {
    **_READ_WRITE_MODULES,
    **dict.fromkeys((".shp", ".shp.zip"), "gis"),
    **dict.fromkeys((".osm", ".osm.bz2", ".osm.gz", ".osm.pbf"), "osm"),
    **dict.fromkeys((".vvg", ".vvg.gz"), "vvg"),
}
_WRITERS = {**_READ_WRITE_MODULES, ".npz": "branches"}
_INDEX_FORMATS = ("native", "sat2graph")  # the other formats store world coordinates
_GDAL_FORMATS = ("gis", "osm")
_MAP_FORMATS = ("geojson", *_GDAL_FORMATS)
_SIDECAR_SUFFIXES = (".dbf", ".prj", ".cpg", ".gpkg-wal")
_CACHED_LAYER_COUNT = 2  # the ground truth and a predicted mosaic
_LAYER_CACHE_LOCK = threading.Lock()
_MAX_FILE_BYTES = 16 << 30

GRAPH_SUFFIXES = tuple(_READERS)
WRITTEN_SUFFIXES = tuple(_WRITERS)


def read_graph(
    path: PathLike,
    image: PathLike | Image | Grid | None = None,
    *,
    space: str | None = None,
    unit: str | None = None,
    layer: str | None = None,
    where: str | None = None,
    must_fit: bool = True,
) -> Graph:
    """Read a graph file in any supported format.

    A map layer is clipped to a georeferenced image, and is parsed only once for any number of images.

    Args:
        path: The file. Its extension selects the format.
        image: The graph's image. World coordinates are converted to its array indices, and the result has its grid.
        space: "LPS" or "RAS", for scanner coordinates whose file declares neither. Defaults to the image's space.
        unit: The unit of a file that declares none; "px" for voxel coordinates. Defaults to the image's unit.
        layer: The layer to read, if a GeoPackage or zipped Shapefile has several line layers.
        where: An SQL condition that selects features of a Shapefile, GeoPackage or OSM file.
        must_fit: Whether a graph that lies outside the image is an error.

    Returns:
        The graph in array indices. Without an image, world coordinates are put on a grid with a spacing of 1.
    """
    path = Path(path)
    grid = _resolve_grid(image)
    with wrap_read_errors(path, "graph"):
        file_format = _READERS[match_suffix(path, _READERS, "read graphs")]
        if path.exists() and (size := path.stat().st_size) > _MAX_FILE_BYTES:
            raise InputError(f"the file has {size} bytes, over the limit of {_MAX_FILE_BYTES >> 30} GiB; split it.")
        if where and file_format not in _GDAL_FORMATS:
            raise InputError(f"{format_option('where')} applies only to Shapefile, GeoPackage and OSM files; omit it.")
        image_name = get_base_name(Path(image)) if isinstance(image, str | os.PathLike) else None
        options = GraphReadOptions(grid, image_name, unit, layer, where)

        is_clipped = grid.crs is not None and file_format in (*_MAP_FORMATS, "graphml")
        read_file = _read_map_layer if is_clipped else _read_file
        graph = _apply_frame_options(read_file(file_format, path, options), grid, space, unit)
        if file_format == "swc":
            check_not_in_voxels(graph, grid)
        if is_clipped:
            aligned = align_map_layer(graph, grid, must_fit)
        else:
            aligned = align_to_grid(graph, grid, is_in_world=file_format not in _INDEX_FORMATS, must_fit=must_fit)
    for message in _describe_assumptions(file_format, graph, grid):
        warnings.warn(message, GraphFileWarning, stacklevel=2)
    return aligned


def write_graph(graph: Graph, path: PathLike, *, branches: bool = False) -> None:
    """Write a graph: JSON and pickles in array indices, and other formats in world coordinates.

    A `GraphFileWarning` lists any values that the format cannot store.

    Args:
        graph: The graph to write.
        path: The output file. Its extension selects the format, and an existing file is replaced.
        branches: Write a .csv pair with one row for each branch, in Voreen's layout. A .npz file always holds branches.
    """
    path = Path(path)
    try:
        module = _import_format("branches" if branches else _WRITERS[match_suffix(path, _WRITERS, "write graphs")])
        module.write_file(graph, path)
    except InputError as error:
        raise error if path.name in str(error) else InputError(f"{path}: {error}") from None
    if hasattr(module, "list_omitted_values") and (omitted := module.list_omitted_values(graph)):
        suffix = path.suffix.lower()
        message = f"A {suffix} file cannot hold {', '.join(omitted)}; use .json or .vtp to keep everything."
        warnings.warn(message, GraphFileWarning, stacklevel=2)


def get_graph_name(path: Path) -> str:
    """Return a graph file's name without its extension: `scan` for `scan.json`, `scan.osm.pbf` and `scan_nodes.csv`."""
    if match := re.fullmatch(r"(?i)(.*?)[_.-]?(nodes|vertices|edges)\.csv", path.name):
        return unicodedata.normalize("NFC", match[1] or "nodes")
    return get_base_name(path.with_suffix("") if path.name.lower().endswith((".bz2", ".pbf", ".shp.zip")) else path)


def is_map_layer(path: Path) -> bool:
    """Return whether the extension is that of a GIS format, one file of which may label many georeferenced images."""
    return any(path.name.lower().endswith(suffix) for suffix, name in _READERS.items() if name in _MAP_FORMATS)


def _read_file(file_format: str, path: Path, options: GraphReadOptions) -> Graph:
    return _import_format(file_format).read_file(path, options)


def _read_map_layer(file_format: str, path: Path, options: GraphReadOptions) -> Graph:
    """Like `_read_file` for a georeferenced image, with a cache that all images share."""
    sidecars = filter(Path.exists, map(path.with_suffix, _SIDECAR_SUFFIXES))
    statuses = [file.stat() for file in (path, *sidecars)]
    fingerprint = tuple((status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns) for status in statuses)
    shared_options: Any = options._replace(grid=Grid(crs=LON_LAT), image_name=None)
    with _LAYER_CACHE_LOCK:
        return _read_cached_file(file_format, path.absolute(), shared_options, fingerprint)


@functools.lru_cache(_CACHED_LAYER_COUNT)
def _read_cached_file(file_format: str, path: Path, options: GraphReadOptions, fingerprint: tuple) -> Graph:
    return _read_file(file_format, path, options)


def _apply_frame_options(graph: Graph, grid: Grid, space: str | None, unit: str | None) -> Graph:
    """Set the user's `space` and `unit` on `graph`, and reject values that contradict its file."""
    requested = {"space": space and space.upper(), "unit": PIXELS if is_pixel_unit(unit) else parse_unit(unit)}
    for name, value in requested.items():
        declared = getattr(graph, name)
        if value and declared and value != declared:
            raise InputError(f"the file declares that its {name} is {declared}; omit {format_option(name, value)}.")
        if value == PIXELS:
            graph = reinterpret_as_voxels(graph, grid) if is_bare(graph.grid) else graph
        elif value:
            graph = graph.replace(**{name: value})
    return graph


def _describe_assumptions(file_format: str, graph: Graph, grid: Grid) -> Iterator[str]:
    """Yield warnings about what a file leaves undeclared. They omit the path, so each is shown once for a dataset."""
    lacks_frame = is_bare(graph.grid) and graph.unit is None
    if file_format == "vtk" and grid.space and graph.space is None and graph.shape is None:
        yield f"A VTK file names no space, so the image's {grid.space} is assumed; see {format_option('space')}."
    if file_format == "swc" and lacks_frame and set(grid.spacing or ()) - {1}:
        yield (
            f"An SWC file names no unit, so the image's ({grid.unit or 'that of its spacing'}) is assumed; "
            f"for voxel coordinates, give {format_option('unit', PIXELS)}."
        )
    if graph.radius is None and "file_radius" in graph.edge_attributes:
        yield "Some edges in a graph file lack a radius, so it has no radii; the known ones are in 'file_radius'."


def _import_format(file_format: str) -> Any:
    return importlib.import_module(f"{__name__}.{file_format}")


def _resolve_grid(image: PathLike | Image | Grid | None) -> Grid:
    if image is None or isinstance(image, Grid):
        return image or Grid()
    return image.grid if isinstance(image, Image) else read_grid(image)
