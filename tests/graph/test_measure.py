import itertools

import networkx
import numpy as np
import pytest
from scipy import ndimage
from scipy.spatial.transform import Rotation

from graphdet.errors import InputError
from graphdet.graph import Graph, Grid, rasterize
from graphdet.graph.from_mask import mask_to_graph
from graphdet.graph.measure import (
    MeasuredGraph,
    Regions,
    drop_small_components,
    filter_by_radius,
    get_column_unit,
    measure_branches,
    measure_image,
    measure_junctions,
    measure_profiles,
    measure_vessels,
)
from graphdet.graph.measure.coverage import compute_wall_distances
from graphdet.graph.vessels import separate_crossings

SPACINGS = [(1, 1), (0.5, 3), (1, 1, 1), (5, 0.7, 1.3)]


def make_path(points, radius=None, **fields):
    edges = np.arange(len(points) - 1)[:, None] + [0, 1]
    return Graph(points, edges, None if radius is None else np.broadcast_to(radius, len(edges)), **fields)


def embed_graph(graph, spacing):
    """Convert a planar graph in physical units to array indices, after a rotation if `spacing` is 3D."""
    nodes = graph.nodes
    if len(spacing) == 3:
        nodes = Rotation.from_rotvec([0.4, 1.1, -0.7]).apply(np.pad(nodes, [(0, 0), (1, 0)]))
    return graph.replace(nodes=nodes / spacing, spacing=spacing)


def make_star(degrees, radii=None, length=60):
    angles = np.radians(degrees)
    nodes = [[0, 0], *(length * np.stack([np.sin(angles), np.cos(angles)], 1))]
    return Graph(nodes, [[0, arm + 1] for arm in range(len(angles))], radii)


def summarize(graph, **options):
    return measure_image(graph, **options).iloc[0]


def make_random_graph(seed, shape, count=25):
    generator = np.random.default_rng(seed)
    nodes = generator.uniform(-0.5, np.subtract(shape, 0.5), (count, len(shape)))
    edges = np.array(list(itertools.combinations(range(count), 2)))
    edges = edges[generator.choice(len(edges), count, replace=False)]
    spacing = generator.uniform(0.5, 3, len(shape))
    return Graph(nodes, edges, generator.lognormal(-1, 1, count), shape=shape, spacing=spacing)


@pytest.mark.parametrize("spacing", SPACINGS)
def test_a_semicircle_has_its_analytic_measurements(spacing):
    angles = np.linspace(0, np.pi, 25)
    arc = embed_graph(make_path(10 * np.stack([np.cos(angles), np.sin(angles)], 1), 2), spacing)
    row = measure_branches(arc).iloc[0]
    expected = dict(length=10 * np.pi, chord=20, tortuosity=np.pi / 2, curvature=0.1, radius=2, radius_sd=0)
    expected |= dict(volume=40 * np.pi**2, surface=40 * np.pi**2, start_degree=1, end_degree=1, strahler=1)
    expected |= dict(area=40 * np.pi) if len(spacing) == 2 else {}
    assert dict(row[list(expected)]) == pytest.approx(expected, rel=1e-3, abs=1e-9)


def test_a_helix_has_its_curvature_despite_duplicate_nodes():
    angles = np.linspace(0, 6 * np.pi, 200).repeat(2)
    helix = make_path(np.stack([4 * angles, 3 * np.cos(angles), 3 * np.sin(angles)], 1))
    assert measure_branches(helix)["curvature"].item() == pytest.approx(3 / 25, rel=1e-3)


def test_a_stenosis_keeps_its_profile_and_attributes():
    graph = Graph([[0, 0], [0, 10], [0, 4], [0, 6]], [[3, 1], [0, 2], [3, 2]], [5, 6, 2], spacing=(1, 2), unit="um")
    attributes = dict(kind=["vein", "artery", "vein"], time=[1.0, 2.0, 4.0], length=[1, 1, 1])
    graph = graph.with_attributes(dict(type=[7, 8, 0, 0]), attributes, dict(time="sum"))
    row = measure_branches(graph).iloc[0]
    assert list(row[["length", "min_radius", "max_radius", "radius"]]) == pytest.approx([20, 2, 6, 4.8])
    assert row["radius_sd"] == pytest.approx(np.std([5, 5, 6, 6, 2]))
    assert list(row[["kind", "time", "attribute_length", "end_type", "unit"]]) == ["vein", 7, 1, 8, "um"]
    assert list(row[["start_x", "end_x", "end_y", "end_axis1"]]) == [0, 20, 0, 10]
    profile = measure_profiles(graph)
    assert profile[["distance", "radius", "x"]].to_numpy().tolist() == [[4, 6, 4], [10, 2, 10], [16, 5, 16]]


@pytest.mark.parametrize(
    ("offset", "spacing", "expected"),
    [
        ([0, -1], (1, 1), [0]),
        ([-1, 2], (2, 1), [45]),
        ([1, 0], (1, 1), [90]),
        ([1, 1], (1, 1), [135]),
        ([1, -5, 0], (5, 1, 1), [90, 45]),
        ([-1, 0, 0], (1, 1, 1), [np.nan, 90]),
    ],
)
def test_orientation_is_anticlockwise_on_screen(offset, spacing, expected):
    table = measure_branches(make_path([np.zeros(len(offset)), offset], spacing=spacing))
    assert list(table.filter(["orientation", "elevation"]).iloc[0]) == pytest.approx(expected, nan_ok=True)


@pytest.mark.parametrize("seed", range(5))
def test_strahler_orders_follow_the_recursive_definition(seed):
    generator = np.random.default_rng(seed)
    edges = [[0, 1]] + [[generator.integers(1, node), node] for node in range(2, 80)]
    tree = networkx.DiGraph(edges)

    def compute_order(node):
        daughters = [compute_order(daughter) for daughter in tree.successors(node)] or [1]
        return max(daughters) + (daughters.count(max(daughters)) > 1)

    shuffled = generator.permutation(80)
    graph = Graph(generator.random((80, 3)), shuffled[edges], [900] + [1] * 78)
    ring = Graph(generator.random((4, 3)), [[0, 1], [1, 2], [2, 0], [2, 3]], [1] * 4)
    table = measure_branches(Graph.concatenate([graph, ring]))
    in_tree = table[table["start_node"] < 80]
    outer_ends = np.argsort(shuffled)[in_tree[["start_node", "end_node"]].to_numpy()].max(1)
    assert in_tree["strahler"].tolist() == [compute_order(node) for node in outer_ends]
    assert table["strahler"].isna().sum() == 2


@pytest.mark.parametrize("spacing", SPACINGS)
def test_a_bifurcation_has_its_angles_and_radii(spacing):
    row = measure_junctions(embed_graph(make_star([30, 180, -50], [2, 4, 3]), spacing)).iloc[0]
    expected = dict(degree=3, branching_angle=80, angle_1_2=130, angle_1_3=150, angle_2_3=80, angle_1_4=np.nan)
    expected |= dict(radius_1=4, radius_2=3, radius_3=2, radius_4=np.nan, branch_1=1, branch_2=2, branch_3=0)
    assert dict(row[list(expected)]) == pytest.approx(expected, nan_ok=True)
    assert summarize(embed_graph(make_star([30, 180, -50]), spacing))["mean_branching_angle"] == pytest.approx(80)


def skeletonize_tubes(*vessels):
    """Return the graph of a mask of straight vessels, each (start, end, radius) relative to the image's centre."""
    tubes = Graph.concatenate([make_path(np.add([start, end], [80.2, 90.4]), radius) for start, end, radius in vessels])
    return mask_to_graph(rasterize(tubes, (160, 180)) > 0.5)


def make_offset(degrees):
    return 70 * np.array([np.sin(np.radians(degrees)), np.cos(np.radians(degrees))])


@pytest.mark.parametrize(("angle", "radii"), [(90, (3, 3)), (60, (5, 2)), (40, (4, 4)), (30, (2, 3))])
def test_vessels_pass_through_a_crossing(angle, radii):
    graph = skeletonize_tubes(
        *((-make_offset(degrees), make_offset(degrees), radius) for degrees, radius in zip((10, 10 + angle), radii))
    )
    assert summarize(graph)["crossings"] == 1
    assert measure_junctions(graph)["crossing"].all()
    split = separate_crossings(graph)
    table = measure_branches(split).sort_values("orientation", ascending=False)
    assert list(summarize(split)[["components", "junctions", "branches"]]) == [2, 0, 2]
    assert table["orientation"].tolist() == pytest.approx([170, 170 - angle], abs=3)
    assert table["length"].tolist() == pytest.approx([140, 140], rel=0.06)
    assert table["radius"].tolist() == pytest.approx(radii, rel=0.15)


@pytest.mark.parametrize("angle", [40, 75, 120])
def test_branching_angles_of_a_mask_are_measured_outside_the_junction(angle):
    graph = skeletonize_tubes(
        ([0, 0], -make_offset(20), 5),
        ([0, 0], make_offset(20 + angle / 3), 4),
        ([0, 0], make_offset(20 - angle / 1.5), 3),
    )
    row = measure_junctions(graph).iloc[0]
    assert row["branching_angle"] == pytest.approx(angle, abs=4)
    assert list(row[["radius_1", "radius_2", "radius_3"]]) == pytest.approx([5, 4, 3], rel=0.1)


TRUNK = ([0, -70], [0, 70], 4)
BRANCHINGS = {
    "staggered": [TRUNK, ([0, -7], [60, -7], 2), ([0, 7], [-60, 7], 2)],
    "both downstream": [TRUNK, ([0, 0], [45, 45], 2), ([0, 0], [-45, 45], 2)],
    "one side": [TRUNK, ([0, -5], [50, -40], 2), ([0, 5], [50, 40], 2)],
    "unequal": [TRUNK, ([0, 0], [60, 0], 1.2), ([0, 0], [-60, 0], 4)],
    "ladder": [([-7, -70], [-7, 70], 3), ([7, -70], [7, 70], 3), ([-7, 0], [7, 0], 3)],
}


@pytest.mark.parametrize("name", BRANCHINGS)
def test_two_bifurcations_are_not_a_crossing(name):
    graph = skeletonize_tubes(*BRANCHINGS[name])
    assert summarize(graph)["junctions"] > 0
    assert summarize(graph)["crossings"] == 0
    assert np.array_equal(separate_crossings(graph).edges, graph.edges)


def test_a_lattice_separates_into_its_lines_only_in_2d():
    lattice = networkx.convert_node_labels_to_integers(networkx.grid_2d_graph(5, 6), label_attribute="position")
    nodes = 40 * np.array([position for _, position in lattice.nodes(data="position")])
    is_border = (nodes == 0) | (nodes == nodes.max(0))
    edges = [edge for edge in lattice.edges if not is_border[list(edge)].all(0).any()]
    graph = Graph(nodes, edges).with_attributes(dict(number=range(30))).without_isolated_nodes()
    assert sorted(measure_branches(separate_crossings(graph))["length"]) == [160] * 4 + [200] * 3
    assert separate_crossings(embed_graph(make_star([0, 90, 180, 270]), (1, 1, 1))).degrees.max() == 4


def test_a_loop_and_an_isolated_node_in_anisotropic_voxels():
    nodes = [[0, 0, 0], [2, 0, 0], [2, 3, 0], [2, 3, 8], [9, 9, 9]]
    graph = Graph(nodes, [[0, 1], [1, 2], [2, 3], [3, 1]], [2, 1, 1, 1], shape=(10, 10, 10), spacing=(5, 1, 0.5))
    rows = measure_branches(graph)
    assert rows["length"].tolist() == [10, 12]
    assert rows["end_degree"].tolist() == [3, 3]
    assert rows["tortuosity"][0] == 1
    assert np.isnan(rows["tortuosity"][1])
    expected = dict(total_length=22, density=22 / 2500, mean_radius=32 / 22, total_volume=52 * np.pi)
    expected |= dict(branches=2, junctions=1, end_points=1, components=2, loops=1, min_radius=1, max_radius=2)
    expected |= dict(volume_fraction=52 * np.pi / 2500, branch_density=2 / 2500, junction_density=1 / 2500)
    expected |= dict(length_diameter_2_to_4=12, length_diameter_4_to_8=10, mean_tortuosity=1, mean_branch_length=11)
    assert dict(summarize(graph)[list(expected)]) == pytest.approx(expected)
    classes = summarize(graph, calibres=[9, 3]).filter(like="length_diameter_")
    assert [(name[16:], value) for name, value in classes.items()] == [("0_to_3", 12), ("3_to_9", 10), ("9_to_inf", 0)]


@pytest.mark.parametrize("spacing", [(1, 1), (0.5, 2)])
def test_parallel_bands_have_known_fraction_and_distances(spacing):
    bands = [make_path(np.array([[row, 0], [row, 100]]) / spacing - 0.5, 2) for row in range(10, 200, 20)]
    row = summarize(Graph.concatenate(bands).replace(shape=np.divide((200, 100), spacing), spacing=spacing))
    assert list(row[["area_fraction", "density"]]) == pytest.approx([0.2, 0.05])
    assert list(row[["mean_tissue_distance", "p95_tissue_distance"]]) == pytest.approx([4, 7.6], rel=0.01)


def test_tissue_distance_around_a_tube_in_anisotropic_voxels():
    tube = make_path([[3.5, 19.5, -0.5], [3.5, 19.5, 29.5]], 1e-3, shape=(8, 40, 30), spacing=(5, 1, 2))
    expected = 40 * (np.sqrt(2) + np.arcsinh(1)) / 6  # the mean distance from the centre of a square
    assert summarize(tube)["mean_tissue_distance"] == pytest.approx(expected, rel=0.01)


@pytest.mark.parametrize("shape", [(60, 90), (20, 40, 30)])
def test_wall_distances_agree_with_brute_force(shape):
    graph = make_random_graph(0, shape)
    points = np.random.default_rng(1).uniform(0, shape, (200, len(shape)))
    first, second = (graph.nodes * graph.spacing)[graph.edges.T]
    samples = np.linspace(first, second, 1000)
    distances = [np.linalg.norm(samples - point * graph.spacing, axis=-1).min(0) - graph.radius for point in points]
    assert compute_wall_distances(graph, points) == pytest.approx(np.min(distances, 1), abs=0.15)


def test_a_sheared_grid_gives_the_measurements_of_the_same_vessel_on_an_orthogonal_grid():
    graph = make_random_graph(1, (20, 40, 30)).replace(spacing=(1, 1, 1))
    affine = np.eye(4)
    affine[:2, 0] = np.cos(0.5), np.sin(0.5)
    sheared = graph.replace(nodes=graph.nodes @ np.linalg.inv(affine[:3, :3]).T, affine=affine)
    columns = ["length", "chord", "curvature", "volume"]
    np.testing.assert_allclose(measure_branches(sheared)[columns], measure_branches(graph)[columns], atol=1e-9)
    assert summarize(sheared)["measured_volume"] == pytest.approx(24_000 * np.cos(0.5))


@pytest.mark.parametrize("spacing", SPACINGS)
def test_fractal_dimension_of_a_line_and_of_kochs_curve(spacing):
    curve = np.array([0, 1 + 0j])
    for _ in range(6):
        motif = np.array([0, 1, 1.5 + 0.75**0.5 * 1j, 2]) / 3
        curve = np.append(curve[:-1, None] + np.diff(curve)[:, None] * motif, 1)
    koch = embed_graph(make_path(np.stack([curve.imag, curve.real], 1)), spacing)
    assert summarize(koch)["fractal_dimension"] == pytest.approx(np.log(4) / np.log(3), abs=0.08)
    assert summarize(embed_graph(make_path([[0, 0], [30, 70]]), spacing))["fractal_dimension"] == pytest.approx(
        1, abs=0.06
    )


def test_fractal_dimension_of_a_filled_plane():
    lines = Graph.concatenate([make_path([[row, 0], [row, 300]]) for row in range(301)])
    assert summarize(lines)["fractal_dimension"] == pytest.approx(2)


def test_filters_keep_whole_components_and_whole_branches():
    narrowed = make_path([[0, 0], [0, 10], [0, 11], [0, 21]], [4, 1, 4])
    graph = Graph.concatenate([narrowed, make_star([0, 120, 240], [1, 1, 9], length=2), Graph([[5, 5]], [], [])])
    assert list(summarize(drop_small_components(graph, 6))[["total_length", "components"]]) == pytest.approx([27, 2])
    assert summarize(drop_small_components(graph, 7))["total_length"] == 21
    assert filter_by_radius(graph, 2, 5).radius.tolist() == [4, 1, 4]
    assert filter_by_radius(graph, max_radius=1).radius.tolist() == [1, 1]
    with pytest.raises(InputError, match="no radii"):
        filter_by_radius(graph.replace(radius=None), 1)


def test_a_region_boundary_splits_branches_but_adds_no_endpoints():
    labels = np.zeros((30, 40), np.uint32)
    labels[:, :10] = 614454277
    labels[:, 10:25] = 7
    graph = Graph([[5, 2], [5, 15], [5, 35], [25, 15]], [[0, 1], [1, 2], [1, 3]], [3, 1, 1], shape=(30, 40))
    graph = graph.replace(spacing=(1, 2))
    network = MeasuredGraph(graph, Regions(labels, graph.grid))
    table = measure_image(network).set_index("region")
    columns = ["total_length", "measured_area", "branches", "junctions", "end_points", "components", "loops"]
    assert table.loc[7, columns].tolist() == pytest.approx([50, 900, 3, 1, 1, 1, 0])
    assert table.loc[614454277, columns].tolist() == pytest.approx([15, 600, 1, 0, 1, 1, 0])
    branches = measure_branches(network).set_index("branch")
    assert sorted(branches["strahler"]) == [1, 1, 2, 2]
    assert branches.loc[measure_junctions(network)["branch_1"].item(), "length"] == pytest.approx(11)


@pytest.mark.parametrize("shape", [(40, 60), (12, 20, 16)])
@pytest.mark.parametrize("seed", range(3))
def test_length_by_region_agrees_with_dense_samples(shape, seed):
    graph = make_random_graph(seed, shape)
    coarse = np.random.default_rng(seed).integers(0, 4, np.floor_divide(shape, 4))
    labels = ndimage.zoom(coarse, 4, order=0, grid_mode=True, mode="nearest")
    table = measure_image(MeasuredGraph(graph, Regions(labels, graph.grid)))
    samples = np.linspace(*graph.nodes[graph.edges.T], 4000).round().astype(int)
    sample_labels = labels[tuple(np.moveaxis(samples, -1, 0))]
    expected = [(sample_labels == label).mean(0) @ graph.lengths for label in (1, 2, 3)]
    assert list(table["total_length"]) == pytest.approx(expected, 0.01)

    atlas = Regions(coarse, graph.grid, Grid(spacing=tuple(4 * np.array(graph.spacing))))
    assert list(measure_image(MeasuredGraph(graph, atlas))["density"]) == pytest.approx(list(table["density"]))
    table = measure_image(MeasuredGraph(graph, Regions(np.ones(shape, bool), graph.grid))).drop(
        columns=["region", "unit"]
    )
    assert dict(table.iloc[0]) == pytest.approx(dict(summarize(graph).drop("unit")), nan_ok=True)


def test_regions_are_registered_by_affine_or_repeated_over_slices():
    graph = make_path([[0, 5, 5], [19, 5, 5]], shape=(20, 10, 10), spacing=(1, 1, 1), affine=np.eye(4), unit="mm")
    labels = np.zeros((50, 5, 5), int)
    labels[:5] = 1  # with the axis reversed, from 24.5 mm down to 14.5, and so half outside the image
    affine = np.array([[-2e3, 0, 0, 23.5e3], [0, 2e3, 0, 500], [0, 0, 2e3, 500], [0, 0, 0, 1]])
    row = summarize(MeasuredGraph(graph, Regions(labels, graph.grid, Grid(None, (2e3,) * 3, affine, None, "um"))))
    assert list(row[["total_length", "measured_volume"]]) == pytest.approx([4.5, 500], rel=1e-3)
    row = summarize(MeasuredGraph(graph, Regions(np.eye(10, dtype=bool), graph.grid)))
    assert list(row[["total_length", "measured_volume"]]) == pytest.approx([19, 200])
    with pytest.raises(InputError, match="50 x 5 x 5 but the graph's image is 20 x 10 x 10"):
        Regions(labels, graph.grid)


@pytest.mark.parametrize("dims", [2, 3])
@pytest.mark.parametrize("edges", [[], [[0, 1]], [[0, 0], [0, 0], [0, 1], [1, 0]]])
@pytest.mark.parametrize("has_radii", [False, True])
@pytest.mark.filterwarnings("error")
def test_graphs_of_zero_length_are_measured(dims, edges, has_radii):
    for count in (2,) if edges else (0, 1):
        graph = Graph(np.ones((count, dims)), edges, np.zeros(len(edges)) if has_radii else None, shape=(4,) * dims)
        for network in (MeasuredGraph(graph), MeasuredGraph(graph, Regions(np.ones(graph.shape, int), graph.grid))):
            row = summarize(network)
            assert row["total_length"] == 0
            assert row["components"] == min(count, 1)
            assert len(measure_branches(network)) == row["branches"]
            assert len(measure_vessels(network)) == row["vessels"]
            assert len(measure_profiles(network)) == len(edges)
            assert len(measure_junctions(network)) == row["junctions"]


@pytest.mark.parametrize("shape", [(60, 90), (20, 40, 30)])
def test_each_measurement_scales_as_its_unit_says(shape):
    graph = make_random_graph(2, shape).replace(unit="mm")
    powers = {"": 0, "degrees": 0, "m": 1, "m^2": 2, "m^3": 3, "m/m^2": -1, "m/m^3": -2}
    powers |= {"1/m": -1, "1/m^2": -2, "1/m^3": -3}
    for measure in (measure_image, measure_branches, measure_vessels):
        before, after = (measure(source).select_dtypes(float) for source in (graph, graph.in_unit("um")))
        for name in before.filter(regex="^(?!start_|end_|length_diameter)"):
            factor = 1000.0 ** powers[get_column_unit(name, "m", len(shape))]
            assert list(after[name]) == pytest.approx(
                list(before[name] * factor), abs=1e-12 * factor, rel=1e-6, nan_ok=True
            ), name
