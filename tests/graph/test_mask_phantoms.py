"""Phantom masks with known geometry. Sizes are physical, and seeds select the sizes, directions and axes."""

import json

import numpy as np
import pytest
import tifffile
from scipy import ndimage
from scipy.spatial.transform import Rotation

from graphdet.graph import rasterize
from graphdet.graph.from_mask import mask_to_graph
from graphdet.graph.topology import compute_betti_numbers, find_branches
from graphdet.synthetic.networks import make_vessel_network

SEEDS = range(4)


def make_positions(size, spacing):
    axes = [np.arange(0, length, step, np.float32) for length, step in zip(size, spacing)]
    return np.stack(np.meshgrid(*axes, indexing="ij"), -1)


def draw_capsule(size, start, end, radius, spacing=None):
    """Return the mask of a draw_capsule. `radius` is a number, or a function of the fractional position along it."""
    offsets = make_positions(size, np.ones(len(size)) if spacing is None else spacing) - np.float32(start)
    chord = np.subtract(end, start, dtype=np.float32)
    fraction = (offsets @ chord / (chord @ chord)).clip(0, 1)
    squared = ((offsets - fraction[..., None] * chord) ** 2).sum(-1)
    return squared <= (radius(fraction) if callable(radius) else radius) ** 2


def draw_oblique_capsule(generator, radius, spacing, length=90, profile=None):
    direction = generator.normal(size=len(spacing))
    half = direction / np.linalg.norm(direction) * length / 2
    size = 2 * (abs(half) + radius + 3 + np.array(spacing))
    centre = size / 2 + generator.uniform(-0.5, 0.5, len(spacing))
    return draw_capsule(size, centre - half, centre + half, profile or radius, spacing)


def measure_totals(graph):
    """Return the length, the mean radius and the volume (area in 2D)."""
    lengths = graph.lengths
    sections = 2 * graph.radius if graph.spatial_dims == 2 else np.pi * graph.radius**2
    return np.array([lengths.sum(), np.average(graph.radius, weights=lengths), sections @ lengths])


def assert_one_vessel(graph, length, radius):
    assert compute_betti_numbers(graph) == (1, 0)
    assert find_branches(graph).size == 1
    assert measure_totals(graph)[0] == pytest.approx(length, rel=0.06)
    assert measure_totals(graph)[1] == pytest.approx(radius, rel=0.1)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("spacing", [(1, 1), (4, 1), (1, 1, 1), (3, 1, 1), (1, 6, 1), (1, 1, 10), (4, 1, 4)])
def test_a_tube_is_recovered_in_any_direction_at_any_spacing(seed, spacing):
    generator = np.random.default_rng([seed, *spacing])
    radius = max(spacing) * 0.7 + generator.uniform(1, 4)
    assert_one_vessel(mask_to_graph(draw_oblique_capsule(generator, radius, spacing), spacing), 90, radius)


@pytest.mark.parametrize("dims", [2, 3])
@pytest.mark.parametrize(("baseline", "extreme"), [(7, 2.5), (3, 9)])
def test_a_stenosis_and_an_aneurysm_keep_their_radius(dims, baseline, extreme):
    def compute_radius(fraction):
        return baseline + (extreme - baseline) * np.exp(-(((fraction - 0.5) / 0.11) ** 2))

    graph = mask_to_graph(draw_oblique_capsule(np.random.default_rng(dims), 9, [1] * dims, profile=compute_radius))
    assert_one_vessel(graph, 90, compute_radius(np.linspace(0, 1)).mean())
    assert [graph.radius.min(), graph.radius.max()] == pytest.approx(sorted([baseline, extreme]), rel=0.16)


@pytest.mark.parametrize("seed", range(8))
def test_a_flattened_vessel_has_no_spurs(seed):
    generator = np.random.default_rng(seed)
    half_width, half_thickness, angle = generator.uniform([7, 1.8, 0], [14, 3.5, np.pi])
    coordinates = (make_positions((34, 34, 110), (1, 1, 1)) - 16.7) @ Rotation.from_rotvec([0, 0, angle]).as_matrix()
    mask = np.hypot(coordinates[..., 0] / half_width, coordinates[..., 1] / half_thickness) <= 1
    assert_one_vessel(
        mask_to_graph(mask.transpose(generator.permutation(3))), 110, np.sqrt(half_width * half_thickness)
    )


@pytest.mark.parametrize("axes", [(0, 1, 2), (2, 0, 1), (1, 2, 0)])
@pytest.mark.parametrize(
    ("size", "centre", "radius"),
    [
        ((24, 24, 80), (1.4, 11.6), 6),  # along a face
        ((9, 44, 80), (4.2, 21.6), 13),  # in a stack that is thinner than the vessel
        ((50, 50, 14), (24.3, 25.1), 19),  # across such a stack
        ((20, 20, 4), (9.3, 10.1), 2.5),
    ],
)
def test_a_vessel_that_the_border_cuts_has_the_visible_volume(axes, size, centre, radius):
    mask = draw_capsule(size, (*centre, -50), (*centre, 150), radius)
    assert_one_vessel(mask_to_graph(mask.transpose(axes)), size[2], np.sqrt(mask[..., 0].sum() / np.pi))


@pytest.mark.parametrize("dims", [2, 3])
def test_a_bend_and_a_stenosis_at_the_border_stay_connected(dims):
    size = (24, 90, 80)[-dims:]
    bend = np.any([draw_capsule(size, (12, y, 20)[-dims:], (12, 45, 76)[-dims:], 6) for y in (15, 75)], 0)
    stenosis = draw_capsule(size, (12, 10, 78)[-dims:], (12, 80, 78)[-dims:], lambda at: 2 + 12 * abs(at - 0.5))
    assert [compute_betti_numbers(mask_to_graph(mask)) for mask in (bend, stenosis)] == [(1, 0), (1, 0)]


@pytest.mark.parametrize("defect", ["voids", "pinholes", "hollow", "cut open", "tunnels"])
def test_holes_inside_a_vessel_are_ignored(defect):
    size, start, end = (26, 26, 110), (12.3, 12.6, -20 if defect == "cut open" else 14), (12.3, 12.6, 94)
    end = (*end[:2], 130) if defect == "cut open" else end
    mask = draw_capsule(size, start, end, 9)
    if defect in ("hollow", "cut open"):
        mask &= ~draw_capsule(size, start, end, 6.5)
    elif defect == "tunnels":
        mask[:, 12:14, 30:90:25] = False
    else:
        mask &= np.random.default_rng(0).random(size) > 0.01
    assert_one_vessel(mask_to_graph(mask[12] if defect == "pinholes" else mask), 110 if defect == "cut open" else 80, 9)


@pytest.mark.parametrize("dims", [2, 3])
@pytest.mark.parametrize(("wall", "hole"), [(1, 3), (3, 3), (5, 6)])
def test_the_holes_of_a_fine_mesh_are_preserved(dims, wall, hole):
    in_wall = np.arange(4 * (wall + hole) + wall) % (wall + hole) < wall
    mesh = in_wall[:, None] | in_wall
    mask = np.pad(mesh if dims == 2 else np.stack([mesh] * wall), 3)
    assert compute_betti_numbers(mask_to_graph(mask)) == (1, 16)


@pytest.mark.parametrize("dims", [2, 3])
@pytest.mark.parametrize(("trunk", "protrusion", "min_spur"), [(9, 8, 6), (22, 11, 6), (22, 5, 0)])
def test_a_capillary_on_a_thick_vessel_keeps_its_radius(dims, trunk, protrusion, min_spur):
    size, root, axis = (54, 70, 80)[-dims:], np.array((26.3, 26.2, 40)[-dims:]), np.eye(dims)[-1]
    outward = np.array((0.5, 0.866, 0) if dims == 3 else (1, 0))
    mask = draw_capsule(size, root - 99 * axis, root + 99 * axis, trunk)
    graph = mask_to_graph(
        mask | draw_capsule(size, root, root + (trunk + protrusion) * outward, 1.5), None, None, min_spur
    )
    assert sorted(graph.degrees) == [1, 1, 1, 3]
    assert sorted(graph.radius)[1:] == pytest.approx([trunk, trunk], rel=0.05)
    if protrusion > 6:  # a shorter branch has no cross-section outside the trunk's margin
        assert graph.radius.min() == pytest.approx(1.5, abs=0.45)


@pytest.mark.parametrize("seed", SEEDS[:2])
@pytest.mark.parametrize("shape", [(160, 190), (60, 70, 80)])
@pytest.mark.slow
def test_measurements_are_invariant_to_resampling(seed, shape):
    truth = make_vessel_network(np.random.default_rng(seed), shape)
    cover = np.pad(rasterize(truth.replace(radius=truth.radius + 1.5), shape), 3)  # so that no end is at the border
    dims = len(shape)
    expected = measure_totals(mask_to_graph(cover > 0.5))
    variants = {
        "mirrored and transposed": (np.flip(cover).T, [1] * dims),
        "padded": (np.pad(cover, 9), [1] * dims),
        "rotated": (ndimage.rotate(cover, 31, order=1), [1] * dims),
        "enlarged": (ndimage.zoom(cover, 2, order=1, grid_mode=True, mode="nearest"), [0.5] * dims),
        "in thick slices": (cover[1::3], [3] + [1] * (dims - 1)),
    }
    for name, (pixels, spacing) in variants.items():
        actual = measure_totals(mask_to_graph(pixels > 0.5, spacing))
        assert actual == pytest.approx(expected, rel=0.07), name


def test_the_unit_of_the_spacing_only_scales_the_radii():
    mask = draw_oblique_capsule(np.random.default_rng(0), 5, (3, 1, 1))
    small, large = (mask_to_graph(mask, np.multiply((3, 1, 1), scale)) for scale in (2**-10, 2**10))
    np.testing.assert_allclose(small.nodes, large.nodes, atol=1e-6)
    np.testing.assert_allclose(small.radius * 2**20, large.radius)


@pytest.mark.slow
def test_two_photon_graphs_match_the_mask_volume_and_the_reference_length(real_data):
    split = real_data / "wild" / "two-photon" / "val"
    errors = []
    for path in sorted((split / "masks").iterdir()):
        reference = json.loads((split / "reference" / f"{path.stem}.json").read_text())
        mask, spacing = tifffile.imread(path) > 0, reference["spacing"]
        length, _, volume = measure_totals(mask_to_graph(mask, spacing))
        assert volume == pytest.approx(mask.sum() * np.prod(spacing), rel=0.1)
        ends = np.multiply(reference["nodes"], spacing)[reference["edges"]]
        errors.append(abs(np.log(length / np.linalg.norm(ends[:, 0] - ends[:, 1], axis=1).sum())))
    assert np.mean(errors) < 0.12
