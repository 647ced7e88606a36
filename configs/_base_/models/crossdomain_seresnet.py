# The cross-domain paper's 3D model (its tables 11 and 12).
_base_ = "relationformer_seresnet.py"

model = dict(
    embed_dims=552,
    object_tokens=120,
    relation_tokens=2,
    encoder=dict(ffn_dims=1280),
    decoder=dict(ffn_dims=1280),
    node_loss=dict(class_weight=4.0),
    edge_loss=dict(_delete_=True, type="RegularizedEdgeLoss", ratio=0.15, weight=6.0),
    decoding=dict(nms_side=None),
)
