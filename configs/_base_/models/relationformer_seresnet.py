# Relationformer for vessels (Shit et al., 2022). The authors' code builds 6 encoder layers, whatever it is asked for.
transformer = dict(heads=6, points=4, ffn_dims=1024, dropout=0.0)
model = dict(
    type="Relationformer",
    patch_size=(64, 64, 64),
    in_channels=1,
    embed_dims=384,
    object_tokens=80,
    relation_tokens=1,
    backbone=dict(type="SEResNet", out_indices=(3,)),
    neck=dict(type="ChannelMapper"),
    encoder=dict(type="DeformableEncoder", layers=6, **transformer),
    queries=dict(type="LearnedQueries", learn_content=False),
    decoder=dict(type="DeformableDecoder", layers=4, skip_last_token=True, **transformer),
    node_head=dict(type="NodeHead"),
    edge_head=dict(type="EdgeHead"),
    matcher=dict(type="HungarianMatcher", distance_weight=5.0, class_weight=2.0),
    node_loss=dict(type="NodeLoss", class_weight=3.0, l1_weight=2.0, giou_weight=3.0, node_share=0.75, box_side=0.2),
    edge_loss=dict(type="FixedCountEdgeLoss", max_pairs=120, weight=4.0),
    decoding=dict(type="GraphDecoder", node_threshold=0.5, edge_threshold=0.5, nms_side=0.1),
)
