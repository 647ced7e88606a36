# The second stage of `vessels-3d`: the refinement heads learn, and real stacks join in. Start it with --load-from.
# The data root holds the dataset directory two-photon.
_base_ = ["dense_unet_1xb4_vessels-3d.py", "../_base_/models/tracer.py"]

# The thresholds were chosen on the val splits of the model card.
thresholds = dict(mask=0.6, link=0.15, spur=0.3, bridge=0.35, island=0.8, min_spur=3, speck=8, field_of_view=0.35)
# The sets disagree on how wide a vessel is drawn, so the refined radii would suit none.
settings = dict(coarse_levels=2, auto_scale=True, judged_radii=False, canonical_orientation=True)
confidence = dict(confidence_weights=(0.69, 1.188, 0.455, -0.507), min_confidence=0.32)
model = dict(_base_.tracer, tolerance=1.0, thresholds=thresholds, test_cfg=settings | confidence)

# The stacks are resampled to cubes of several sizes, in micrometres, and some patches are turned.
crops = [dict(type="RandomCropPatch"), dict(type="RandomAffineCrop", zoom=(0.8, 1.25))]
stack_pipeline = [
    dict(type="RandomChoice", transforms=crops, prob=[0.8, 0.2]),
    dict(type="RandomOrientation"),
    dict(type="RandomIntensity", contrast=2.0, brightness=0.5, gamma=1.6),
    dict(type="RandomApply", transforms=dict(type="RandomIntensity", noise=0.4), prob=0.5),
    dict(type="PackGraphInputs"),
]
stacks = dict(type="GraphDataset", data_root="two-photon", split="train", pipeline=stack_pipeline, unit="um")
train_dataloader = dict(
    dataset=dict(
        datasets=[
            *_base_.scenes,
            dict(stacks, spacing=(1.4, 1.4, 1.4)),
            dict(stacks, spacing=(2.1, 2.1, 2.1)),
            dict(stacks, spacing=(3.6, 3.6, 3.6)),
        ],
        shares=[0.37, 0.23, 0.11, 0.1, 0.12, 0.07],
    ),
)
train_cfg = dict(max_epochs=8)
optim_wrapper = dict(
    constructor="MergedGroupsConstructor",
    optimizer=dict(lr=5e-4),
    paramwise_cfg=dict(custom_keys=dict(judge=dict(lr_mult=6))),
)
