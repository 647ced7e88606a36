# Relationformer for roads (Shit et al., 2022).
transformer = dict(layers=4, heads=8, points=4, ffn_dims=1024, dropout=0.1)
model = dict(
    type="Relationformer",
    patch_size=(128, 128),
    in_channels=3,
    embed_dims=512,
    object_tokens=80,
    relation_tokens=1,
    backbone=dict(
        type="ResNet",
        depth=101,
        out_indices=(1, 2, 3),
        frozen_stages=1,
        frozen_norm=True,
        pretrained="timm/resnet101.tv_in1k",
    ),
    neck=dict(type="ChannelMapper", extra_level=True, groups=32),
    encoder=dict(type="DeformableEncoder", **transformer),
    queries=dict(type="LearnedQueries"),
    decoder=dict(type="DeformableDecoder", skip_last_token=True, **transformer),
    node_head=dict(type="NodeHead"),
    edge_head=dict(type="EdgeHead"),
    matcher=dict(type="HungarianMatcher", distance_weight=5.0, class_weight=3.0),
    node_loss=dict(type="NodeLoss", class_weight=3.0, l1_weight=5.0, giou_weight=2.0, node_share=0.8, box_side=0.15),
    edge_loss=dict(type="FixedCountEdgeLoss", max_pairs=80, weight=4.0),
    decoding=dict(type="GraphDecoder", node_threshold=0.5, edge_threshold=0.5),
)
