_base_ = "relationformer_r101_1xb32-100e_us-cities.py"

model = dict(backbone=dict(depth=50, pretrained="timm/resnet50.a1_in1k"))
