"""Conversion of the arguments of `Graph` to validated, read-only copies."""

import math
import reprlib
from collections.abc import Callable, Mapping
from types import MappingProxyType
from typing import Any, NoReturn

import numpy as np
from numpy.typing import ArrayLike

from graphdet.errors import InputError, suggest_close_match
from graphdet.graph.attributes import BUILT_IN_RULES, Rule
from graphdet.graph.grid import SPACES
from graphdet.graph.units import parse_unit

NODE_FIELDS = ("node_score",)
EDGE_FIELDS = ("radius", "edge_score")
_REQUIRED_FIELDS = ("nodes", "edges", "node_attributes", "edge_attributes", "rules", "provenance")  # never None
_STORED_TYPES = {"b": bool, "i": np.int64, "u": np.int64, "f": np.float64, "U": str, "S": str}
_MAX_PROVENANCE_DEPTH = 32


def make_read_only(array: np.ndarray) -> np.ndarray:
    """Clear the writeable flag of `array` and return it. No caller may hold another reference to it."""
    array.setflags(write=False)
    return array


def convert_field(name: str, value: Any) -> Any:
    """Convert `value` to the stored form of the field `name`, with the checks that need no other field."""
    if name not in _CONVERTERS:
        raise TypeError(f"A graph has no field '{name}'. {suggest_close_match(name, _CONVERTERS)}")
    if value is None and name not in _REQUIRED_FIELDS:
        return None
    return _CONVERTERS[name](name, value)


def validate_fields(fields: Mapping[str, Any]) -> None:
    """Raise an `InputError` unless the converted `fields` are consistent with one another."""
    node_count, spatial_dims = fields["nodes"].shape
    for item, built_in in (("node", NODE_FIELDS), ("edge", EDGE_FIELDS)):
        count = len(fields[f"{item}s"])
        for name in built_in:
            _validate_count(name, fields[name], count, item)
        for name, values in fields[f"{item}_attributes"].items():
            _validate_count(name, values, count, item)
            if values.dtype.kind == "U" and (rule := fields["rules"].get(name, Rule.CLASS)) != Rule.CLASS:
                raise InputError(f"'{name}' holds text, so its rule must be 'class'; got '{rule}'.")
    _validate_count("shape", fields["shape"], spatial_dims, "axis")
    _validate_count("spacing", fields["spacing"], spatial_dims, "axis")
    field_of_view, affine, edges = fields["field_of_view"], fields["affine"], fields["edges"]
    if field_of_view is not None and field_of_view.ndim != spatial_dims:
        raise InputError(f"'field_of_view' must have {spatial_dims} axes; got shape {field_of_view.shape}.")
    column_count = spatial_dims + 1
    if affine is not None and affine.shape not in ((column_count, column_count), (4, column_count)):
        raise InputError(f"'affine' must be an invertible matrix of {column_count} columns; got shape {affine.shape}.")
    if len(edges) and (edges.min() < 0 or edges.max() >= node_count):
        row, end = np.argwhere((edges < 0) | (edges >= node_count))[0]
        raise InputError(
            f"edges[{row}] names node {edges[row, end]}, but there are {node_count} nodes, numbered from 0; "
            "correct or remove that edge."
        )


def _validate_count(name: str, values: Any, count: int, item: str) -> None:
    if values is not None and len(values) != count:
        raise InputError(f"'{name}' must be a list of {count} values, one for each {item}; got {len(values)}.")


def _convert_floats(name: str, values: ArrayLike) -> np.ndarray:
    try:
        array = np.array(values, float, order="C")
    except TypeError, ValueError, OverflowError:
        raise InputError(
            f"'{name}' must hold numbers only, in rows of equal length; got {reprlib.repr(values)}."
        ) from None
    if not np.isfinite(array).all():
        row = np.argwhere(~np.isfinite(np.atleast_1d(array)))[0, 0]
        raise InputError(f"{name}[{row}] is NaN, null or infinite; give it a finite value or remove it.")
    return make_read_only(array)


def _convert_vector(name: str, values: ArrayLike) -> np.ndarray:
    array = _convert_floats(name, values)
    if array.ndim != 1:
        raise InputError(f"'{name}' must be a flat list of numbers; got shape {array.shape}.")
    return array


def _convert_nodes(name: str, values: ArrayLike) -> np.ndarray:
    nodes = _convert_floats(name, values)
    if nodes.shape != (0,) and (nodes.ndim != 2 or nodes.shape[1] not in (2, 3)):
        raise InputError(f"'nodes' must be a list of points, each with 2 or 3 coordinates; got shape {nodes.shape}.")
    return nodes


def _convert_edges(name: str, values: ArrayLike) -> np.ndarray:
    if isinstance(values, np.ndarray) and values.dtype.kind in "iu":
        edges, is_integer = values, True
    else:
        edges = _convert_floats(name, values)
        is_integer = bool(((edges == edges.round()) & (abs(edges) < 2**53)).all())
    if edges.shape == (0,):
        edges = edges.reshape(0, 2)
    if edges.ndim != 2 or edges.shape[1] != 2 or not is_integer:
        raise InputError(f"'edges' must be a list of pairs of node indices; got {reprlib.repr(values)}.")
    return make_read_only(np.array(edges, np.int64, order="C"))


def _convert_radius(name: str, values: ArrayLike) -> np.ndarray:
    radius = _convert_vector(name, values)
    if len(radius) and radius.min() < 0:
        raise InputError(f"radius[{radius.argmin()}] must not be negative; got {radius.min():g}.")
    return radius


def _convert_sizes(name: str, values: ArrayLike) -> tuple:
    sizes = tuple(map(int if name == "shape" else float, _convert_vector(name, values).tolist()))
    if min(sizes, default=1) <= 0:
        raise InputError(f"'{name}' must be positive along every axis; got {reprlib.repr(sizes)}.")
    return sizes


def _convert_affine(name: str, values: ArrayLike) -> np.ndarray:
    affine = _convert_floats(name, values)
    if affine.ndim != 2 or min(affine.shape) < 3 or np.linalg.matrix_rank(affine[:-1, :-1]) < affine.shape[1] - 1:
        raise InputError(
            "'affine' must be an invertible matrix, with a column for each axis and one for the translation; "
            f"got {reprlib.repr(affine.tolist())}."
        )
    return affine


def _convert_field_of_view(name: str, values: ArrayLike) -> np.ndarray:
    mask = _convert_floats(name, values) != 0
    if not mask.any():
        raise InputError(f"'{name}' must mark at least one cell; got an empty mask of shape {mask.shape}.")
    return make_read_only(mask)


def _convert_crs(name: str, value: object) -> str:
    if not isinstance(value, str):
        raise InputError(f"'crs' must be text, such as \"EPSG:4326\"; got {reprlib.repr(value)}.")
    return value


def _convert_space(name: str, value: object) -> str:
    if str(value).upper() not in SPACES:
        raise InputError(f"'space' must be {' or '.join(SPACES)}; got {reprlib.repr(value)}.")
    return str(value).upper()


def _convert_attributes(field: str, attributes: Any) -> Mapping[str, np.ndarray]:
    reserved_names = NODE_FIELDS if field == "node_attributes" else EDGE_FIELDS
    converted = {}
    for name, values in _convert_mapping(field, attributes).items():
        if name in reserved_names:
            raise InputError(f"'{name}' is a field of the graph itself; give it as {name}, not in {field}.")
        converted[name] = make_read_only(_convert_attribute(name, values))
    return MappingProxyType(converted)


def _convert_attribute(name: str, values: ArrayLike) -> np.ndarray:
    """Convert to floats, integers, booleans or text. None becomes NaN among numbers, and "" among text."""
    try:
        array = np.asarray(values)
        if array.dtype.kind in "OT" and array.ndim == 1:
            items = array.tolist()
            if any(isinstance(item, str) for item in items):
                array = np.array(["" if item is None or item != item else item for item in items], str)
            else:
                array = np.array([np.nan if item is None else item for item in items])
        is_valid = array.ndim == 1 and array.dtype.kind in _STORED_TYPES
    except TypeError, ValueError:
        is_valid = False
    if not is_valid:
        raise InputError(
            f"the attribute '{name}' must be a flat list of numbers or of text; got {reprlib.repr(values)}."
        )
    if array.dtype.kind == "f" and np.isinf(array).any():
        index = np.isinf(array).argmax()
        raise InputError(f"the attribute '{name}' is infinite at index {index}; use NaN for an unknown value.")
    return np.array(array, _STORED_TYPES[array.dtype.kind])


def _convert_rules(field: str, rules: Any) -> Mapping[str, Rule]:
    converted = {}
    for name, rule in _convert_mapping(field, rules).items():
        if rule not in list(Rule):
            raise InputError(f"'{name}' has the unknown rule '{rule}'. {suggest_close_match(str(rule), Rule)}")
        if BUILT_IN_RULES.get(name, rule) != rule:
            raise InputError(f"the rule of '{name}' is always '{BUILT_IN_RULES[name]}'; got '{rule}'.")
        converted[name] = Rule(rule)
    return MappingProxyType(converted)


class _ReadOnlyDict(dict):
    """A dictionary that cannot be modified. Unlike a `MappingProxyType`, it can be pickled and written as JSON."""

    def _reject_change(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise TypeError("A graph's provenance is read-only; use graphdet.graph.provenance.add_provenance.")

    __setitem__ = __delitem__ = __ior__ = clear = pop = popitem = setdefault = update = _reject_change

    def __reduce__(self) -> tuple:
        return type(self), (dict(self),)


def _convert_provenance(field: str, provenance: Any) -> Mapping[str, Any]:
    return _freeze_json(field, dict(_convert_mapping(field, provenance)), _MAX_PROVENANCE_DEPTH)


def _freeze_json(path: str, value: Any, max_depth: int) -> Any:
    """Copy a JSON value into read-only containers. `path` locates it in error messages."""
    if max_depth < 0:
        raise InputError(f"'provenance' must be nested at most {_MAX_PROVENANCE_DEPTH} levels deep.")
    if isinstance(value, np.generic | np.ndarray):
        value = value.tolist()
    if isinstance(value, Mapping):
        return _ReadOnlyDict({str(key): _freeze_json(f"{path}.{key}", value[key], max_depth - 1) for key in value})
    if isinstance(value, list | tuple):
        return tuple(_freeze_json(path, item, max_depth - 1) for item in value)
    if value is None or isinstance(value, str | int) or (isinstance(value, float) and math.isfinite(value)):
        return value
    raise InputError(f"'{path}' must be a JSON value (text, a finite number, a list or a dictionary); got {value!r}.")


def _convert_mapping(field: str, mapping: Any) -> Any:
    """Return `mapping`, which may be a pandas table, after checking its keys. None gives an empty dictionary."""
    if mapping is None:
        return {}
    if not hasattr(mapping, "items") or not all(isinstance(name, str) and name for name in mapping):
        raise InputError(f"'{field}' must be a dictionary whose keys are names; got {reprlib.repr(mapping)}.")
    return mapping


_CONVERTERS: dict[str, Callable[[str, Any], Any]] = {
    "nodes": _convert_nodes,
    "edges": _convert_edges,
    "radius": _convert_radius,
    "node_score": _convert_vector,
    "edge_score": _convert_vector,
    "shape": _convert_sizes,
    "spacing": _convert_sizes,
    "affine": _convert_affine,
    "crs": _convert_crs,
    "unit": lambda _, text: parse_unit(text),
    "space": _convert_space,
    "node_attributes": _convert_attributes,
    "edge_attributes": _convert_attributes,
    "rules": _convert_rules,
    "field_of_view": _convert_field_of_view,
    "provenance": _convert_provenance,
}
