# The first stage of `vessels-3d`: the network alone, on generated volumes.
_base_ = ["../_base_/models/unet_3d.py", "../_base_/schedules/compact.py", "../_base_/default_runtime.py"]

artifacts = [
    dict(type="RandomBiasField", prob=0.2),
    dict(type="RandomBands", prob=0.1),
    dict(type="RandomShadow", prob=0.1),
    dict(type="RandomSaturation", prob=0.12),
    dict(type="RandomHotPixels", prob=0.04),
    dict(type="RandomMark", prob=0.03),
    dict(type="RandomPadding", prob=0.25),
]
model = dict(
    mask_loss=dict(continuity_weight=0.05, interior_weight=0.2),
    heatmap_loss=dict(type="HeatmapLoss", weight=0.1, offset_weight=0.05),
    field_of_view_head=dict(type="FieldOfViewHead"),
    field_of_view_loss=dict(_delete_=True, type="FieldOfViewLoss", weight=0.8),
    batch_augments=artifacts,
)

train_pipeline = [
    dict(type="RandomCropPatch"),
    dict(type="RandomOrientation"),
    dict(type="RandomIntensity", contrast=2.5, brightness=1.0),
    dict(type="PackGraphInputs"),
]
generated = dict(type="GeneratedDataset", pipeline=train_pipeline)
scenes = [
    dict(generated, kind="varied-3d", scenes_an_epoch=100),
    dict(generated, kind="oct-3d", scenes_an_epoch=60),
    dict(generated, kind="tomography-3d", scenes_an_epoch=25),
]
data_root = "data"
train_dataloader = dict(
    batch_size=4,
    num_workers=0,
    sampler=dict(type="PatchSampler", num_samples=1600),
    dataset=dict(type="MixedDataset", masks=True, datasets=scenes, shares=[0.68, 0.16, 0.16]),
)
train_cfg = dict(max_epochs=105)
optim_wrapper = dict(optimizer=dict(lr=3e-3))
param_scheduler = dict(warmup=0.01)
custom_hooks = [dict(type="EMAHook", momentum=0.01, interval=5, update_buffers=True)]
