# A tracer on MMPreTrain's MobileNetV2. It needs `pip install mmpretrain`.
_base_ = "graphdet::tracer/tracer_unet_1xb8-10e_rgb.py"

custom_imports = dict(imports=["mmpretrain.models"])
load_from = None  # the bundled weights are for another backbone

model = dict(
    contrast=None,  # this backbone takes exactly three channels
    # The stages with strides 2, 4, 8 and 16.
    backbone=dict(_delete_=True, type="mmpretrain.MobileNetV2", out_indices=(0, 1, 2, 4)),
    neck=dict(in_channels=(16, 24, 32, 96)),
)
find_unused_parameters = True  # the stages after the last output have no gradients
