"""Zarr arrays, and the finest level of OME-Zarr images and labels, in a directory or a ZIP archive."""

import functools
import os
import zipfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from graphdet.errors import InputError
from graphdet.io.extras import import_optional
from graphdet.io.file_sets import split_container_path
from graphdet.io.image import NamedSegment
from graphdet.io.images.calibration import Calibration, compute_unit_factors, make_affine_grid
from graphdet.io.images.decoding import check_fits_in_memory
from graphdet.io.images.raw_array import CHANNEL, SPACE, TIME, RawImageArray, infer_axes

Metadata = Mapping[str, Any]
RootOpener = Callable[[], Any]

_AXIS_TYPE_BY_OME_TYPE = {"space": SPACE, "time": TIME, "channel": CHANNEL}
_AXIS_TYPE_BY_NAME = {"x": SPACE, "y": SPACE, "z": SPACE, "t": TIME, "time": TIME, "c": CHANNEL, "channel": CHANNEL}
_METADATA_FILES = ("zarr.json", ".zgroup", ".zarray")
_LABEL_NAME_KEYS = ("name", "class", "label")  # the specification leaves the keys of a label's properties open


def open_series(path: Path) -> list[RawImageArray]:
    """Open each image of the store: its only one, the series of a converted file, a plate's fields, or its labels."""
    zarr = import_optional("zarr")
    store_path, key = split_container_path(path)

    @functools.cache
    def open_store(process_id: int) -> Any:
        """Open the store once in each process, since forked workers would use one position in an archive."""
        if store_path.is_dir():
            return zarr.storage.LocalStore(store_path, read_only=True)
        return zarr.storage.ZipStore(store_path, mode="r")

    @functools.cache
    def open_node(node_path: str, process_id: int) -> Any:
        return zarr.open(open_store(process_id), path=node_path, mode="r")

    def describe_array(array: Any, axes: str) -> RawImageArray:
        _check_codecs(array)
        check_fits_in_memory(array.chunks, array.dtype.itemsize)
        return RawImageArray(array.shape, lambda region: open_node(array.path, os.getpid())[region], axes)

    root_path = "" if store_path.is_dir() else _find_archive_root(store_path)
    root = open_node(f"{root_path}/{key}".strip("/"), os.getpid())
    if isinstance(root, zarr.Group) and (groups := _find_image_groups(root)):
        return [_open_finest_level(group, describe_array) for group in groups]
    arrays = [root] if isinstance(root, zarr.Array) else list(root.array_values())
    if len(arrays) != 1:
        raise InputError(f"the store has {len(arrays)} arrays and no OME metadata; give the path of one array in it.")
    return [describe_array(arrays[0], _read_array_axes(arrays[0]))]


def _find_archive_root(path: Path) -> str:
    """Return the store's directory inside a ZIP archive, which is "" unless the directory itself was archived."""
    with zipfile.ZipFile(path) as archive:
        entries = [entry for entry in map(PurePosixPath, archive.namelist()) if entry.name in _METADATA_FILES]
    if not entries:
        raise ValueError("the archive has no Zarr metadata")
    shallowest = min(entries, key=lambda entry: len(entry.parts))
    return "/".join(shallowest.parent.parts)


def _get_ome_metadata(group: Any) -> Metadata:
    return group.attrs.get("ome", group.attrs)


def _find_image_groups(group: Any) -> list[Any]:
    metadata = _get_ome_metadata(group)
    if "multiscales" in metadata:
        return [group]
    if "plate" in metadata:
        names = [well["path"] for well in metadata["plate"]["wells"]]
    elif "well" in metadata:
        names = [image["path"] for image in metadata["well"]["images"]]
    elif "bioformats2raw.layout" in metadata:
        names = sorted(filter(str.isdecimal, group.group_keys()), key=int)
    else:
        names = metadata.get("labels", [])
    return [image for name in names if name.strip("/.") for image in _find_image_groups(group[name])]


def _read_array_axes(array: Any) -> str:
    """Return the axis types of an array without OME metadata, whose axes Zarr 3 or xarray may have named."""
    names = getattr(array.metadata, "dimension_names", None) or array.attrs.get("_ARRAY_DIMENSIONS", ())
    axes = "".join(_AXIS_TYPE_BY_NAME.get(str(name).lower(), "") for name in names)
    return axes if len(axes) == array.ndim else infer_axes(array.shape)


def _open_finest_level(group: Any, describe_array: Callable[[Any, str], RawImageArray]) -> RawImageArray:
    metadata = _get_ome_metadata(group)
    pyramid = metadata["multiscales"][0]
    zarr_array = group[pyramid["datasets"][0]["path"]]
    axes, transforms = _find_axes_and_transforms(pyramid, zarr_array.ndim)
    if len(axes) != zarr_array.ndim:
        raise ValueError(f"the metadata names {len(axes)} axes for an array with {zarr_array.ndim}")
    axis_types = "".join(
        _AXIS_TYPE_BY_OME_TYPE.get(axis.get("type", "")) or _AXIS_TYPE_BY_NAME.get(axis["name"].lower(), CHANNEL)
        for axis in axes
    )
    array = describe_array(zarr_array, axis_types)._replace(
        name=group.path,
        channel_names=[str(channel.get("label") or "") for channel in metadata.get("omero", {}).get("channels", [])],
        segments=_read_label_names(metadata),
    )
    return _add_geometry(array, axes, _compose_transforms(transforms, len(axes), group)) if transforms else array


def _find_axes_and_transforms(pyramid: Metadata, ndim: int) -> tuple[list[Metadata], list[Metadata]]:
    """Return the axes of the finest level, and the transforms from its indices to physical coordinates."""
    transforms = pyramid["datasets"][0].get("coordinateTransformations", [])
    shared_transforms = pyramid.get("coordinateTransformations", [])
    if "coordinateSystems" not in pyramid:
        # Before version 0.4 an axis was only a name, and before 0.3 there were always these five.
        axes = pyramid.get("axes", "tczyx"[-ndim:])
        return [{"name": axis} if isinstance(axis, str) else axis for axis in axes], transforms + shared_transforms

    # Since version 0.6 each transform connects two named coordinate systems.
    systems = {system["name"]: system["axes"] for system in pyramid["coordinateSystems"]}
    name = _get_system_name(transforms[-1], "output") if transforms else next(iter(systems))
    for transform in shared_transforms:
        output_axes = systems.get(_get_system_name(transform, "output"), ())
        has_same_axes = [axis["name"] for axis in output_axes] == [axis["name"] for axis in systems[name]]
        if _get_system_name(transform, "input") == name and has_same_axes and _is_affine(transform):
            return output_axes, [*transforms, transform]
    return systems[name], transforms


def _get_system_name(transform: Metadata, key: str) -> str | None:
    reference = transform.get(key)
    return reference.get("name") if isinstance(reference, dict) else reference


def _is_affine(transform: Metadata) -> bool:
    if transform["type"] == "sequence":
        return all(map(_is_affine, transform["transformations"]))
    return transform["type"] in ("identity", "scale", "translation", "rotation", "affine")


def _compose_transforms(transforms: Sequence[Metadata], ndim: int, group: Any) -> np.ndarray:
    """Return the homogeneous matrix of `transforms`, whose parameters may be arrays in `group`."""
    composed = np.eye(ndim + 1)
    for transform in transforms:
        transform_type = transform["type"]
        if not _is_affine(transform):
            raise InputError(f"the coordinate transformation '{transform_type}' is not affine; resample the image.")
        parameters: Any = group[transform["path"]][:] if "path" in transform else transform.get(transform_type)
        matrix = np.eye(ndim + 1)
        match transform_type:
            case "sequence":
                matrix = _compose_transforms(transform["transformations"], ndim, group)
            case "scale":
                matrix[:-1, :-1] *= parameters
            case "translation":
                matrix[:-1, -1] = parameters
            case "rotation":
                matrix[:-1, :-1] = parameters
            case "affine":
                matrix[:-1] = np.array(parameters)[:ndim]
        composed = matrix @ composed
    return composed


def _add_geometry(array: RawImageArray, axes: Sequence[Metadata], matrix: np.ndarray) -> RawImageArray:
    spatial_axes = [index for index, axis_type in enumerate(array.axes) if axis_type == SPACE]
    units = [axes[index].get("unit") for index in spatial_axes]
    affine = matrix[np.ix_([*spatial_axes, -1], [*spatial_axes, -1])]
    # The scale is mandatory, so writers give an axis of unknown size the scale 1 and no unit.
    steps = [None if unit is None and step == 1 else step for step, unit in zip(affine.diagonal(), units)]
    if any(step is None and array.shape[index] > 1 for step, index in zip(steps, spatial_axes)) and any(units):
        return array._replace(calibration=Calibration.from_steps(steps, units))

    factors, unit = compute_unit_factors(units)
    affine[:-1] *= factors[:, None]
    names = [axes[index]["name"].lower() for index in spatial_axes]
    world_order = np.argsort(names) if set(names) <= set("xyz") else np.arange(len(names))[::-1]
    return array._replace(grid=make_affine_grid(affine[[*world_order, -1]], unit))


def _read_label_names(metadata: Metadata) -> tuple[NamedSegment, ...]:
    properties = metadata.get("image-label", {}).get("properties", [])
    names = {entry["label-value"]: next(filter(None, map(entry.get, _LABEL_NAME_KEYS)), None) for entry in properties}
    return tuple(NamedSegment(str(name), 0, int(value)) for value, name in names.items() if name and value > 0)


def _check_codecs(array: Any) -> None:
    """Refuse the codecs that construct Python objects, one of which is pickle."""
    metadata = array.metadata.to_dict()
    codecs = [metadata.get("compressor"), *(metadata.get("filters") or ()), *metadata.get("codecs", ())]
    if array.dtype.kind not in "buif" or "pickle" in repr(codecs).lower():
        raise InputError("the array stores Python objects; save the pixels as plain numbers.")
