# The cross-domain paper's 2D model (its tables 11 and 12).
_base_ = "relationformer_r101.py"

model = dict(
    relation_tokens=2,
    backbone=dict(pretrained="timm/resnet101.tv2_in1k"),
    encoder=dict(layers=3),
    decoder=dict(layers=3),
    edge_loss=dict(_delete_=True, type="RegularizedEdgeLoss", ratio=0.15, weight=5.0),
)
