# The second stage of `vessels-2d`: the refinement heads learn, and the network slowly. Start it with --load-from.
_base_ = ["dense_unet_1xb12_vessels-2d.py", "../_base_/models/tracer.py"]

# The thresholds were chosen on the val splits of the model card.
thresholds = dict(mask=0.64, pinhole=12, link=0.05, spur=0.6, bridge=0.42, island=0.85, min_spur=3, speck=20)
# The sets disagree on how wide a vessel is drawn, so the refined radii would suit none.
settings = dict(coarse_levels=1, coarse_start=4, auto_scale=True, judged_radii=False, canonical_orientation=True)
confidence = dict(confidence_weights=(-2.251, 2.006, 0.61, 2.149), min_confidence=0.44)
model = dict(_base_.tracer, tolerance=0.5, thresholds=thresholds, test_cfg=settings | confidence)
train_dataloader = dict(batch_size=8, sampler=dict(num_samples=4000))
train_cfg = dict(max_epochs=10)
optim_wrapper = dict(
    constructor="MergedGroupsConstructor",
    optimizer=dict(lr=3e-4),
    paramwise_cfg=dict(custom_keys=dict(judge=dict(lr_mult=10))),
)
