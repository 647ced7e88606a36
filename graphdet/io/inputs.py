"""Expanding the files and directories that a user names into single images with distinct names."""

import os
import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from graphdet.errors import InputError, wrap_read_errors
from graphdet.io.channels import ChannelChoice
from graphdet.io.directories import list_stacks
from graphdet.io.file_sets import list_constituent_files
from graphdet.io.graphs import GRAPH_SUFFIXES
from graphdet.io.images import ImageSource, get_image_suffixes, read_grid
from graphdet.io.images.formats import is_plain_directory, list_dicom_files, list_image_files
from graphdet.io.images.stacks import group_numbered_files
from graphdet.io.masks import open_one_hot
from graphdet.io.suffixes import get_base_name, list_files

_SAVED_MASK = re.compile(r"(?i)\.mask\.(png|tif|nii\.gz|nrrd|zarr)$")  # written by `predict --save-mask`
_SIDECAR = re.compile(
    r"(?i)(\.(aux\.xml|ovr|prj|wld|tfw|tifw|pgw|jgw|j2w|dbf|shx|cpg|qix|sbn|sbx|qmd|shp\.xml)|^thumbs\.db|^desktop\.ini)$"
)
_PART_SUFFIX = re.compile(r"(_s\d+)?(_t\d+)?$")
_MAX_NAME_PADDING = 8  # underscores that distinguish files with the same name and parent name
_MAX_LISTED_FILES = 5


def find_images(
    input_paths: Iterable[Path],
    channel: ChannelChoice = None,
    *,
    spatial_dims: int | None = None,
    masks: bool = False,
    axes: str | None = None,
) -> dict[str, ImageSource]:
    """Expand a command's inputs into single images with distinct names.

    Each series and time point is one image, such as `scan_s1_t03`. Only headers are read. A file that cannot be opened
    is still listed, so that its error is reported when it is processed.

    Args:
        input_paths: Files, and directories of images, of DICOM files, or of such directories.
        channel: The channels to read from every image.
        spatial_dims: 3 if volumes are expected, which makes a directory of numbered 2D images one volume.
        masks: Whether the images are masks, whose one-hot classes may be stored as time points.
        axes: Axis letters, such as "ZYX", that replace those in every file's header.

    Returns:
        Sources for `read_image` and `open_mask` by name, in the order given.
    """
    description = "masks" if masks else "images"
    paths = name_inputs(input_paths, lambda directory: _list_images(directory, spatial_dims, masks), description)
    used_names = set(map(str.casefold, paths))
    sources = {}
    covered_files: set[Path] = set()
    for name, path in paths.items():
        if path.resolve() in covered_files:
            continue
        file_source = ImageSource(path, channel=channel, axes=axes).with_spatial_dims(spatial_dims)
        for suffix, source in _split_source(file_source, masks, covered_files).items():
            sources[_make_unique(name + suffix, used_names) if suffix else name] = source
    return sources


def find_mosaic(input_paths: Sequence[Path], channel: ChannelChoice = None) -> dict[str, ImageSource]:
    """Like `find_images`, but return one mosaic of all tiles, named after the input if there is only one."""
    tiles = [source.path for source in find_images(input_paths, channel).values()]
    name = get_base_name(input_paths[0].resolve()) if len(input_paths) == 1 else "mosaic"
    return {name: ImageSource.from_tiles(tiles, channel)}


def name_inputs(
    input_paths: Iterable[Path],
    list_inputs: Callable[[Path], Iterable[Path]],
    kind: str,
    name: Callable[[Path], str] = get_base_name,
) -> dict[str, Path]:
    """Expand directories, and give each file a distinct name.

    Files whose names are equal in any letter case get their directory and extension added. A file that is given twice
    counts once.

    Args:
        input_paths: Files and directories. A Zarr store is one file.
        list_inputs: Lists the inputs in a directory.
        kind: A plural noun for the inputs, for the error about a directory without any.
        name: Returns the default name of a file.

    Returns:
        The paths by name, in the order given.
    """
    paths: dict[Path, Path] = {}
    for path in input_paths:
        files = list(list_inputs(path)) if is_plain_directory(path) else [path]
        if not files:
            raise InputError(f"{path} has no {kind} in a known format; give the files, or the directory that has them.")
        paths |= {Path(os.path.abspath(file)): file for file in files}

    name_counts = Counter(name(path).casefold() for path in paths)
    used_names = set(name_counts)
    named_paths = {}
    for absolute_path, path in paths.items():
        is_unique = name_counts[name(absolute_path).casefold()] == 1
        named_paths[name(absolute_path) if is_unique else _make_unique(_qualify_name(path), used_names)] = path
    return named_paths


def list_alternative_names(name: str, source: ImageSource) -> list[str]:
    """List the names other than `name` that `find_images` gives to `source` when it has other inputs beside it."""
    if source.tiles:
        return []
    is_part = source.series is not None or source.time is not None
    suffix = match[0] if is_part and (match := _PART_SUFFIX.search(name)) else ""
    qualified_names = [_qualify_name(source.path) + "_" * count for count in range(_MAX_NAME_PADDING)]
    names = [stem + suffix for stem in (get_base_name(Path(os.path.abspath(source.path))), *qualified_names)]
    return [other for other in names if other != name]


def describe_skipped_files(input_paths: Iterable[Path], sources: Iterable[ImageSource]) -> list[str]:
    """Return a warning for each directory in `input_paths` with files of unknown formats, which `sources` omit."""
    paths = {path for source in sources for path in source.tiles or [source.path]}
    read_files = {part for path in paths if path.is_file() for part in list_constituent_files(path)}
    warnings = []
    for directory in filter(is_plain_directory, input_paths):
        files = [path for path in list_files(directory, [""]) if path.is_file() and path not in read_files]
        unknown = [path for path in files if not path.name.lower().endswith((*get_image_suffixes(), *GRAPH_SUFFIXES))]
        dicom_paths = set(list_dicom_files(directory)) if unknown and directory in paths else set()
        if names := [path.name for path in unknown if path not in dicom_paths and not _SIDECAR.search(path.name)]:
            listed = ", ".join(names[:_MAX_LISTED_FILES]) + ", ..." * (len(names) > _MAX_LISTED_FILES)
            warnings.append(
                f"{directory}: skipped {len(names)} file{'s' * (len(names) > 1)} of unknown format ({listed}); "
                "convert any images among them to TIFF or another supported format."
            )
    return warnings


def _qualify_name(path: Path) -> str:
    path = Path(os.path.abspath(path))
    return f"{path.parent.name}_{path.name}".replace(".", "_")


def _make_unique(name: str, used_names: set[str]) -> str:
    """Pad `name` until it is not in the case-folded `used_names`, and add it to them."""
    while name.casefold() in used_names:
        name += "_"
    used_names.add(name.casefold())
    return name


def _list_images(directory: Path, spatial_dims: int | None, masks: bool) -> list[Path]:
    """List the image files in `directory`. The directory itself represents its DICOM files or slices."""
    files = [path for path in list_image_files(directory) if path.suffix.lower() != ".dcm"]
    if not masks:
        files = [path for path in files if not _SAVED_MASK.search(path.name)]
    if list_dicom_files(directory):
        return [directory, *files]
    if spatial_dims == 3 and _are_slices(files):
        return [directory]
    if files:
        return files
    # Unless volumes are expected, numbered images in subdirectories may equally be a dataset's images and masks.
    if spatial_dims == 3 and (stacks := list_stacks(directory)):
        return stacks
    # Scanners export a directory for each patient, study and series.
    return [path for path in sorted(directory.glob("**/")) if list_dicom_files(path)]


def _are_slices(files: Sequence[Path]) -> bool:
    groups = group_numbered_files(list(files))
    with suppress(InputError):
        return bool(groups) and all(len(read_grid(group[0]).shape or ()) == 2 for group in groups)
    return False


def _split_source(source: ImageSource, masks: bool, covered_files: set[Path]) -> dict[str, ImageSource]:
    """Return the series and time points of a file by name suffix, and add their files to `covered_files`."""
    try:
        with wrap_read_errors(source.path, "image"):
            all_series = source.open_all_series()
        covered_files.update(*(stored.files for stored in all_series))
        parts = {}
        for series_suffix, series in _make_suffixes("s", len(all_series)).items():
            series_source = replace(source, series=series)
            time_count = all_series[series or 0].time_point_count
            if masks and time_count > 1 and open_one_hot(series_source):
                time_count = 1
            for time_suffix, time in _make_suffixes("t", time_count).items():
                parts[series_suffix + time_suffix] = replace(series_source, time=time)
    except InputError:
        return {"": source}
    return parts or {"": source}


def _make_suffixes(letter: str, count: int) -> dict[str, int | None]:
    """Map suffixes that sort numerically to their indices. A single image has no suffix."""
    if count == 1:
        return {"": None}
    return {f"_{letter}{index:0{len(str(count - 1))}}": index for index in range(count)}
