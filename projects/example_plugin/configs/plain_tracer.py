_base_ = "graphdet::tracer/tracer_unet_1xb8-10e_2d.py"

custom_imports = dict(imports=["example_plugin"])
load_from = None  # the bundled weights are for another backbone

model = dict(
    backbone=dict(_delete_=True, type="PlainBackbone"),
    mask_loss=dict(_delete_=True, type="BalancedMaskLoss"),
)
pipeline = [
    dict(type="RandomCropPatch"),
    dict(type="RandomOrientation"),
    dict(type="RandomStripes"),
    dict(type="PackGraphInputs"),
]
train_dataloader = dict(sampler=dict(num_samples=1600), dataset=dict(type="FlatDirectoryDataset", pipeline=pipeline))
val_dataloader = dict(dataset=dict(type="FlatDirectoryDataset"))
test_dataloader = dict(dataset=dict(type="FlatDirectoryDataset"))
custom_hooks = [dict(type="ThresholdTuningHook"), dict(type="WeightNormHook")]
train_cfg = dict(max_epochs=3)
