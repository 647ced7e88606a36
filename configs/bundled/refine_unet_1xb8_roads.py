# The bundled model `roads`. Start it with --load-from vessels-2d.
# The data root holds the dataset directories massachusetts, vegas, shanghai and japan.
_base_ = [
    "../_base_/models/unet_2d.py",
    "../_base_/models/tracer.py",
    "../_base_/schedules/compact.py",
    "../_base_/default_runtime.py",
]

data_root = "data"
artifacts = [
    dict(type="RandomSeason", prob=0.4),
    dict(type="RandomCanopy", prob=0.35),
    dict(type="RandomCastShadows", prob=0.35),
    dict(type="RandomHaze", prob=0.2),
    dict(type="RandomBiasField", prob=0.15),
    dict(type="RandomNoise", prob=0.15),
    dict(type="RandomPadding", prob=0.05),
    dict(type="RandomJpeg", prob=0.15),
]
# The thresholds were chosen on the val splits of the model card.
thresholds = dict(mask=0.2, pinhole=20, link=0.03, spur=0.3, bridge=0.2, island=0, min_spur=4, speck=20)
settings = dict(spacing=(1.0, 1.0), unit="m", radii=False, coarse_levels=0, canonical_orientation=True)
confidence = dict(confidence_weights=(-0.138, 0.76, 0.538, 0.0), min_confidence=0.45)
model = dict(
    _base_.tracer,
    patch_size=(192, 192),
    in_channels=3,
    gap=48,  # a row of trees or a shadow hides more than a gap in a vessel does
    mask_loss=dict(continuity_weight=0.08),
    cover_loss=None,  # the masks are centrelines of a fixed width
    overpass_head=dict(type="OverpassHead"),
    batch_augments=artifacts,
    tolerance=1.5,
    thresholds=thresholds,
    test_cfg=settings | confidence,
)

final_transforms = [
    dict(type="RandomApply", transforms=dict(type="RandomSharpness"), prob=0.5),
    dict(type="RandomColour", saturation=0.6, hue=0.05, grey=0.05),
    dict(type="RandomCamera", gain=1.2, shift=0.3, grey=0, single=0),
    dict(type="RandomOrientation"),
    dict(type="RandomIntensity", contrast=1.7, brightness=0.6, gamma=1.6),
    dict(type="PackGraphInputs"),
]
# The files declare no pixel size, so each set's zoom brings it to between 0.65 and 1.4 m.
zooms = dict(massachusetts=(0.7, 1.5), vegas=(0.55, 1.15), shanghai=(0.55, 1.15), japan=(0.45, 0.65))
cities = [
    dict(
        type="GraphDataset",
        data_root=name,
        split="train",
        pipeline=[dict(type="RandomAffineCrop", zoom=zoom), *final_transforms],
    )
    for name, zoom in zooms.items()
]
train_dataloader = dict(
    batch_size=8,
    num_workers=0,
    sampler=dict(type="PatchSampler", num_samples=4000),
    dataset=dict(type="MixedDataset", masks=True, datasets=cities, shares=[0.55, 0.17, 0.25, 0.03]),
)
train_cfg = dict(max_epochs=30)
optim_wrapper = dict(
    constructor="MergedGroupsConstructor",
    optimizer=dict(lr=1.5e-3),
    paramwise_cfg=dict(custom_keys=dict(judge=dict(lr_mult=2))),
)
param_scheduler = dict(warmup=0.01)
custom_hooks = [dict(type="EMAHook", momentum=0.01, interval=5, update_buffers=True)]
