# The first stage of `vessels-2d`: the network alone.
# The data root holds the dataset directories hrf, chase, fives and vessmap.
_base_ = ["../_base_/models/unet_2d.py", "../_base_/schedules/compact.py", "../_base_/default_runtime.py"]

data_root = "data"
artifacts = [
    dict(type="RandomBiasField", prob=0.3),
    dict(type="RandomNoise", prob=0.2),
    dict(type="RandomShadow", prob=0.12),
    dict(type="RandomSaturation", prob=0.2),
    dict(type="RandomSecondStain", prob=0.65),
    dict(type="RandomHotPixels", prob=0.05),
    dict(type="RandomMark", prob=0.06),
    dict(type="RandomPadding", prob=0.3),
    dict(type="RandomJpeg", prob=0.15),
]
model = dict(
    patch_size=(160, 160),
    in_channels=3,
    classes=(),  # HRF has classes, which only `artery-vein` learns
    contrast=dict(limit=3.5),
    mask_loss=dict(continuity_weight=0.1, interior_weight=0.2),
    heatmap_loss=dict(type="HeatmapLoss", weight=0.15, offset_weight=0.1),
    batch_augments=artifacts,
)

# In a large image, a patch's brightness and contrast may be far from the whole's.
intensity_transforms = [
    dict(type="RandomIntensity", gamma=1.4),
    dict(type="RandomIntensity", contrast=3.5, brightness=1.5),
    dict(type="RandomIntensity", contrast=2.0, brightness=0.5, noise=0.07),
]
final_transforms = [
    dict(type="RandomOrientation"),
    dict(type="RandomChoice", transforms=intensity_transforms),
    dict(type="PackGraphInputs"),
]
sharpness = dict(type="RandomApply", transforms=dict(type="RandomSharpness"), prob=0.5)
grey_camera = dict(type="RandomCamera", grey=0.65, single=0.12)

generated_crops = [dict(type="RandomCropPatch"), dict(type="RandomAffineCrop", zoom=(0.7, 2.5))]
generated = dict(
    type="GeneratedDataset",
    kind="varied-2d",
    scenes_an_epoch=200,
    pipeline=[dict(type="RandomChoice", transforms=generated_crops, prob=[0.65, 0.35]), grey_camera, *final_transforms],
)
# The smallest zooms are what the coarse levels of a prediction see.
retina_crops = [
    dict(type="RandomAffineCrop", zoom=zoom, on_graph=0.4) for zoom in [(0.4, 1.4), (0.17, 0.4), (1.4, 3.0)]
]
retina = dict(
    type="GraphDataset",
    split="train",
    pipeline=[
        dict(type="RandomChoice", transforms=retina_crops, prob=[0.8, 0.1, 0.1]),
        sharpness,
        dict(type="RandomCamera", invert=0.08),
        *final_transforms,
    ],
)
cortex_crops = [dict(type="RandomCropPatch"), dict(type="RandomAffineCrop", zoom=(0.6, 2.5))]
cortex = dict(
    type="GraphDataset",
    split="train",
    pipeline=[
        dict(type="RandomChoice", transforms=cortex_crops, prob=[0.4, 0.6]),
        sharpness,
        dict(grey_camera, invert=0.1),
        *final_transforms,
    ],
)

train_dataloader = dict(
    batch_size=12,
    num_workers=0,
    sampler=dict(type="PatchSampler", num_samples=6000),
    dataset=dict(
        type="MixedDataset",
        masks=True,
        datasets=[
            generated,
            dict(
                generated,
                kind="xray-2d",
                scenes_an_epoch=100,
                pipeline=[dict(type="RandomCropPatch"), *final_transforms],
            ),
            dict(retina, data_root="hrf"),
            dict(retina, data_root="chase"),
            dict(retina, data_root="fives"),
            dict(cortex, data_root="vessmap"),
        ],
        shares=[0.3, 0.14, 0.13, 0.1, 0.14, 0.19],
    ),
)
train_cfg = dict(max_epochs=72)
optim_wrapper = dict(optimizer=dict(lr=3e-3))
param_scheduler = dict(warmup=0.01)
custom_hooks = [dict(type="EMAHook", momentum=0.01, interval=5, update_buffers=True)]
