"""VTK's `.vtp` and legacy `.vtk`, for ParaView, 3D Slicer and vmtk."""

import os
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from graphdet.errors import InputError
from graphdet.graph import Graph
from graphdet.graph.grid import SPACES
from graphdet.graph.units import PIXELS, find_unit
from graphdet.io.extras import import_optional
from graphdet.io.graphs.alignment import LPS_RAS_SIGNS, get_space
from graphdet.io.graphs.columns import RADIUS_NAMES, Cells, Columns, with_columns
from graphdet.io.graphs.metadata import METADATA_KEY, GraphFileMetadata
from graphdet.io.graphs.options import GraphReadOptions
from graphdet.io.graphs.world import from_world, pad_to_3d, split_polylines, to_world_points
from graphdet.utils.atomic import atomic_path

_LINE_TYPES = (3, 4)  # VTK_LINE and VTK_POLY_LINE
_SPACE_KEY = "SPACE"  # 3D Slicer looks for this in the field data of a .vtp, and in the title of a .vtk
_TAIL_BYTES = 4096
_TRIAL_READ_SCRIPT = """
import sys, vtkmodules.vtkIOLegacy as legacy
reader = legacy.vtkDataSetReader()
reader.ReadAllScalarsOn(), reader.ReadAllFieldsOn(), reader.SetFileName(sys.argv[1]), reader.Update()
"""


def read_file(path: Path, options: GraphReadOptions) -> Graph:
    """Read the lines of poly data or of an unstructured grid. Point and cell arrays become attributes."""
    data, title = _load_data_set(path)
    edges, edge_cells = _extract_segments(data)
    points = pad_to_3d(_to_numpy(data.GetPoints().GetData()) if data.GetNumberOfPoints() else [])
    fields = {name: str(cells[0]) for name, cells in _extract_arrays(data.GetFieldData()).items() if len(cells)}
    metadata = GraphFileMetadata.from_json(fields.get(METADATA_KEY))
    declarations = f"{title} {_SPACE_KEY}={fields.get(_SPACE_KEY)}".upper()
    space = next((name for name in SPACES if f"{_SPACE_KEY}={name}" in declarations), None)
    nodes = Columns(_extract_arrays(data.GetPointData()))
    lines = Columns(_extract_arrays(data.GetCellData()))

    if metadata is None:
        from graphdet.io.graphs.trunks import join_paths  # needs SciPy, which is slow to import

        unit = PIXELS if fields.get("unit") == PIXELS else find_unit(fields.get("unit"))
        graph = from_world(points, edges, unit=unit, space=space)
        return join_paths(with_columns(graph, None, nodes, lines, edge_cells), edge_cells)
    if {space, get_space(metadata.grid)} == set(SPACES):  # saved again by a tool that has changed the space
        points = points * LPS_RAS_SIGNS
    nodes.pop_cells("radius")  # derived from the edges' radii, for ParaView
    return with_columns(from_world(points, edges, metadata), metadata, nodes, lines, edge_cells)


def write_file(graph: Graph, path: Path) -> None:
    """Write poly data with a line for each edge, and declare its unit and space."""
    metadata = GraphFileMetadata.from_graph(graph, RADIUS_NAMES)
    data = _build_poly_data(graph)
    for name, values in metadata.to_node_columns(graph.node_values).items():
        data.GetPointData().AddArray(_to_vtk(name, values))
    for name, values in metadata.to_edge_columns(graph.edge_values if len(graph.edges) else {}).items():
        data.GetCellData().AddArray(_to_vtk(name, values))
    if graph.radius is not None:  # ParaView's tube filter scales by point values
        sums = np.bincount(graph.edges.ravel(), graph.radius.repeat(2), len(graph.nodes))
        data.GetPointData().SetScalars(_to_vtk("radius", sums / graph.degrees.clip(1)))
    frame = {_SPACE_KEY: get_space(graph.grid), "unit": graph.length_unit or "unknown"}
    declarations = {name: text for name, text in frame.items() if text}
    for name, text in {**declarations, METADATA_KEY: metadata.to_json()}.items():
        data.GetFieldData().AddArray(_to_vtk(name, np.array([text])))

    if path.suffix.lower() == ".vtp":
        writer = _import_vtk("IOXML").vtkXMLPolyDataWriter()
    else:
        writer = _import_vtk("IOLegacy").vtkPolyDataWriter()
        writer.SetHeader(" ".join(["graphdet", *(f"{name}={text}" for name, text in declarations.items())]))
        writer.SetFileTypeToBinary()
        writer.SetFileVersion(42)  # older tools cannot read version 5
    writer.SetInputData(data)
    with atomic_path(path) as temporary_path:
        writer.SetFileName(str(temporary_path))
        if not _run_checked(writer.Write):
            raise OSError("VTK reports an error")


def _load_data_set(path: Path) -> tuple[Any, str]:
    """Return the file's data set and its title."""
    is_xml = path.suffix.lower() == ".vtp"
    if is_xml:
        reader = _import_vtk("IOXML").vtkXMLPolyDataReader()
        _check_not_truncated(path)
    else:
        reader = _import_vtk("IOLegacy").vtkDataSetReader()
        reader.ReadAllScalarsOn()
        reader.ReadAllFieldsOn()
        _check_in_subprocess(path)
    reader.SetFileName(str(path))
    if not _run_checked(reader.Update):
        raise ValueError("VTK reports an error")
    data = reader.GetOutput()
    if data is None or data.GetClassName() not in ("vtkPolyData", "vtkUnstructuredGrid"):
        raise InputError("the file holds no points and lines; export the centrelines as poly data.")
    if data.GetNumberOfPoints() and not data.GetNumberOfCells():
        raise InputError("the file has points but no lines; if it is truncated, export it again.")
    return data, "" if is_xml else str(reader.GetHeader())


def _extract_segments(data: Any) -> tuple[np.ndarray, np.ndarray]:
    """Return the (E, 2) point indices and the (E,) cell index of each line segment."""
    cells = data.GetLines() if data.IsA("vtkPolyData") else data.GetCells()
    segments, cell_indices = split_polylines(_to_numpy(cells.GetOffsetsArray()))
    if data.IsA("vtkPolyData"):
        cell_indices += data.GetNumberOfVerts()  # cell data counts the vertex cells first
    else:
        is_line = np.isin([data.GetCellType(index) for index in range(data.GetNumberOfCells())], _LINE_TYPES)
        segments = segments[is_line[cell_indices]]
        cell_indices = cell_indices[is_line[cell_indices]]
    if not len(segments) and data.GetNumberOfCells() and data.GetMaxCellSize() > 2:
        raise InputError("the file holds a surface, not lines; extract the centrelines first.")
    return _to_numpy(cells.GetConnectivityArray())[segments], cell_indices


def _extract_arrays(field_data: Any) -> dict[str, Cells]:
    """Return the arrays of point, cell or field data by name. A vector array becomes `name_0`, `name_1` and so on."""
    columns: dict[str, Cells] = {}
    for index in range(field_data.GetNumberOfArrays()):
        array = field_data.GetAbstractArray(index)
        name = str(array.GetName() or f"array_{index}")
        if array.IsNumeric() and not array.IsA("vtkBitArray"):
            values = _to_numpy(array)
        else:
            values = np.array([array.GetValue(position) for position in range(array.GetNumberOfValues())])
        if (component_count := array.GetNumberOfComponents()) == 1:
            columns[name] = values
        else:
            columns |= {f"{name}_{axis}": column for axis, column in enumerate(values.reshape(-1, component_count).T)}
    return columns


def _build_poly_data(graph: Graph) -> Any:
    model = _import_vtk("CommonDataModel")

    def make_cells(size: int, point_ids: np.ndarray) -> Any:
        array = model.vtkCellArray()
        array.SetData(
            size, import_optional("vtkmodules.util.numpy_support").numpy_to_vtkIdTypeArray(point_ids, deep=True)
        )
        return array

    points = _import_vtk("CommonCore").vtkPoints()
    points.SetData(_to_vtk("Points", to_world_points(graph)))
    data = model.vtkPolyData()
    data.SetPoints(points)
    data.SetLines(make_cells(2, graph.edges.ravel()))
    if not len(graph.edges):  # points that belong to no cell look like a truncated file
        data.SetVerts(make_cells(1, np.arange(len(graph.nodes))))
    return data


def _to_vtk(name: str, values: np.ndarray) -> Any:
    if values.dtype.kind == "U":
        array = _import_vtk("CommonCore").vtkStringArray()
        for text in values.tolist():
            array.InsertNextValue(text)
    else:
        numbers = values.astype(np.uint8) if values.dtype == bool else values
        array = import_optional("vtkmodules.util.numpy_support").numpy_to_vtk(numbers, deep=True)
    array.SetName(name)
    return array


def _to_numpy(array: Any) -> np.ndarray:
    return import_optional("vtkmodules.util.numpy_support").vtk_to_numpy(array)


def _check_not_truncated(path: Path) -> None:
    """VTK would fill the missing end of appended data with zeros."""
    with path.open("rb") as file:
        file.seek(max(file.seek(0, os.SEEK_END) - _TAIL_BYTES, 0))
        if b"</VTKFile>" not in file.read():
            raise ValueError("the file ends before </VTKFile>")


def _check_in_subprocess(path: Path) -> None:
    """Some damaged headers crash the legacy reader, so a subprocess reads the file first."""
    path.stat()
    if subprocess.run([sys.executable, "-P", "-c", _TRIAL_READ_SCRIPT, path], capture_output=True).returncode:
        raise ValueError("VTK's reader crashes on it")


def _import_vtk(name: str) -> Any:
    return import_optional(f"vtkmodules.vtk{name}")


def _run_checked(action: Callable[[], object]) -> bool:
    """Call `action`, and return whether VTK reported no error. By default, VTK only prints its errors."""
    core = _import_vtk("CommonCore")
    previous_window = core.vtkOutputWindow.GetInstance()
    previous_verbosity = core.vtkLogger.GetCurrentVerbosityCutoff()
    window = core.vtkStringOutputWindow()
    core.vtkLogger.SetStderrVerbosity(core.vtkLogger.VERBOSITY_OFF)
    core.vtkOutputWindow.SetInstance(window)
    try:
        action()
    finally:
        core.vtkOutputWindow.SetInstance(previous_window)
        core.vtkLogger.SetStderrVerbosity(previous_verbosity)
    return not window.GetOutput().strip()
