"""Finding all files that one image or graph is stored in: data files, sidecars and paired tables."""

import os
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from xml.etree import ElementTree

from graphdet.utils.cache import hash_values

NODE_ROLES = ("nodes", "vertices")
EDGE_ROLES = ("edges",)

_MAX_HEADER_BYTES = 1 << 20
# MetaImage's `ElementDataFile = ...` and NRRD's `data file: ...`. A list of files follows the word LIST.
_DATA_FILE = re.compile(r"(?ims)^\s*(?:ElementDataFile\s*=|data ?file:)[ \t]*(LIST\b.*|[^\r\n]*)")
_NUMBER_FORMAT = re.compile(r"%\d*d")
_TABLE_ROLE = re.compile(r"(?i)(nodes|vertices|edges)(?!.*(nodes|vertices|edges))")
_CONTAINER_SUFFIXES = (".h5", ".hdf5", ".hdf", ".zip", ".ozx")
_GEOREFERENCED_SUFFIXES = (".tif", ".tiff", ".png", ".jpg", ".jpeg", ".bmp", ".gif", ".jp2")
_SIDECAR_SUFFIXES = {".shp": (".dbf", ".shx", ".prj", ".cpg"), ".gpkg": (".gpkg-wal",)}


def list_constituent_files(path: Path) -> list[Path]:
    """Find the existing files that are read when `path` is.

    Args:
        path: A file, an array inside a file, or a directory that is one image, such as a Zarr store.

    Returns:
        All files in a directory; or the file with its data files, sidecars, source rasters or other CSV table.
    """
    path = split_container_path(path)[0]
    suffix = path.suffix.lower()
    if path.is_dir():
        candidates = sorted(path.rglob("*"))
    elif suffix in (".mhd", ".nhdr") and path.exists():
        candidates = [path, *_list_data_files(path)]
    elif suffix == ".csv":
        candidates = _list_graph_tables(path)
    elif suffix == ".vrt":
        candidates = [path, *list_vrt_sources(path)]
    elif suffix in _GEOREFERENCED_SUFFIXES:
        candidates = [path, *find_world_files(path), *find_sidecars(path, [".prj", f"{suffix}.aux.xml"])]
    else:
        candidates = [path, *find_sidecars(path, _SIDECAR_SUFFIXES.get(suffix, ()))]
    return [file for file in dict.fromkeys(candidates) if file.is_file()]


def compute_file_fingerprint(path: Path) -> str:
    """Return a hash that changes when any of the `list_constituent_files` an image or graph is moved or modified.

    Only file metadata is read. A missing `path` raises `FileNotFoundError`.
    """
    split_container_path(path)[0].stat()
    states = []
    for file in list_constituent_files(path):
        status = file.stat()
        # Tools that copy files can restore the modification time, but not the time of the last status change.
        states.append((os.path.relpath(file, path), status.st_size, status.st_mtime_ns, status.st_ctime_ns))
    return hash_values(str(path.resolve()), states)


def split_container_path(path: Path) -> tuple[Path, str]:
    """Split a path such as `scan.h5/volumes/raw` into the file and the key inside it. Other paths have the key ""."""
    for parent in path.parents:
        if parent.suffix.lower() in _CONTAINER_SUFFIXES and parent.is_file():
            return parent, path.relative_to(parent).as_posix()
    return path, ""


def find_sidecars(path: Path, suffixes: Iterable[str]) -> list[Path]:
    """Find the files that have the stem of `path` and one of the `suffixes`, in lower or upper case."""
    candidates = (path.with_name(path.stem + variant) for suffix in suffixes for variant in (suffix, suffix.upper()))
    return [candidate for candidate in candidates if candidate.is_file()]


def find_world_files(path: Path) -> list[Path]:
    """Find the ESRI world files of an image: `a.tfw`, `a.tifw` or `a.wld` for `a.tif`."""
    suffix = path.suffix.lower()
    return find_sidecars(path, [f"{suffix[:2]}{suffix[-1:]}w", f"{suffix}w", ".wld"])


def list_vrt_sources(path: Path) -> list[Path]:
    """List the rasters that a GDAL virtual raster refers to, recursively. They need not exist."""
    sources: dict[Path, None] = {}
    pending = [path]
    while pending:
        vrt_path = pending.pop()
        with suppress(OSError, ElementTree.ParseError):  # the reader reports a missing or damaged file
            for element in ElementTree.parse(vrt_path).iter():
                if element.tag.lower() not in ("sourcefilename", "sourcedataset"):
                    continue
                attributes = {key.lower(): value for key, value in element.items()}
                directory = vrt_path.parent if attributes.get("relativetovrt", "0") != "0" else Path()
                source = Path(os.path.normpath(directory / (element.text or "").strip()))
                if source not in sources and source.suffix.lower() == ".vrt":
                    pending.append(source)
                sources[source] = None
    return list(sources)


def get_csv_table_paths(path: Path) -> tuple[Path, Path]:
    """Return the node and edge tables of a CSV graph: `a_nodes.csv` and `a_edges.csv` for either, or for `a.csv`."""
    if not (role := _TABLE_ROLE.search(path.name)):
        return get_csv_table_paths(path.with_stem(f"{path.stem}_nodes"))
    if role[0].lower() in EDGE_ROLES:
        return path.with_name(_TABLE_ROLE.sub("nodes", path.name)), path
    return path, path.with_name(_TABLE_ROLE.sub("edges", path.name))


def resolve_csv_table(path: Path) -> Path:
    """Return `a_nodes.csv` for the `path` `a.csv` if only the former exists, and otherwise `path`."""
    is_pair_name = not path.exists() and not _TABLE_ROLE.search(path.name)
    return get_csv_table_paths(path)[0] if is_pair_name and get_csv_table_paths(path)[0].exists() else path


def find_paired_table(table: Path, roles: Sequence[str]) -> Path | None:
    """Find the sibling of a CSV `table` whose name has one of the `roles` instead of its own, in any letter case."""
    if not _TABLE_ROLE.search(table.name) or not table.exists():
        return None
    expected_names = [_TABLE_ROLE.sub(role, table.name) for role in roles]
    for name in expected_names:
        if table.with_name(name).exists():  # this avoids listing a directory with thousands of patches
            return table.with_name(name)
    siblings = sorted(set(table.parent.iterdir()) - {table})
    return next((sibling for sibling in siblings if sibling.name.lower() in map(str.lower, expected_names)), None)


def _list_data_files(header: Path) -> list[Path]:
    with header.open(errors="replace") as file:
        entry = _DATA_FILE.search(file.read(_MAX_HEADER_BYTES))
    if entry is None:
        return []
    if entry[1].startswith("LIST"):
        return [header.parent / line.strip() for line in entry[1].splitlines()[1:]]
    if _NUMBER_FORMAT.search(entry[1]):  # such as `slice%03d.raw 1 40 1`
        pattern = Path(header.parent, _NUMBER_FORMAT.sub("*", entry[1].split()[0]))
        return sorted(pattern.parent.glob(pattern.name))
    return [header.parent / entry[1].strip()]


def _list_graph_tables(path: Path) -> list[Path]:
    table = resolve_csv_table(path)
    is_edge_table = table == get_csv_table_paths(table)[1]
    partner = find_paired_table(table, NODE_ROLES if is_edge_table else EDGE_ROLES)
    return [table] if partner is None else [table, partner]
