# From random weights, on `graphdet synth varied-2d --train 3000 --val 60 --test 0`.
_base_ = "tracer_unet_1xb8-10e_2d.py"

# Tuned on generated images, the thresholds would keep specks and pinholes that are noise in real ones.
model = dict(tolerance=1.5, thresholds=dict(mask=0.25, pinhole=12, link=0.65, spur=0.7, bridge=0.4))
custom_hooks = []
load_from = None
crops = [dict(type="RandomCropPatch"), dict(type="RandomAffineCrop", zoom=(0.9, 2.0))]
# In a large image, a patch's brightness and contrast may be far from the whole's.
intensity_transforms = [
    dict(type="RandomIntensity", gamma=1.3),
    dict(type="RandomIntensity", contrast=3.5, brightness=0.8),
]
train_pipeline = [
    dict(type="RandomChoice", transforms=crops),
    dict(type="RandomOrientation"),
    dict(type="RandomChoice", transforms=intensity_transforms),
    dict(type="PackGraphInputs"),
]
train_dataloader = dict(batch_size=16, sampler=dict(num_samples=3200), dataset=dict(pipeline=train_pipeline))
train_cfg = dict(max_epochs=22, val_interval=22)
