_base_ = "masks_2d.py"

train_pipeline = [
    dict(type="RandomCropPatch"),
    dict(type="RandomOrientation"),
    dict(type="RandomIntensity", noise=0.3),
    dict(type="PackGraphInputs"),
]

train_dataloader = dict(batch_size=2, sampler=dict(num_samples=400), dataset=dict(pipeline=train_pipeline))
