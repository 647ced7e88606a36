import numpy as np
import pytest
import torch
from hypothesis import given, settings
from scipy import ndimage

from graphdet.graph import Graph, rasterize
from graphdet.metrics import Settings, evaluate
from graphdet.models.contrast import LocalContrast
from graphdet.models.detectors.tracer import TracerSettings
from graphdet.models.heads.dense_head import DenseMaps, pixel_shuffle
from graphdet.models.losses import CoverLoss, JudgeLoss, MaskLoss
from graphdet.models.pyramid import average_pool, fuse_pyramid_level
from graphdet.models.tracing.curves import finish_curves, remove_unlikely_components, trace_curves
from graphdet.models.tracing.judge import Judged
from graphdet.models.tracing.labels import label_branches, match_to_truth
from graphdet.models.tracing.sketches import Sketch, build_branch_sketch, build_edge_sketch
from helpers import build_tiny_tracer, dimensions, make_graph_batch, make_random_graph, seeds

SIZES = {2: (32, 48), 3: (16, 24, 32)}


def make_maps(mask):
    """Return the maps of a network that is certain of `mask`, and predicts no nodes."""
    cells = [-(-size // 2) for size in mask.shape]
    logits = torch.from_numpy(np.where(mask, 6, -6).astype(np.float32))
    return DenseMaps(logits, torch.zeros(4 + mask.ndim, *cells), torch.zeros(8, *cells))


def make_fork(dims):
    nodes = np.array([[20, 6, 12], [20, 30, 12], [6, 52, 6], [34, 52, 16]])[:, :dims]
    return Graph(nodes, [[0, 1], [1, 2], [1, 3]], [2.5] * 3, shape=(40, 60, 24)[:dims])


@pytest.mark.parametrize("dims", [2, 3])
def test_a_true_mask_is_traced_to_its_graph(dims):
    truth, tracer = make_fork(dims), build_tiny_tracer(dims)
    graph = tracer.postprocess_window(make_maps(rasterize(truth, truth.shape) > 0.5), TracerSettings(spur=0)).graph
    scores = evaluate([(truth, graph)], Settings(["centreline", "junction", "betti"]))
    assert scores["centreline_f1"] > 0.97
    assert scores["junction_f1"] == 1
    assert scores["betti0_error"] == scores["betti1_error"] == 0
    assert graph.radius == pytest.approx(2.5, abs=0.4)


@pytest.mark.parametrize(("min_probability", "component_count"), [(0.4, 1), (0.6, 2)])
def test_a_gap_is_closed_if_its_bridge_is_judged_likely_enough(min_probability, component_count):
    mask = np.zeros((20, 70), bool)
    mask[8:13, 3:30] = mask[8:13, 40:67] = True
    tracer = build_tiny_tracer(2)  # untrained, it gives every branch a half
    graph = tracer.postprocess_window(make_maps(mask), TracerSettings(spur=0, bridge=min_probability)).graph
    assert (graph.degrees == 1).sum() == 2 * component_count


@settings(max_examples=20)
@given(seeds, dimensions)
@pytest.mark.slow
def test_any_mask_gives_a_simple_graph_inside_the_image(seed, dims):
    generator = np.random.default_rng(seed)
    shape = tuple(generator.integers(1, 24, dims).tolist())
    mask = ndimage.gaussian_filter(generator.normal(size=shape), generator.uniform(0, 2)) > generator.normal(0, 0.2)
    tracer = build_tiny_tracer(dims)
    for graph in tracer.postprocess_window(make_maps(mask), TracerSettings(spur=0, bridge=0))[:2]:
        assert ((graph.nodes >= -0.5) & (graph.nodes <= np.subtract(shape, 0.5))).all()
        assert (graph.radius > 0).all()
        assert (graph.edges[:, 0] != graph.edges[:, 1]).all()
        assert len(np.unique(np.sort(graph.edges), axis=0)) == len(graph.edges)


def test_spurs_and_false_links_are_labelled_false():
    truth = Graph([[8, 2], [8, 67], [28, 2], [28, 67]], [[0, 1], [2, 3]], [2, 2], shape=(50, 70))
    errors = Graph([[8, 20], [28, 20], [28, 50], [42, 50]], [[0, 1], [2, 3]], [2, 2])
    true_mask = rasterize(truth, truth.shape) > 0.5
    mask = true_mask | (rasterize(errors, truth.shape) > 0.5)
    sketch = build_branch_sketch(trace_curves(mask, torch.zeros(mask.shape), gap=1))[0]
    runs_along = abs(np.diff(sketch.graph.nodes[sketch.graph.edges][..., 0]))[:, 0] < 4
    assert (~runs_along).sum() == 2
    assert np.array_equal(label_branches(sketch, truth, true_mask), runs_along)


def test_of_two_matches_of_a_true_node_the_better_counts():
    predicted, truth = Graph([[11, 10], [10, 10], [90, 90]], []), Graph([[50, 50], [10, 10]], [])
    partner, quality = match_to_truth(predicted, truth, "node", (128, 128))
    assert partner[1] == 1
    assert quality.tolist() == [0, 1, 0]


def test_alternative_edges_are_not_part_of_the_graph():
    angles = np.linspace(0, np.pi, 120)
    arc = Graph(4 + 40 * np.stack([np.sin(angles), 1 + np.cos(angles)], 1), np.add.outer(np.arange(119), [0, 1]))
    mask = rasterize(arc.replace(radius=np.full(119, 2.0)), (50, 90)) > 0.5
    curves = trace_curves(mask, torch.zeros(mask.shape), gap=1)
    sketch, is_drawn = build_edge_sketch(finish_curves(curves.graph, ~curves.is_bridge, mask, mask * 1.0, 0, 0), 1.5)
    degrees = sketch.graph.select_edges(is_drawn).without_isolated_nodes().degrees
    assert not is_drawn.all()
    assert sorted(degrees) == [1, 1] + [2] * (is_drawn.sum() - 1)


@pytest.mark.parametrize("dims", [2, 3])
@pytest.mark.parametrize("nodes", [0, 1, 6])
def test_gradients_are_finite_whatever_the_patch_holds(dims, nodes):
    tracer, graph = build_tiny_tracer(dims), make_random_graph(0, SIZES[dims], nodes, nodes - 1)
    tracer.parse_losses(tracer(**make_graph_batch([graph] * 2, SIZES[dims], masks=True), mode="loss"))[0].backward()
    assert tracer.head.output.bias.grad.any()
    judged = [*tracer.head.parameters(), *tracer.edge_judge.parameters(), *tracer.branch_judge.edge_output.parameters()]
    assert all(weight.grad.isfinite().all() for weight in judged)


def test_cells_unfold_as_a_pixel_shuffle():
    values = torch.randn(2, 3, 5, 4)
    assert torch.equal(pixel_shuffle(values), torch.pixel_shuffle(values.movedim(-1, 1), 2)[:, 0])


@pytest.mark.parametrize("shape", [(40, 200), (12, 16, 200)])
def test_local_contrast_makes_a_faint_vessel_look_like_a_clear_one(shape):
    image = torch.zeros(1, 1, *shape)
    image[..., 40], image[..., 160] = 20, 200
    both = LocalContrast(1)(image)[0]
    assert torch.equal(both[0], image[0, 0])
    assert both[1, ..., 40].min() > 5
    torch.testing.assert_close(both[1, ..., 40], both[1, ..., 160], rtol=0.05, atol=0)


@pytest.mark.parametrize("shape", [(9, 700), (391, 30), (5, 201, 12)])
def test_local_contrast_takes_means_with_tent_weights_at_any_size(shape):
    def compute_local_mean(values):
        for axis, size in enumerate(shape):
            tents = (1 - abs(np.arange(size)[:, None] - np.arange(3.5, size + 3.5, 8)) / 20).clip(0)
            there_and_back = (tents / tents.sum(1, keepdims=True)) @ (tents / tents.sum(0)).T
            values = np.moveaxis(np.tensordot(there_and_back, values, (1, axis)), 0, axis)
        return values

    image = np.random.default_rng(0).normal(size=shape)
    difference = image - compute_local_mean(image)
    normalized = LocalContrast(1, floor=0.5)(torch.tensor(image).float()[None, None])[0, 1]
    np.testing.assert_allclose(normalized, difference / (compute_local_mean(abs(difference)) + 0.5), atol=1e-4)


def test_a_contrast_limit_makes_all_very_dark_padding_alike():
    torch.manual_seed(0)
    image = torch.randn(1, 1, 40, 40)
    near, far = (LocalContrast(1, limit=4)(torch.nn.functional.pad(image, [8] * 4, value=level)) for level in (-5, -30))
    torch.testing.assert_close(near[:, 1], far[:, 1])
    assert (near[:, 0].min(), far[:, 0].min()) == (-5, -30)


def test_only_a_short_low_scoring_component_is_dropped():
    nodes = [(0, 0), (0, 50), (9, 0), (9, 150), (20, 0), (20, 45), (20, 50), (30, 0), (30, 5), (30, 50)]
    edges = [(0, 1), (2, 3), (4, 5), (5, 6), (7, 8), (8, 9)]
    graph = Graph(nodes, edges, edge_score=[0.7, 0.7, 0.9, 0.1, 0.99, 0.7])
    assert set(remove_unlikely_components(graph, 0.8).nodes[:, 0]) == {9, 20}
    assert len(remove_unlikely_components(graph, 0).edges) == 6
    assert not len(remove_unlikely_components(graph.select_edges(np.zeros(6, bool)), 0.8).nodes)


def test_mask_losses_of_known_logits():
    bar = Graph([[10, 4], [10, 44]], [[0, 1]], [2.0])
    targets = make_graph_batch([bar], SIZES[2], masks=True)["targets"]
    loss, area = MaskLoss(continuity_weight=1), targets.masks.sum().item()
    unsure = {name: value.item() for name, value in loss(torch.zeros(1, *SIZES[2]), targets).items()}
    dice = 1 - (area + 1) / (32 * 48 / 2 + area + 1)
    assert unsure == pytest.approx(dict(loss_mask=np.log(2), loss_dice=dice, loss_continuity=np.log(2)), rel=1e-4)
    broken = 20 * targets.masks - 10
    broken[..., 20:30] = -10  # a quarter of the length
    assert loss(broken, targets)["loss_continuity"].item() == pytest.approx(2.5, abs=0.1)


def test_the_cover_loss_ignores_what_is_far_from_every_vessel():
    targets = make_graph_batch([Graph([[10, 4], [10, 44]], [[0, 1]], [2.0])], SIZES[2], masks=True)["targets"]
    logits = torch.zeros(1, *SIZES[2])
    logits[:, 20:] = 30
    assert CoverLoss(weight=1)(logits, targets)["loss_cover"].item() == pytest.approx(np.log(2), rel=1e-4)


def test_refinement_losses_of_known_outputs():
    """The sketch lies 0.6 pixels beside a true edge, and its judges are right about all but the radius."""
    truth = Graph([[40, 20], [40, 100]], [[0, 1]], [2.0], shape=(128, 128))
    beside = truth.replace(nodes=np.add(truth.nodes, (0.6, 0)), node_attributes={"depth": [2.0, 2.0]})
    sketch = Sketch(beside, np.linspace(*beside.nodes, 8)[None], None, None)
    logit = 1.5
    output = Judged(
        sketch, torch.full((2,), logit), torch.tensor([[-0.6, 0]] * 2), torch.tensor([logit]), torch.tensor([2.9])
    )
    mask = rasterize(truth, truth.shape)
    losses = {name: loss.item() for name, loss in JudgeLoss(weight=1)(output, output, truth, mask).items()}
    true_loss = np.log1p(np.exp(-logit))  # each sum is divided by its count plus 8
    expected = dict(
        loss_shift=0,
        loss_radius=0.9 / 9,
        loss_edge=true_loss / 9,
        loss_node=2 * true_loss / 10,
        loss_branch=true_loss / 9,
    )
    assert losses == pytest.approx(expected, abs=1e-5)

    unmoved = output._replace(shifts=torch.zeros(2, 2))
    assert JudgeLoss(weight=1)(output, unmoved, truth, mask)["loss_shift"].item() == pytest.approx(1.2 / 10 / 3)


@pytest.mark.parametrize("threshold", [0.1, 0.5, 0.8])
def test_radii_come_from_the_cover_whatever_the_threshold(threshold):
    across = torch.arange(40.0)[:, None].expand(40, 70) - 19.3
    cover = (2.2 + 0.5 - across.abs()).clamp(1e-4, 1 - 1e-4).logit()
    dense = make_maps(np.zeros((40, 70)))._replace(mask=3 - across.abs(), cover=cover)
    graph = build_tiny_tracer(2).postprocess_window(dense, TracerSettings(mask=threshold, spur=0)).graph
    assert len(graph.edges) == 1
    assert graph.radius == pytest.approx(2.2, abs=0.05)


@pytest.mark.parametrize("dims", [2, 3])
def test_a_coarse_level_adds_its_thick_vessels_and_no_others(dims):
    shape = (90, 61, 40)[:dims]
    ends = np.array([[20, -20, 20], [20, 90, 20], [70, -20, 20], [70, 90, 20]])[:, :dims]
    both = Graph(ends, [[0, 1], [2, 3]], [13, 4])
    halved = average_pool(torch.from_numpy(rasterize(both, shape))[None, None], 2)[0, 0]
    logits = 12 * (halved - 0.5)
    nothing = torch.full(shape, -6.0)
    fused = fuse_pyramid_level(DenseMaps(nothing, None, None, nothing), DenseMaps(logits, None, None, logits), 2, 4)
    thick = rasterize(both.select_edges([0]), shape) > 0.5
    assert ((fused.mask.numpy() > 0) != thick).sum() < 0.05 * thick.sum()
    assert torch.equal(fused.mask, fused.cover)


def compute_head_gradients(tracer, batch, seed):
    """Return the total loss of the refinement heads, and its gradient for all their weights."""
    torch.manual_seed(seed)
    losses = tracer(**batch, mode="loss")
    total = sum(losses.get(f"loss_{name}", 0) for name in ("shift", "radius", "edge", "node", "branch", "deferred"))
    weights = [*tracer.branch_judge.parameters(), *tracer.edge_judge.parameters()]
    gradients = torch.autograd.grad(total, weights, materialize_grads=True)
    return total.item(), torch.cat([gradient.flatten() for gradient in gradients])


@pytest.mark.slow
def test_tracing_workers_give_the_losses_and_gradients_of_the_step_before():
    graphs = [make_random_graph(seed, SIZES[2], 6, 5) for seed in range(3)]
    batch = make_graph_batch(graphs, SIZES[2], masks=True)
    inline, deferred = (build_tiny_tracer(2, traced_patches=2, tracing_workers=count) for count in (0, 1))
    for weight in inline.head.output.weight, inline.edge_judge.edge_output.weight:
        torch.nn.init.normal_(weight)
    assert not compute_head_gradients(deferred, batch, seed=0)[1].any()

    deferred.load_state_dict(inline.state_dict())
    compute_head_gradients(deferred, batch, seed=1)
    actual_loss, actual_gradient = compute_head_gradients(deferred, batch, seed=2)
    expected_loss, expected_gradient = compute_head_gradients(inline, batch, seed=1)
    assert expected_gradient.abs().max() > 0.01
    assert actual_loss == pytest.approx(expected_loss, rel=1e-4)
    torch.testing.assert_close(actual_gradient, expected_gradient, rtol=1e-3, atol=1e-5)
