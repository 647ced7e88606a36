# A Relationformer that learns on a CPU. The configs that inherit it add the patch size and the backbone's stages.
model = dict(
    type="Relationformer",
    in_channels=1,
    embed_dims=96,
    relation_tokens=1,
    radius_tokens=1,
    refine=True,
    backbone=dict(type="ResNet", stem_kernel=5, stem_pool=None),
    neck=dict(type="FeaturePyramid", channels=32),
    queries=dict(type="HeatmapQueries"),
    decoder=dict(type="DeformableDecoder", layers=3, heads=6, points=2, ffn_dims=192, locality=64.0),
    node_head=dict(type="NodeHead", step=0.04),
    edge_head=dict(type="EdgeHead", path_samples=8),
    radius_head=dict(type="RadiusHead", path_samples=4, path_width=8),
    matcher=dict(type="HungarianMatcher", distance_weight=25.0, class_weight=1.0),
    node_loss=dict(
        type="NodeLoss", class_weight=4.0, l1_weight=15.0, giou_weight=1.0, node_share=0.5, box_side=0.2, soft_labels=True
    ),
    edge_loss=dict(type="RegularizedEdgeLoss", ratio=0.15, weight=4.0),
    radius_loss=dict(type="RadiusLoss", weight=0.5),
    heatmap_loss=dict(type="HeatmapLoss", weight=2.0),
    decoding=dict(type="GraphDecoder", node_threshold=0.05, edge_threshold=0.02, node_power=1.0, max_pairs=1024),
    graph_threshold=0.15,
)
