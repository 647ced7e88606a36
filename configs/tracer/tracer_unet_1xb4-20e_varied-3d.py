# From random weights, on `graphdet synth varied-3d --train 900 --val 20 --test 0`.
_base_ = "tracer_unet_1xb2-10e_3d.py"

# Denoising leaves a faint texture in real stacks, which must not be taken for vessels.
model = dict(
    tolerance=1.5, mask_loss=dict(continuity_weight=0.05), contrast=dict(eval_floor=0.15), thresholds=dict(mask=0.3)
)
custom_hooks = []
load_from = None
train_pipeline = [
    dict(type="RandomCropPatch"),
    dict(type="RandomOrientation"),
    dict(type="RandomIntensity", contrast=2.0, brightness=0.4, noise=0.1),
    dict(type="PackGraphInputs"),
]
train_dataloader = dict(batch_size=4, sampler=dict(num_samples=800), dataset=dict(pipeline=train_pipeline))
train_cfg = dict(max_epochs=20, val_interval=20)
