# The bundled model `artery-vein`. Start it with --load-from vessels-2d.
# The data root holds the dataset directories hrf, with its classes, and chase and fives, which have none.
_base_ = "refine_unet_1xb8_vessels-2d.py"

model = dict(
    classes=("artery", "vein"),
    patch_size=(192, 192),
    thresholds=dict(mask=0.6, spur=0.5, bridge=0.5, island=0.85),  # chosen on the val splits of the model card
    test_cfg=dict(
        coarse_start=2,
        coarse_classes=0.5,
        class_smoothing=150,
        balance_classes=True,
        crossing_penalty=2.5,
        confidence_weights=(-3.04, 2.208, 0.586, 2.476),
        min_confidence=0.44,
    ),
    class_loss=dict(type="ClassLoss", weight=1.5),
    batch_augments=[
        dict(type="RandomBiasField", prob=0.3),
        dict(type="RandomNoise", prob=0.3),
        dict(type="RandomHaze", prob=0.15),
        dict(type="RandomPadding", prob=0.12),
        dict(type="RandomJpeg", prob=0.4),
    ],
)

# Colour tells the classes apart, so it is never inverted, and seldom removed.
final_transforms = [
    dict(type="RandomApply", transforms=dict(type="RandomSharpness", sigma=(0.6, 2.0)), prob=0.7),
    dict(type="RandomColour", saturation=0.5, hue=0.03, grey=0),
    dict(type="RandomCamera", gain=1.7, shift=0.6, grey=0.05, single=0),
    dict(type="RandomOrientation"),
    dict(type="RandomIntensity", contrast=2.5, brightness=1.0, gamma=1.5),
    dict(type="PackGraphInputs"),
]
# The smallest zooms are what the coarse level sees of a small photograph.
zooms = dict(hrf=(0.17, 1.0), chase=(0.5, 1.4), fives=(0.5, 1.4))
retinas = [
    dict(
        type="GraphDataset",
        data_root=name,
        split="train",
        pipeline=[dict(type="RandomAffineCrop", zoom=zoom, on_graph=0.7), *final_transforms],
    )
    for name, zoom in zooms.items()
]
train_dataloader = dict(dataset=dict(datasets=retinas, shares=[0.82, 0.08, 0.1]))
train_cfg = dict(max_epochs=30)
optim_wrapper = dict(optimizer=dict(lr=1.5e-3), paramwise_cfg=dict(custom_keys=dict(judge=dict(lr_mult=1))))
