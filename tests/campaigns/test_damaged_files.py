"""Truncated and corrupted files through the commands. `pytest tests/campaigns --full` commands over 1,000 trials."""

import gzip
import json
import re
import shutil
import struct
import sys
import warnings
import zlib

import nibabel
import numpy as np
import PIL.Image
import pydicom
import pytest
import tifffile

from graphdet.checkpoints import publish
from graphdet.graph import rasterize
from graphdet.graph.topology import compute_spanning_forest
from graphdet.io import read_graph, write_graph
from helpers import make_random_graph
from isolation import assert_clear_error, run_in_subprocess

pytestmark = [pytest.mark.slow, pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's limits and signals")]

GRAPHS = ["g.json", "g.graphml", "g.swc", "g.geojson", "g.p", "g.vtp", "g.vtk", "g_nodes.csv", "g_edges.csv"]
GRAPHS += ["segments.csv", "g.vvg"]
IMAGES = ["m.png", "m.jpg", "m.tif", "m.ome.tif", "m.nii", "m.nii.gz", "m.npy", "m.mha", "m.zarr/zarr.json"]
IMAGES += ["pages.tif", "m.dcm", "m.h5", "m.mrc"]
MODELS = ["model.pth", "model.safetensors"]
# Truncated between two rows, these are valid files of a smaller graph.
ROW_FORMATS = {"g.swc", "g_edges.csv", "g_nodes.csv", "segments.csv"}
REGRESSION_TRIALS = {"g.vtp": 7, "g.vtk": 41, "m.nii": 11, "m.mha": 11}  # damage that the libraries do not detect
INVALID_NUMBERS = [b"-1", b"0", b"1e308", b"99999999999", b"NaN", b"1e-320", b"[]", b'"x"', b"null", b"2.5", b"1e9"]


@pytest.fixture(scope="module")
def originals(tmp_path_factory, checkpoints):
    import h5py
    import mrcfile
    import SimpleITK
    import zarr

    directory = tmp_path_factory.mktemp("originals")
    graph = compute_spanning_forest(make_random_graph(0, (40, 56)))
    with warnings.catch_warnings(action="ignore"):  # some formats cannot hold the scores
        for name in GRAPHS[:8]:
            write_graph(graph, directory / name)
    endpoints = np.pad(graph.nodes[graph.edges] / 56, [(0, 0), (0, 0), (0, 1)])
    (directory / "segments.csv").write_text("node1,node2,radius\n" + "".join(f"{a},{b},0.02\n" for a, b in endpoints))
    voxels = [{"pos": [step, 1, 2], "avgDistToSurface": 1.5} for step in range(1, 5)]
    nodes = [{"id": 0, "pos": [0, 1, 2]}, {"id": 1, "pos": [5, 1, 2]}]
    vvg = {"graph": {"nodes": nodes, "edges": [{"id": 0, "node1": 0, "node2": 1, "skeletonVoxels": voxels}]}}
    (directory / "g.vvg").write_text(json.dumps(vvg))

    mask_2d = (rasterize(graph, (56, 56)) > 0.5) * np.uint8(255)
    volume = (rasterize(make_random_graph(0, (12, 20, 24), 4, 3), (12, 20, 24)) > 0.5).astype(np.uint8)
    for name in ("m.png", "m.jpg"):
        PIL.Image.fromarray(mask_2d).save(directory / name)
    tifffile.imwrite(directory / "m.tif", mask_2d, compression="zlib")
    tifffile.imwrite(directory / "m.ome.tif", volume, metadata={"axes": "ZYX", "PhysicalSizeX": 0.5})
    first, *others = map(PIL.Image.fromarray, volume)
    first.save(directory / "pages.tif", save_all=True, append_images=others)
    for name in ("m.nii", "m.nii.gz"):
        nibabel.save(nibabel.Nifti1Image(volume, np.eye(4)), directory / name)
    np.save(directory / "m.npy", volume)
    SimpleITK.WriteImage(SimpleITK.GetImageFromArray(volume), directory / "m.mha")
    dataset = pydicom.Dataset()
    dataset.SOPClassUID, dataset.SOPInstanceUID = pydicom.uid.MultiFrameGrayscaleByteSecondaryCaptureImageStorage, "1.2"
    dataset.set_pixel_data(volume, "MONOCHROME2", 8, generate_instance_uid=False)
    dataset.save_as(directory / "m.dcm", enforce_file_format=True)
    with h5py.File(directory / "m.h5", "w") as file:
        file["mask"] = volume
    mrcfile.write(directory / "m.mrc", volume.astype(np.int8))
    zarr.save_array(directory / "m.zarr", volume)
    shutil.copy(checkpoints[2], directory / "model.pth")
    publish(checkpoints[2], directory / "model.safetensors")
    return directory


def damage_bytes(data, generator):
    """Return the damaged bytes, and whether they were only truncated."""
    damage_type, position = generator.integers(6), generator.integers(len(data))
    if damage_type == 0:
        return data[:position], True
    numbers = list(re.finditer(rb"-?\d+(\.\d+)?", data[:6000]))
    if damage_type in (1, 2) and numbers:
        match = numbers[generator.integers(len(numbers))]
        invalid = INVALID_NUMBERS[generator.integers(len(INVALID_NUMBERS))]
        same_length = b"9" * len(match[0])  # keeps a header that declares its own length valid
        return data[: match.start()] + (invalid if damage_type == 1 else same_length) + data[match.end() :], False
    if damage_type == 3:
        return data[:position] + data[generator.integers(len(data)) :], False
    changed = np.frombuffer(data, np.uint8).copy()
    positions = generator.integers(
        min(len(data), 400) if damage_type == 4 else len(data), size=generator.integers(1, 6)
    )
    changed[positions] = generator.choice([0, 127, 255, *generator.integers(256, size=3)], len(positions))
    return changed.tobytes(), False


def list_commands(name, directory):
    """Return the commands that read the file. Each writes `out/result.*` or `out/m.json`, or nothing."""
    path, output_directory = directory / name.split("/")[0], directory / "out"
    if name in MODELS:
        return [["predict", directory / "m.png", "--model", path, "--out", output_directory, "--no-overlay"]]
    if name in IMAGES:
        model = "vessels-2d" if name in IMAGES[:3] else "vessels-3d"
        return [
            ["mask2graph", path, "--out", output_directory / "result.json"],
            ["predict", path, "--model", model, "--out", output_directory, "--no-overlay"],
        ]
    image = ["--image", directory / "m.png"] * (name == "segments.csv")
    return [
        ["convert", path, output_directory / "result.json", *image],
        ["measure", path, "--out", output_directory / "result.csv", *image],
        ["view", path, "--out", output_directory / "result.png", *image],
        *[["evaluate", path, path]] * (not image),
    ]


def read_outputs(directory):
    return {path.name: path.read_bytes() for path in (directory / "out").rglob("*") if path.is_file()}


@pytest.mark.parametrize("name", GRAPHS + IMAGES + MODELS)
def test_a_damaged_file_gives_a_result_or_one_clear_error(originals, tmp_path, name, full):
    directory, failures = shutil.copytree(originals, tmp_path / "files"), []
    commands = list_commands(name, directory)
    assert (clean := run_in_subprocess(*commands[0])).code == 0, clean
    expected = read_outputs(directory)
    for trial in range(50) if full else [0, REGRESSION_TRIALS.get(name, 1)]:
        shutil.rmtree(directory / "out", ignore_errors=True)
        data, is_truncated = damage_bytes(
            (originals / name).read_bytes(), np.random.default_rng([trial, *name.encode()])
        )
        (directory / name).write_bytes(data)
        command = commands[0 if is_truncated else trial % len(commands)]
        outcome = run_in_subprocess(*command, seconds=30)
        try:
            if outcome.code == 0:
                assert "Traceback" not in outcome.errors
                assert not is_truncated or name in ROW_FORMATS or read_outputs(directory) == expected, (
                    "a truncated file gave another result"
                )
                for path in (directory / "out").glob("*.json"):
                    read_graph(path)
            else:
                assert_clear_error(outcome, str(directory))
                assert not read_outputs(directory)
        except AssertionError as error:
            failures.append(f"trial {trial}, {command[0]}: {outcome.code} {outcome.errors[-400:] or error}")
    assert not failures, "\n".join(failures)


def make_oversized_files():
    def encode_chunk(chunk_type, data):
        return struct.pack(">I", len(data)) + chunk_type + data + struct.pack(">I", zlib.crc32(chunk_type + data))

    png = b"\x89PNG\r\n\x1a\n" + encode_chunk(b"IHDR", struct.pack(">IIBBBBB", 2**30, 2**30, 8, 0, 0, 0, 0))
    nifti = nibabel.Nifti1Header()
    nifti.set_data_shape((32000,) * 3)
    npy = b"{'descr': '|u1', 'fortran_order': False, 'shape': (900000, 900000, 900000)}\n"
    mha = b"ObjectType = Image\nNDims = 3\nDimSize = 90000 90000 90000\nElementType = MET_UCHAR\n"
    vtk = b"# vtk DataFile Version 3.0\nx\nASCII\nDATASET POLYDATA\nPOINTS 2000000000 float\n0 0 0\n"
    return {
        "a.png": png + encode_chunk(b"IDAT", zlib.compress(b"0")) + encode_chunk(b"IEND", b""),
        "a.nii": nifti.binaryblock + bytes(100),
        "a.nii.gz": gzip.compress(nifti.binaryblock + bytes(100)),
        "a.npy": b"\x93NUMPY\x01\x00" + struct.pack("<H", len(npy)) + npy,
        "a.mha": mha + b"ElementDataFile = LOCAL\n00",
        "a.vtk": vtk,
        "a.p": b"\x80\x04\x8e" + struct.pack("<Q", 2**40),
    }


@pytest.mark.parametrize("name", make_oversized_files())
def test_a_header_that_declares_an_excessive_size_is_refused(tmp_path, name):
    (path := tmp_path / name).write_bytes(make_oversized_files()[name])
    commands = [["measure", path]]
    if name[2:] not in ("vtk", "p"):
        commands = [["mask2graph", path], ["predict", path, "--model", "vessels-3d"]]
    for command in commands:
        assert_clear_error(run_in_subprocess(*command, "--out", tmp_path / "out.csv", seconds=20), name)
