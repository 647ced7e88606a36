_base_ = [
    "../_base_/models/compact.py",
    "../_base_/datasets/folder.py",
    "../_base_/schedules/compact.py",
    "../_base_/default_runtime.py",
]

model = dict(
    patch_size=(128, 128),
    object_tokens=128,
    max_pairs=512,
    backbone=dict(widths=(32, 48, 96, 128), blocks=(1, 1, 1, 1)),
)
train_pipeline = [
    dict(type="RandomChoice", transforms=[dict(type="RandomCropPatch"), dict(type="RandomAffineCrop")]),
    dict(type="RandomOrientation"),
    dict(type="RandomIntensity", gamma=1.4, noise=0.15),
    dict(type="PackGraphInputs"),
]
train_dataloader = dict(sampler=dict(num_samples=1600), dataset=dict(pipeline=train_pipeline))
