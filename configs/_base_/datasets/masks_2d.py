# A dataset directory for models that predict a mask. They predict whole images, and are scored on patches of them.
_base_ = "folder.py"

crops = [dict(type="RandomCropPatch"), dict(type="RandomAffineCrop")]
train_pipeline = [
    dict(type="RandomChoice", transforms=crops, prob=[0.3, 0.7]),
    dict(type="RandomOrientation"),
    dict(type="RandomColour", hue=0.03, grey=0.05),
    dict(type="RandomIntensity", gamma=1.4, noise=0.1),
    dict(type="PackGraphInputs"),
]

train_dataloader = dict(batch_size=8, sampler=dict(num_samples=1600), dataset=dict(pipeline=train_pipeline, masks=True))
val_cfg = dict(type="ImageValLoop")
test_cfg = dict(type="ImageTestLoop")
