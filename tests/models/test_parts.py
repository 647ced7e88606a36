import pytest
import safetensors.torch
import torch

from graphdet.errors import InputError
from graphdet.models.backbones import ResNet, SEResNet
from graphdet.models.boxes import compute_box_overlap
from graphdet.models.heads import EdgeHead, GraphDecoder
from graphdet.models.heads.decoding import suppress_overlaps
from graphdet.models.heads.node_head import Nodes
from graphdet.models.heads.pair_head import PairContext
from graphdet.models.heads.pairs import gather_pair_entries, list_candidate_pairs
from graphdet.models.layers import (
    compute_cell_centres,
    conv_block,
    flatten_cells,
    make_conv,
    sample_features,
    to_channels_last,
)
from graphdet.models.transformers.attention import DeformableAttention, Memory


@pytest.mark.parametrize(("depth", "count"), [(18, 11_176_512), (50, 23_508_032), (101, 42_500_160)])
def test_resnets_have_the_known_sizes(depth, count):
    with torch.device("meta"):
        assert sum(weight.numel() for weight in ResNet(2, 3, depth).parameters()) == count


@pytest.mark.parametrize(("size", "sizes"), [(64, [16, 8, 4, 2]), (50, [12, 6, 3, 2])])
def test_se_resnet_is_the_papers(size, sizes):
    with torch.device("meta"):
        network = SEResNet(3, 1)
        assert [level.shape[-1] for level in network(torch.zeros(2, 1, size, size, size))] == sizes
    assert sum(weight.numel() for weight in network.parameters()) == 82_836_224


def test_colour_weights_serve_a_grey_model(tmp_path):
    colour = ResNet(2, 3, widths=(4, 4, 4, 4)).eval()
    safetensors.torch.save_file({**colour.state_dict(), "fc.bias": torch.ones(1)}, tmp_path / "w.safetensors")
    grey = ResNet(2, 1, widths=(4, 4, 4, 4), pretrained=str(tmp_path / "w.safetensors")).eval()
    grey.init_weights()
    image = torch.rand(1, 1, 40, 32)
    torch.testing.assert_close(grey(image)[-1], colour(image.expand(-1, 3, -1, -1))[-1], atol=1e-4, rtol=1e-4)
    with pytest.raises(InputError, match="does not fit"):
        ResNet(2, 3, pretrained=str(tmp_path / "w.safetensors")).init_weights()


def test_frozen_parts_stay_frozen_in_training():
    network = ResNet(2, 1, widths=(4, 4, 4, 4), frozen_stages=1, frozen_norm=True).train()
    network(torch.rand(2, 1, 32, 32))[-1].sum().backward()
    trained = {name for name, weight in network.named_parameters() if weight.grad is not None}
    assert {name.split(".")[0] for name in trained} == {"layer2", "layer3", "layer4"}
    assert not any("bn" in name for name in trained)
    assert not network.layer4[0].bn1.running_mean.any()


@pytest.mark.parametrize("shape", [(3, 5), (2, 3, 4)])
def test_points_are_in_array_order(shape):
    feature_map, centres = torch.randn(1, 4, *shape), compute_cell_centres(shape, "cpu")[None]
    torch.testing.assert_close(sample_features(feature_map, centres), flatten_cells(feature_map))
    attention = DeformableAttention(len(shape), embed_dims=8, memory_dims=4, heads=2, levels=1, points=1)
    attention.offsets.bias.data.zero_()
    attended = attention(torch.zeros(1, centres.shape[1], 8), centres, Memory.from_maps([feature_map]))
    torch.testing.assert_close(attended, attention.output(flatten_cells(feature_map).tile(2)))


def test_the_pair_head_is_an_mlp_on_the_concatenated_tokens():
    head = EdgeHead(spatial_dims=2, embed_dims=8, memory_dims=8, shared_tokens=2)
    objects, shared = torch.randn(2, 5, 8), torch.randn(2, 2, 8)
    logits = head(PairContext(objects, None, shared, None), torch.tensor([[[0, 1]], [[4, 2]]]))
    joined = torch.cat([objects[1, 4], objects[1, 2], *shared[1]])
    torch.testing.assert_close(logits[1, 0], head.rest(head.first(joined).relu()))


def test_limited_pairs_keep_true_edges_and_nearest_neighbours():
    centres, mask = torch.rand(1, 30, 2), torch.arange(30)[None] < 25
    linked = torch.zeros(1, 30, 30, dtype=torch.bool)
    linked[0, [0, 1, 24], [24, 17, 0]] = linked[0, 17, 1] = True
    pairs, valid = list_candidate_pairs(centres, mask, 40, linked)
    nearest = torch.cdist(centres[0, :25], centres[0, :25]).fill_diagonal_(9).argmin(1).tolist()
    assert valid.all()
    assert pairs.max() < 25
    assert gather_pair_entries(linked, pairs).sum() == 2
    assert {tuple(sorted(pair)) for pair in enumerate(nearest)} <= set(map(tuple, pairs[0].tolist()))


def test_nms_is_the_greedy_one():
    centres, sizes = torch.rand(4, 60, 2) * 0.15, torch.full((2,), 0.1)
    for points, actual in zip(centres, suppress_overlaps(centres, torch.ones(4, 60, dtype=torch.bool), 0.1)):
        kept = []
        for index, point in enumerate(points):
            if all(compute_box_overlap(point, sizes, points[other], sizes)[0] <= 0.5 for other in kept):
                kept.append(index)
        assert actual.nonzero().flatten().tolist() == kept


def test_decoding_thresholds_sorts_and_renumbers():
    scores = torch.tensor([[0.6, 0.1, 0.9, 0.8, 0.7], [0.1] * 5])
    centres = torch.tensor([[0.0, 0], [0.1, 0.1], [0.5, 0.25], [0.5, 0.255], [1, 1]]).expand(2, -1, -1)
    nodes = Nodes(torch.stack([1 - scores, scores], -1).log(), centres, centres)

    def edge_logits(pairs):  # links tokens 0 and 2, and the low-scoring token 1 to all
        linked = (pairs.sum(-1) == 2) | (pairs == 1).any(-1)
        return torch.stack([~linked, linked], -1) * 9.0

    graph, empty = GraphDecoder(nms_side=0.1)(nodes, edge_logits, lambda pairs: pairs.sum(-1, True) + 0.5, (10, 20))
    assert graph.nodes.tolist() == [[4.5, 4.5], [9.5, 19.5], [-0.5, -0.5]]
    assert graph.edges.tolist() == [[0, 2]]
    assert graph.radius.tolist() == [2.5]
    assert empty.nodes.shape == (0, 2)


@pytest.mark.parametrize(("shape", "kernel", "stride"), [((2, 4, 4), 3, 1), ((7, 8, 8), 7, 2), ((8, 1), 3, 2)])
def test_gradients_on_thin_maps_are_right_in_mixed_precision(shape, kernel, stride):
    layer, x = make_conv(len(shape), 16, 16, kernel, stride=stride), torch.randn(2, *shape, 16).movedim(-1, 1)
    precise = layer.weight.detach().double().requires_grad_()
    (exact,) = torch.autograd.grad(
        layer._conv_forward(x.double(), precise, layer.bias.double()).square().sum(), precise
    )
    with torch.autocast("cpu"):
        output = layer(x)
    torch.testing.assert_close(
        torch.autograd.grad(output.square().sum(), layer.weight)[0], exact.float(), atol=1e-3, rtol=1e-4
    )


@pytest.mark.parametrize("shape", [(18, 33), (9, 8, 6)])
def test_a_strided_shortcut_with_few_channels(shape):
    layer, x = make_conv(len(shape), 4, 8, stride=2, bias=False), torch.randn(2, *shape, 4).movedim(-1, 1)
    precise = layer.weight.detach().double().requires_grad_()
    (exact,) = torch.autograd.grad(layer._conv_forward(x.double(), precise, None).square().sum(), precise)
    (actual,) = torch.autograd.grad(layer(x).square().sum(), layer.weight)
    torch.testing.assert_close(actual, exact.float(), atol=1e-3, rtol=1e-4)


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.inference_mode])
@pytest.mark.parametrize(("kernel", "stride"), [(1, 1), (1, 2), (3, 1), (3, 2)])
def test_a_volume_is_convolved_as_by_pytorch_and_keeps_its_channels_last(mode, kernel, stride):
    layer = make_conv(3, 6, 4, kernel, stride=stride)
    features = to_channels_last(torch.randn(2 if mode is torch.enable_grad else 1, 6, 5, 12, 9))
    expected = torch.conv3d(features, layer.weight, layer.bias, stride, kernel // 2)
    with mode():
        actual = layer(features)
    torch.testing.assert_close(actual, expected)
    assert actual.movedim(1, -1).is_contiguous()


@pytest.mark.parametrize("dims", [2, 3])
@pytest.mark.parametrize(("kernel", "stride", "size", "bias"), [(3, 1, 9, False), (1, 2, 9, True), (3, 2, 3, True)])
def test_a_norm_that_is_folded_into_its_convolution_gives_the_same(dims, kernel, stride, size, bias):
    torch.manual_seed(0)
    block = conv_block(dims, 3, 5, kernel, stride=stride, bias=bias).eval()
    for values in (block.bn.weight, block.bn.bias, block.bn.running_mean, block.bn.running_var):
        values.data.uniform_(0.1, 2)
    features = torch.randn(2, 3, *[size] * dims)
    with torch.no_grad():
        torch.testing.assert_close(block(features), block.bn(block.conv(features)).relu(), atol=1e-4, rtol=1e-4)
